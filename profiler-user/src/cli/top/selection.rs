//! A target applied to a daemon's intervals, which hold every task.

use crate::model::{Interval, Setup, Target, Task, Text};

pub struct Selection {
    target: Target,
    /// Those of the target that have not ended. After that, the number may be someone else's.
    pids: Vec<u32>,
    tids: Vec<u32>,
}

impl Selection {
    pub fn new(target: Target) -> Self {
        Self {
            pids: target.pids.clone(),
            tids: target.tids.clone(),
            target,
        }
    }

    /// The daemon's setup, as it is after narrowing.
    pub fn describe(&self, daemon: &Setup) -> Setup {
        let mut setup = daemon.clone();
        setup.target = Target {
            cpus: daemon.target.cpus.clone(),
            ..self.target.clone()
        };
        if !self.target.pids.is_empty() {
            setup.warnings.push(
                "Through the daemon, -p leaves out child processes. To include them, name a \
                 cgroup with -G, or use sudo and no --socket."
                    .into(),
            );
        }
        setup
    }

    pub fn narrow(&mut self, interval: &mut Interval) {
        if self.target.is_every_task() {
            return;
        }
        interval.tasks.retain(|entry| self.admits(&entry.task));
        for entry in &interval.tasks {
            let task = &entry.task;
            self.pids
                .retain(|&pid| !entry.process_exited || task.pid != Some(pid));
            self.tids
                .retain(|&tid| !entry.thread_exited || task.tid != Some(tid));
        }
    }

    /// Whether no task can be selected any more.
    pub fn has_ended(&self) -> bool {
        let Target { comms, cgroups, .. } = &self.target;
        !self.target.is_every_task()
            && comms.is_empty()
            && cgroups.is_empty()
            && self.pids.is_empty()
            && self.tids.is_empty()
    }

    fn admits(&self, task: &Task) -> bool {
        let is_within = |root: &Text| {
            let below = task
                .cgroup
                .raw()
                .strip_prefix(root.raw().trim_end_matches('/'));
            below.is_some_and(|below| below.is_empty() || below.starts_with('/'))
        };
        task.pid.is_some_and(|pid| self.pids.contains(&pid))
            || task.tid.is_some_and(|tid| self.tids.contains(&tid))
            || self.target.comms.contains(&task.comm)
            || self.target.comms.contains(&task.process_comm)
            || self.target.cgroups.iter().any(is_within)
    }
}

#[cfg(test)]
mod tests {
    use super::Selection;
    use crate::model::summary::fixture::{entry, interval, setup};
    use crate::model::{Target, TaskUsage};

    fn tids(selection: &mut Selection, tasks: Vec<TaskUsage>) -> Vec<u32> {
        let mut interval = interval(tasks);
        selection.narrow(&mut interval);
        interval.tasks.iter().filter_map(|it| it.task.tid).collect()
    }

    #[test]
    fn takes_subtrees_and_whole_names() {
        let mut selection = Selection::new(Target {
            cgroups: vec!["/a".into()],
            comms: vec!["db".into()],
            ..Target::default()
        });
        let tasks = [
            ("x", "/a"),
            ("x", "/a/b"),
            ("x", "/ab"),
            ("db", "/"),
            ("db2", "/"),
        ];
        let tasks = (1..)
            .zip(tasks)
            .map(|(id, task)| entry(id, id, task.0, task.1, 1));
        assert_eq!(tids(&mut selection, tasks.collect()), [1, 2, 4]);
        assert!(!selection.has_ended());
    }

    #[test]
    fn a_reused_pid_is_not_selected() {
        let mut selection = Selection::new(Target {
            pids: vec![7],
            ..Target::default()
        });
        assert!(selection.describe(&setup()).warnings[0].contains("child processes"));
        let mut last = entry(7, 8, "old", "/", 1);
        last.process_exited = true;
        assert_eq!(
            tids(&mut selection, vec![last, entry(9, 9, "x", "/", 1)]),
            [8]
        );
        assert!(selection.has_ended());
        assert!(tids(&mut selection, vec![entry(7, 7, "new", "/", 1)]).is_empty());
    }
}
