//! One run of a collector: its command, its delay and duration, and the signals that end it.

mod command;
mod signals;
mod watch;

use std::ffi::OsString;
use std::os::fd::AsFd;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
pub use command::CommandFailed;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::process::Signal;

pub use self::command::Command;
pub use self::signals::Signals;
use self::watch::TargetWatch;
use super::output::{parse_duration, parse_interval};
use crate::collector::Collector;
use crate::model::summary::CommandInfo;

/// How long a command gets to end after it has been asked to.
const GRACE: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "How long")]
pub struct RunArgs {
    /// Stop after counting for this long, as in 500ms, 10s or 2m. CMD is then sent SIGTERM
    #[arg(long, value_name = "TIME", value_parser = parse_interval)]
    pub duration: Option<Duration>,
    /// Skip this much warm-up before counting
    #[arg(short = 'D', long, value_name = "TIME", value_parser = parse_duration)]
    pub delay: Option<Duration>,
    /// Run this, and count it with its descendants. With a target, it only sets the duration
    #[arg(
        value_name = "CMD",
        trailing_var_arg = true,
        help_heading = "Arguments"
    )]
    pub command: Vec<OsString>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wake {
    Deadline,
    /// A ring of slices is filling up.
    Slices,
    /// The run has ended, and the collector should be stopped.
    Over,
}

pub struct Outcome {
    /// When CMD is the target.
    pub command: Option<CommandInfo>,
    /// CMD, target or not.
    pub child: Option<CommandInfo>,
    pub exit: ExitCode,
    /// By SIGINT or SIGTERM.
    pub was_interrupted: bool,
}

pub struct Run {
    signals: &'static Signals,
    command: Option<Command>,
    is_target: bool,
    watch: Option<TargetWatch>,
    ends_at: Option<Instant>,
    signal: Option<i32>,
}

impl Run {
    /// Starts CMD and, after the delay, the collector.
    pub fn begin(args: &RunArgs, collector: &mut Collector) -> Result<Self> {
        let mut run = Self {
            signals: Signals::catch()?,
            command: None,
            is_target: collector.setup().target.command,
            watch: None,
            ends_at: None,
            signal: None,
        };
        if run.is_target {
            collector.arm()?;
        }
        let delay = args.delay.filter(|delay| !delay.is_zero());
        if delay.is_none() {
            collector.start()?;
        }
        if !args.command.is_empty() {
            run.command = Some(Command::spawn(&args.command, collector.saved_limits())?);
        }
        if let Some(delay) = delay {
            let until = Instant::now() + delay;
            loop {
                match run.wait(collector, Some(until))? {
                    Wake::Deadline => break,
                    Wake::Slices => {}
                    Wake::Over => bail!(
                        "the run ended during its delay of {delay:?}, so nothing was counted. \
                         Give a shorter --delay (a bare number is seconds; 200ms is milliseconds)"
                    ),
                }
            }
            collector.start()?;
        }
        run.ends_at = args.duration.map(|duration| Instant::now() + duration);
        Ok(run)
    }

    /// Without a CMD, also ends the run once all that `-p` and `-t` name has exited, as perf does.
    pub fn end_with_target(&mut self, collector: &Collector) {
        if self.command.is_none() {
            self.watch = TargetWatch::new(&collector.setup().target);
        }
    }

    /// CMD, if it is the target.
    pub fn command(&self) -> Option<CommandInfo> {
        let command = self.command.as_ref().filter(|_| self.is_target);
        command.map(Command::info)
    }

    /// Whether the run is known to be over by then.
    pub fn ends_before(&self, time: Instant) -> bool {
        self.ends_at.is_some_and(|end| end <= time)
    }

    /// Keeps the collector serviced until something needs the caller.
    pub fn wait(&mut self, collector: &mut Collector, until: Option<Instant>) -> Result<Wake> {
        loop {
            if self.is_over(collector)? {
                return Ok(Wake::Over);
            }
            if until.is_some_and(|until| Instant::now() >= until) {
                return Ok(Wake::Deadline);
            }
            let next_look = self.watch.as_ref().map(TargetWatch::next_look);
            let deadlines = [until, self.ends_at, next_look].into_iter().flatten();
            let left = (deadlines.fold(collector.due(), Instant::min))
                .saturating_duration_since(Instant::now());
            let fds = [collector.wake_fd(), self.signals.as_fd()];
            let mut fds = fds.each_ref().map(|fd| PollFd::new(fd, PollFlags::IN));
            match poll(&mut fds, Some(&Timespec::try_from(left)?)) {
                Ok(_) | Err(Errno::INTR) => {}
                Err(error) => return Err(error).context("cannot wait for the kernel"),
            }
            let is_filling = !fds[0].revents().is_empty();
            collector.service()?;
            if is_filling && collector.is_recording() {
                return Ok(Wake::Slices);
            }
        }
    }

    fn is_over(&mut self, collector: &mut Collector) -> Result<bool> {
        for caught in self.signals.pending() {
            // A second signal ends the wait for the command.
            let is_first = self.signal.replace(caught.number).is_none();
            let mut grace = Duration::ZERO;
            if let Some(command) = self.command.as_ref().filter(|_| is_first) {
                grace = GRACE;
                // The terminal signals the command itself.
                if !caught.is_from_terminal {
                    command.signal(caught.number);
                }
            }
            self.ends_at = Some(Instant::now() + grace);
        }
        if let Some(command) = &mut self.command
            && command.has_exited()?
        {
            if self.is_target && !collector.see_command_out()? && !command.was_killed() {
                bail!(
                    "the kernel skipped our hook at the command's exec, so the command was not \
                     counted. Run it again"
                );
            }
            return Ok(true);
        }
        Ok(self.ends_at.is_some_and(|end| Instant::now() >= end)
            || self.watch.as_mut().is_some_and(TargetWatch::has_ended))
    }

    /// Ends CMD if it still runs. Call it once the collector has stopped.
    pub fn finish(mut self) -> Result<Outcome> {
        self.end_command()?;
        let child = self.command.as_ref().map(Command::info);
        let unfinished = 128 + self.signal.unwrap_or(Signal::TERM.as_raw());
        let code = child.map_or(0, |child| child.exit_code.unwrap_or(unfinished));
        Ok(Outcome {
            command: self.command(),
            child,
            exit: ExitCode::from(code as u8),
            was_interrupted: self.signal.is_some() || !self.signals.pending().is_empty(),
        })
    }

    fn end_command(&mut self) -> Result<()> {
        match &mut self.command {
            Some(command) => command.end(GRACE),
            None => Ok(()),
        }
    }
}

/// A run that fails leaves no command behind.
impl Drop for Run {
    fn drop(&mut self) {
        let _ = self.end_command();
    }
}
