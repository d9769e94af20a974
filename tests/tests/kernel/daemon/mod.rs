//! `daemon` and its clients. Every daemon here has a socket of its own, in a temporary folder.

mod clients;
mod life;
mod metrics;
pub mod rig;
mod traces;

use cacheslice_tests::Test;

pub fn tests() -> Vec<Test> {
    let areas = [
        life::tests(),
        clients::tests(),
        metrics::tests(),
        traces::tests(),
    ];
    areas.into_iter().flatten().collect()
}
