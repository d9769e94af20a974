//! From a summary to text for people and programs. Names from strangers are made inert here.

pub mod csv;
pub mod json;
pub mod number;
pub mod sheet;
pub mod table;
#[cfg(test)]
mod tests;
pub mod text;
pub mod top;

use crate::model::EventInfo;

/// A note for each event that only approximates its name, which headings mark with `~`.
pub fn stand_in_notes(events: &[EventInfo]) -> impl Iterator<Item = String> {
    let stand_ins = events.iter().filter(|event| event.stand_in);
    stand_ins.map(|event| format!("~{} is a stand-in: {}", event.name, event.description))
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Table,
    Json,
    Csv,
}
