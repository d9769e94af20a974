//! Event names. `cargo xtask fuzz events` runs this.
#![no_main]

use cacheslice::fuzzing::{events, plant};

libfuzzer_sys::fuzz_target!(init: plant(events::seeds), |data: &[u8]| events::run(data));
