//! Development tasks: `cargo xtask --help` lists them. Each installs what it needs, saying so first.

mod ebpf;
mod process;
mod setup;
mod workspace;

use std::process::ExitCode;

use clap::Parser;

/// Development tasks for cacheslice
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    BuildEbpf(ebpf::Args),
}

/// Runs the task named on the command line.
pub fn main() -> ExitCode {
    let result = match Task::parse() {
        Task::BuildEbpf(args) => ebpf::run(&args),
    };
    result.unwrap_or_else(|error| {
        eprintln!("xtask: error: {error:#}");
        ExitCode::FAILURE
    })
}
