//! What `report` makes of slices: the summary that `stat` would have printed, and what only
//! single slices can add to it.

mod histogram;
pub mod neighbours;
pub mod percentiles;
mod rows;
#[cfg(test)]
mod tests;
pub mod worst;

pub use rows::summarise;
