//! A queue under pressure, in virtual time.

use std::io::Write;

#[derive(clap::Args)]
pub struct Args {
    /// Print JSON, for programs
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args, _out: &mut dyn Write) -> anyhow::Result<()> {
    anyhow::bail!("the lab has no model to run (json: {})", args.json)
}
