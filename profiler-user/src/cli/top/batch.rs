//! `top -b`: a summary per interval.

use std::process::ExitCode;

use anyhow::Result;

use super::feed::{Feed, Update};
use crate::cli::despite_closed_pipe;
use crate::cli::output::Printer;
use crate::cli::spool::Spool;
use crate::model::summary::{CommandInfo, Query, Summary};
use crate::model::{Interval, Setup};

pub fn run(feed: Feed, query: Query, printer: Printer) -> Result<ExitCode> {
    let mut spool = Spool::new(printer)?;
    // Like top's, a batch table is for grep, and so hides no row unasked.
    let limit = query.limit.or(Some(usize::MAX));
    let mut next = Next {
        query: Query { limit, ..query },
        source: feed.source.name(),
        setup: Setup::default(),
        command: None,
        warnings: Vec::new(),
    };
    let ending = feed.run(&mut |update| {
        match update {
            Update::Start(setup) => next.setup = setup,
            Update::Warning(warning) if next.warnings.iter().any(|it| it == warning) => {}
            Update::Warning(warning) => next.warnings.push(warning.into()),
            Update::Outage(cause) => {
                // No summary may span the gap.
                spool.flush(|it| next.summarise(it))?;
                next.warnings.push(format!(
                    "Nothing was counted between the last summary and this one, and process_id \
                     starts afresh: {cause}"
                ));
            }
            Update::Interval(interval, command) => {
                next.command = command;
                return spool.offer(&interval, |it| next.summarise(it));
            }
        }
        Ok(true)
    });
    let flushed = despite_closed_pipe(spool.flush(|it| next.summarise(it)));
    let exit = ending?.exit;
    flushed.map(|()| exit)
}

/// What the next summary says, beside its interval.
struct Next {
    query: Query,
    source: String,
    setup: Setup,
    command: Option<CommandInfo>,
    warnings: Vec<String>,
}

impl Next {
    fn summarise(&mut self, interval: &Interval) -> Summary {
        let mut summary = Summary::new(&self.setup, interval, &self.query, self.command);
        summary.source = Some(self.source.clone());
        summary.warnings.append(&mut self.warnings);
        summary
    }
}
