//! Development tasks: `cargo xtask --help` lists them. Each installs what it needs, saying so first.

mod ebpf;
mod guest;
mod install;
mod lint;
mod process;
mod run;
mod setup;
mod test;
mod workspace;

use std::process::ExitCode;

use clap::Parser;

/// Development tasks for cacheslice
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    Run(run::Args),
    Test(test::Args),
    Guest(guest::Args),
    BuildEbpf(ebpf::Args),
    /// Run clippy for the BPF target, and lint the scripts
    Lint,
    /// Install the last commit with `cargo install --git`, without the BPF tools, and try it
    CheckInstall,
}

/// Runs the task named on the command line.
pub fn main() -> ExitCode {
    let result = match Task::parse() {
        Task::Run(args) => run::run(&args),
        Task::Test(args) => test::run(&args),
        Task::Guest(args) => guest::run(&args),
        Task::BuildEbpf(args) => ebpf::run(&args),
        Task::Lint => lint::run(),
        Task::CheckInstall => install::run(),
    };
    result.unwrap_or_else(|error| {
        eprintln!("xtask: error: {error:#}");
        ExitCode::FAILURE
    })
}
