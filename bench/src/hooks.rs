//! The time that each observer adds to a context switch, a softirq and a hardirq.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use cacheslice_tests::sys::pin;

use crate::Cpus;
use crate::floor::Duties;
use crate::observer::{Events, Observer};
use crate::report::{Figures, table};
use crate::statistics::{Estimate, median, shuffled};
use crate::workloads::{self, PingPong, Timing};

const OBSERVERS: [Observer; 10] = [
    Observer::None,
    Observer::FLOOR,
    Observer::Floor(Duties::Clock),
    Observer::Floor(Duties::ClockAndLookup),
    Observer::Totals,
    Observer::Record,
    Observer::PerfStat,
    Observer::PerfStatInherited,
    Observer::PerfStatAll,
    Observer::PerfRecord,
];
const STEPS: [&str; 3] = ["switch", "softirq", "hardirq"];
const SETTLING: Duration = Duration::from_millis(10);
const SPAN: Duration = Duration::from_millis(50);
/// Long enough for a recorder's reader to do its share.
const READER_SPAN: Duration = Duration::from_millis(1000);
/// By then our reader has passed a checkpoint, and so has read all that came before.
const DRAINING: Duration = Duration::from_millis(270);

/// One observer's turn, in yardsticks.
struct Turn {
    /// To each of `STEPS`, then the part of the first that is the reader's.
    added: [f64; 4],
    unobserved: [f64; 3],
    yardstick_ns: f64,
}

pub fn measure(events: &Events, cpus: Cpus, rounds: u32) -> Result<()> {
    pin(cpus.work)?;
    let mut pipe = PingPong::new()?;
    let mut turns: BTreeMap<(usize, Observer), Vec<Turn>> = BTreeMap::new();
    let mut baseline = times(&mut pipe, cpus)?;
    for round in 0..rounds {
        let contenders = [1, 4]
            .into_iter()
            .flat_map(|n| OBSERVERS.map(|one| (n, one)));
        for (count, observer) in shuffled(contenders, round) {
            let turn = turn(
                observer,
                &events.first(count),
                cpus,
                &mut pipe,
                &mut baseline,
            )?;
            turns.entry((count, observer)).or_default().push(turn);
        }
    }

    let of_all = |figure: &dyn Fn(&Turn) -> f64| {
        median(&turns.values().flatten().map(figure).collect::<Vec<_>>())
    };
    let yardstick_ns = of_all(&|turn| turn.yardstick_ns);
    let added = |count, observer, step: usize| -> Vec<f64> {
        let turns = turns[&(count, observer)].iter();
        turns.map(|turn| turn.added[step] * yardstick_ns).collect()
    };
    let rows = turns.keys().map(|&(count, observer)| {
        let figures = [0, 3, 1, 2].map(|step| Estimate::of(&added(count, observer, step)).show(0));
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
    let ratio = |a, b, step| Estimate::of_ratio(&added(4, a, step), &added(4, b, step));
    for (step, name) in STEPS.into_iter().enumerate() {
        let unobserved = of_all(&|turn| turn.unobserved[step]) * yardstick_ns;
        figures.note(
            &format!("ns per {name} step, unobserved"),
            format!("{unobserved:.0}"),
        );
        let what = format!("totals / floor, per {name}");
        figures.likely_at_most(&what, ratio(Observer::Totals, Observer::FLOOR, step), 1.15);
    }
    let dutiful = Observer::Floor(Duties::ClockAndLookup);
    let explained = ratio(dutiful, Observer::FLOOR, 0).show(2);
    figures.note("the floor with clock and lookup / floor", explained);
    let record = ratio(Observer::Record, Observer::PerfRecord, 0);
    figures.likely_at_most("record / perf record, per switch", record, 0.4);
    for (what, a, b) in [
        (
            "the floor with clock and lookup / perf record",
            dutiful,
            Observer::PerfRecord,
        ),
        (
            "totals / perf stat -p",
            Observer::Totals,
            Observer::PerfStat,
        ),
        (
            "totals / perf stat, inherited",
            Observer::Totals,
            Observer::PerfStatInherited,
        ),
    ] {
        figures.note(&format!("{what}, per switch"), ratio(a, b, 0).show(2));
    }
    figures.print("Ratios, with 4 events");
    Ok(())
}

fn times(pipe: &mut PingPong, cpus: Cpus) -> Result<[Timing; 3]> {
    // An observer that has just come or gone leaves the kernel some work.
    pipe.switches(SETTLING)?;
    let (switch, softirq) = (pipe.switches(SPAN)?, workloads::softirqs(SPAN)?);
    Ok([switch, softirq, workloads::hardirqs(SPAN, cpus.work)?])
}

/// `baseline` is the last measurement with no observer, and is replaced by the next.
fn turn(
    observer: Observer,
    events: &Events,
    cpus: Cpus,
    pipe: &mut PingPong,
    baseline: &mut [Timing; 3],
) -> Result<Turn> {
    let pids = [std::process::id(), pipe.pid()];
    let observing = observer.start(events, cpus, &pids)?;
    let observed = match observer {
        Observer::PerfStatInherited => times(&mut PingPong::new()?, cpus)?,
        _ => times(pipe, cpus)?,
    };
    let mut reader = 0.0;
    if matches!(observer, Observer::Record | Observer::PerfRecord) {
        std::thread::sleep(DRAINING);
        let used = observing.cpu_ns()?;
        let timing = pipe.switches(READER_SPAN)?;
        std::thread::sleep(DRAINING);
        let used = observing.cpu_ns()?.saturating_sub(used) as f64;
        reader = used / timing.switches() as f64 / timing.yardstick_ns;
    }
    observing.stop()?;
    let after = times(pipe, cpus)?;
    let before = std::mem::replace(baseline, after);
    let unobserved = [0, 1, 2].map(|i| (before[i].yardsticks + after[i].yardsticks) / 2.0);
    let [switch, softirq, hardirq] = [0, 1, 2].map(|i| observed[i].yardsticks - unobserved[i]);
    Ok(Turn {
        added: [switch + reader, softirq, hardirq, reader],
        unobserved,
        yardstick_ns: before[0].yardstick_ns,
    })
}
