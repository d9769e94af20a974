//! Diagnostics on stderr: our warnings always, and under `-v` progress and the kernel side's log.

use log::{Level, LevelFilter, Log, Metadata, Record};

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
            super::tell(&format!("{origin}{}", record.args()));
        }
    }

    fn flush(&self) {}
}
