//! The time that each observer adds to a context switch, a softirq and a hardirq.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use cacheslice_tests::sys::pin;

use crate::Cpus;
use crate::observer::{Events, Observer};
use crate::report::{Figures, table};
use crate::statistics::{Estimate, median, shuffled};
use crate::workloads::{self, PingPong};

const OBSERVERS: [Observer; 6] = [
    Observer::None,
    Observer::Floor,
    Observer::Totals,
    Observer::Record,
    Observer::PerfStat,
    Observer::PerfRecord,
];
const STEPS: [&str; 3] = ["switch", "softirq", "hardirq"];
const SPAN: Duration = Duration::from_millis(50);
/// Long enough for a recorder's reader to do its share.
const READER_SPAN: Duration = Duration::from_millis(500);

/// Nanoseconds added to each of `STEPS`, then the part of the first that is the reader's.
type Added = [f64; 4];

pub fn measure(events: &Events, cpus: Cpus, rounds: u32) -> Result<()> {
    pin(cpus.work)?;
    let mut pipe = PingPong::new()?;
    let mut turns: BTreeMap<(usize, Observer), Vec<Added>> = BTreeMap::new();
    let mut baselines = Vec::new();
    for round in 0..rounds {
        let contenders = [1, 4]
            .into_iter()
            .flat_map(|n| OBSERVERS.map(|one| (n, one)));
        for (count, observer) in shuffled(contenders, round) {
            let (added, baseline) = turn(observer, &events.first(count), cpus, &mut pipe)?;
            turns.entry((count, observer)).or_default().push(added);
            baselines.push(baseline);
        }
    }

    let estimate = |count, observer, step: usize| {
        let values: Vec<_> = turns[&(count, observer)]
            .iter()
            .map(|turn| turn[step])
            .collect();
        Estimate::of(&values)
    };
    let rows = turns.keys().map(|&(count, observer)| {
        let figures = [0, 3, 1, 2].map(|step| estimate(count, observer, step).show(0));
        [
            vec![count.to_string(), observer.label().into()],
            figures.into(),
        ]
        .concat()
    });
    table(
        &format!("Nanoseconds added: medians of {rounds} rounds, with 95% intervals"),
        &[
            "events",
            "observer",
            "per switch",
            "of which the reader",
            "per softirq",
            "per hardirq",
        ],
        rows,
    );

    let mut figures = Figures::default();
    let ratio = |a, b, step| estimate(4, a, step).median / estimate(4, b, step).median;
    for (step, name) in STEPS.into_iter().enumerate() {
        let unobserved: Vec<_> = baselines.iter().map(|times| times[step]).collect();
        let unobserved = format!("{:.0}", median(&unobserved));
        figures.note(&format!("ns per {name} step, unobserved"), unobserved);
        let what = format!("totals / floor, per {name}");
        figures.at_most(&what, ratio(Observer::Totals, Observer::Floor, step), 1.15);
    }
    let record = ratio(Observer::Record, Observer::PerfRecord, 0);
    figures.at_most("record / perf record, per switch", record, 0.4);
    let stat = format!("{:.2}", ratio(Observer::Totals, Observer::PerfStat, 0));
    figures.note("totals / perf stat, per switch", stat);
    figures.print("Ratios, with 4 events");
    Ok(())
}

/// Also returns what the steps took unobserved.
fn turn(
    observer: Observer,
    events: &Events,
    cpus: Cpus,
    pipe: &mut PingPong,
) -> Result<(Added, [f64; 3])> {
    let pids = [std::process::id(), pipe.pid()];
    let times = |pipe: &mut PingPong| {
        let switch = pipe.switches(SPAN)?;
        let (softirq, hardirq) = (
            workloads::softirqs(SPAN)?,
            workloads::hardirqs(SPAN, cpus.work)?,
        );
        anyhow::Ok([switch.ns, softirq.ns, hardirq.ns])
    };
    let before = times(pipe)?;
    let observing = observer.start(events, cpus, &pids)?;
    let observed = times(pipe)?;
    let mut reader = 0.0;
    if matches!(observer, Observer::Record | Observer::PerfRecord) {
        let used = observing.cpu_ns()?;
        let switches = pipe.switches(READER_SPAN)?.steps;
        reader = observing.cpu_ns()?.saturating_sub(used) as f64 / switches as f64;
    }
    observing.stop()?;
    let after = times(pipe)?;
    let baseline = [0, 1, 2].map(|step| (before[step] + after[step]) / 2.0);
    let [switch, softirq, hardirq] = [0, 1, 2].map(|step| observed[step] - baseline[step]);
    Ok(([switch + reader, softirq, hardirq, reader], baseline))
}
