//! Faults.

pub fn tests() -> Vec<cacheslice_tests::Test> {
    Vec::new()
}
