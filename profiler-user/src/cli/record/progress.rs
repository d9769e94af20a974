//! What `record` says on stderr: a live line on a terminal, and a last word anywhere.

use std::path::Path;
use std::time::Duration;

use indicatif::{HumanBytes, ProgressBar, ProgressFinish, ProgressStyle};

use super::Args;
use crate::cli::{tell, warn};
use crate::stall;
use crate::view::number;

/// How much has been recorded.
#[derive(Clone, Copy, Default)]
pub struct Amount {
    pub duration: Duration,
    /// A daemon tells these only at the end.
    pub slices: Option<u64>,
    pub lost_slices: u64,
    pub samples: Option<u64>,
    pub bytes: u64,
}

impl Amount {
    fn describe(&self) -> String {
        let mut parts = vec![format!("{:.1} s", self.duration.as_secs_f64())];
        parts.extend(
            self.slices
                .map(|slices| format!("{} slices", number::exact(slices))),
        );
        let lost = Some(self.lost_slices).filter(|&lost| lost > 0);
        parts.extend(lost.map(|lost| format!("{} LOST", number::exact(lost))));
        parts.extend(
            self.samples
                .map(|samples| format!("{} samples", number::exact(samples))),
        );
        parts.push(HumanBytes(self.bytes).to_string());
        parts.join(", ")
    }
}

pub struct Progress<'a> {
    /// Draws nothing unless stderr is a terminal.
    line: ProgressBar,
    path: &'a Path,
    quiet: bool,
}

impl<'a> Progress<'a> {
    pub fn new(args: &'a Args) -> Self {
        let line = if args.quiet {
            ProgressBar::hidden()
        } else {
            ProgressBar::no_length()
        };
        let line = line.with_style(ProgressStyle::default_spinner());
        Self {
            line: line.with_finish(ProgressFinish::AndClear),
            path: &args.output,
            quiet: args.quiet,
        }
    }

    pub fn show(&self, amount: &Amount) {
        let message = format!("recording: {} (Ctrl-C ends it)", amount.describe());
        stall::watch(|| {
            self.line.set_message(message);
            self.line.tick();
        });
    }

    pub fn finish(self, amount: &Amount, warnings: &[String]) {
        stall::watch(|| self.line.finish_and_clear());
        if !self.quiet {
            tell(&format!("wrote {:?}: {}", self.path, amount.describe()));
        }
        warnings.iter().for_each(warn);
    }
}
