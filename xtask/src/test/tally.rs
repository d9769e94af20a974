//! Adds up what test programs report.

use std::fmt;

use anyhow::Result;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub passed: usize,
    pub skipped: usize,
    /// One entry for each failure, saying where.
    pub failures: Vec<String>,
}

impl Tally {
    /// Runs one test program, showing its lines under `place`. `run` returns whether it succeeded.
    ///
    /// A program that crashes, or ends with no report, is one failure.
    pub fn of(place: &str, run: impl FnOnce(&mut dyn FnMut(&str)) -> Result<bool>) -> Self {
        let mut lines = Vec::new();
        let result = run(&mut |line| {
            if !line.is_empty() {
                println!("{place}: {line}");
                lines.push(line.to_owned());
            }
        });
        let report = Self::parse(place, &lines);
        let problem = match (result, &report) {
            (Err(error), _) => Some(format!("{error:#}")),
            (Ok(_), None) => Some("ended with no report".into()),
            (Ok(false), Some(report)) if report.failures.is_empty() => {
                Some("failed after its tests".into())
            }
            (Ok(_), Some(_)) => None,
        };
        let mut tally = report.unwrap_or_default();
        tally
            .failures
            .extend(problem.map(|problem| format!("{place}: {problem}")));
        tally
    }

    /// Reads libtest's closing lines: the failed tests' names, indented, and then the numbers.
    fn parse(place: &str, lines: &[String]) -> Option<Self> {
        let end = lines
            .iter()
            .rposition(|line| line.starts_with("test result: "))?;
        let number = |label: &str| {
            lines[end]
                .split_once(label)?
                .0
                .rsplit(' ')
                .next()?
                .parse::<usize>()
                .ok()
        };
        let names = &lines[end.checked_sub(number(" failed;")?)?..end];
        Some(Self {
            passed: number(" passed;")?,
            skipped: number(" ignored;")?,
            failures: names
                .iter()
                .map(|name| format!("{place}: {}", name.trim()))
                .collect(),
        })
    }

    pub fn add(&mut self, other: Self) {
        self.passed += other.passed;
        self.skipped += other.skipped;
        self.failures.extend(other.failures);
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        for failure in &self.failures {
            writeln!(formatter, "FAILED {failure}")?;
        }
        write!(
            formatter,
            "{} passed, {} failed, {} skipped",
            self.passed,
            self.failures.len(),
            self.skipped
        )
    }
}

#[cfg(test)]
mod tests {
    use super::Tally;

    fn tally(output: &str, succeeded: bool) -> String {
        let run = |on_line: &mut dyn FnMut(&str)| {
            output.lines().for_each(on_line);
            Ok(succeeded)
        };
        Tally::of("host", run).to_string()
    }

    #[test]
    fn failures_are_named_and_skips_are_not_passes() {
        let output = "failures:\n    a::b\n\ntest result: FAILED. 12 passed; 1 failed; 3 ignored; 0 measured";
        assert_eq!(
            tally(output, false),
            "FAILED host: a::b\n12 passed, 1 failed, 3 skipped"
        );
    }

    #[test]
    fn a_program_that_does_not_report_or_fails_later_has_failed() {
        assert!(tally("test a ... ok", true).ends_with("0 passed, 1 failed, 0 skipped"));
        let output = "test result: ok. 2 passed; 0 failed; 0 ignored; 0 measured";
        assert!(tally(output, false).ends_with("2 passed, 1 failed, 0 skipped"));
    }
}
