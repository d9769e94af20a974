//! Diagnostics on stderr: our warnings always, and under `-v` progress and the kernel side's log.

use std::io;
use std::sync::mpsc::{self, SyncSender};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};

use log::{Level, LevelFilter, Log, Metadata, Record};

use super::{tell, tell_unwatched};
use crate::stall;

const QUEUED_LINES: usize = 1024;

static QUEUE: Mutex<Option<Queue>> = Mutex::new(None);

struct Queue {
    lines: SyncSender<String>,
    dropped: u64,
}

fn queue() -> MutexGuard<'static, Option<Queue>> {
    QUEUE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// While it lives, a thread prints the log, and so logging never blocks.
pub struct Detour(Option<JoinHandle<()>>);

impl Detour {
    pub fn start() -> io::Result<Self> {
        let (lines, inbox) = mpsc::sync_channel::<String>(QUEUED_LINES);
        let print = move || inbox.iter().for_each(|line| tell_unwatched(&line));
        let thread = thread::Builder::new().name("logger".into()).spawn(print)?;
        *queue() = Some(Queue { lines, dropped: 0 });
        Ok(Self(Some(thread)))
    }
}

impl Drop for Detour {
    fn drop(&mut self) {
        let dropped = queue().take().map_or(0, |queue| queue.dropped);
        let _ = stall::watch(|| self.0.take().map(JoinHandle::join));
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
                queue.dropped += u64::from(queue.lines.try_send(line).is_err());
                return;
            }
            tell(&line);
        }
    }

    fn flush(&self) {}
}
