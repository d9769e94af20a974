//! Workloads for the `sampling` tests.

use anyhow::{Result, bail};

pub fn run(args: &[String]) -> Result<()> {
    bail!("no such workload: {args:?}")
}
