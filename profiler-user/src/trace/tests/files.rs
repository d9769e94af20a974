//! Whole files: the one that pins version 1, and a large one for the benchmark.

use std::env;
use std::io::Write;
use std::path::PathBuf;

use crate::model::summary::{Key, Query};
use crate::model::{End, Owner, Target};
use crate::trace::analysis::summarise;
use crate::trace::synthetic::{Recording, START_NS, counts, open, setup, task};
use crate::trace::{
    ChunkSink, Ending, Excerpt, Record, RecordedCommand, Trace, TraceFile, closing, opening,
};

const MS: u64 = 1_000_000;

/// Never write this file again: every later version must read it as it is.
const VERSION_1: &[u8] = include_bytes!("../../../../tests/fixtures/version-1.trace");

#[test]
fn version_1_reads_as_it_always_did() {
    let trace = open(VERSION_1).unwrap();
    assert_eq!(trace.warnings(), [""; 0]);
    assert_eq!(trace.setup().host.cpu.raw(), "Example CPU");
    assert_eq!(trace.setup().events[0].encodings[0].config, [0x412e, 0, 0]);
    assert_eq!(
        trace.ending().command,
        Some(RecordedCommand {
            pid: 101,
            exit_code: Some(3)
        })
    );

    let excerpt = Excerpt {
        trace: &trace,
        window: trace.whole(),
        filter: &Target::default(),
    };
    let mut seen = Vec::new();
    let describe = |record: Record<'_>| {
        let start_ms = (record.start_ns() - START_NS) / MS;
        seen.push(match record {
            Record::Loss(loss) => format!("{start_ms} cpu{} lost {}", loss.cpu, loss.slices),
            Record::Slice(it, owner) => {
                let who = match owner {
                    Owner::Task(task) => {
                        format!("{} {:?} {}", task.comm.raw(), task.tid, task.cgroup.raw())
                    }
                    other => format!("{other:?}"),
                };
                let marks = [
                    "?".repeat(it.uncertain.into()),
                    "-".repeat(it.unmeasured.into()),
                ]
                .concat();
                let counts = [it.counts[0], it.counts[1], it.hardirq[0], it.softirq[0]];
                format!(
                    "{start_ms} cpu{} +{} {who} {:?}{marks} {counts:?}",
                    it.cpu,
                    it.duration_ns / MS,
                    it.end
                )
            }
        });
        Ok(())
    };
    excerpt.for_each(describe).unwrap();
    let expected = [
        "0 cpu0 +50 web Some(101) /web Continued [1000, 5000000000, 7, 11]",
        "0 cpu1 +100 Idle Preempted [0, 0, 0, 0]",
        "50 cpu0 +50 web Some(101) /web Blocked [200, 300, 0, 0]",
        "100 cpu0 +150 batch Some(102) /batch Preempted? [30, 40, 0, 0]",
        "100 cpu1 +150 naïve None /naïve Blocked [4, 5, 0, 0]",
        "250 cpu0 lost 1",
        "250 cpu1 +100 Untracked Blocked [6, 7, 0, 0]",
        "350 cpu0 +150 web Some(101) /web Exited [50000, 60000, 0, 0]",
        "350 cpu1 +150 batch Some(102) /batch Blocked- [0, 0, 0, 0]",
    ];
    assert_eq!(seen, expected);

    let (summary, _) = summarise(&excerpt, &Query::by(&[Key::Irq])).unwrap();
    assert_eq!(summary.end_time().to_string(), "2026-01-01T12:00:00.5Z");
    assert_eq!(summary.rows[0].runs, 2);
    let (all, lost) = (summary.totals.machine(), summary.totals.lost);
    assert_eq!(all.raw, counts(&[52_158, 5_000_060_372]));
    let buckets = [
        all.tasks.counts,
        all.unattributed.counts,
        all.hardirq,
        all.softirq,
        all.uncertain,
    ];
    assert_eq!(buckets.map(|counts| counts[0]), [52_134, 6, 7, 11, 30]);
    assert_eq!([all.idle.cpu_ns, all.unmeasured_ns], [100 * MS, 150 * MS]);
    assert_eq!([all.tasks.slices, lost.slices, lost.switches], [7, 1, 1]);
    assert_eq!(trace.split(trace.whole(), MS).count(), 2);
}

#[test]
fn a_file_is_nowhere_until_it_is_committed() {
    // Any tmpfs has nameless files.
    let folder = tempfile::tempdir_in("/dev/shm").unwrap();
    let path = folder.path().join("out");
    let files = || std::fs::read_dir(&folder).unwrap().count();
    for (before, text) in ["first", "second"].into_iter().enumerate() {
        let mut file = TraceFile::create(&path).unwrap();
        file.write_all(text.as_bytes()).unwrap();
        assert_eq!(files(), before);
        file.commit().unwrap();
        file.commit().unwrap();
        assert_eq!(files(), before + 1);
        assert_eq!(std::fs::read_to_string(&path).unwrap(), text);
    }
}

/// 200 threads on four CPUs. `CACHESLICE_SYNTHETIC_TRACE` keeps the file, and
/// `CACHESLICE_SYNTHETIC_SLICES` sets its size.
#[test]
#[ignore = "makes the benchmark's input"]
fn writes_a_large_trace() {
    let folder = tempfile::tempdir().unwrap();
    let path = env::var_os("CACHESLICE_SYNTHETIC_TRACE");
    let path = path.map_or(folder.path().join("large.trace"), PathBuf::from);
    let slices = env::var("CACHESLICE_SYNTHETIC_SLICES").map_or(150_000, |it| it.parse().unwrap());

    let mut setup = setup();
    for name in ["page-faults", "cpu-clock"] {
        setup.events.push(crate::model::EventInfo {
            name: name.into(),
            ..Default::default()
        });
    }
    let mut file = TraceFile::create(&path).unwrap();
    file.write_all(&opening(&setup).unwrap()).unwrap();
    let mut recording = Recording::new(setup.clone());
    let tasks: Vec<_> = (1..=200)
        .map(|id| task(id, &format!("worker-{id}")))
        .collect();
    let mut random = 1_u64;
    for step in 1..=slices {
        random = random
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1);
        let below = |limit: u64, shift: u32| (random >> shift) % limit;
        let duration_ns = 2000 + below(16_000, 20);
        let values = [
            below(300, 30),
            duration_ns * 2,
            below(2, 60),
            duration_ns + below(9, 50),
        ];
        let mut slice = recording.next((step % 4) as u32, duration_ns, &values);
        slice.end = [End::Blocked, End::Preempted][below(2, 40) as usize];
        recording.add(&slice, Owner::Task(&tasks[below(200, 44) as usize]));
        if step % 100_000 == 0 || step == slices {
            recording
                .chunks()
                .into_iter()
                .for_each(|chunk| file.chunk(chunk));
        }
    }
    file.write_all(&closing(&setup, &Ending::default()).unwrap())
        .unwrap();
    file.replace().unwrap();

    let trace = Trace::open(&path).unwrap();
    assert_eq!(trace.contents(&trace.whole()).unwrap().slices, slices);
}
