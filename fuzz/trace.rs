//! Trace files, damaged anywhere. `cargo xtask fuzz trace` runs this.
#![no_main]

use cacheslice::fuzzing::{plant, trace};

libfuzzer_sys::fuzz_target!(init: plant(trace::seeds), |data: &[u8]| trace::run(data));
