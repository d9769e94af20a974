//! `list`, `doctor`, and errors that explain themselves.

use cacheslice_tests::Test;

pub fn tests() -> Vec<Test> {
    Vec::new()
}
