//! `top`, live and in batch mode.

mod batch;
mod live;
pub mod tmux;

use std::path::Path;

use anyhow::Result;
use cacheslice_tests::{MARK, Run, Running, Test, cacheslice};

pub fn tests() -> Vec<Test> {
    batch::tests().into_iter().chain(live::tests()).collect()
}

/// A daemon that counts `MARK`, once it is ready.
fn daemon(socket: &Path) -> Result<Running> {
    let mut command = cacheslice(&format!("daemon -e {MARK} --socket"));
    let mut daemon = command.arg(socket).start()?;
    daemon.stderr_line("listening on")?;
    Ok(daemon)
}
