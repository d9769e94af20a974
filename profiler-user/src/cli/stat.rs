//! `stat`: one summary, one per interval, or one over repeated runs.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};

use super::collect::{CountArgs, TargetArgs};
use super::output::{OutputArgs, Printer};
use super::run::{Outcome, Run, RunArgs, Wake};
use super::units::parse_interval;
use crate::collector::{Collector, Grain};
use crate::host::Host;
use crate::model::summary::{Key, Query, Summary};
use crate::model::{Interval, WrongCall};

/// An interval this long, in a run that is shorter, was probably meant in milliseconds.
const SUSPICIOUS_INTERVAL: Duration = Duration::from_secs(100);

/// Count a command, some tasks or the whole machine, and print a summary
#[derive(clap::Args)]
#[command(after_help = "Examples:
  cacheslice stat -- ./app
  cacheslice stat -r 10 -e l1d-misses,instructions --format json -o before.json -- ./app
  cacheslice stat -p 1234 --by thread -I 1s
  cacheslice stat -a --by irq --duration 10s")]
pub struct Args {
    /// Print a summary for each interval of this length, as in 1s or 500ms
    #[arg(short = 'I', long, alias = "interval-print", value_name = "TIME", value_parser = parse_interval)]
    interval: Option<Duration>,
    /// Run CMD this many times, and give the mean and the spread
    #[arg(short, long, value_name = "N", conflicts_with = "interval")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    repeat: Option<u32>,
    #[arg(short, long, hide = true, action = clap::ArgAction::Count)]
    detailed: u8,
    #[arg(short = 'x', long, hide = true)]
    field_separator: Option<String>,
    #[command(flatten, next_help_heading = "Output")]
    output: OutputArgs,
    #[command(flatten)]
    count: CountArgs,
    #[command(flatten)]
    target: TargetArgs,
    #[command(flatten)]
    run: RunArgs,
}

pub fn run(args: Args) -> Result<ExitCode> {
    args.check()?;
    let (host, has_command) = (Host::live(), !args.run.command.is_empty());
    let grouping = args.output.grouping()?;
    let target = args.target.resolve(&host, has_command)?;
    let mut options = args.count.options(&host, target)?;
    options.split_by_cpu = grouping.needs_cpu_split(&options.target);
    let query = args.output.query(&options.events.infos())?;
    let mut stat = Stat {
        printer: args.output.open(has_command, args.interval.is_some())?,
        collector: Collector::open(&host, options)?,
        query,
    };
    stat.collector.set_grain(grain(&stat.query));
    match args.repeat {
        Some(times) => stat.repeat(&args.run, times),
        None => stat.once(&args.run, args.interval),
    }
}

fn grain(query: &Query) -> Grain {
    if query.has(Key::Thread) {
        Grain::Threads
    } else if query.has(Key::Process) || query.has(Key::Comm) {
        Grain::Processes
    } else {
        Grain::Nothing
    }
}

impl Args {
    fn check(&self) -> Result<()> {
        let mistake = if self.detailed > 0 {
            "there is no -d here. For more events, as in `perf stat -d`, type `-e \
             l1d-misses,l1d-accesses,llc-misses,llc-accesses`. For a time, type `--duration 10s` \
             or `-I 1s`"
        } else if self.field_separator.is_some() {
            "there is no -x here. Type `--format csv`"
        } else if self.repeat.is_some() && self.run.command.is_empty() {
            "-r repeats a command. Type one after `--`, as in `cacheslice stat -r 5 -- ./app`"
        } else {
            return Ok(());
        };
        bail!(WrongCall(mistake.into()))
    }
}

struct Stat {
    collector: Collector,
    query: Query,
    printer: Printer,
}

impl Stat {
    fn once(&mut self, args: &RunArgs, every: Option<Duration>) -> Result<ExitCode> {
        let began = Instant::now();
        let (last, outcome) = self.count(args, every)?;
        let setup = self.collector.setup();
        let mut summary = Summary::new(setup, &last, &self.query, outcome.command);
        let is_empty = last.tasks.is_empty() && !summary.selected.is_incomplete();
        if every.is_none() && is_empty && !setup.target.is_every_task() {
            let warning = "no task of the target ran on a watched CPU while counting";
            summary.warnings.push(warning.into());
        }
        if let Some(every) = every.filter(|&it| it >= SUSPICIOUS_INTERVAL && it > began.elapsed()) {
            summary.warnings.push(format!(
                "the run ended within its first interval of {0} s. Unlike in perf, a bare number \
                 is seconds: for milliseconds, type `-I {0}ms`",
                every.as_secs()
            ));
        }
        self.print_last(&summary, outcome.exit)
    }

    fn repeat(&mut self, args: &RunArgs, times: u32) -> Result<ExitCode> {
        let (mut runs, mut exit) = (Vec::new(), ExitCode::SUCCESS);
        let mut was_cut_short = false;
        while runs.len() < times as usize && !was_cut_short {
            let (interval, outcome) = self.count(args, None)?;
            was_cut_short = outcome.was_interrupted;
            if exit == ExitCode::SUCCESS {
                exit = outcome.exit;
            }
            // Part of a run would only distort the mean of whole ones.
            if !was_cut_short || runs.is_empty() {
                runs.push((interval, outcome.child.expect("-r needs a command")));
            }
        }
        let mut summary = Summary::of_runs(self.collector.setup(), &runs, &self.query);
        if was_cut_short {
            let warning = format!("interrupted: this is {} of {times} runs", runs.len());
            summary.warnings.push(warning);
        }
        self.print_last(&summary, exit)
    }

    /// Makes one run, printing each interval but the last.
    fn count(&mut self, args: &RunArgs, every: Option<Duration>) -> Result<(Interval, Outcome)> {
        let mut run = Run::begin(args, &mut self.collector)?;
        run.end_with_target(&self.collector);
        let mut next = every.map(|every| Instant::now() + every);
        while run.wait(&mut self.collector, next)? != Wake::Over {
            let Some((due, every)) = next.zip(every) else {
                continue;
            };
            // An interval that ends with the run is its last, and is not followed by a sliver.
            if run.ends_before(due + every / 10) {
                next = None;
                continue;
            }
            let interval = self.collector.interval()?;
            let setup = self.collector.setup();
            (self.printer).print(&Summary::new(setup, &interval, &self.query, run.command()))?;
            next = Some((due + every).max(Instant::now() + every / 2));
        }
        Ok((self.collector.stop()?, run.finish()?))
    }

    /// The command's exit status stands even if nobody reads the summary.
    fn print_last(&mut self, summary: &Summary, exit: ExitCode) -> Result<ExitCode> {
        super::despite_closed_pipe(self.printer.print(summary)).map(|()| exit)
    }
}
