//! The timer that cuts long slices in a recording.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use anyhow::Result;
use perf_event_open_sys::bindings as perf;

use super::{health, sys};
use crate::host::Host;

/// Runs a perf_event program on `cpu` every `period_ns`, until the descriptor is closed.
pub fn open_timer(cpu: u32, period_ns: u64, bpf_program: BorrowedFd) -> Result<OwnedFd> {
    let mut attr = sys::attr(
        perf::PERF_TYPE_SOFTWARE,
        perf::PERF_COUNT_SW_CPU_CLOCK.into(),
    );
    attr.sample_period = period_ns;
    attr.set_disabled(1);
    let open = || {
        let timer = sys::perf_event_open(&attr, -1, cpu as i32, None)?;
        sys::set_bpf(timer.as_fd(), bpf_program)?;
        sys::enable(timer.as_fd())?;
        Ok(timer)
    };
    open().map_err(|error| {
        anyhow::Error::new(health::explain_errno(&Host::live(), cpu, &error))
            .context(format!("cannot start the timer on CPU {cpu}"))
    })
}
