//! System calls, and what /proc says about a process.

use std::ffi::c_void;
use std::fs::{self, File};
use std::io;
use std::os::fd::{FromRawFd, OwnedFd};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use perf_event_open_sys::bindings::{PERF_FLAG_FD_CLOEXEC, perf_event_attr};

fn descriptor(result: i64) -> io::Result<OwnedFd> {
    if result < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the callers pass the result of a call that makes a new descriptor.
    Ok(unsafe { OwnedFd::from_raw_fd(result as i32) })
}

/// # Safety
/// `attr` must begin a `bpf_attr` for `command`, with valid pointers.
pub unsafe fn bpf(command: u32, attr: &[u64]) -> io::Result<i64> {
    // SAFETY: the caller's promise.
    match unsafe { libc::syscall(libc::SYS_bpf, command, attr.as_ptr(), size_of_val(attr)) } {
        -1 => Err(io::Error::last_os_error()),
        result => Ok(result),
    }
}

/// # Safety
/// As for [`bpf`], and `command` must make a descriptor.
pub unsafe fn bpf_object(command: u32, attr: &[u64]) -> io::Result<OwnedFd> {
    // SAFETY: the caller's promise.
    descriptor(unsafe { bpf(command, attr) }?)
}

pub fn open_event(mut attr: perf_event_attr, cpu: u32) -> io::Result<OwnedFd> {
    attr.size = size_of::<perf_event_attr>() as u32;
    let flags = PERF_FLAG_FD_CLOEXEC.into();
    // SAFETY: `attr` is whole, and has no pointers.
    let fd = unsafe { perf_event_open_sys::perf_event_open(&mut attr, -1, cpu as i32, -1, flags) };
    descriptor(fd.into())
}

/// The two ends of a terminal of 80 by 24: ours, and the program's.
pub fn terminal() -> io::Result<(File, File)> {
    let (mut ours, mut theirs, none) = (-1, -1, std::ptr::null_mut());
    let size = libc::winsize {
        ws_row: 24,
        ws_col: 80,
        ws_xpixel: 0,
        ws_ypixel: 0,
    };
    // SAFETY: the pointers are valid, or null where that is allowed.
    if unsafe { libc::openpty(&mut ours, &mut theirs, none, std::ptr::null(), &size) } != 0 {
        return Err(io::Error::last_os_error());
    }
    // Copies are closed on exec, so the program cannot keep our end open once we are gone.
    let copy = |fd: i32| descriptor(fd.into())?.try_clone().map(File::from);
    Ok((copy(ours)?, copy(theirs)?))
}

/// Rust's own threads take four mappings each, and many would pass `vm.max_map_count`.
pub fn spawn_small_thread(body: extern "C" fn(*mut c_void) -> *mut c_void) -> io::Result<()> {
    // SAFETY: `attr` is initialised before its use and destroyed after it.
    let error = unsafe {
        let (mut attr, mut thread) = (std::mem::zeroed(), 0);
        libc::pthread_attr_init(&mut attr);
        libc::pthread_attr_setstacksize(&mut attr, 128 << 10);
        libc::pthread_attr_setdetachstate(&mut attr, libc::PTHREAD_CREATE_DETACHED);
        let error = libc::pthread_create(&mut thread, &attr, body, std::ptr::null_mut());
        libc::pthread_attr_destroy(&mut attr);
        error
    };
    match error {
        0 => Ok(()),
        _ => Err(io::Error::from_raw_os_error(error)),
    }
}

/// Runs a command with its output discarded. Returns its time and its peak resident bytes.
pub fn time_and_memory(command: &mut Command) -> Result<(Duration, u64)> {
    let start = Instant::now();
    let quiet = command.stdout(Stdio::null()).stderr(Stdio::null());
    let pid = quiet.spawn()?.id().cast_signed();
    // SAFETY: all zeros is a valid `rusage`.
    let (mut status, mut usage) = (0, unsafe { std::mem::zeroed() });
    // SAFETY: both pointers are valid.
    let reaped = unsafe { libc::wait4(pid, &mut status, 0, &mut usage) };
    ensure!(reaped == pid && status == 0, "{command:?} failed");
    Ok((start.elapsed(), usage.ru_maxrss as u64 * 1024))
}

/// The CPU time of all its threads that are alive.
pub fn cpu_ns(pid: u32) -> Result<u64> {
    let threads = fs::read_dir(format!("/proc/{pid}/task"))?;
    let times = threads.filter_map(|thread| {
        let stat = fs::read_to_string(thread.ok()?.path().join("schedstat")).ok()?;
        stat.split(' ').next()?.parse::<u64>().ok()
    });
    times
        .reduce(|a, b| a + b)
        .context("this kernel has no /proc/PID/schedstat")
}

/// The number after `name` in a file of /proc.
pub fn field(text: &str, name: &str) -> Option<u64> {
    let value = text.lines().find_map(|line| line.strip_prefix(name))?;
    value.split_whitespace().next()?.parse().ok()
}

/// `VmRSS:` or `VmHWM:`, in bytes.
pub fn memory(pid: u32, name: &str) -> Result<u64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
    Ok(field(&status, name).context("no memory in /proc/PID/status")? * 1024)
}

/// What the kernel says that a process's BPF maps and programs take.
pub fn bpf_memory(pid: u32) -> Result<u64> {
    let files = fs::read_dir(format!("/proc/{pid}/fdinfo"))?;
    let sizes =
        files.filter_map(|file| field(&fs::read_to_string(file.ok()?.path()).ok()?, "memlock:"));
    Ok(sizes.sum())
}
