//! The kernel's BTF. `cargo xtask fuzz btf` runs this.
#![no_main]

use cacheslice::fuzzing::{btf, plant};

libfuzzer_sys::fuzz_target!(init: plant(btf::seeds), |data: &[u8]| btf::run(data));
