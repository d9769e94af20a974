//! `top`, live and in batch mode.

use cacheslice_tests::Test;

pub fn tests() -> Vec<Test> {
    Vec::new()
}
