//! What `record` says on stderr: a live line on a terminal, and a last word anywhere.

use std::path::Path;
use std::sync::mpsc::{self, SyncSender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Context, Result};
use indicatif::{HumanBytes, ProgressBar, ProgressStyle};

use super::Args;
use crate::cli::logger::Detour;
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
    /// Only for a terminal. Drawing has a thread, so that Ctrl-S does not hold up the recording.
    line: Option<(SyncSender<Amount>, JoinHandle<()>)>,
    log: Option<Detour>,
    path: &'a Path,
    quiet: bool,
}

impl<'a> Progress<'a> {
    pub fn new(args: &'a Args) -> Result<Self> {
        let bar = ProgressBar::no_length().with_style(ProgressStyle::default_spinner());
        let mut line = None;
        if !args.quiet && !bar.is_hidden() {
            let (amounts, inbox) = mpsc::sync_channel::<Amount>(1);
            let draw = move || {
                for amount in inbox {
                    bar.set_message(format!("recording: {} (Ctrl-C ends it)", amount.describe()));
                    bar.tick();
                }
                bar.finish_and_clear();
            };
            let thread = thread::Builder::new().name("progress".into()).spawn(draw);
            line = Some((amounts, thread.context("cannot start a thread")?));
        }
        Ok(Self {
            line,
            log: Some(Detour::start().context("cannot start a thread")?),
            path: &args.output,
            quiet: args.quiet,
        })
    }

    pub fn show(&self, amount: &Amount) {
        if let Some((amounts, _)) = &self.line {
            let _ = amounts.try_send(*amount);
        }
    }

    pub fn finish(mut self, amount: &Amount, warnings: &[String]) {
        self.clear();
        if !self.quiet {
            tell(&format!("wrote {:?}: {}", self.path, amount.describe()));
        }
        warnings.iter().for_each(warn);
    }

    /// Only these waits are watched, so that a stopped terminal cannot cost a trace its end.
    fn clear(&mut self) {
        if let Some((amounts, thread)) = self.line.take() {
            drop(amounts);
            let _ = stall::watch(|| thread.join());
        }
        self.log = None;
    }
}

impl Drop for Progress<'_> {
    fn drop(&mut self) {
        self.clear();
    }
}
