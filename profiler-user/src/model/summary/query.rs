//! How rows are grouped and ordered.

use std::cmp::Ordering;

use super::Row;
use super::columns::{Column, Value, lead_event};
use crate::model::{EventInfo, Target};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Key {
    #[value(alias = "pid")]
    Process,
    #[value(alias = "tid")]
    Thread,
    /// Processes of one name together
    Comm,
    Cgroup,
    Cpu,
    /// Interrupt lines and softirq vectors
    Irq,
    /// `report` only: by what ran before on the CPU
    Predecessor,
    /// `report` only: by what ran meanwhile under the same cache
    Corunner,
    /// `report` only: samples by function
    Code,
    /// `report` only: samples by variable
    Data,
    /// `report` only: samples by page
    Page,
    /// `report` only: samples by cache line
    Cacheline,
}

impl Key {
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    /// Whether it groups samples rather than slices.
    pub fn is_of_samples(self) -> bool {
        matches!(self, Self::Code | Self::Data | Self::Page | Self::Cacheline)
    }

    /// Whether it needs the order of slices, which only a trace has.
    pub fn is_of_neighbours(self) -> bool {
        matches!(self, Self::Predecessor | Self::Corunner)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Query {
    pub by: Vec<Key>,
    /// Cgroups deeper than this count towards their ancestor at this depth.
    pub cgroup_depth: Option<usize>,
    pub sort: Option<Sort>,
    pub limit: Option<usize>,
}

impl Default for Query {
    fn default() -> Self {
        Self::by(&[Key::Process])
    }
}

impl Query {
    pub fn by(keys: &[Key]) -> Self {
        Self {
            by: keys.to_vec(),
            cgroup_depth: None,
            sort: None,
            limit: None,
        }
    }

    pub fn has(&self, key: Key) -> bool {
        self.by.contains(&key)
    }

    /// Whether each row is, or is part of, one process.
    pub fn has_processes(&self) -> bool {
        self.has(Key::Process) || self.has(Key::Thread)
    }

    /// Whether the source must keep each task's counts per CPU. Interrupts and whole CPUs are in
    /// the totals anyway.
    pub fn needs_cpu_split(&self, target: &Target) -> bool {
        let whole_cpus = self.by.iter().all(|&key| key == Key::Cpu) && target.is_every_task();
        self.has(Key::Cpu) && !self.has(Key::Irq) && !whole_cpus
    }

    pub fn sort_or_default(&self, events: &[EventInfo]) -> Sort {
        self.sort.unwrap_or_else(|| {
            Sort::by(match self.by[..] {
                [Key::Cpu] => Column::Cpu,
                _ => Column::Count(lead_event(events)),
            })
        })
    }
}

/// Figures go from high to low, and names and ids from low to high, unless `reversed`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sort {
    pub column: Column,
    pub reversed: bool,
}

impl Sort {
    pub fn by(column: Column) -> Self {
        Self {
            column,
            reversed: false,
        }
    }

    pub fn is_descending(self) -> bool {
        self.column.is_label() == self.reversed
    }

    /// The places of `rows`, in order. Rows without a value come last either way, and ties are
    /// broken so that the order does not depend on the one in which rows came.
    pub fn order(self, rows: &[Row]) -> Vec<usize> {
        // All rows have the same duration, so any will do for ordering rates.
        let value = |row| self.column.value(row, 1_000_000_000);
        let mut keys: Vec<_> = (rows.iter().enumerate())
            .map(|(place, row)| (value(row), row.figures.usage.cpu_ns, place))
            .collect();
        keys.sort_unstable_by(|a, b| {
            self.compare(&a.0, &b.0)
                .then(b.1.cmp(&a.1))
                .then_with(|| rows[a.2].id().cmp(&rows[b.2].id()))
        });
        keys.into_iter().map(|key| key.2).collect()
    }

    pub(super) fn apply(self, rows: &mut Vec<Row>) {
        let order = self.order(rows);
        let mut unordered: Vec<_> = rows.drain(..).map(Some).collect();
        rows.extend(order.iter().filter_map(|&place| unordered[place].take()));
    }

    fn compare(self, a: &Value<'_>, b: &Value<'_>) -> Ordering {
        let ascending = match (a, b) {
            (Value::Exact(a), Value::Exact(b)) => a.cmp(b),
            (Value::Real(a), Value::Real(b)) => a.total_cmp(b),
            (Value::Text(a), Value::Text(b)) => a.cmp(b),
            _ => return b.is_known().cmp(&a.is_known()),
        };
        if self.is_descending() {
            ascending.reverse()
        } else {
            ascending
        }
    }
}
