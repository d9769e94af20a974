//! `daemon`

#[derive(clap::Args)]
pub struct Args {}

pub fn run(_: Args) -> anyhow::Result<std::process::ExitCode> {
    anyhow::bail!("`daemon` is not built yet")
}
