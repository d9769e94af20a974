//! Samples and their symbols.

use cacheslice_tests::Test;

pub fn tests() -> Vec<Test> {
    Vec::new()
}
