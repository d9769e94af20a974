//! Trace files with good checksums. `cargo xtask fuzz chunks` runs this.
#![no_main]

use cacheslice::fuzzing::{chunks, plant};

libfuzzer_sys::fuzz_target!(init: plant(chunks::seeds), |data: &[u8]| chunks::run(data));
