//! `gpir get`: records by index or rows by key, through the whole protocol.

mod keys;
mod local;
mod print;
mod remote;

pub use keys::{AskedKeys, as_key};

use crate::engine::Engine;
use crate::mode::ModeFlag;
use crate::network::{self, Network};
use crate::{output, parse};
use anyhow::{Context, Result, ensure};
use clap::builder::RangedU64ValueParser;
use gpir::{Client, FieldType, Key, MAX_PADDING, OprfPublicKey};
use keys::{AskedKey, BYTES_ENCODING};
use local::{in_process, open, rows_in_process};
use remote::on_server;
use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

#[derive(clap::Args)]
#[command(
    override_usage = "gpir get <DB|URL> <--index <I>...|--key <K>...|--keys-from <FILE>> [OPTIONS]"
)]
#[command(group = clap::ArgGroup::new("targets").required(true))]
#[command(after_help = "Exit status: 0 all found, 1 a key was not found, 2 any error.")]
pub struct Args {
    /// The database file, or its URL on a server
    #[arg(value_name = "DB|URL")]
    db: PathBuf,
    /// The records to fetch, counted from 0
    #[arg(long, value_name = "I", group = "targets", num_args = 1.., allow_negative_numbers = true)]
    index: Vec<i128>,
    /// The keys to look up, in hex or base64 if the database's keys are; write one that starts with
    /// a hyphen as --key=-K
    #[arg(long, value_name = "K", group = "targets", num_args = 1.., allow_negative_numbers = true)]
    key: Vec<OsString>,
    /// A file of keys to look up, one a line, or - for standard input; messages name a key's line,
    /// and never the key
    #[arg(long, value_name = "FILE", group = "targets")]
    keys_from: Option<PathBuf>,
    /// The encoding of --keys-from, such as windows-1252, or bytes for lines as they are [default:
    /// UTF-8, or what a byte-order mark says]
    #[arg(long, value_name = "NAME", conflicts_with_all = ["index", "key"])]
    encoding: Option<String>,
    /// Print one line of JSON for each key asked: the key, whether it was found, and its rows
    #[arg(long, conflicts_with = "index")]
    json: bool,
    /// Print the exact bytes of one record, or of one key's value, and nothing else; if there are
    /// several columns, name one
    #[arg(long, value_name = "COLUMN", require_equals = true, conflicts_with = "json")]
    raw: Option<Option<String>>,
    /// Add dummy lookups up to a multiple of N, so that the server cannot count the real ones
    #[arg(long, value_name = "N", default_value = "1")]
    #[arg(value_parser = RangedU64ValueParser::<usize>::from(1..=MAX_PADDING as u64))]
    pad_to: usize,
    /// With an encrypted database file, the OPRF key that it was built with
    #[arg(long, value_name = "FILE", conflicts_with = "index")]
    oprf_key: Option<PathBuf>,
    /// With a URL, refuse a database that is not encrypted under this public key, which `gpir
    /// keygen` printed
    #[arg(long, value_name = "HEX", conflicts_with = "index")]
    oprf_public_key: Option<OprfPublicKey>,
    /// The kind of lookup; auto is stateless wherever that is offered, unless --key-dir is given.
    /// With stateless, no evaluation keys are ever made or sent
    #[arg(long, default_value = "auto")]
    mode: ModeFlag,
    /// With a URL, use stored keys, and keep them and the client's secret here between runs
    /// [default: gpir/keys in the user's state folder, if stored keys are needed]
    #[arg(long, value_name = "DIR")]
    key_dir: Option<PathBuf>,
    /// With a URL, if stored keys are needed, make new ones and save nothing, so that they do not
    /// link this run to another
    #[arg(long, conflicts_with = "key_dir")]
    fresh_keys: bool,
    /// With a URL, refuse a database whose reply to one lookup is larger [default: the largest that
    /// gpir builds]
    #[arg(long, value_name = "SIZE", value_parser = parse::size)]
    max_reply_size: Option<u64>,
    /// With a URL, refuse to send and receive more than this for all the lookups together
    #[arg(long, value_name = "SIZE", value_parser = parse::size)]
    max_call_size: Option<u64>,
    /// With a URL, the longest that connecting and all the lookups may take, retries included
    #[arg(long, value_name = "SECONDS", value_parser = parse::seconds)]
    deadline: Option<Duration>,
    #[command(flatten)]
    network: Option<Network>,
    #[command(flatten)]
    engine: Option<Engine>,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let url_flags = args.network.is_some()
        || args.key_dir.is_some()
        || args.fresh_keys
        || args.oprf_public_key.is_some()
        || args.deadline.is_some()
        || args.max_reply_size.or(args.max_call_size).is_some();
    let url = network::url(&args.db, args.engine.is_some(), url_flags)?;
    ensure!(
        url.is_none() || args.oprf_key.is_none(),
        "--oprf-key is for a database file; a server's client needs no key"
    );
    if args.index.is_empty() { by_key(url, args) } else { by_index(url, args) }
}

fn by_index(url: Option<&str>, args: &Args) -> Result<ExitCode> {
    if let Some(column) = &args.raw {
        ensure!(args.index.len() == 1, "--raw prints one record, so give one index");
        ensure!(column.is_none(), "a record has no columns; write --raw alone");
    }
    let (layout, records) = match url {
        Some(url) => {
            // Only an index that no database could hold is refused here. Any other is sent even if
            // it is out of range, or the server could learn about it by shrinking its layout.
            let possible = |&index: &i128| {
                u64::try_from(index).ok().with_context(|| format!("index {index} is out of range"))
            };
            let indices: Vec<u64> = args.index.iter().map(possible).collect::<Result<_>>()?;
            on_server(url, args, |remote| remote.get_many(&indices))?
        }
        None => {
            let database = open(args, false)?;
            // No other party is watching, so a bad index can be refused before any query is made.
            let in_range = |&index: &i128| {
                let last = database.records() - 1;
                u64::try_from(index).ok().filter(|&index| index <= last).with_context(|| {
                    format!("index {index} is out of range: {:?} has records 0 to {last}", args.db)
                })
            };
            let indices = args.index.iter().map(in_range).collect::<Result<_>>()?;
            let lookup = |client: &Client, _: &_, index| client.lookup(index);
            in_process(&database, args, indices, lookup, Client::decode)?
        }
    };
    let ending: &[u8] = if layout.holds_lines() && args.raw.is_none() { b"\n" } else { b"" };
    output::print(records.iter().flat_map(|record| [record, ending]).collect::<Vec<_>>().concat())?;
    Ok(ExitCode::SUCCESS)
}

fn by_key(url: Option<&str>, args: &Args) -> Result<ExitCode> {
    let asked;
    let (layout, found) = match url {
        Some(url) => {
            asked = asked_keys(args, args.encoding.as_deref())?;
            let keys: Vec<Key> = asked.keys.iter().map(AskedKey::key).collect();
            on_server(url, args, |remote| remote.lookup_by(&keys))
                .map_err(|error| asked.locate(error))?
        }
        None => {
            // No other party is watching, so the database can decide how the keys are read.
            let database = open(args, true)?;
            let has_byte_keys = database.key_type() == Some(FieldType::Bytes);
            let encoding = args.encoding.as_deref().or(has_byte_keys.then_some(BYTES_ENCODING));
            asked = asked_keys(args, encoding)?;
            rows_in_process(&database, args, &asked)?
        }
    };
    asked.check_against(&layout)?;
    for (key, rows) in asked.keys.iter().zip(&found) {
        match &args.raw {
            Some(column) => print::raw(&layout, key, rows, column.as_deref())?,
            None if args.json => print::json(&layout, key, rows)?,
            None => print::rows(&layout, key, rows)?,
        }
        if rows.is_empty() && !args.json {
            output::note(format_args!("not found: {}", key.name()));
        }
    }
    Ok(ExitCode::from(u8::from(found.iter().any(Vec::is_empty))))
}

fn asked_keys(args: &Args, encoding: Option<&str>) -> Result<AskedKeys> {
    let asked = match &args.keys_from {
        Some(path) => AskedKeys::from_file(path, encoding)?,
        None => AskedKeys::from_arguments(&args.key)?,
    };
    ensure!(args.raw.is_none() || asked.keys.len() == 1, "--raw prints one value, so give one key");
    Ok(asked)
}
