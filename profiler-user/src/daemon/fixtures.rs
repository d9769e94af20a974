//! Made-up intervals for the unit tests.

use std::sync::Arc;

use crate::model::{
    Counts, CpuTotals, Interval, ProcessId, Task, TaskKey, TaskUsage, ThreadId, Totals, Usage,
};

pub const SECOND: u64 = 1_000_000_000;

/// A live thread that counted `count` of the first event. It leads its process if the ids match.
pub fn row(process: u64, thread: u64, name: &str, cgroup: &str, count: u64) -> TaskUsage {
    let mut counts = Counts::default();
    counts[0] = count;
    TaskUsage {
        task: Arc::new(Task {
            key: TaskKey(thread),
            process_id: ProcessId(process),
            thread_id: ThreadId(thread),
            pid: Some(process as u32),
            tid: Some(thread as u32),
            comm: name.into(),
            process_comm: name.into(),
            cgroup: cgroup.into(),
        }),
        cpu: None,
        thread_exited: false,
        process_exited: false,
        usage: Usage {
            cpu_ns: 1000,
            slices: 1,
            counts,
            ..Usage::default()
        },
    }
}

pub fn exited(row: TaskUsage) -> TaskUsage {
    TaskUsage {
        thread_exited: true,
        process_exited: row.task.process_id.0 == row.task.thread_id.0,
        ..row
    }
}

pub fn sum<'a>(rows: impl IntoIterator<Item = &'a TaskUsage>) -> Usage {
    let mut sum = Usage::default();
    rows.into_iter().for_each(|row| sum += &row.usage);
    sum
}

/// The second that ends at `end_s`, on one CPU.
pub fn interval(end_s: u64, tasks: Vec<TaskUsage>) -> Interval {
    let cpu = CpuTotals {
        measured_ns: SECOND,
        tasks: sum(&tasks),
        raw: sum(&tasks).counts,
        ..CpuTotals::default()
    };
    let totals = Totals {
        start_ns: (end_s - 1) * SECOND,
        end_ns: end_s * SECOND,
        cpus: [(0, cpu)].into(),
        read_at_ns: [(0, end_s * SECOND)].into(),
        ..Totals::default()
    };
    Interval { totals, tasks }
}
