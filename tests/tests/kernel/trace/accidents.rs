//! Recordings that go wrong.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::Result;
use cacheslice_tests::{MARK, Need, Run, Test, count, eventually, machine, sys, workload};

use super::{Desk, TRACE, number};

pub fn tests() -> Vec<Test> {
    vec![
        Test::bpf(
            "a_stalled_reader_marks_its_losses",
            a_stalled_reader_marks_its_losses,
        ),
        Test::bpf("kill_9_costs_under_a_second", kill_9_costs_under_a_second),
        Test::bpf("a_full_disk_leaves_a_trace", a_full_disk_leaves_a_trace)
            .needs(Need::Program("mount")),
        Test::bpf(
            "only_a_good_call_displaces_a_file",
            only_a_good_call_displaces_a_file,
        ),
        Test::new(
            "perf_habits_are_told_what_to_type",
            perf_habits_are_told_what_to_type,
        ),
    ]
}

fn a_stalled_reader_marks_its_losses() -> Result<()> {
    let desk = Desk::new()?;
    let recorder = desk.start_recording(&format!("-e {MARK} --buffer-size 64K"))?;
    recorder.signal(libc::SIGSTOP)?;
    let cpu = machine::cpus()[0];
    // Amid the storm: its last slices wait in the kernel's unsent batch, and are not lost.
    let storm = format!("steps pin={cpu} switches=5000 marks=5000 switches=5000");
    workload(&storm).succeed()?;
    recorder.signal(libc::SIGCONT)?;
    let told = recorder.interrupt()?;
    assert!(told.stderr.contains("--buffer-size"), "{told}");

    let summary = desk.report("")?;
    summary.assert_conserved();
    let lost = summary.number("lost/slices");
    assert!(
        lost > 10_000 && summary.warns_of("--buffer-size"),
        "{summary}"
    );
    assert!(summary.count("totals/tasks", MARK) >= 5000 + summary.sum_of_rows(MARK));
    assert!(summary.rows().iter().all(|row| row["incomplete"] == true));

    // The slices and the marks together cover the CPU's time, with no gap and no overlap.
    let losses = desk.lines("loss", "")?;
    assert_eq!(
        losses
            .iter()
            .map(|loss| number(&loss["slices"]))
            .sum::<u64>(),
        lost
    );
    let slices = desk.lines("slice", &format!("-C {cpu}"))?;
    let lines = slices
        .iter()
        .chain(&losses)
        .filter(|line| line["cpu"] == cpu);
    let mut spans: Vec<_> = lines
        .map(|line| {
            let start_ns = number(&line["start_ns"]);
            (
                start_ns,
                line["end_ns"]
                    .as_u64()
                    .unwrap_or_else(|| start_ns + number(&line["duration_ns"])),
            )
        })
        .collect();
    spans.sort_unstable();
    assert_eq!(spans.windows(2).find(|pair| pair[0].1 != pair[1].0), None);
    Ok(())
}

fn kill_9_costs_under_a_second() -> Result<()> {
    let desk = Desk::new()?;
    let recorder = desk.start_recording(&format!("-e {MARK}"))?;
    let began = Instant::now();
    workload("steps name=early marks=400").succeed()?;
    // What cannot be read yet is what a kill would cost. A busy machine may stretch any one look.
    let mut costs = Vec::new();
    let on_disk = eventually("two seconds and the marks on disk", || {
        let lasted = began.elapsed();
        let summary = desk.report("--comm early").ok();
        let on_disk = summary.as_ref().map_or(0, |it| it.number("duration_ns"));
        let on_disk = Duration::from_nanos(on_disk);
        costs.push(lasted.saturating_sub(on_disk));
        (summary?["selected"][MARK] == 400 && on_disk.as_secs() >= 2).then_some(on_disk)
    })?;
    costs.sort_unstable();
    assert!(costs[costs.len() / 2] < Duration::from_secs(1), "{costs:?}");
    recorder.signal(libc::SIGKILL)?;
    recorder.finish()?;

    let summary = desk.report("")?;
    summary.assert_complete();
    assert!(summary.warns_of("truncated"), "{summary}");
    assert!(Duration::from_nanos(summary.number("duration_ns")) >= on_disk);
    assert_eq!(count(summary.row("comm", "early"), "counts", MARK), 400);
    assert_eq!(
        summary.sum_of_rows(MARK),
        summary.count("totals/tasks", MARK)
    );
    Ok(())
}

fn a_full_disk_leaves_a_trace() -> Result<()> {
    let desk = Desk::new()?;
    sys::unshare_mounts()?;
    Command::new("mount")
        .args(["-t", "tmpfs", "-o", "size=64k", "none"])
        .arg(desk.0.path())
        .succeed()?;
    let checked = (|| {
        let steps = "steps sleep=300 for=20000 switches=1000";
        let failed = desk
            .record("-a -e cpu-clock")
            .workload(steps)
            .run()?
            .expect_status(1)?;
        assert!(failed.stderr.contains("No space left"), "{failed}");
        let summary = desk.report("")?;
        summary.assert_conserved();
        assert!(
            summary.warns_of("truncated") && !summary.rows().is_empty(),
            "{summary}"
        );

        // Now not even a header fits, and the trace that is there must stay.
        let before = fs::read(desk.path(TRACE))?;
        desk.record("-e cpu-clock --duration 10ms")
            .run()?
            .expect_status(1)?;
        assert_eq!(
            (fs::read(desk.path(TRACE))?, fs::read_dir(&desk.0)?.count()),
            (before, 1)
        );
        Ok(())
    })();
    sys::unmount(desk.0.path())?;
    checked
}

fn only_a_good_call_displaces_a_file() -> Result<()> {
    let desk = Desk::new()?;
    fs::write(desk.path(TRACE), "precious")?;
    for (words, status) in [
        ("-e page-fualts --duration 10ms", 2),
        ("-e page-faults -- ./no-such-program", 127),
        ("--socket no-such-socket --duration 10ms", 1),
    ] {
        desk.record(words).run()?.expect_status(status)?;
        assert_eq!(fs::read_to_string(desk.path(TRACE))?, "precious");
        assert_eq!(
            fs::read_dir(&desk.0)?.count(),
            1,
            "{words} left a file behind"
        );
    }
    desk.record("-e page-faults --duration 10ms").succeed()?;
    assert_eq!(
        fs::read_to_string(desk.path(&format!("{TRACE}.old")))?,
        "precious"
    );
    assert_eq!(
        fs::metadata(desk.path(TRACE))?.permissions().mode() & 0o777,
        0o600
    );
    desk.report("")?.assert_complete();
    Ok(())
}

fn perf_habits_are_told_what_to_type() -> Result<()> {
    let desk = Desk::with_fixture()?;
    for (words, advice) in [
        ("record -d", "--sample"),
        ("record -m 512", "--buffer-size"),
        (
            "record --socket s -e cycles",
            "-e does not go with --socket",
        ),
        ("record --socket s -p 1", "report"),
        ("report test.trace --sort comm,dso", "--by"),
        ("report test.trace --by code", "--sample"),
    ] {
        let output = desk.cacheslice(words).run()?.expect_status(2)?;
        assert!(output.stderr.contains(advice), "{output}");
    }
    Ok(())
}
