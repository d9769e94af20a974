//! The throughput that Redis loses: GETs from 50 clients over loopback, on separate CPUs.

use std::collections::BTreeMap;
use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result};
use cacheslice_tests::Run;
use cacheslice_tests::sys::pin;

use crate::Cpus;
use crate::observer::{Events, Observer};
use crate::report::{Figures, table};
use crate::statistics::{Estimate, median, shuffled};

const OBSERVERS: [Observer; 5] = [
    Observer::None,
    Observer::Floor,
    Observer::Totals,
    Observer::TotalsHardirqOnly,
    Observer::PerfStat,
];
const REQUESTS: u32 = 30_000;
/// Throughput is noisier than the time of a switch, so it gets more, shorter rounds.
const MORE_ROUNDS: u32 = 2;

pub fn measure(events: &Events, cpus: Cpus, rounds: u32) -> Result<()> {
    let port = TcpListener::bind("127.0.0.1:0")?
        .local_addr()?
        .port()
        .to_string();
    let files = tempfile::tempdir()?;
    pin(cpus.work)?;
    // Debian's server and its checkers are one program, which goes by the name it is called.
    let mut server = Command::new("redis-check-rdb")
        .arg0("redis-server")
        .args(["--bind", "127.0.0.1", "--port", &port, "--save", ""])
        .current_dir(files.path())
        .start()?;
    server.stdout_line("Ready to accept")?;

    let (mut losses, mut baselines) = (BTreeMap::<_, Vec<f64>>::new(), Vec::new());
    let mut before = throughput(&port, cpus)?;
    for round in 0..rounds * MORE_ROUNDS {
        for observer in shuffled(OBSERVERS, round) {
            let observing = observer.start(events, cpus, &[server.pid()])?;
            let observed = throughput(&port, cpus)?;
            observing.stop()?;
            let after = throughput(&port, cpus)?;
            let baseline = (std::mem::replace(&mut before, after) + after) / 2.0;
            let loss = 100.0 * (1.0 - observed / baseline);
            losses.entry(observer).or_default().push(loss);
            baselines.push(baseline);
        }
    }

    let loss = |observer| Estimate::of(&losses[&observer]);
    table(
        &format!(
            "Redis: medians of {} rounds, with 95% intervals",
            rounds * MORE_ROUNDS
        ),
        &["observer", "% of throughput lost"],
        OBSERVERS.map(|observer| vec![observer.label().into(), loss(observer).show(1)]),
    );
    let noise = loss(Observer::None);
    let resolution = (noise.low.abs().max(noise.high.abs()) * 10.0).ceil() / 10.0;
    let mut figures = Figures::default();
    figures.note(
        "GETs a second, unobserved",
        format!("{:.0}", median(&baselines)),
    );
    figures.likely_at_most("% lost, interrupts separated", loss(Observer::Totals), 4.0);
    let hardirq_only = loss(Observer::TotalsHardirqOnly).median;
    figures.at_most(
        "% lost, hardirq only, against the resolution",
        hardirq_only,
        resolution,
    );
    figures.print("Redis, with 4 events");
    Ok(())
}

fn throughput(port: &str, cpus: Cpus) -> Result<f64> {
    pin(cpus.aside)?;
    let words = format!("-h 127.0.0.1 -p {port} -t get -c 50 -n {REQUESTS} --csv");
    let output = Command::new("redis-benchmark")
        .args(words.split(' '))
        .succeed()?;
    let line = output
        .stdout
        .lines()
        .find(|line| line.starts_with("\"GET\""));
    let rate = line.and_then(|line| line.split(',').nth(1)?.trim_matches('"').parse().ok());
    rate.with_context(|| format!("no rate in {output}"))
}
