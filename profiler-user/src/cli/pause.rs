//! `pause`

#[derive(clap::Args)]
pub struct Args {}

pub fn pause(_: Args) -> anyhow::Result<std::process::ExitCode> {
    anyhow::bail!("`pause` is not built yet")
}

pub fn resume(_: Args) -> anyhow::Result<std::process::ExitCode> {
    anyhow::bail!("`resume` is not built yet")
}
