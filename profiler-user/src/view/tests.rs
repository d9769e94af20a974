//! The three formats of one summary.

use serde_json::{Value, json};

use super::text::is_active;
use crate::model::summary::fixture::{entry, interval, paused_interval, setup};
use crate::model::summary::{CommandInfo, Key, Query, Summary};
use crate::model::{Interval, Setup};

const COMMAND: CommandInfo = CommandInfo {
    pid: 10,
    exit_code: Some(0),
};

fn of_command(interval: &Interval) -> Summary {
    Summary::new(&command_setup(), interval, &Query::default(), Some(COMMAND))
}

fn command_setup() -> Setup {
    let mut setup = setup();
    setup.target.command = true;
    setup
}

fn text(write: impl FnOnce(&mut Vec<u8>) -> std::io::Result<()>) -> String {
    let mut bytes = Vec::new();
    write(&mut bytes).unwrap();
    let text = String::from_utf8(bytes).unwrap();
    assert!(!text.contains(|c| c != '\n' && is_active(c)), "{text:?}");
    text
}

/// With single spaces between words.
fn table(summary: &Summary) -> String {
    let table = text(|out| super::table::write(out, summary, true));
    let squeeze = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ") + "\n";
    table.lines().map(squeeze).collect()
}

fn json(summary: &Summary) -> Value {
    let line = text(|out| super::json::write(out, summary));
    assert_eq!(line.lines().count(), 1);
    serde_json::from_str(&line).unwrap()
}

fn csv_column(summary: &Summary, name: &str) -> Vec<String> {
    let text = text(|out| super::csv::write(out, summary, true));
    let mut reader = csv::Reader::from_reader(text.as_bytes());
    let place = reader.headers().unwrap().iter().position(|it| it == name);
    let cells = reader
        .records()
        .map(|it| it.unwrap()[place.unwrap()].to_owned());
    cells.collect()
}

#[track_caller]
fn has(text: &str, part: &str) {
    assert!(text.contains(part), "no {part:?} in\n{text}");
}

#[test]
fn a_table_has_the_command_the_rows_and_the_contexts_apart() {
    let table = table(&of_command(&interval(vec![entry(10, 10, "db", "/", 2000)])));
    has(
        &table,
        "2,000 llc-misses 2.00k/s, 25.0% of llc-accesses, 10.00 per 1000 instructions\n",
    );
    has(
        &table,
        "PID COMMAND CPU ms llc-misses RATE MISS% MPKI llc-accesses instructions IPC cycles\n",
    );
    has(
        &table,
        "10 db 1.00 2,000 2.00k/s 25.0% 10.00 8,000 200,000 2.00 100,000\n---",
    );
    for line in [
        "command 1.00 2,000",
        "softirq 40",
        "hardirq 20",
        "idle 1,999.00 10",
        "total 2,070",
    ] {
        has(&table, &format!("\n{line} "));
    }
}

#[test]
fn json_has_the_promised_shape() {
    let summary = json(&of_command(&interval(vec![entry(10, 10, "db", "/", 2)])));
    let counts = |n: u64| json!({"llc-misses": n, "llc-accesses": 4 * n, "instructions": 100 * n, "cycles": 50 * n});
    let row = json!({"process_id": 10, "pid": 10, "comm": "db", "cpu_ns": 1_000_000, "slices": 1,
        "switches": 1, "uncertain_slices": 0, "counts": counts(2), "hardirq": counts(0),
        "softirq": counts(0), "exited": false});
    assert_eq!(summary["rows"], json!([row]));
    let totals = json!({"tasks": counts(2), "idle": counts(10), "hardirq": counts(20),
        "softirq": counts(40), "unattributed": counts(0), "raw": counts(72), "uncertain": counts(0)});
    assert_eq!(summary["totals"], totals);
    assert_eq!(summary["command"]["counts"], counts(2));
    assert_eq!(summary["time"], "1970-01-01T00:00:02.000Z");
    assert_eq!(
        summary["lost"],
        json!({"slices": 0, "samples": 0, "tasks": 0, "switches": 0})
    );
    assert_eq!(summary["events"][0]["role"], json!({"misses": "llc"}));
    assert_eq!(summary["cpus"][1]["totals"]["raw"], counts(35));
}

#[test]
fn counts_past_2_to_the_53_are_exact_everywhere() {
    let summary = of_command(&interval(vec![entry(10, 10, "db", "/", (1 << 53) + 1)]));
    has(&table(&summary), "db 1.00 9,007,199,254,740,993 ");
    assert_eq!(
        json(&summary)["rows"][0]["counts"]["llc-misses"],
        (1u64 << 53) + 1
    );
    assert_eq!(csv_column(&summary, "llc-misses"), ["9007199254740993"]);
}

#[test]
fn what_was_not_measured_is_never_zero() {
    let summary = of_command(&paused_interval());
    has(&table(&summary), "10 db 1.00 not counted - ");
    has(&table(&summary), "\ntotal not counted");
    assert_eq!(csv_column(&summary, "llc-misses"), [""]);
    assert_eq!(csv_column(&summary, "incomplete"), ["true"]);
    let json = json(&summary);
    for path in [
        "rows/0/counts",
        "rows/0/hardirq",
        "command/counts",
        "selected",
        "totals/raw",
        "totals/idle",
    ] {
        assert_eq!(
            json.pointer(&format!("/{path}/cycles")),
            Some(&Value::Null),
            "{path}"
        );
    }
}

#[test]
fn a_context_that_is_not_separated_is_null() {
    let mut summary = of_command(&interval(vec![entry(10, 10, "db", "/", 2)]));
    summary.setup.softirq_separated = false;
    for path in [
        "/totals/softirq",
        "/rows/0/softirq",
        "/cpus/0/totals/softirq",
    ] {
        assert_eq!(json(&summary).pointer(path), Some(&Value::Null), "{path}");
    }
    assert_eq!(csv_column(&summary, "softirq.cycles"), [""]);
    assert_eq!(csv_column(&summary, "hardirq.cycles"), ["0"]);
    assert!(!table(&summary).contains("softirq"));
}

#[test]
fn names_stay_text() {
    let name = "=1,\"\n\x1b[H\u{9b}\u{202e}\x7f\u{e0041}";
    let mut setup = setup();
    setup.events[1].name = name.into();
    setup.warnings.push(name.into());
    let interval = interval(vec![entry(10, 10, name, name, 2)]);
    let summary = Summary::new(
        &setup,
        &interval,
        &Query::by(&[Key::Cgroup, Key::Thread]),
        None,
    );
    let escaped = r#"=1,"\n\x1b[H\u{9b}\u{202e}\x7f\u{e0041}"#;
    has(&table(&summary), escaped);
    assert_eq!(json(&summary)["rows"][0]["comm"], name);
    assert_eq!(csv_column(&summary, "comm"), [format!("'{escaped}")]);
    assert_eq!(csv_column(&summary, &format!("'{escaped}")), ["8"]);
}

#[test]
fn only_tables_hide_rows_unasked() {
    let tasks = (1..=30).map(|pid| entry(pid, pid, "job", "/", pid.into()));
    let mut summary = of_command(&interval(tasks.collect()));
    has(&table(&summary), "(5 more; --limit 30 shows every row)");
    assert_eq!(json(&summary)["rows"].as_array().unwrap().len(), 30);
    summary.query.limit = Some(2);
    assert_eq!(csv_column(&summary, "pid"), ["30", "29"]);
    assert_eq!(json(&summary)["hidden_rows"], 28);
    assert_eq!(json(&summary)["selected"]["llc-misses"], 465);
}

#[test]
fn stand_ins_and_additions_show() {
    let mut summary = of_command(&interval(vec![entry(10, 10, "db", "/", 2)]));
    summary.setup.events[0].stand_in = true;
    summary.sections.push("Worst slices\nnone".into());
    summary.extra.insert("window".into(), 1.into());
    summary.rows[0].extra.insert("p99".into(), 2.into());
    summary.mark_incomplete();
    for part in [
        "~llc-misses ~RATE ~MISS% ~MPKI",
        "~llc-misses is a stand-in: what",
        "Worst slices\nnone",
        "100 incomplete",
    ] {
        has(&table(&summary), part);
    }
    let json = json(&summary);
    let found = json!([
        json["window"],
        json["rows"][0]["p99"],
        json["rows"][0]["incomplete"]
    ]);
    assert_eq!(found, json!([1, 2, true]));
}

#[test]
fn repeated_runs_lead_with_the_mean() {
    let runs = [90, 100, 110].map(|n| (interval(vec![entry(n, n, "app", "/", n.into())]), COMMAND));
    let summary = Summary::of_runs(&command_setup(), &runs, &Query::default());
    has(
        &table(&summary),
        "over 3 runs:\n100 llc-misses ± 10.00% (90 to 110) 100/s",
    );
    has(&table(&summary), "Sums over all runs:");
    let json = json(&summary);
    let spread = json!({"runs": 3, "mean": 100.0, "stddev": 10.0, "min": 90, "max": 110});
    assert_eq!(json["spread"]["llc-misses"], spread);
    assert_eq!(json["runs"][2]["counts"]["llc-misses"], 110);
    assert_eq!(json["command"]["counts"]["llc-misses"], 300);
}
