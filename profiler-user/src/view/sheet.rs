//! A small table that prints both for people and as CSV.

use std::io::{self, Write};

use super::table::{Align, Grid};
use super::text::csv_cell;
use super::{csv, number};
use crate::model::EventInfo;
use crate::model::summary::Row;
use crate::model::summary::columns::{Column, Value};

#[derive(Clone, Default)]
pub struct Cell {
    shown: String,
    csv: String,
    is_text: bool,
}

impl Cell {
    pub fn text(text: &str) -> Self {
        Self {
            shown: text.into(),
            csv: csv_cell(text).into(),
            is_text: true,
        }
    }

    pub fn exact(number: u64) -> Self {
        Self::figure(Some(number), number::exact)
    }

    /// A number, or the lack of one. CSV gets every digit.
    pub fn figure<T: ToString + Copy>(number: Option<T>, show: impl Fn(T) -> String) -> Self {
        let csv = number.map(|number| number.to_string()).unwrap_or_default();
        Self {
            shown: number.map_or("-".into(), show),
            csv,
            is_text: false,
        }
    }

    pub fn label(column: Column, row: &Row) -> Self {
        match column.value(row, 0) {
            Value::Text(text) => Self::text(text),
            Value::Exact(id) => Self::figure(Some(id), |id| id.to_string()),
            _ => Self::figure(None, number::exact),
        }
    }

    pub fn shown_as(self, shown: String) -> Self {
        Self { shown, ..self }
    }

    /// Blank for people, who can see that it repeats the line above.
    pub fn ditto(self, repeats: bool) -> Self {
        if repeats {
            self.shown_as(String::new())
        } else {
            self
        }
    }
}

#[derive(Default)]
pub struct Sheet {
    /// Each one's name in CSV and its title for people. Without a title it is in CSV only.
    columns: Vec<(String, String)>,
    lines: Vec<Vec<Cell>>,
}

impl Sheet {
    pub fn column(&mut self, name: impl Into<String>, title: impl Into<String>) {
        self.columns.push((name.into(), title.into()));
    }

    pub fn label_columns(&mut self, labels: &[Column], events: &[EventInfo]) {
        for label in labels {
            self.column(label.name(events), label.title(events));
        }
    }

    pub fn push(&mut self, cells: impl IntoIterator<Item = Cell>) {
        self.lines.push(cells.into_iter().collect());
    }

    pub fn is_empty(&self) -> bool {
        self.lines.is_empty()
    }

    pub fn grid(&self) -> Grid {
        let shown = || {
            self.columns
                .iter()
                .enumerate()
                .filter(|(_, (_, title))| !title.is_empty())
        };
        let mut grid = Grid::new(shown().map(|(place, (_, title))| {
            let is_text = self.lines.iter().any(|line| line[place].is_text);
            (title, if is_text { Align::Left } else { Align::Right })
        }));
        for line in &self.lines {
            grid.push(shown().map(|(place, _)| &line[place].shown));
        }
        grid
    }

    /// `leading` are the names and values of columns that are the same in every line.
    pub fn write_csv(
        &self,
        out: &mut dyn Write,
        leading: &[(&str, String)],
        with_header: bool,
    ) -> io::Result<()> {
        let names = leading.iter().map(|(name, _)| *name);
        let names = names.chain(self.columns.iter().map(|(name, _)| &name[..]));
        let lines = self.lines.iter().map(|line| {
            let cells = leading.iter().map(|(_, value)| value);
            cells.chain(line.iter().map(|cell| &cell.csv))
        });
        csv::write_lines(out, with_header.then_some(names), lines)
    }
}
