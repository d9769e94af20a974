//! Running other programs, with errors that name the command.

use std::env;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::io::{self, BufRead, BufReader};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::process::{Command, ExitStatus, Stdio};

use anyhow::{Context, Result, ensure};

pub trait Run {
    /// Runs with our own streams, and requires success.
    fn run(&mut self) -> Result<()>;
    /// Returns standard output. Nothing is shown unless the command fails.
    fn read(&mut self) -> Result<String>;
    /// Passes on each line of both output streams as it comes.
    fn stream(self, on_line: impl FnMut(&str)) -> Result<ExitStatus>;
}

impl Run for Command {
    fn run(&mut self) -> Result<()> {
        let status = self.status().with_context(|| cannot_start(self))?;
        ensure!(status.success(), "`{}` failed ({status})", describe(self));
        Ok(())
    }

    fn read(&mut self) -> Result<String> {
        let output = self
            .stdin(Stdio::null())
            .output()
            .with_context(|| cannot_start(self))?;
        let stdout = String::from_utf8_lossy(&output.stdout).into_owned();
        ensure!(
            output.status.success(),
            "`{}` failed ({}):\n{stdout}{}",
            describe(self),
            output.status,
            String::from_utf8_lossy(&output.stderr)
        );
        Ok(stdout)
    }

    fn stream(mut self, mut on_line: impl FnMut(&str)) -> Result<ExitStatus> {
        let (reader, writer) = io::pipe()?;
        self.stdin(Stdio::null())
            .stdout(writer.try_clone()?)
            .stderr(writer);
        let mut child = self.spawn().with_context(|| cannot_start(&self))?;
        drop(self); // It holds the pipe open.
        for line in BufReader::new(reader).split(b'\n') {
            on_line(String::from_utf8_lossy(&line?).trim_end());
        }
        Ok(child.wait()?)
    }
}

fn cannot_start(command: &Command) -> String {
    format!("cannot start {}", command.get_program().display())
}

fn describe(command: &Command) -> String {
    let words = std::iter::once(command.get_program()).chain(command.get_args());
    words
        .map(OsStr::to_string_lossy)
        .collect::<Vec<_>>()
        .join(" ")
}

pub fn which(program: &str) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH")?)
        .map(|dir| dir.join(program))
        .find(|path| path.is_file())
}

/// `PATH` with `dirs` in front.
pub fn path_with(dirs: impl IntoIterator<Item = PathBuf>) -> Result<OsString> {
    let path = env::var_os("PATH").unwrap_or_default();
    Ok(env::join_paths(
        dirs.into_iter().chain(env::split_paths(&path)),
    )?)
}

pub fn is_root() -> bool {
    fs::metadata("/proc/self").is_ok_and(|own| own.uid() == 0)
}

/// `program`, through sudo unless we are root. Sudo drops variables set on the result.
pub fn as_root(program: impl AsRef<OsStr>) -> Command {
    if is_root() {
        return Command::new(program);
    }
    let mut sudo = Command::new("sudo");
    sudo.arg("--").arg(program);
    sudo
}
