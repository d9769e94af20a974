//! Faults that cut across commands. Each ends in exact totals, or in a loss that is counted and
//! told. `docs/limits.md` lists these tests beside those of the other areas.

mod company;
mod overflow;
mod soak;
mod unread;

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use cacheslice_tests::{Run, Running, Summary, Test, cacheslice, steps, unique};
use tempfile::TempDir;

use crate::daemon::rig::Place;

pub fn tests() -> Vec<Test> {
    [
        overflow::tests(),
        company::tests(),
        unread::tests(),
        soak::tests(),
    ]
    .into_iter()
    .flatten()
    .collect()
}

/// Returns once `observer` is counting, which it does until it is finished. Give it a target.
fn observe(observer: &mut Command) -> Result<Running> {
    let mut running = observer.workload("steps ready wait").start()?;
    running.ready()?;
    Ok(running)
}

/// For every event, the rows sum to the tasks' total.
#[track_caller]
fn assert_rows_add_up(summary: &Summary) {
    for event in summary.events() {
        let total = summary.count("totals/tasks", event);
        assert_eq!(summary.sum_of_rows(event), total, "{event} in {summary}");
    }
}

/// A trace, in a folder that goes with it.
struct Tape(TempDir);

impl Tape {
    fn new() -> Result<Self> {
        // /tmp may be in memory, and a soak's trace is large.
        let disk = Path::new(env!("CARGO_TARGET_TMPDIR"));
        Ok(Self(
            tempfile::tempdir_in(disk).or_else(|_| tempfile::tempdir())?,
        ))
    }

    fn path(&self) -> PathBuf {
        self.0.path().join("trace")
    }

    /// Has `command` write this trace.
    fn written_by(&self, mut command: Command) -> Command {
        command.arg("-o").arg(self.path());
        command
    }

    /// Takes as long as it takes.
    fn report(&self, words: &str) -> Result<Summary> {
        let mut report = cacheslice(&format!("report --format json {words}"));
        let output = report.arg(self.path()).output()?;
        let complaint = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "report failed: {complaint}");
        Ok(Summary(serde_json::from_slice(&output.stdout)?))
    }
}

/// A `top` on the daemon of a place.
struct Watcher(Running);

impl Watcher {
    /// Returns once it has printed its first interval.
    fn start(place: &Place, every: &str) -> Result<Self> {
        let words = format!("top -b -d {every} --by comm --format json");
        let mut top = place.command(&words).start()?;
        top.stdout_line("{")?;
        Ok(Self(top))
    }

    /// Its intervals, which reach past the time of this call.
    fn finish(mut self) -> Result<Vec<Summary>> {
        let last = unique("last");
        steps(&format!("name={last}"))?;
        self.0.stdout_line(&last)?;
        Ok(self.0.interrupt()?.summaries())
    }
}
