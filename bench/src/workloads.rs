//! Work whose every step is one context switch or one interrupt. All of it stays on one CPU.

use std::io::{Read, Write};
use std::net::UdpSocket;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use perf_event_open_sys::bindings::{PERF_TYPE_SOFTWARE, perf_event_attr};

use crate::statistics::median;
use crate::sys;

/// How long a step took, and how many were taken.
#[derive(Clone, Copy)]
pub struct Timing {
    pub ns: f64,
    pub steps: u64,
}

/// The median over batches. A batch is long enough to hold an observer's amortised work, and
/// short enough that most see no timer tick.
fn time(span: Duration, steps: u64, mut step: impl FnMut() -> Result<()>) -> Result<Timing> {
    const BATCH: u64 = 128;
    let (end, mut batches) = (Instant::now() + span, Vec::new());
    while let start = Instant::now()
        && start < end
    {
        (0..BATCH / steps).try_for_each(|_| step())?;
        batches.push(start.elapsed().as_nanos() as f64 / BATCH as f64);
    }
    Ok(Timing {
        ns: median(&batches),
        steps: batches.len() as u64 * BATCH,
    })
}

/// Passes a byte to and fro between this thread and a child on its CPU.
pub struct PingPong(Child);

impl PingPong {
    pub fn new() -> Result<Self> {
        let mut cat = Command::new("cat");
        Ok(Self(
            cat.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?,
        ))
    }

    pub fn pid(&self) -> u32 {
        self.0.id()
    }

    pub fn switches(&mut self, span: Duration) -> Result<Timing> {
        let (to, from) = (self.0.stdin.as_mut())
            .zip(self.0.stdout.as_mut())
            .context("no pipes")?;
        time(span, 2, || {
            to.write_all(b".")?;
            Ok(from.read_exact(&mut [0])?)
        })
    }
}

impl Drop for PingPong {
    fn drop(&mut self) {
        let _ = self.0.wait();
    }
}

/// Each datagram to ourselves over loopback runs one softirq.
pub fn softirqs(span: Duration) -> Result<Timing> {
    let socket = UdpSocket::bind("127.0.0.1:0")?;
    socket.connect(socket.local_addr()?)?;
    time(span, 1, || {
        socket.send(b".")?;
        Ok(socket.recv(&mut [0]).map(drop)?)
    })
}

/// Times timer interrupts as the holes that they leave in a loop that reads the clock.
pub fn hardirqs(span: Duration, cpu: u32) -> Result<Timing> {
    const SMALLEST_HOLE: Duration = Duration::from_nanos(400);
    let mut clock = perf_event_attr {
        type_: PERF_TYPE_SOFTWARE,
        ..Default::default()
    };
    clock.__bindgen_anon_1.sample_period = 50_000;
    let _timer = sys::open_event(clock, cpu).context("cannot start a timer")?;
    let (mut last, mut holes) = (Instant::now(), Vec::with_capacity(1 << 16));
    let end = last + span;
    while last < end {
        let now = Instant::now();
        let hole = now - std::mem::replace(&mut last, now);
        if hole >= SMALLEST_HOLE {
            holes.push(hole.as_nanos() as f64);
        }
    }
    ensure!(!holes.is_empty(), "the timer never interrupted");
    Ok(Timing {
        ns: median(&holes),
        steps: holes.len() as u64,
    })
}
