//! `gpir update`: changes to a keyed database, without its source file.

use crate::input::Input;
use crate::plural::counted;
use crate::reading::UpdateFlags;
use crate::{cost, encryption, output};
use anyhow::{Context, Result, ensure};
use gpir::{Database, Summary};
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("changes").required(true).multiple(true))]
pub struct Args {
    /// The database file, built with --key, --set or --files
    db: PathBuf,
    /// Rows to add, in the format that DB was built from, or - for standard input. They replace all
    /// old rows with the same keys. For a database of files, it is a folder
    #[arg(long, value_name = "FILE", group = "changes")]
    upsert: Option<PathBuf>,
    /// Keys to remove, one a line, or - for standard input
    #[arg(long, value_name = "FILE", group = "changes")]
    delete: Option<PathBuf>,
    /// The OPRF key that DB was built with, if it is encrypted
    #[arg(long, value_name = "FILE")]
    oprf_key: Option<PathBuf>,
    #[command(flatten)]
    reading: UpdateFlags,
}

pub fn run(args: &Args) -> Result<()> {
    ensure!(
        args.upsert.is_none() || args.upsert != args.delete,
        "--upsert and --delete need different inputs"
    );
    let folder = args.upsert.clone().filter(|path| path != Path::new("-") && path.is_dir());
    let upserts =
        args.upsert.as_deref().filter(|_| folder.is_none()).map(Input::open).transpose()?;
    let deletes = args.delete.as_deref().map(Input::open).transpose()?;

    let old_layout = cost::layout_before_update(&args.db);
    let (key_file, input) = (args.oprf_key.as_deref(), args.upsert.as_deref());
    let summary = encryption::with_key(key_file, input, |encryption| {
        let mut changes = args.reading.changes();
        (changes.folder, changes.encryption) = (folder, encryption);
        changes.upserts = upserts.as_ref().map(|input| Box::new(input.reader()) as _);
        changes.deletes = deletes.as_ref().map(|input| Box::new(input.reader()) as _);
        Database::update(&args.db, changes).with_context(|| format!("cannot update {:?}", args.db))
    })?;
    summary.notes.iter().for_each(output::note);
    let Summary { added, replaced, deleted, records, .. } = summary;
    output::note(format_args!(
        "added {added}, replaced {replaced} and deleted {}; {:?} now has {records}",
        counted(deleted, "key"),
        args.db
    ));
    cost::note(&args.db, &summary, old_layout);
    Ok(())
}
