//! `export`

use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use clap::ValueEnum;

use super::excerpt::ExcerptArgs;
use super::output::refuse_to_overwrite;
use super::warn;
use crate::model::WrongCall;
use crate::model::summary::warnings_of;
use crate::trace::export::{Header, csv, jsonl, parquet, perfetto};
use crate::trace::profile::{folded, pprof};
use crate::trace::{Excerpt, TraceFile};

/// Each takes over 100 bytes there, and a browser's tab has a few gigabytes.
const MANY_FOR_PERFETTO: u64 = 5_000_000;

/// Write a trace in another tool's format
#[derive(clap::Args)]
#[command(after_help = "Example:
  cacheslice export app.trace --format perfetto -o app.pftrace
  cacheslice export app.trace --format csv --comm redis-server --from 2s --to 3s")]
pub struct Args {
    #[command(flatten)]
    excerpt: ExcerptArgs,
    /// What to write [default: as the name of OUT says, or else jsonl]
    #[arg(long, value_enum, ignore_case = true)]
    format: Option<Format>,
    /// Write to this file, with mode 0600, instead of stdout
    #[arg(short, long, value_name = "OUT")]
    output: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Format {
    /// A JSON object a line
    #[value(aliases = ["json", "ndjson"])]
    Jsonl,
    /// A slice a row
    Csv,
    /// For the Perfetto UI and its trace processor
    #[value(aliases = ["pftrace", "perfetto-trace"])]
    Perfetto,
    /// A slice a row, typed and compressed
    Parquet,
    /// Samples, for `go tool pprof`
    Pprof,
    /// Samples' call stacks, for flame graphs
    #[value(alias = "collapsed")]
    Folded,
}

impl Format {
    fn of_name(path: &Path) -> Option<Self> {
        Self::from_str(path.extension()?.to_str()?, true).ok()
    }

    fn is_binary(self) -> bool {
        matches!(self, Self::Perfetto | Self::Parquet | Self::Pprof)
    }
}

pub fn run(args: Args) -> Result<ExitCode> {
    let output = args
        .output
        .as_deref()
        .filter(|&path| path != Path::new("-"));
    let format = args
        .format
        .or(output.and_then(Format::of_name))
        .unwrap_or(Format::Jsonl);
    if format.is_binary() && output.is_none() && io::stdout().is_terminal() {
        bail!(WrongCall(
            "that format is binary, and would garble the terminal. Add -o FILE".into()
        ));
    }
    refuse_to_overwrite(args.excerpt.path(), output)?;
    let opened = args.excerpt.open()?;
    let excerpt = opened.excerpt();
    let accounts = excerpt.accounts()?;
    let mut warnings = warnings_of(excerpt.setup(), &accounts.totals);
    warnings.extend(accounts.warnings.iter().chain(&opened.notes).cloned());
    let header = Header::new(&excerpt, &accounts, &warnings);

    if format == Format::Perfetto
        && excerpt.is_unfiltered()
        && excerpt.trace.contents(&excerpt.window)?.slices > MANY_FOR_PERFETTO
    {
        warnings.push(
            "the Perfetto UI may run out of memory on this many slices. Narrow them with --from \
             and --to."
                .into(),
        );
    }
    warnings.iter().for_each(warn);
    let more = match output {
        None => {
            write(format, &excerpt, &header, io::stdout()).context("cannot export to stdout")?
        }
        Some(path) => {
            let mut file = TraceFile::create(path)?;
            let more = write(format, &excerpt, &header, &mut file).map_err(|error| {
                error.context(format!(
                    "cannot export to {path:?}, which is left as it was"
                ))
            })?;
            file.replace()?;
            more
        }
    };
    more.iter()
        .filter(|it| !warnings.contains(it))
        .for_each(warn);
    Ok(ExitCode::SUCCESS)
}

/// Returns the warnings that only reading the samples brings up.
fn write(
    format: Format,
    excerpt: &Excerpt<'_>,
    header: &Header,
    out: impl Write + Send,
) -> Result<Vec<String>> {
    let mut warnings = Vec::new();
    let out = &mut BufWriter::with_capacity(1 << 18, out);
    match format {
        Format::Jsonl => jsonl::write(excerpt, header, out),
        Format::Csv => csv::write(excerpt, out),
        Format::Perfetto => perfetto::write(excerpt, out),
        Format::Parquet => parquet::write(excerpt, header, &mut *out),
        Format::Pprof => pprof::write(excerpt, out).map(|found| warnings = found),
        Format::Folded => folded::write(excerpt, out).map(|found| warnings = found),
    }?;
    out.flush()?;
    Ok(warnings)
}
