//! The perf system calls.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use perf_event_open_sys::bindings::PERF_FLAG_FD_CLOEXEC;
pub use perf_event_open_sys::bindings::perf_event_attr;
use perf_event_open_sys::ioctls;

/// An attribute of this type and config, with everything else zero.
pub fn attr(kind: u32, config: u64) -> perf_event_attr {
    perf_event_attr {
        type_: kind,
        size: size_of::<perf_event_attr>() as u32,
        config,
        ..Default::default()
    }
}

/// `pid` and `cpu` are -1 for any. The descriptor is always closed on exec.
pub fn perf_event_open(
    attr: &perf_event_attr,
    pid: i32,
    cpu: i32,
    group: Option<BorrowedFd>,
    flags: u32,
) -> io::Result<OwnedFd> {
    // The kernel writes to `size` when it rejects it.
    let mut attr = perf_event_attr {
        size: size_of::<perf_event_attr>() as u32,
        ..*attr
    };
    let group = group.map_or(-1, |fd| fd.as_raw_fd());
    let flags = (flags | PERF_FLAG_FD_CLOEXEC).into();
    // SAFETY: `attr` is writable, and as long as its `size` says.
    let fd =
        check(unsafe { perf_event_open_sys::perf_event_open(&mut attr, pid, cpu, group, flags) })?;
    // SAFETY: the call returned a new descriptor, which nothing else owns.
    Ok(unsafe { OwnedFd::from_raw_fd(fd) })
}

/// Starts an event, and with a leader its group.
pub fn enable(event: BorrowedFd) -> io::Result<()> {
    // SAFETY: the descriptor is open, and the argument is no pointer.
    check(unsafe { ioctls::ENABLE(event.as_raw_fd(), 0) }).map(drop)
}

pub fn disable(event: BorrowedFd) -> io::Result<()> {
    // SAFETY: the descriptor is open, and the argument is no pointer.
    check(unsafe { ioctls::DISABLE(event.as_raw_fd(), 0) }).map(drop)
}

/// Runs a perf_event program at each of the event's samples.
pub fn set_bpf(event: BorrowedFd, program: BorrowedFd) -> io::Result<()> {
    // SAFETY: both descriptors are open, and the argument is no pointer.
    check(unsafe { ioctls::SET_BPF(event.as_raw_fd(), program.as_raw_fd() as u32) }).map(drop)
}

fn check(result: i32) -> io::Result<i32> {
    if result < 0 {
        Err(io::Error::last_os_error())
    } else {
        Ok(result)
    }
}
