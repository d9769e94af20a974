//! `stat`, and through it the exactness of the kernel side.

use cacheslice_tests::{MARK, Run, Test, stat};

pub fn tests() -> Vec<Test> {
    vec![
        Test::bpf("one_task", || {
            let summary = stat(&format!("-e {MARK}"))
                .workload("steps marks=1000")
                .succeed()?
                .summary();
            assert_eq!(summary.count("command/counts", MARK), 1000);
            summary.assert_complete();
            Ok(())
        })
        .also_in_guests(),
    ]
}
