//! Prints a summary per interval from a thread of its own, so that output which nobody reads never
//! keeps the caller from the collector. Intervals that end meanwhile add up to one longer one.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;

use anyhow::{Result, bail};

use super::output::Printer;
use super::worker::Worker;
use crate::model::summary::Summary;
use crate::model::{Interval, IntervalSum};

/// Most writes are done by then, so their failure ends the run at once. It must stay well below
/// the time between the collector's flushes.
const USUAL_WRITE: Duration = Duration::from_millis(100);

pub struct Spool {
    worker: Worker<Summary>,
    results: Receiver<Result<()>>,
    is_busy: bool,
    held: Option<IntervalSum>,
}

impl Spool {
    pub fn new(mut printer: Printer) -> Result<Self> {
        let (outbox, results) = mpsc::channel();
        let worker = Worker::start("printer", 1, move |inbox| {
            for summary in inbox {
                let _ = outbox.send(printer.print(&summary));
            }
        })?;
        Ok(Self {
            worker,
            results,
            is_busy: false,
            held: None,
        })
    }

    /// Returns false if the interval is held, to be part of a later summary.
    pub fn offer(
        &mut self,
        interval: &Interval,
        summarise: impl FnOnce(&Interval) -> Summary,
    ) -> Result<bool> {
        let is_free = self.is_free_within(Duration::ZERO)?;
        if !is_free || self.held.is_some() {
            self.held.get_or_insert_default().add(interval);
        }
        if is_free {
            let summary = match self.held.take() {
                Some(held) => summarise_held(&held, summarise),
                None => summarise(interval),
            };
            self.send(summary);
            self.is_free_within(USUAL_WRITE)?;
        }
        Ok(is_free)
    }

    /// Waits until all that was offered is written.
    pub fn flush(&mut self, summarise: impl FnOnce(&Interval) -> Summary) -> Result<()> {
        self.wait()?;
        if let Some(held) = self.held.take() {
            self.send(summarise_held(&held, summarise));
        }
        self.wait()
    }

    fn send(&mut self, summary: Summary) {
        self.is_busy = true;
        // The last one is written, so there is room. If the thread has gone, the next wait says so.
        self.worker.offer(summary);
    }

    fn wait(&mut self) -> Result<()> {
        self.is_free_within(Duration::MAX).map(drop)
    }

    /// Fails if the last write did.
    fn is_free_within(&mut self, time: Duration) -> Result<bool> {
        if self.is_busy {
            match self.results.recv_timeout(time) {
                Ok(written) => {
                    self.is_busy = false;
                    written?;
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => bail!("printing failed: this is a bug"),
            }
        }
        Ok(!self.is_busy)
    }
}

/// Lets the last line be completed, however slow its reader, before the worker's timed wait.
impl Drop for Spool {
    fn drop(&mut self) {
        let _ = self.wait();
    }
}

fn summarise_held(held: &IntervalSum, summarise: impl FnOnce(&Interval) -> Summary) -> Summary {
    let mut summary = summarise(&held.interval());
    if let intervals @ 2.. = held.intervals() {
        summary.warnings.push(format!(
            "The output was not read in time, so this summary spans {intervals} intervals. No \
             count is lost."
        ));
    }
    if held.has_folded() {
        summary.warnings.push(
            "Too many tasks ended while the output waited, so some of their counts are summed in \
             rows without a pid or tid. Write to a file with -o."
                .into(),
        );
    }
    summary
}
