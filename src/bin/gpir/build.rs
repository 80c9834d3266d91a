//! `gpir build`: an input stream becomes a database file.

use crate::input::Input;
use crate::plural::counted;
use crate::reading::BuildFlags;
use crate::{cost, encryption, output, parse};
use anyhow::{Context, Result, ensure};
use gpir::{Database, Encryption, Format, Summary, Syntax};
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("kind"))]
// `--format hosts` names the kind of database too, and may stand with `--set` or without it.
#[command(group = clap::ArgGroup::new("named_kind").required(true).multiple(true))]
pub struct Args {
    /// The file to read, the folder for --files, or - for standard input. Text may be compressed
    /// with gzip, zstd, xz, bzip2, lz4 or lzip
    input: PathBuf,
    /// The database file to write
    #[arg(short, long, value_name = "DB")]
    output: PathBuf,
    /// Cut the input into records of this size, from 1 byte to 1MiB; the last may be shorter
    #[arg(long, value_name = "N", groups = ["kind", "named_kind"], value_parser = parse::record_size)]
    record_size: Option<usize>,
    /// Make a record of each line, without its LF or CRLF
    #[arg(long, groups = ["kind", "named_kind"])]
    lines: bool,
    /// Encrypt the database with this key from `gpir keygen`, so that a client learns a key's rows
    /// only by asking the server for that key
    #[arg(long, value_name = "FILE", conflicts_with_all = ["record_size", "lines"])]
    oprf_key: Option<PathBuf>,
    #[command(flatten)]
    reading: BuildFlags,
}

/// Writes the database, and returns what it holds.
fn build(args: &Args, format: Format, encryption: Option<Encryption>) -> Result<Summary> {
    let (path, db) = (&args.input, &args.output);
    match format {
        Format::Keyed(keying) if keying.syntax == Some(Syntax::Files) => match encryption {
            Some(it) => Database::build_encrypted_from_folder(path, keying, it, db),
            None => Database::build_from_folder(path, keying, db),
        }
        .with_context(|| format!("cannot build from {path:?}")),
        format => {
            let is_folder = path != Path::new("-") && path.is_dir();
            ensure!(!is_folder, "{path:?} is a folder; to store its files, give --files");
            let input = Input::open(path)?;
            ensure!(!input.is(db), "{db:?} is the input itself; give -o another file");
            let reader = input.reader_with_progress()?;
            match (format, encryption) {
                (Format::Keyed(keying), Some(it)) => {
                    Database::build_encrypted(reader, keying, it, db)
                }
                (format, _) => Database::build(reader, format, db),
            }
            .with_context(|| format!("cannot build from {}", input.name))
        }
    }
}

pub fn run(args: &Args) -> Result<()> {
    let (db, keying) = (&args.output, args.reading.keying()?);
    let (noun, has_rows) = match &keying {
        None => ("record", false),
        Some(keying) if keying.syntax == Some(Syntax::Files) => ("file", false),
        Some(keying) => ("key", keying.key.is_some()),
    };
    let without_keys = args.record_size.map_or(Format::Lines, Format::Records);
    let format = keying.map_or(without_keys, Format::Keyed);
    let summary =
        encryption::with_key(args.oprf_key.as_deref(), Some(&args.input), |encryption| {
            build(args, format, encryption)
        })?;
    summary.notes.iter().for_each(output::note);
    let Summary { records, rows, .. } = summary;
    if has_rows {
        let (keys, rows) = (counted(records, "key"), counted(rows, "row"));
        output::note(format_args!("wrote {keys} with {rows} to {db:?}"));
    } else {
        output::note(format_args!("wrote {} to {db:?}", counted(records, noun)));
    }
    if let Some(public_key) = summary.oprf_public_key {
        output::note(format_args!("it is encrypted, and its OPRF public key is {public_key}"));
    }
    cost::note(db, &summary, None);
    Ok(())
}
