//! The record, beside the BPF object, of what it was built from and with.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{CARGO_FLAGS, RUSTC_FLAGS, TARGET};
use crate::process::Run;
use crate::workspace;

pub struct Manifest {
    /// The hash of sources, dependency versions and flags.
    pub inputs: String,
    /// The hash of the object.
    pub object: String,
    pub compiler: String,
    pub linker: String,
}

impl Manifest {
    pub fn read(path: &Path) -> Result<Self> {
        let unreadable = || format!("cannot read {}", path.display());
        let json: Value = serde_json::from_slice(&fs::read(path).with_context(unreadable)?)
            .with_context(unreadable)?;
        let field = |name: &str| {
            json[name]
                .as_str()
                .map(str::to_owned)
                .with_context(|| format!("{} has no {name}", path.display()))
        };
        Ok(Self {
            inputs: field("inputs_sha256")?,
            object: field("object_sha256")?,
            compiler: field("compiler")?,
            linker: field("linker")?,
        })
    }

    pub fn write(&self, path: &Path) -> Result<()> {
        let json = json!({
            "inputs_sha256": self.inputs,
            "object_sha256": self.object,
            "flags": flags(),
            "compiler": self.compiler,
            "linker": self.linker,
        });
        Ok(fs::write(path, format!("{json:#}\n"))?)
    }
}

pub fn hash(bytes: &[u8]) -> String {
    format!("{:x}", Sha256::digest(bytes))
}

/// Hashes everything in the checkout that decides the object's bytes.
pub fn hash_inputs(root: &Path) -> Result<String> {
    let mut lines = vec![flags()];
    lines.extend(profiles(&fs::read_to_string(root.join("Cargo.toml"))?));
    lines.extend(dependencies()?);
    for dir in ["profiler-common/src", "profiler-ebpf/src"] {
        for file in sources(&root.join(dir))? {
            lines.push(format!(
                "{} {}",
                hash(&fs::read(&file)?),
                file.strip_prefix(root)?.display()
            ));
        }
    }
    Ok(hash(lines.join("\n").as_bytes()))
}

fn flags() -> String {
    format!(
        "--target={TARGET} {} -- {}",
        CARGO_FLAGS.join(" "),
        RUSTC_FLAGS.join(" ")
    )
}

/// The settings of the `bpf` profile and of the one it inherits from.
fn profiles(cargo_toml: &str) -> Vec<String> {
    let mut wanted = false;
    let lines = cargo_toml
        .lines()
        .filter_map(|line| line.split('#').next())
        .map(str::trim);
    lines
        .filter(|line| {
            if line.starts_with('[') {
                wanted = line.starts_with("[profile.bpf") || line.starts_with("[profile.release");
            }
            wanted && !line.is_empty()
        })
        .map(str::to_owned)
        .collect()
}

/// The locked version and the features of each crate that the programs are built from.
fn dependencies() -> Result<BTreeSet<String>> {
    let tree = workspace::cargo()
        .args([
            "tree",
            "--package=profiler-ebpf",
            "--locked",
            "--target",
            TARGET,
        ])
        .args([
            "--edges=normal,build",
            "--prefix=none",
            "--no-dedupe",
            "--format={f} {p}",
        ])
        .read()?;
    // A workspace member's path follows its version, in brackets.
    Ok(tree
        .lines()
        .filter_map(|line| line.split(" (").next())
        .map(str::to_owned)
        .collect())
}

/// The Rust files under `dir` that are not tests, in a fixed order.
fn sources(dir: &Path) -> Result<BTreeSet<PathBuf>> {
    let mut files = BTreeSet::new();
    for entry in fs::read_dir(dir).with_context(|| format!("cannot list {}", dir.display()))? {
        let path = entry?.path();
        let stem = path.file_stem().unwrap_or_default().to_string_lossy();
        if stem == "tests" || stem.ends_with("_tests") {
            continue;
        }
        if path.is_dir() {
            files.extend(sources(&path)?);
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            files.insert(path);
        }
    }
    Ok(files)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::{profiles, sources};

    #[test]
    fn only_the_profiles_that_build_the_object_count() {
        let toml = "[profile.dev]\ndebug = 1\n[profile.bpf]\n# why\ndebug = 2 # BTF\n\n[workspace]\nresolver = 3";
        assert_eq!(profiles(toml), ["[profile.bpf]", "debug = 2"]);
    }

    #[test]
    fn tests_and_stray_files_are_not_sources() {
        let dir = tempfile::tempdir().unwrap();
        for name in [
            "lib.rs",
            "lib.rs~",
            "a/mod.rs",
            "a/tests.rs",
            "tests/model.rs",
            "clock_tests.rs",
        ] {
            let path = dir.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, "").unwrap();
        }
        let expected = ["a/mod.rs", "lib.rs"].map(|name| dir.path().join(name));
        assert_eq!(sources(dir.path()).unwrap(), expected.into());
    }
}
