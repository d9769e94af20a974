//! Diagnostics on stderr: our warnings always, and under `-v` progress and the kernel side's log.

use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use log::{Level, LevelFilter, Log, Metadata, Record};

use super::worker::Worker;
use super::{tell, tell_unwatched};

const QUEUED_LINES: usize = 1024;

static QUEUE: Mutex<Option<Queue>> = Mutex::new(None);

struct Queue {
    lines: Worker<String>,
    dropped: u64,
}

fn queue() -> MutexGuard<'static, Option<Queue>> {
    QUEUE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// While it lives, a thread prints the log, and so logging never blocks.
pub struct Detour(());

impl Detour {
    pub fn start() -> Result<Self> {
        let lines = Worker::<String>::start("logger", QUEUED_LINES, |inbox| {
            inbox.iter().for_each(|line| tell_unwatched(&line));
        })?;
        *queue() = Some(Queue { lines, dropped: 0 });
        Ok(Self(()))
    }
}

impl Drop for Detour {
    fn drop(&mut self) {
        let Some(Queue { lines, dropped }) = queue().take() else {
            return;
        };
        drop(lines);
        if dropped > 0 {
            tell(&format!(
                "{dropped} lines of the log were lost while stderr was blocked"
            ));
        }
    }
}

struct Logger;

pub fn install(verbose: bool) {
    if log::set_logger(&Logger).is_ok() {
        log::set_max_level(if verbose {
            LevelFilter::Info
        } else {
            LevelFilter::Warn
        });
    }
}

impl Log for Logger {
    /// Libraries are heard only under `-v`.
    fn enabled(&self, metadata: &Metadata) -> bool {
        log::max_level() >= Level::Info || metadata.target().starts_with("cacheslice")
    }

    fn log(&self, record: &Record) {
        if self.enabled(record.metadata()) {
            let is_kernel = record.target().starts_with("profiler_ebpf");
            let origin = if is_kernel { "kernel: " } else { "" };
            let line = format!("{origin}{}", record.args());
            if let Some(queue) = &mut *queue() {
                queue.dropped += u64::from(!queue.lines.offer(line));
                return;
            }
            tell(&line);
        }
    }

    fn flush(&self) {}
}
