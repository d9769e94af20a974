//! The daemon's socket. `cargo xtask fuzz protocol` runs this.
#![no_main]

use cacheslice::fuzzing::{plant, protocol};

libfuzzer_sys::fuzz_target!(init: plant(protocol::seeds), |data: &[u8]| protocol::run(data));
