//! The always-on collector, and its clients.

pub mod client;
mod protocol;
