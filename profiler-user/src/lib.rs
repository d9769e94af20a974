//! cacheslice: exact counter values for every scheduler time slice.
//!
//! The modules are listed in the order in which data flows. Each uses only those before it.

// The vocabulary: counts, tasks, slices, summaries. No I/O.
mod model;

// What this machine is: CPUs, PMUs, cgroups, privileges, BTF.
mod host;

// From event names to open counters.
mod events;

// Addresses to names.
mod symbols;

// From the kernel to the model.
mod collector;
mod sampler;

// Writes that nobody reads.
mod stall;

// From the model to text: tables, JSON, CSV and the screen.
mod view;

// Trace files, and the reports, exports and comparisons that are made of them.
mod trace;

// The two front ends, which see everything.
mod daemon;

mod cli;

#[cfg(fuzzing)]
pub mod fuzzing;

pub use cli::run;
