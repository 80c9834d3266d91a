//! `gpir keygen`: a new OPRF key.

use crate::output;
use anyhow::{Result, ensure};
use gpir::OprfKey;
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
#[command(after_help = "The public key goes to standard output, for clients to pin.")]
pub struct Args {
    /// The new file for the secret key, which only its owner can read; it must not exist
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
}

pub fn run(Args { output: path }: &Args) -> Result<()> {
    ensure!(path != Path::new("-"), "the secret key is never printed; give -o a file");
    let key = OprfKey::generate()?;
    key.save(path)?;
    output::note(format_args!(
        "wrote an OPRF key to {path:?}; keep it secret, and keep a copy. Its public key is:"
    ));
    output::print(format!("{}\n", key.public_key()))
}
