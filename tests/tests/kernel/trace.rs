//! `record`, `report`, `export` and `diff`.

use cacheslice_tests::Test;

pub fn tests() -> Vec<Test> {
    Vec::new()
}
