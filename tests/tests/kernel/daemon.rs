//! `daemon` and its clients.

use cacheslice_tests::Test;

pub fn tests() -> Vec<Test> {
    Vec::new()
}
