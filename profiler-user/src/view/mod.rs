//! From a summary to text for people and programs. Names from strangers are made inert here.

pub mod csv;
pub mod json;
pub mod number;
pub mod table;
#[cfg(test)]
mod tests;
pub mod text;
pub mod top;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Table,
    Json,
    Csv,
}
