//! Where slices end by themselves: at a switch, or on the timer.

use aya_ebpf::macros::{perf_event, raw_tracepoint};
use aya_ebpf::programs::{PerfEventContext, RawTracePointContext};
use profiler_common::account::mode;
use profiler_common::config::option;
use profiler_common::slice::flag;

use crate::anomaly;
use crate::close::close_slice;
use crate::kernel::{self, Task};
use crate::maps::{self, has_option};

/// The timer leaves a younger slice alone.
const SHORTEST_CUT_NS: u64 = 10_000_000;

#[raw_tracepoint]
pub fn sched_switch(ctx: RawTracePointContext) {
    let Some(cpu) = maps::cpu() else { return };
    let left_open = cpu.account.leave_interrupts();
    if cpu.account.mode() == mode::OFF {
        return;
    }
    if left_open {
        anomaly::unpaired_interrupt(cpu);
    }
    let (preempted, previous) = (ctx.arg::<u64>(0) != 0, Task(ctx.arg(1)));
    let state = if preempted {
        Task::RUNNING
    } else if has_option(option::STATE_ARGUMENT) {
        ctx.arg(3)
    } else {
        previous.state()
    };
    // `sched_process_exit` is too early to be the end: the task has yet to free its memory.
    let end = match state {
        Task::RUNNING => flag::PREEMPTED,
        Task::DEAD => flag::EXITED,
        _ => flag::BLOCKED,
    };
    close_slice(cpu, previous, end, false);
    cpu.running.set(ctx.arg(2));
    cpu.doubt.set(0);
}

/// Never reads its context, whose layout differs by architecture.
#[perf_event]
pub fn timer_cut(_: PerfEventContext) -> u32 {
    if let Some(cpu) = maps::cpu()
        && cpu.account.mode() != mode::OFF
        && cpu.flushing.get() == 0
        && !cpu.account.in_softirq()
        && kernel::now_ns() >= cpu.account.time_ns() + SHORTEST_CUT_NS
    {
        close_slice(cpu, Task::current(), flag::CONTINUED, false);
    }
    0
}
