//! Debian kernels under QEMU's software emulation, which needs neither root nor KVM.
//!
//! A guest has no disk and no network. Its root holds `cacheslice` and the kernel tests' binary,
//! which as init runs one command and powers off.

mod architecture;
mod initramfs;

use std::collections::BTreeSet;
use std::fs;
use std::io::BufWriter;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use clap::builder::PossibleValue;
use tempfile::NamedTempFile;

pub use self::architecture::Architecture;
use self::initramfs::Initramfs;
use crate::process::Run;
use crate::setup::archive::Archive;
use crate::workspace::{self, Executables};

/// The kernel tests' binary in a guest.
pub const TESTS: &str = "/bin/kernel";
/// Only ends a guest that hangs.
const TIME_LIMIT: &str = "30m";
/// How the kernel reports a bug, which our programs may have set off.
const KERNEL_COMPLAINTS: [&str; 4] = ["] BUG:", "Oops:", "] WARNING: CPU", "] Kernel panic"];

/// The names are those of `Guest` in the tests crate, which says what tests may assume of each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Guest {
    pub name: &'static str,
    pub architecture: Architecture,
    release: &'static str,
    package: &'static str,
    machine: &'static str,
}

/// With a thread for each CPU, QEMU 7 can keep the breakpoint with which the kernel patches a
/// tracepoint after it is gone, and a CPU then traps on it for ever.
const X86_MACHINE: &str = "-accel tcg,thread=single -machine q35 -cpu qemu64 -smp 2";

pub const GUESTS: [Guest; 4] = [
    Guest {
        name: "x86-5.10",
        architecture: Architecture::X86,
        release: "bullseye",
        package: "linux-image-cloud-amd64",
        machine: X86_MACHINE,
    },
    Guest {
        name: "x86-6.1-rt",
        architecture: Architecture::X86,
        release: "bookworm",
        package: "linux-image-rt-amd64",
        machine: X86_MACHINE,
    },
    Guest {
        name: "arm64-6.1",
        architecture: Architecture::Arm,
        release: "bookworm",
        package: "linux-image-arm64",
        machine: "-accel tcg -machine virt -cpu cortex-a57,pmu=on -smp 2",
    },
    Guest {
        name: "arm64-6.12",
        architecture: Architecture::Arm,
        release: "bookworm",
        package: "linux-image-6.12-cloud-arm64",
        // The PMU counts instructions only with icount, which has one count for all CPUs.
        machine: "-accel tcg -machine virt -cpu cortex-a57,pmu=on -smp 1 -icount shift=0,sleep=off",
    },
];

impl ValueEnum for Guest {
    fn value_variants<'a>() -> &'a [Self] {
        &GUESTS
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(PossibleValue::new(self.name))
    }
}

/// Run one cacheslice command line in a guest, where `kernel workload steps ...` is a workload
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  cargo xtask guest arm64-6.12 -- stat -e instructions -- kernel workload steps spin=10"
)]
pub struct Args {
    guest: Guest,
    /// The arguments of cacheslice
    #[arg(last = true)]
    args: Vec<String>,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let guest = args.guest;
    let kernel = set_up(&[guest])?.remove(0);
    let programs = guest.architecture.build()?;
    let command = [vec!["/bin/cacheslice".to_owned()], args.args.clone()].concat();
    guest
        .boot(&kernel, &programs, &[], &command, |line| println!("{line}"))
        .map(ExitCode::from)
}

/// Installs what `guests` need, and returns their kernels in the same order.
pub fn set_up(guests: &[Guest]) -> Result<Vec<PathBuf>> {
    let mut archive: Option<Archive> = None;
    let mut kernels = Vec::new();
    for guest in guests {
        guest.architecture.set_up()?;
        let (release, architecture) = (guest.release, guest.architecture.debian());
        archive.take_if(|archive| !archive.is(release, architecture));
        kernels.push(
            archive
                .get_or_insert_with(|| Archive::new(release, architecture))
                .kernel(guest.package)?,
        );
    }
    Ok(kernels)
}

impl Guest {
    /// Runs `command` with these variables set, passes on the console's lines, and returns its status.
    pub fn boot(
        &self,
        kernel: &Path,
        programs: &Executables,
        variables: &[&str],
        command: &[String],
        mut on_line: impl FnMut(&str),
    ) -> Result<u8> {
        let root = self.root_file_system(programs, command)?;
        let console = match self.architecture {
            // A starved emulator looks like a broken timer.
            Architecture::X86 => "console=ttyS0 no_timer_check tsc=reliable",
            Architecture::Arm => "console=ttyAMA0",
        };
        // The kernel hands init the settings that it does not know, as variables.
        let settings = format!(
            "{console} loglevel=3 panic=-1 oops=panic nosoftlockup mitigations=off cryptomgr.notests \
             CACHESLICE_GUEST={} {} rdinit={TESTS} -- guest-init",
            self.name,
            variables.join(" ")
        );
        let mut qemu = Command::new("timeout");
        qemu.args(["--foreground", TIME_LIMIT, &self.architecture.qemu()])
            .args(self.machine.split(' '))
            .args("-m 1G -nodefaults -nic none -display none -serial stdio -no-reboot".split(' '))
            .arg("-kernel")
            .arg(kernel)
            .arg("-initrd")
            .arg(root.path())
            .args(["-append", &settings]);

        let (mut status, mut complaint) = (None, None);
        let exit = qemu.stream(|line| match line.strip_prefix("guest-init: exit ") {
            Some(number) => status = number.parse().ok(),
            None => {
                if KERNEL_COMPLAINTS.iter().any(|text| line.contains(text)) {
                    complaint.get_or_insert(line.to_owned());
                }
                if status.is_none() {
                    on_line(line);
                }
            }
        })?;
        ensure!(
            complaint.is_none(),
            "the kernel said: {}",
            complaint.unwrap_or_default()
        );
        status.with_context(|| format!("the guest ended before its command did (QEMU's {exit})"))
    }

    fn root_file_system(
        &self,
        programs: &Executables,
        command: &[String],
    ) -> Result<NamedTempFile> {
        let file = NamedTempFile::new_in(workspace::target_dir())?;
        let mut root = Initramfs::new(BufWriter::new(file.as_file()));
        let mut libraries = BTreeSet::new();
        for (path, program) in [
            ("/bin/cacheslice", programs.cacheslice()?),
            (TESTS, programs.kernel_tests()?),
        ] {
            root.add(Path::new(path), &fs::read(&program.path)?)?;
            libraries.extend(self.architecture.libraries(&program.path)?);
        }
        for library in libraries {
            root.add(&library, &fs::read(&library)?)?;
        }
        root.add(Path::new("/command"), command.join("\0").as_bytes())?;
        root.finish()?;
        Ok(file)
    }
}
