//! `gpir tune`: measure this device's best settings, and save them.

use crate::engine::BackendFlag;
use crate::output;
use anyhow::Result;

#[derive(clap::Args)]
pub struct Args {
    /// The backend to tune; auto takes CUDA, then a hardware wgpu adapter
    #[arg(long, default_value = "auto")]
    backend: BackendFlag,
}

pub fn run(args: &Args) -> Result<()> {
    let tuning = gpir::tune(args.backend.kind(), |line| output::note(format_args!("{line}")))?;
    output::note(format_args!("saved to {:?}", tuning.path));
    output::print_json(&tuning.profile)
}
