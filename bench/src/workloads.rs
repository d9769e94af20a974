//! Work whose every step is one context switch or one interrupt. All of it stays on one CPU.

use std::io::{PipeReader, PipeWriter, Read, Write};
use std::net::UdpSocket;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use perf_event_open_sys::bindings::{PERF_TYPE_SOFTWARE, perf_event_attr};

use crate::statistics::median;
use crate::sys;

/// A batch is long enough to hold an observer's amortised work, and short enough that most see
/// no timer tick.
const BATCH: u64 = 128;

/// Some system calls that no observer hooks. A shared machine's speed changes from one
/// millisecond to the next, so every short measurement is divided by their time just then.
pub struct Yardstick(PipeReader, PipeWriter);

impl Yardstick {
    pub fn new() -> Result<Self> {
        let (reader, writer) = std::io::pipe()?;
        Ok(Self(reader, writer))
    }

    pub fn ns(&mut self) -> Result<f64> {
        let mut pass = || {
            self.1.write_all(b".")?;
            Ok(self.0.read_exact(&mut [0])?)
        };
        let times = (0..5).map(|_| mean_ns(8, &mut pass));
        Ok(median(&times.collect::<Result<Vec<_>>>()?))
    }
}

/// How long a step took, in [`Yardstick`]s.
#[derive(Clone, Copy)]
pub struct Timing {
    pub yardsticks: f64,
    pub yardstick_ns: f64,
    pub batches: u64,
}

/// `batch` returns the nanoseconds per step.
fn time(span: Duration, mut batch: impl FnMut() -> Result<f64>) -> Result<Timing> {
    let mut yardstick = Yardstick::new()?;
    let (end, mut ratios, mut units) = (Instant::now() + span, Vec::new(), Vec::new());
    while Instant::now() < end {
        let (step, unit) = (batch()?, yardstick.ns()?);
        ratios.push(step / unit);
        units.push(unit);
    }
    Ok(Timing {
        yardsticks: median(&ratios),
        yardstick_ns: median(&units),
        batches: ratios.len() as u64,
    })
}

fn mean_ns(times: u64, mut step: impl FnMut() -> Result<()>) -> Result<f64> {
    let start = Instant::now();
    (0..times).try_for_each(|_| step())?;
    Ok(start.elapsed().as_nanos() as f64 / times as f64)
}

impl Timing {
    pub fn switches(&self) -> u64 {
        self.batches * BATCH
    }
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
        let mut round_trip = || {
            to.write_all(b".")?;
            Ok(from.read_exact(&mut [0])?)
        };
        time(span, || Ok(mean_ns(BATCH / 2, &mut round_trip)? / 2.0))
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
    let mut datagram = || {
        socket.send(b".")?;
        Ok(socket.recv(&mut [0]).map(drop)?)
    };
    time(span, || mean_ns(BATCH / 2, &mut datagram))
}

/// Times timer interrupts as the holes that they leave in a loop that reads the clock.
pub fn hardirqs(span: Duration, cpu: u32) -> Result<Timing> {
    const SMALLEST_HOLE: Duration = Duration::from_nanos(400);
    const HOLES: usize = 5;
    let mut clock = perf_event_attr {
        type_: PERF_TYPE_SOFTWARE,
        ..Default::default()
    };
    clock.__bindgen_anon_1.sample_period = 50_000;
    let _timer = sys::open_event(clock, cpu).context("cannot start a timer")?;
    time(span, || {
        let (mut last, mut holes) = (Instant::now(), Vec::with_capacity(HOLES));
        let end = last + Duration::from_secs(1);
        while holes.len() < HOLES {
            let now = Instant::now();
            ensure!(now < end, "the timer does not interrupt");
            let hole = now - std::mem::replace(&mut last, now);
            if hole >= SMALLEST_HOLE {
                holes.push(hole.as_nanos() as f64);
            }
        }
        Ok(median(&holes))
    })
}
