//! `gpir build`: an input stream becomes a database file.

use crate::{output, parse};
use anyhow::{Context, Result, ensure};
use gpir::{Database, Format};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use same_file::Handle;
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("format").required(true))]
pub struct Args {
    /// The file to read, or - for standard input
    input: PathBuf,
    /// The database file to write
    #[arg(short, long, value_name = "DB")]
    output: PathBuf,
    /// Cut the input into records of this size, from 1 byte to 1MiB; the last may be shorter
    #[arg(long, value_name = "N", group = "format", value_parser = parse::record_size)]
    record_size: Option<usize>,
    /// Make a record of each line, without its LF or CRLF
    #[arg(long, group = "format")]
    lines: bool,
}

pub fn run(args: &Args) -> Result<()> {
    let (name, input) = if args.input == Path::new("-") {
        ("standard input".into(), Handle::stdin())
    } else {
        (format!("{:?}", args.input), Handle::from_path(&args.input))
    };
    let input = input.with_context(|| format!("cannot open {name}"))?;
    // Only a regular file is opened to compare it: opening a pipe could wait for ever.
    let overwrites =
        args.output.is_file() && Handle::from_path(&args.output).is_ok_and(|old| old == input);
    ensure!(!overwrites, "{:?} is the input itself; give -o another file", args.output);

    let format = args.record_size.map_or(Format::Lines, Format::Records);
    let length = input.as_file().metadata().ok().filter(|file| file.is_file()).map(|f| f.len());
    let reader = progress_bar(length)?.wrap_read(input.as_file());
    let records = Database::build(reader, format, &args.output)
        .with_context(|| format!("cannot build from {name}"))?
        .records;
    output::note(format_args!("wrote {records} record(s) to {:?}", args.output));
    Ok(())
}

/// It is drawn only if standard error is a terminal.
fn progress_bar(length: Option<u64>) -> Result<ProgressBar> {
    let (bar, template) = match length {
        Some(length) => (ProgressBar::new(length), "{wide_bar} {bytes}/{total_bytes}, {eta} left"),
        None => (ProgressBar::no_length(), "{spinner} {bytes}, {bytes_per_sec}"),
    };
    Ok(bar
        .with_style(ProgressStyle::with_template(template)?)
        .with_finish(ProgressFinish::AndClear))
}
