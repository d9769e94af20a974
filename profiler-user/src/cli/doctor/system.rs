//! The checks of the kernel and of what we may do in it.

use super::{Check, Status};
use crate::host::{Host, raise_limits};
use crate::model::MAX_EVENTS;

pub(super) fn checks(host: &Host) -> Vec<Check> {
    vec![
        privilege(host),
        paranoid(host),
        lockdown(host),
        kernel(host),
        btf(host),
        limits(host),
        tracepoints(host),
        cgroups(host),
    ]
}

fn privilege(host: &Host) -> Check {
    match host.privilege_problem() {
        Some(problem) => Check::of("privilege", Status::Fail, problem),
        None => Check::ok(
            "privilege",
            "this process has CAP_BPF and CAP_PERFMON, or CAP_SYS_ADMIN",
        ),
    }
}

fn paranoid(host: &Host) -> Check {
    const NAME: &str = "perf_event_paranoid";
    match (host.perf_event_paranoid(), host.paranoid_problem()) {
        (None, _) => Check::of(NAME, Status::Fail, Host::explain_missing_perf_events()),
        // Only some distributions' kernels give the levels above 2 a meaning.
        (_, Some(problem)) => Check::of(NAME, Status::Warn, problem),
        (Some(level), None) => Check::ok(
            NAME,
            format!("{level}, which does not restrict a process with CAP_PERFMON"),
        ),
    }
}

fn lockdown(host: &Host) -> Check {
    match (host.lockdown_problem(), host.lockdown()) {
        (Some(problem), _) => Check::of("lockdown", Status::Fail, problem),
        (None, Some(mode)) => Check::ok("lockdown", format!("{mode}, which allows BPF tracing")),
        (None, None) => Check::ok("lockdown", "none is reported in /sys/kernel/security"),
    }
}

fn kernel(host: &Host) -> Check {
    let realtime = if host.is_preempt_rt() {
        ", PREEMPT_RT"
    } else {
        ""
    };
    match host.kernel_problem() {
        Some(problem) => Check::of("kernel", Status::Fail, problem),
        None => Check::ok(
            "kernel",
            format!(
                "Linux {} on {}{realtime}",
                host.kernel_release(),
                std::env::consts::ARCH
            ),
        ),
    }
}

fn btf(host: &Host) -> Check {
    match host.btf() {
        Ok(_) => Check::ok(
            "btf",
            "the kernel describes its types in /sys/kernel/btf/vmlinux",
        ),
        Err(error) => Check::from_error("btf", Status::Fail, &error),
    }
}

fn limits(host: &Host) -> Check {
    let enough = host.possible_cpus().and_then(|cpus| {
        // Each CPU has its counters, a timer and a ring.
        let fds = cpus.len() * (MAX_EVENTS + 2);
        raise_limits(fds as u64)?;
        Ok(format!(
            "the limit on open files allows {MAX_EVENTS} events on each of {} CPUs",
            cpus.len()
        ))
    });
    enough.map_or_else(
        |error| Check::from_error("limits", Status::Warn, &error),
        |detail| Check::ok("limits", detail),
    )
}

fn tracepoints(host: &Host) -> Check {
    match host.tracefs() {
        Ok(tracefs) => Check::ok(
            "tracepoints",
            format!(
                "those of {} subsystems can be counted",
                tracefs.systems().len()
            ),
        ),
        Err(problem) => Check::of("tracepoints", Status::Warn, problem),
    }
}

fn cgroups(host: &Host) -> Check {
    match host.cgroups() {
        Ok(_) => Check::ok(
            "cgroups",
            "cgroup v2 is mounted, for `--cgroup` and `--by cgroup`",
        ),
        Err(error) => Check::from_error("cgroups", Status::Warn, &error),
    }
}
