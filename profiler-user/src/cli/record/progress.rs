//! What `record` says on stderr: a live line on a terminal, and a last word anywhere.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use indicatif::{HumanBytes, ProgressBar, ProgressStyle};

use super::Args;
use crate::cli::logger::Detour;
use crate::cli::worker::Worker;
use crate::cli::{tell, warn};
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

/// Threads draw the line and print the log, and their writes are not watched. So a terminal that
/// is stopped with Ctrl-S neither holds up a recording nor costs it its end.
pub struct Progress<'a> {
    /// Only for a terminal.
    line: Option<Worker<Amount>>,
    log: Detour,
    path: &'a Path,
    quiet: bool,
}

impl<'a> Progress<'a> {
    pub fn new(args: &'a Args) -> Result<Self> {
        let bar = ProgressBar::no_length().with_style(ProgressStyle::default_spinner());
        let mut line = None;
        if !args.quiet && !bar.is_hidden() {
            line = Some(Worker::<Amount>::start("progress", 1, move |inbox| {
                for amount in inbox {
                    bar.set_message(format!("recording: {} (Ctrl-C ends it)", amount.describe()));
                    bar.tick();
                }
                bar.finish_and_clear();
            })?);
        }
        Ok(Self {
            line,
            log: Detour::start()?,
            path: &args.output,
            quiet: args.quiet,
        })
    }

    pub fn show(&self, amount: &Amount) {
        if let Some(line) = &self.line {
            line.offer(*amount);
        }
    }

    pub fn finish(self, amount: &Amount, warnings: &[String]) {
        drop((self.line, self.log));
        if !self.quiet {
            tell(&format!("wrote {:?}: {}", self.path, amount.describe()));
        }
        warnings.iter().for_each(warn);
    }
}
