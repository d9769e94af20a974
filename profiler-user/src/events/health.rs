//! Why counters do not open or do not run, found out by trying smaller groups.

use std::io;

use anyhow::anyhow;

use super::event::Event;
use super::group::{CounterGroup, Failure, Stall};
use crate::host::{Host, Problem};

/// What came of trying a group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fit {
    Runs,
    /// The PMU lacks one of the events.
    Unsupported,
    /// Too few counters, or too few free.
    NoRoom,
    /// The attempt says nothing about the events, as when we lack the privilege.
    Unknown,
}

pub(super) fn fit(events: &[Event], cpu: u32) -> Fit {
    match CounterGroup::open(events, cpu) {
        Ok(_) => Fit::Runs,
        Err(failure) => classify(events, cpu, &failure),
    }
}

fn classify(events: &[Event], cpu: u32, failure: &Failure) -> Fit {
    let Failure::Refused(index, error) = failure else {
        return if matches!(
            failure,
            Failure::Stalled(Stall::Evicted | Stall::Interrupted)
        ) {
            Fit::NoRoom
        } else {
            Fit::Unknown
        };
    };
    // A group that no PMU of this kind could hold is refused with the errno of a bad event.
    let opens_alone = || {
        !matches!(
            CounterGroup::open(&events[*index..=*index], cpu),
            Err(Failure::Refused(..))
        )
    };
    match error.raw_os_error() {
        Some(libc::EINVAL | libc::ENOSPC) if *index > 0 && opens_alone() => Fit::NoRoom,
        Some(libc::ENOENT | libc::EINVAL | libc::EOPNOTSUPP | libc::ENXIO) => Fit::Unsupported,
        _ => Fit::Unknown,
    }
}

pub(super) fn explain(host: &Host, events: &[Event], cpu: u32, failure: Failure) -> anyhow::Error {
    match (classify(events, cpu, &failure), failure) {
        (Fit::NoRoom, failure) => {
            let is_taken = matches!(failure, Failure::Stalled(_));
            let problem = no_room(host, events, is_taken, |group| fit(group, cpu) == Fit::Runs);
            anyhow!(problem).context(format!("cannot count these events on CPU {cpu}"))
        }
        (_, Failure::Refused(index, error)) => {
            let event = &events[index];
            anyhow!(explain_refusal(host, event, cpu, &error))
                .context(format!("cannot count `{}` on CPU {cpu}", event.name()))
        }
        (_, Failure::Stalled(stall)) => anyhow!(Problem::new(stall.to_string(), "Try again"))
            .context(format!("cannot count on CPU {cpu}")),
    }
}

/// Says how many of the hardware events fit, and which. `is_taken`: they would on an idle PMU.
pub(super) fn no_room(
    host: &Host,
    events: &[Event],
    is_taken: bool,
    runs: impl Fn(&[Event]) -> bool,
) -> Problem {
    let (mut fitting, mut left_out) = (Vec::new(), Vec::new());
    for event in events.iter().filter(|event| event.is_hardware) {
        fitting.push(event.clone());
        if !runs(&fitting) {
            left_out.extend(fitting.pop());
        }
    }
    let names = |events: &[Event]| events.iter().map(Event::name).collect::<Vec<_>>().join(",");
    let Problem {
        cause: holders,
        remedy: free,
    } = explain_taken_counters(host);
    let (fit, asked) = (fitting.len(), fitting.len() + left_out.len());
    if left_out.is_empty() {
        return Problem::new(
            "the events run apart, but the kernel would not run them as one group",
            "Try again, or count them in separate runs",
        );
    }
    if fit == 0 {
        return Problem::new(
            format!(
                "no counter is free for {}, so 0 of the {asked} hardware events fit: {holders}",
                names(&left_out)
            ),
            free,
        );
    }
    let cause = format!(
        "only {fit} of the {asked} hardware events fit on the PMU's counters at once ({})",
        names(&fitting)
    );
    let remedy = format!(
        "Counts are never multiplexed and scaled: count {} in another run",
        names(&left_out)
    );
    match is_taken {
        true => Problem::new(format!("{cause}: {holders}"), format!("{free}. {remedy}")),
        false => Problem::new(cause, remedy),
    }
}

/// Who may hold counters that are not free.
pub fn explain_taken_counters(host: &Host) -> Problem {
    let stop = "Stop other profilers (`cacheslice pause` for the daemon)";
    match host.has_nmi_watchdog() {
        true => Problem::new(
            "another tool holds counters, or the NMI watchdog holds one",
            format!("{stop}, or free a counter with `sysctl kernel.nmi_watchdog=0`"),
        ),
        false => Problem::new("another tool holds counters", stop),
    }
}

/// Why the kernel would not open `event` by itself.
pub fn explain_refusal(host: &Host, event: &Event, cpu: u32, error: &io::Error) -> Problem {
    let see_list = "Choose an event that `cacheslice list` shows as available";
    match error.raw_os_error() {
        Some(libc::ENOENT | libc::EINVAL | libc::EOPNOTSUPP | libc::ENXIO) => {
            let pmus = host.core_pmus();
            let own = pmus
                .iter()
                .find(|pmu| pmu.covers(cpu))
                .filter(|_| event.is_hardware);
            let pmu = &event.encoding(cpu).pmu;
            match own {
                Some(own) if own.name != *pmu => Problem::new(
                    format!(
                        "this CPU's PMU is {}, and the event is one of {pmu}",
                        own.name
                    ),
                    "Leave this CPU out with -C",
                ),
                Some(_) if host.hypervisor().is_some() => Problem::new(
                    format!("this virtual machine's PMU ({pmu}) does not have the event: {error}"),
                    see_list,
                ),
                _ => Problem::new(
                    format!(
                        "the {pmu} PMU does not have the event, or not with these terms and modifiers: {error}"
                    ),
                    see_list,
                ),
            }
        }
        _ => explain_errno(host, cpu, error),
    }
}

/// The failures of perf_event_open that do not depend on the event.
pub(super) fn explain_errno(host: &Host, cpu: u32, error: &io::Error) -> Problem {
    match error.raw_os_error() {
        Some(libc::EPERM | libc::EACCES) => host.explain_denial("perf_event_open"),
        Some(libc::ENODEV)
            if host
                .online_cpus()
                .is_ok_and(|online| !online.contains(&cpu)) =>
        {
            Problem::new(
                format!("CPU {cpu} is offline"),
                "Bring it online, or leave it out with -C",
            )
        }
        Some(libc::EMFILE | libc::ENFILE) => Problem::new(
            "there are too many open files: each event takes one on every CPU",
            "Raise the limit with `ulimit -n`, or count fewer events or CPUs",
        ),
        Some(libc::EBUSY) => Problem::new(
            "another tool has exclusive use of the PMU",
            "Stop it, or count software events",
        ),
        Some(libc::ENOSYS) => Host::explain_missing_perf_events(),
        _ => Problem::new(
            format!("perf_event_open failed: {error}"),
            "Run `cacheslice doctor`, and look in `dmesg`",
        ),
    }
}
