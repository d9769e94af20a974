//! `--by`, `--sort` and `--limit`.

use anyhow::Result;
use cacheslice_tests::machine::{self, Cgroup};
use cacheslice_tests::{Guest, INTERRUPT_ONLY, MARK, Need, SOFTIRQ_ONLY, Test, count};

use super::{measure, measure_marks};

pub fn tests() -> Vec<Test> {
    vec![
        Test::bpf("by_thread", by_thread),
        Test::bpf("by_process_and_cpu", by_process_and_cpu).needs(Need::Cpus(2)),
        Test::bpf("by_cgroup_to_a_depth", by_cgroup_to_a_depth).needs(Need::Cgroups),
        Test::bpf("work_before_an_exec_stays_in_place", work_before_an_exec)
            .needs(Need::Cpus(2))
            .needs(Need::Cgroups)
            .also_in(&[Guest::Oldest]),
        Test::bpf("by_irq", by_irq).also_in(&[Guest::Arm]),
        Test::bpf("sorted_and_limited", sorted_and_limited),
    ]
}

fn by_thread() -> Result<()> {
    let summary = measure_marks(
        "--by thread",
        "name=leader marks=5 threads=3 name=worker marks=40",
    )?;
    let (leader, workers) = (
        summary.row("comm", "leader"),
        summary.rows_where("comm", "worker"),
    );
    assert_eq!(
        (count(leader, "counts", MARK), &leader["tid"]),
        (5, &leader["pid"])
    );
    assert_eq!(workers.len(), 3, "{summary}");
    for worker in workers {
        assert_eq!(
            (count(worker, "counts", MARK), &worker["pid"]),
            (40, &leader["pid"])
        );
        assert_eq!(summary.row("tid", worker["tid"].clone()), worker);
    }
    Ok(())
}

fn by_process_and_cpu() -> Result<()> {
    let cpus = machine::cpus();
    let steps = format!(
        "children=2 name=mover pin={} marks=30 pin={} marks=4",
        cpus[0], cpus[1]
    );
    let summary = measure_marks("--by process,cpu", &steps)?;
    for (cpu, marks) in [(cpus[0], 30), (cpus[1], 4)] {
        let rows = summary
            .rows_where("cpu", cpu)
            .into_iter()
            .filter(|row| row["comm"] == "mover");
        assert_eq!(
            rows.map(|row| count(row, "counts", MARK))
                .collect::<Vec<_>>(),
            [marks; 2],
            "{summary}"
        );
    }
    Ok(())
}

fn by_cgroup_to_a_depth() -> Result<()> {
    let parent = Cgroup::create()?;
    let children = [parent.child()?, parent.child()?];
    let steps = children
        .each_ref()
        .map(|child| format!("children=1 cgroup={} marks=50 end", child.dir().display()));
    let summary = measure_marks("--by cgroup --cgroup-depth 1", &steps.join(" "))?;
    assert_eq!(
        count(summary.row("cgroup", parent.name()), "counts", MARK),
        100
    );
    Ok(())
}

/// The move, the work and the exec are all in one slice.
fn work_before_an_exec() -> Result<()> {
    let (cpus, cgroup) = (machine::cpus(), Cgroup::create()?);
    let steps = format!(
        "pin={} sleep=1 pin={} cgroup={} marks=30 exec=/proc/self/exe",
        cpus[0],
        cpus[1],
        cgroup.dir().display()
    );
    let summary = measure_marks("--by cgroup,cpu", &steps)?;
    let row = summary.row("cgroup", cgroup.name());
    assert_eq!(
        (count(row, "counts", MARK), &row["cpu"]),
        (30, &cpus[1].into())
    );
    Ok(())
}

fn by_irq() -> Result<()> {
    let summary = measure(
        &format!("-e {SOFTIRQ_ONLY},{INTERRUPT_ONLY},cpu-clock -a --by irq"),
        "datagrams=1000 spin=50",
    )?;
    for context in ["hardirq", "softirq"] {
        for event in summary.events() {
            let rows = summary.rows_where("context", context).into_iter();
            let sum: u64 = rows.map(|row| count(row, "counts", event)).sum();
            assert_eq!(
                sum,
                summary.count(&format!("totals/{context}"), event),
                "{context} {event}"
            );
        }
    }
    let is_timer = |row: &&serde_json::Value| {
        row["irq"]
            .as_str()
            .is_some_and(|name| name.contains("timer"))
    };
    assert!(
        summary
            .rows()
            .iter()
            .filter(is_timer)
            .any(|row| count(row, "counts", INTERRUPT_ONLY) > 0),
        "{summary}"
    );
    if !machine::is_preempt_rt() {
        let received = count(summary.row("irq", "NET_RX"), "counts", SOFTIRQ_ONLY);
        assert!(
            received + summary.count("totals/uncertain", SOFTIRQ_ONLY) >= 1000,
            "{summary}"
        );
    }
    Ok(())
}

fn sorted_and_limited() -> Result<()> {
    let steps = "children=1 marks=20 end children=1 marks=300 end children=1 marks=1 faults=5000";
    let summary = measure(
        &format!("-e page-faults,{MARK} --sort {MARK} --limit 2"),
        steps,
    )?;
    assert_eq!(
        summary
            .rows()
            .iter()
            .map(|row| count(row, "counts", MARK))
            .collect::<Vec<_>>(),
        [300, 20]
    );
    assert_eq!(summary.count("selected", MARK), 321);
    Ok(())
}
