//! What a measurement is, whether it came from a collector, the daemon or a trace. No I/O.
//!
//! A [`Setup`] says what is counted. An [`Interval`] holds raw counts, and intervals add up.
//! [`summary`] groups one for display; ratios are derived there and never stored.

mod counts;
mod interval;
mod setup;
mod slice;
mod sum;
pub mod summary;
mod task;
mod totals;

pub use counts::{Counts, Usage};
pub use interval::{Interval, TaskUsage};
pub use profiler_common::MAX_EVENTS;
pub use setup::{
    Cache, CpuPlace, Encoding, EventInfo, HostInfo, Interrupts, Role, Scope, Setup, Target,
};
pub use slice::{End, Loss, Owner, Slice, SliceSink};
pub use sum::IntervalSum;
pub use task::{ProcessId, Task, TaskKey, Text, ThreadId};
pub use totals::{Anomalies, CpuTotals, IrqContext, IrqUsage, Lost, Totals};

/// A wrong call, as opposed to a failure: exit status 2. The text gives the cause and the remedy.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct WrongCall(pub String);
