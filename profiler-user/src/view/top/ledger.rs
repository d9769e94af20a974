//! What `top` remembers: the last interval, the sums since it began, and some history.
//!
//! Memory is bounded. Old ended threads fold into their process, old ended processes into a sum
//! per name and cgroup, and too many of those into one. Folding loses no count.

use std::collections::VecDeque;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::model::{
    Counts, Interval, IrqContext, ProcessId, Setup, Task, TaskUsage, Text, ThreadId, Totals,
};

const KEPT_ENDED: usize = 2_000;
/// Some ends are never seen, and a thread has an entry for each cgroup that it was ever in.
const KEPT_LIVE: usize = 100_000;
const MOST_SUMS: usize = 2_000;
const HISTORY_INTERVALS: usize = 240;
const HISTORY_PARTS: usize = 200_000;
/// Serials from here up are ours, and name folded entries.
const FIRST_FOLDED: u64 = 3 << 62;

#[derive(Clone, Debug)]
pub struct Snapshot {
    pub setup: Arc<Setup>,
    /// Why no more is coming for now.
    pub outage: Option<String>,
    /// How many sources came before this one. Their serials mean nothing to it.
    pub restarts: u32,
    pub latest: Arc<Interval>,
    pub total: Arc<Interval>,
    /// Oldest first.
    pub history: VecDeque<Arc<Past>>,
}

/// An interval, cut down to what a row's history needs.
#[derive(Debug)]
pub struct Past {
    pub duration_ns: u64,
    pub is_measured: bool,
    pub parts: Vec<(Part, Counts)>,
}

#[derive(Debug)]
pub enum Part {
    Task(Arc<Task>, Option<u32>),
    Irq(u32, IrqContext, Text),
    Cpu(u32),
}

type Place = (ThreadId, Text, Option<u32>);

pub struct Ledger {
    snapshot: Snapshot,
    totals: Totals,
    /// With the number of the interval in which each was last seen.
    entries: FxHashMap<Place, (TaskUsage, u64)>,
    /// By process name, cgroup and CPU.
    sums: FxHashMap<(Text, Text, Option<u32>), TaskUsage>,
    intervals: u64,
}

impl Ledger {
    pub fn new(setup: Setup, restarts: u32) -> Self {
        Self {
            snapshot: Snapshot {
                setup: Arc::new(setup),
                outage: None,
                restarts,
                latest: Arc::default(),
                total: Arc::default(),
                history: VecDeque::new(),
            },
            totals: Totals::default(),
            entries: FxHashMap::default(),
            sums: FxHashMap::default(),
            intervals: 0,
        }
    }

    pub fn snapshot(&self) -> Snapshot {
        self.snapshot.clone()
    }

    pub fn note_outage(&mut self, cause: String) {
        self.snapshot.outage = Some(cause);
    }

    /// The warning stands from now on, as the cumulative counts do.
    pub fn warn(&mut self, warning: &str) {
        let setup = &mut self.snapshot.setup;
        if setup.warnings.iter().all(|known| known != warning) {
            Arc::make_mut(setup).warnings.insert(0, warning.into());
        }
    }

    pub fn add(&mut self, interval: Interval) {
        self.intervals += 1;
        self.totals.absorb(&interval.totals);
        let mut ended = FxHashSet::default();
        for entry in &interval.tasks {
            self.merge(entry, self.intervals);
            ended.extend(entry.process_exited.then_some(entry.task.process_id));
        }
        for (entry, _) in self.entries.values_mut() {
            entry.process_exited |= ended.contains(&entry.task.process_id);
        }
        self.fold_oldest(KEPT_ENDED, has_ended);
        self.fold_oldest(KEPT_LIVE, |entry| !has_ended(entry));
        self.remember(&interval);

        let tasks = self.entries.values().map(|(entry, _)| entry);
        self.snapshot.total = Arc::new(Interval {
            totals: self.totals.clone(),
            tasks: tasks.chain(self.sums.values()).cloned().collect(),
        });
        self.snapshot.latest = Arc::new(interval);
    }

    fn merge(&mut self, entry: &TaskUsage, seen: u64) {
        let place = (entry.task.thread_id, entry.task.cgroup.clone(), entry.cpu);
        let merge = |(sum, last_seen): &mut (TaskUsage, u64)| {
            sum.usage += &entry.usage;
            sum.thread_exited |= entry.thread_exited;
            sum.process_exited |= entry.process_exited;
            if entry.task.key > sum.task.key {
                sum.task = entry.task.clone();
            }
            *last_seen = seen.max(*last_seen);
        };
        let slot = self.entries.entry(place).and_modify(merge);
        slot.or_insert_with(|| (entry.clone(), seen));
    }

    /// Folds all but the `kept` most recently seen of the entries that `is_candidate` picks.
    fn fold_oldest(&mut self, kept: usize, is_candidate: fn(&TaskUsage) -> bool) {
        let candidates = || self.entries.iter().filter(|it| is_candidate(&it.1.0));
        let Some(excess @ 1..) = candidates().count().checked_sub(kept) else {
            return;
        };
        let mut oldest: Vec<_> = candidates()
            .map(|(place, it)| (it.1, place.clone()))
            .collect();
        oldest.select_nth_unstable_by_key(excess - 1, |(seen, place)| (*seen, place.0));
        let removed: Vec<_> = (oldest[..excess].iter())
            .filter_map(|(_, place)| self.entries.remove(place))
            .collect();
        for (entry, seen) in removed {
            if entry.thread_exited && !entry.process_exited {
                let task = Task {
                    thread_id: ThreadId(FIRST_FOLDED | entry.task.process_id.0),
                    tid: None,
                    comm: "(ended threads)".into(),
                    ..Task::clone(&entry.task)
                };
                let folded = TaskUsage {
                    task: Arc::new(task),
                    // So that it lives as long as its process.
                    thread_exited: false,
                    ..entry
                };
                self.merge(&folded, seen);
            } else {
                self.add_to_sums(entry);
            }
        }
    }

    fn add_to_sums(&mut self, entry: TaskUsage) {
        let task = &entry.task;
        let mut key = (task.process_comm.clone(), task.cgroup.clone(), entry.cpu);
        if self.sums.len() >= MOST_SUMS && !self.sums.contains_key(&key) {
            key = ("(others)".into(), "(others)".into(), entry.cpu);
        }
        let serial = u64::MAX - self.sums.len() as u64;
        let sum = self.sums.entry(key).or_insert_with_key(|key| TaskUsage {
            task: Arc::new(Task {
                key: task.key,
                process_id: ProcessId(serial),
                thread_id: ThreadId(serial),
                pid: None,
                tid: None,
                comm: key.0.clone(),
                process_comm: key.0.clone(),
                cgroup: key.1.clone(),
            }),
            cpu: entry.cpu,
            thread_exited: true,
            process_exited: true,
            usage: Default::default(),
        });
        sum.usage += &entry.usage;
    }

    fn remember(&mut self, Interval { totals, tasks }: &Interval) {
        let tasks = (tasks.iter()).map(|it| (Part::Task(it.task.clone(), it.cpu), it.usage.counts));
        let irqs = (totals.irqs.iter())
            .map(|it| (Part::Irq(it.cpu, it.context, it.name.clone()), it.counts));
        let cpus = (totals.cpus.iter()).map(|(&cpu, it)| (Part::Cpu(cpu), it.tasks.counts));
        let parts = tasks.chain(irqs).chain(cpus);
        let history = &mut self.snapshot.history;
        history.push_back(Arc::new(Past {
            duration_ns: totals.duration_ns(),
            is_measured: totals.machine().measured_ns != 0,
            parts: parts.filter(|part| !part.1.is_zero()).collect(),
        }));
        let size = |history: &VecDeque<Arc<Past>>| -> usize {
            history.iter().map(|past| past.parts.len()).sum()
        };
        while history.len() > HISTORY_INTERVALS
            || (history.len() > 1 && size(history) > HISTORY_PARTS)
        {
            history.pop_front();
        }
    }
}

fn has_ended(entry: &TaskUsage) -> bool {
    entry.thread_exited || entry.process_exited
}

#[cfg(test)]
mod tests {
    use super::{HISTORY_INTERVALS, KEPT_ENDED, Ledger, MOST_SUMS};
    use crate::model::summary::fixture::{entry, interval, setup};
    use crate::model::summary::{Query, group_tasks};

    fn misses(ledger: &Ledger) -> u64 {
        let total = ledger.snapshot().total;
        total.tasks.iter().map(|it| it.usage.counts[0]).sum()
    }

    #[test]
    fn ended_processes_level_off_and_lose_no_count() {
        let mut ledger = Ledger::new(setup(), 0);
        for round in 0..20 {
            let mut tasks = vec![entry(1, 1, "init", "/", 1)];
            tasks.extend((0..1000).map(|place| {
                let pid = 2 + round * 1000 + place;
                let mut task = entry(pid, pid, &format!("job{pid}"), "/", 3);
                (task.thread_exited, task.process_exited) = (true, true);
                task
            }));
            ledger.add(interval(tasks));
        }
        let tasks = &ledger.snapshot().total.tasks;
        assert_eq!(tasks.len(), 1 + KEPT_ENDED + MOST_SUMS + 1);
        assert_eq!(misses(&ledger), 20 * 3001);
        assert!(tasks.iter().any(|it| it.task.pid == Some(20_001)));
    }

    #[test]
    fn ended_threads_stay_with_their_process() {
        let mut ledger = Ledger::new(setup(), 0);
        for round in 0..5 {
            let threads = (0..1000).map(|place| {
                let mut thread = entry(1, 2 + round * 1000 + place, "pool", "/", 1);
                thread.thread_exited = true;
                thread
            });
            ledger.add(interval(threads.collect()));
        }
        let total = ledger.snapshot().total;
        assert_eq!(total.tasks.len(), KEPT_ENDED + 1);
        let [row] = &group_tasks(&total.tasks, &Query::default())[..] else {
            panic!("not one process");
        };
        assert_eq!((row.pid, row.exited), (Some(1), false));
        assert_eq!(row.figures.usage.counts[0], 5000);
    }

    #[test]
    fn a_warning_stands_once() {
        let mut ledger = Ledger::new(setup(), 0);
        for _ in 0..2 {
            ledger.warn("beware");
            ledger.add(interval(Vec::new()));
        }
        assert_eq!(ledger.snapshot().setup.warnings, ["beware"]);
    }

    #[test]
    fn history_is_bounded() {
        let mut ledger = Ledger::new(setup(), 0);
        for _ in 0..HISTORY_INTERVALS + 10 {
            ledger.add(interval(vec![entry(1, 1, "init", "/", 1)]));
        }
        assert_eq!(ledger.snapshot().history.len(), HISTORY_INTERVALS);
    }
}
