//! Where the summary goes, and that task names stay inert in it.

use std::fs::{self, File, OpenOptions};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use cacheslice_tests::{
    MARK, Need, Run, Running, Summary, Test, cacheslice, count, eventually, stat,
};

pub fn tests() -> Vec<Test> {
    vec![
        Test::bpf("hostile_names_in_a_table", hostile_names_in_a_table),
        Test::bpf("hostile_names_in_json", hostile_names_in_json),
        Test::bpf("hostile_names_in_csv", hostile_names_in_csv),
        Test::bpf("the_command_keeps_stdout", the_command_keeps_stdout),
        Test::bpf(
            "a_failed_call_spares_the_output_file",
            a_failed_call_spares_the_output_file,
        ),
        Test::bpf(
            "blocked_output_stops_no_counting",
            blocked_output_stops_no_counting,
        )
        .needs(Need::Program("mkfifo")),
        Test::bpf(
            "blocked_output_of_record_yields_to_signals",
            blocked_output_of_record_yields_to_signals,
        ),
        Test::bpf(
            "blocked_output_on_stderr_yields_to_signals",
            blocked_output_on_stderr_yields_to_signals,
        ),
        Test::bpf(
            "blocked_output_is_complete_after_one_signal",
            blocked_output_is_complete_after_one_signal,
        ),
        Test::bpf(
            "blocked_output_yields_to_signals",
            blocked_output_yields_to_signals,
        )
        .needs(Need::Program("mkfifo")),
    ]
}

/// As the `name` step spells them. The Nth child makes 701 + N marks.
const HOSTILE: [&str; 7] = [
    "%1b[2J%1b]0;x%07",
    "two%0alines%0d",
    "=1+1",
    "a,\"b\"",
    "%e2%80%aebidi",
    "%c2%9b1m%7f",
    "bad%ff%fe%c3",
];

/// The output for one child of each name. It must be UTF-8 that a terminal only prints.
fn output(format: &str) -> Result<String> {
    let file = tempfile::NamedTempFile::new()?;
    let children = HOSTILE
        .iter()
        .zip(701..)
        .map(|(name, marks)| format!(" children=1 name={name} marks={marks} end"));
    let steps = format!("steps {}", children.collect::<String>());
    cacheslice(&format!("stat -e {MARK} --format {format} -o"))
        .arg(file.path())
        .workload(&steps)
        .succeed()?;
    let text = String::from_utf8(fs::read(file.path())?)?;
    assert!(
        !text.contains(|c: char| (c.is_control() && c != '\n') || c == '\u{202e}'),
        "{text:?}"
    );
    Ok(text)
}

fn hostile_names_in_a_table() -> Result<()> {
    let table = output("table")?;
    for (part, marks) in ["[2J", "two", "=1+1", "a,\"b\"", "bidi", "1m", "bad"]
        .into_iter()
        .zip(701..)
    {
        let has_row = |line: &str| {
            line.contains(part)
                && line
                    .split_whitespace()
                    .any(|cell| cell == marks.to_string())
        };
        assert!(table.lines().any(has_row), "no row for {part} in\n{table}");
    }
    assert!(
        table
            .lines()
            .any(|line| line.contains("two") && line.contains("lines")),
        "{table}"
    );
    Ok(())
}

fn hostile_names_in_json() -> Result<()> {
    let summary = Summary::parse_all(&output("json")?)?
        .pop()
        .context("no summary")?;
    for (name, marks) in [
        "\x1b[2J\x1b]0;x\x07",
        "two\nlines\r",
        "=1+1",
        "a,\"b\"",
        "\u{202e}bidi",
        "\u{9b}1m\x7f",
    ]
    .into_iter()
    .zip(701..)
    {
        assert_eq!(count(summary.row("comm", name), "counts", MARK), marks);
    }
    let broken = summary
        .rows()
        .iter()
        .find(|row| count(row, "counts", MARK) == 707);
    assert!(
        broken
            .and_then(|row| row["comm"].as_str())
            .is_some_and(|name| name.starts_with("bad")),
        "{summary}"
    );
    Ok(())
}

fn hostile_names_in_csv() -> Result<()> {
    let text = output("csv")?;
    let mut reader = csv::Reader::from_reader(text.as_bytes());
    let header = reader.headers()?.clone();
    let column = |name| {
        header
            .iter()
            .position(|title| title == name)
            .with_context(|| format!("no {name} in {header:?}"))
    };
    let (comm, marks) = (column("comm")?, column(MARK)?);
    let records = reader.records().collect::<Result<Vec<_>, _>>()?; // All are as long as the header.
    assert_eq!(records.len() + 1, text.lines().count(), "{text}");
    assert!(
        records
            .iter()
            .flatten()
            .all(|cell| !cell.starts_with(['=', '+', '-', '@'])),
        "{text}"
    );
    let name_with = |count: &str| {
        records
            .iter()
            .find(|record| &record[marks] == count)
            .map(|record| &record[comm])
    };
    assert!(
        name_with("703").is_some_and(|name| name.ends_with("=1+1")),
        "{text}"
    );
    assert_eq!(name_with("704"), Some("a,\"b\""));
    Ok(())
}

fn the_command_keeps_stdout() -> Result<()> {
    let output = stat("-e page-faults").workload("steps ready").succeed()?;
    assert_eq!(
        output.stdout,
        format!("ready {}\n", output.summary().number("command/pid"))
    );
    Ok(())
}

fn a_failed_call_spares_the_output_file() -> Result<()> {
    let file = tempfile::NamedTempFile::new()?;
    fs::write(&file, "earlier results")?;
    for words in [
        "-e no-such-event --duration 1",
        "-e page-faults -p 4194305",
        "-e page-faults -- no-such-program",
    ] {
        let output = stat("-o").arg(file.path()).args(words.split(' ')).run()?;
        assert_ne!(output.status, 0, "{output}");
        assert_eq!(fs::read_to_string(&file)?, "earlier results", "{output}");
    }
    Ok(())
}

/// Returns both its ends in one file, which never blocks.
fn named_pipe(path: &Path) -> Result<File> {
    Command::new("mkfifo").arg(path).succeed()?;
    let mut options = OpenOptions::new();
    options
        .read(true)
        .write(true)
        .custom_flags(libc::O_NONBLOCK);
    Ok(options.open(path)?)
}

/// Runs `cacheslice WORDS` on a workload, into a named pipe that is full. Returns once it has
/// reaped the workload, with the pipe's reading end.
fn run_blocked(words: &str, steps: &str) -> Result<(Running, File)> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("pipe");
    let mut filler = named_pipe(&path)?;
    while filler.write(&[b'\n'; 4096]).is_ok() {}
    let mut running = cacheslice(&format!("{words} -e {MARK} --format json -o"))
        .arg(&path)
        .workload(&format!("steps ready {steps}"))
        .start()?;
    let command = format!("/proc/{}", running.ready()?);
    eventually("the command to be reaped", || {
        (!Path::new(&command).exists()).then_some(())
    })?;
    Ok((running, File::open(&path)?))
}

fn blocked_output_stops_no_counting() -> Result<()> {
    for words in ["stat -I 20ms", "top -b -d 20ms"] {
        // More processes than keep a row of their own.
        let (running, pipe) = run_blocked(words, "sleep=500 times=25 children=100 marks=2")?;
        let summaries = Summary::parse_all(std::io::read_to_string(pipe)?.trim())?;
        running.finish()?.expect_status(0)?;
        let [first, rest] = &summaries[..] else {
            panic!("{} summaries from {words}", summaries.len());
        };
        let end_ns = first.number("start_ns") + first.number("duration_ns");
        assert_eq!(rest.number("start_ns"), end_ns);
        assert_eq!(first.sum_of_rows(MARK) + rest.sum_of_rows(MARK), 5000);
        assert_eq!(rest.number("command/exit_code"), 0);
        assert!(rest.rows().len() < 2100);
        assert!(rest.warns_of("not read in time") && rest.warns_of("without a pid"));
        rest.assert_conserved();
    }
    Ok(())
}

fn blocked_output_yields_to_signals() -> Result<()> {
    for words in ["stat -I 20ms", "stat", "top -b -d 20ms"] {
        let (running, _pipe) = run_blocked(words, "sleep=1")?;
        terminate(running)?;
    }
    Ok(())
}

fn blocked_output_of_record_yields_to_signals() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("pipe");
    let mut pipe = named_pipe(&path)?;
    let mut recorder = cacheslice(&format!("record -a -e {MARK} -o"));
    let recorder = recorder.arg(&path).workload("steps ready sleep=600000");
    let mut running = recorder.start()?;
    let command = running.ready()?;
    while pipe.write(&[0]).is_ok() {}
    let call = format!("/proc/{}/syscall", running.pid());
    let is_writing = |call: String| call.starts_with(&format!("{} ", libc::SYS_write));
    let is_blocked = || fs::read_to_string(&call).is_ok_and(is_writing);
    eventually("a blocked write", || is_blocked().then_some(()))?;
    terminate(running)?;
    let status = format!("/proc/{command}/status");
    let has_ended = || fs::read_to_string(&status).map_or(true, |it| it.contains("zombie"));
    eventually("the command's end", || has_ended().then_some(()))
}

fn blocked_output_on_stderr_yields_to_signals() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let (path, trace) = (folder.path().join("pipe"), folder.path().join("trace"));
    let mut pipe = named_pipe(&path)?;
    let recorder = cacheslice(&format!("record -a -e {MARK} -o {}", trace.display()));
    let running = (Command::new("sh").args(["-c", r#"exec "$@" 2>"$0""#]))
        .arg(&path)
        .arg(recorder.get_program())
        .args(recorder.get_args())
        .start()?;
    eventually("the trace", || trace.exists().then_some(()))?;
    while pipe.write(&[0]).is_ok() {}
    terminate(running)
}

/// However long its reader takes.
fn blocked_output_is_complete_after_one_signal() -> Result<()> {
    let (running, pipe) = run_blocked("stat", "marks=7")?;
    running.signal(libc::SIGTERM)?;
    std::thread::sleep(Duration::from_secs(3));
    let summaries = Summary::parse_all(std::io::read_to_string(pipe)?.trim())?;
    running.finish()?.expect_status(0)?;
    assert_eq!(summaries[0].count("command/counts", MARK), 7);
    Ok(())
}

/// Signals that come close together count as one, so this sends as many as it takes.
fn terminate(running: Running) -> Result<()> {
    eventually("its end", || {
        let _ = running.signal(libc::SIGTERM);
        running.has_exited().then_some(())
    })?;
    running.finish()?.expect_status(-libc::SIGTERM).map(drop)
}
