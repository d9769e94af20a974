//! The live view. It does no I/O: snapshots and keys go in, and frames come out.
//!
//! The thread that collects keeps a [`Ledger`] and publishes immutable [`Snapshot`]s of it. The
//! thread that draws keeps an [`App`], so a key never waits for collection, and a stalled terminal
//! never holds collection up.

mod app;
mod detail;
mod header;
mod keys;
mod ledger;
mod level;
mod names;
mod pages;
mod rows;
mod screen;
#[cfg(test)]
mod tests;
mod theme;

pub use app::{App, Process};
pub use keys::Effect;
pub use ledger::{Ledger, Snapshot};
pub use theme::Theme;
