//! An [`Interval`] grouped and ordered for display. Every view reads this one type, whether the
//! counts came from a collector, the daemon or a trace.
//!
//! Everything here is an exact sum. Ratios are derived by [`columns`], when they are shown.

pub mod columns;
#[cfg(test)]
pub mod fixture;
mod query;
mod rows;
mod runs;
#[cfg(test)]
mod tests;
mod warnings;

use serde::{Deserialize, Serialize};

pub use query::{Key, Query, Sort};
pub use rows::{Coverage, Figures, Row, cgroup_ancestor, group_cpus, group_irqs, group_tasks};
pub use runs::{RunFigures, Spread};
pub use warnings::warnings_of;

use super::{Counts, Interval, Setup, Totals, Usage};

/// Members to add to a JSON object.
pub type Extra = serde_json::Map<String, serde_json::Value>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CommandInfo {
    pub pid: u32,
    /// `None` while it runs.
    pub exit_code: Option<i32>,
}

#[derive(Clone, Debug)]
pub struct Summary {
    pub setup: Setup,
    pub query: Query,
    pub totals: Totals,
    /// The time counted. Of repeated runs it is their sum, without the time between them.
    pub duration_ns: u64,
    /// Set when CMD is the target. Its counts are `selected`.
    pub command: Option<CommandInfo>,
    /// Every row, in order. Views apply `query.limit`.
    pub rows: Vec<Row>,
    /// The sum of the target's tasks.
    pub selected: Figures,
    /// Empty unless CMD was repeated.
    pub runs: Vec<RunFigures>,
    pub warnings: Vec<String>,
    /// Where the data comes from.
    pub source: Option<String>,
    pub extra: Extra,
    /// Blocks of lines that a table prints after its totals.
    pub sections: Vec<String>,
}

/// The watched CPUs' buckets. An interrupt context that is not separated is `None`.
#[derive(Clone, Copy, Debug)]
pub struct Contexts {
    pub tasks: Figures,
    pub idle: Figures,
    pub hardirq: Option<Figures>,
    pub softirq: Option<Figures>,
    pub unattributed: Figures,
    pub raw: Figures,
    pub uncertain: Figures,
}

impl Contexts {
    /// `totals` is one CPU's, or a sum.
    pub fn new(setup: &Setup, totals: &super::CpuTotals) -> Self {
        let of_counts = |counts: Counts| Figures {
            usage: Usage {
                counts,
                ..Usage::default()
            },
            coverage: Coverage::of_cpus(totals),
        };
        Self {
            tasks: Figures::bucket(totals.tasks, totals),
            idle: Figures::bucket(totals.idle, totals),
            hardirq: setup.hardirq_separated.then(|| of_counts(totals.hardirq)),
            softirq: setup.softirq_separated.then(|| of_counts(totals.softirq)),
            unattributed: Figures::bucket(totals.unattributed, totals),
            raw: of_counts(totals.raw),
            uncertain: of_counts(totals.uncertain),
        }
    }
}

impl Summary {
    pub fn new(
        setup: &Setup,
        interval: &Interval,
        query: &Query,
        command: Option<CommandInfo>,
    ) -> Self {
        let totals = &interval.totals;
        let mut selected = sum_of_tasks(interval);
        let mut rows = if query.has(Key::Irq) {
            group_irqs(totals, query)
        } else if query.has(Key::Cpu)
            && !query.needs_cpu_split(&setup.target)
            && interval.tasks.iter().all(|entry| entry.cpu.is_none())
        {
            // A live task table may lead the totals a little, and `selected` must sum the rows.
            let machine = totals.machine();
            selected = Figures::within(machine.tasks, &machine);
            group_cpus(totals)
        } else {
            group_tasks(&interval.tasks, query)
        };
        let sort = query.sort_or_default(&setup.events);
        sort.apply(&mut rows);

        let mut warnings = warnings_of(setup, totals);
        if query.has(Key::Irq) && !setup.hardirq_separated && !setup.softirq_separated {
            warnings.push(
                "--by irq has no rows, because interrupts were left with the tasks. \
                 Count with --interrupts separate."
                    .into(),
            );
        }
        let mut summary = Self {
            setup: setup.clone(),
            query: query.clone(),
            totals: totals.clone(),
            duration_ns: totals.duration_ns(),
            command,
            rows,
            selected,
            runs: Vec::new(),
            warnings,
            source: None,
            extra: Extra::new(),
            sections: Vec::new(),
        };
        if has_untracked_tasks(totals) {
            summary.mark_incomplete();
        }
        summary
    }

    /// For when slices were lost, or belong to no row: any row may be short.
    pub fn mark_incomplete(&mut self) {
        let rows = self.rows.iter_mut().filter(|row| row.irq.is_none());
        for figures in rows.map(|row| &mut row.figures).chain([&mut self.selected]) {
            figures.mark_incomplete();
        }
    }

    pub fn contexts(&self) -> Contexts {
        Contexts::new(&self.setup, &self.totals.machine())
    }

    /// The first rows: as many as `--limit` says, or else `default`.
    pub fn first_rows(&self, default: usize) -> &[Row] {
        &self.rows[..self.query.limit.unwrap_or(default).min(self.rows.len())]
    }

    /// The wall-clock time at which the span ended.
    pub fn end_time(&self) -> jiff::Timestamp {
        self.setup.wall_time(self.totals.end_ns)
    }
}

fn sum_of_tasks(interval: &Interval) -> Figures {
    let mut sum = Usage::default();
    interval.tasks.iter().for_each(|entry| sum += &entry.usage);
    let mut figures = Figures::within(sum, &interval.totals.machine());
    if has_untracked_tasks(&interval.totals) {
        figures.mark_incomplete();
    }
    figures
}

/// Nothing says whether a task without an entry is in the target, or has a row from another time.
/// Nor is the first known of a task in too deep a cgroup.
fn has_untracked_tasks(totals: &Totals) -> bool {
    totals.anomalies.deep_cgroups != 0
        || (totals.cpus.values()).any(|cpu| cpu.unattributed.slices != 0)
}
