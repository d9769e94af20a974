//! A summary's rows as CSV. A cell with no value is empty.

use std::io::{self, Write};

use super::json::timestamp;
use super::text::csv_cell;
use crate::model::summary::Summary;
use crate::model::summary::columns::{self, Value};

pub fn write(out: &mut dyn Write, summary: &Summary, with_header: bool) -> io::Result<()> {
    let (setup, query) = (&summary.setup, &summary.query);
    let columns = columns::all(&setup.events, query);
    let mut leading = vec![
        ("time", timestamp(summary)),
        ("duration_ns", summary.duration_ns.to_string()),
    ];
    if !summary.runs.is_empty() {
        leading.push(("summed_runs", summary.runs.len().to_string()));
    }
    let source = summary
        .source
        .as_deref()
        .map(|it| csv_cell(it).into_owned());

    // In memory first, because the csv crate's errors hide the kind of a closed pipe.
    let mut csv = csv::Writer::from_writer(Vec::new());
    if with_header {
        let mut header: Vec<String> = leading.iter().map(|cell| cell.0.into()).collect();
        let names = columns.iter().map(|column| column.name(&setup.events));
        header.extend(names.map(|name| csv_cell(&name).into_owned()));
        header.extend(query.has_processes().then(|| "exited".into()));
        header.push("incomplete".into());
        header.extend(source.as_ref().map(|_| "source".into()));
        csv.write_record(header)?;
    }
    for row in summary.first_rows(usize::MAX) {
        let mut cells: Vec<String> = leading.iter().map(|cell| cell.1.clone()).collect();
        cells.extend(
            columns
                .iter()
                .map(|column| match column.value(row, summary.duration_ns) {
                    _ if !column.is_separated(setup) => String::new(),
                    Value::Exact(number) => number.to_string(),
                    Value::Real(number) => number.to_string(),
                    Value::Text(text) => csv_cell(text).into_owned(),
                    Value::Unmeasured | Value::Absent => String::new(),
                }),
        );
        cells.extend(query.has_processes().then(|| row.exited.to_string()));
        cells.push(row.figures.is_incomplete().to_string());
        cells.extend(source.clone());
        csv.write_record(cells)?;
    }
    out.write_all(&csv.into_inner().map_err(csv::IntoInnerError::into_error)?)
}
