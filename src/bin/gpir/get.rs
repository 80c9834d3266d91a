//! `gpir get`: records by index, through the whole protocol.

use crate::engine::{self, Engine};
use crate::network::{self, Network};
use crate::output;
use anyhow::{Context, Result};
use gpir::{Client, Database, Layout, Lookup, Remote};
use std::path::PathBuf;

#[derive(clap::Args)]
#[command(override_usage = "gpir get <DB|URL> --index <I>... [OPTIONS]")]
pub struct Args {
    /// The database file, or its URL on a server
    #[arg(value_name = "DB|URL")]
    db: PathBuf,
    /// The records to fetch, counted from 0
    #[arg(long, value_name = "I", required = true, num_args = 1.., allow_negative_numbers = true)]
    index: Vec<i128>,
    /// With a URL, keep keys between runs here [default: gpir/keys in the user's state folder]
    #[arg(long, value_name = "DIR")]
    key_dir: Option<PathBuf>,
    /// With a URL, use new keys and save none, so that they do not link this run to another
    #[arg(long, conflicts_with = "key_dir")]
    fresh_keys: bool,
    #[command(flatten)]
    network: Option<Network>,
    #[command(flatten)]
    engine: Option<Engine>,
}

pub fn run(args: &Args) -> Result<()> {
    let url_flags = args.network.is_some() || args.key_dir.is_some() || args.fresh_keys;
    let (layout, records) = match network::url(&args.db, args.engine.is_some(), url_flags)? {
        Some(url) => from_server(url, args)?,
        None => from_file(args)?,
    };
    let ending: &[u8] = if layout.holds_lines() { b"\n" } else { b"" };
    output::print(records.iter().flat_map(|record| [record, ending]).collect::<Vec<_>>().concat())
}

fn from_server(url: &str, args: &Args) -> Result<(Layout, Vec<Vec<u8>>)> {
    // Only what no database could hold is refused here. The rest is sent, in range or not.
    let possible = |&index: &i128| {
        u64::try_from(index).ok().with_context(|| format!("index {index} is out of range"))
    };
    let indices: Vec<u64> = args.index.iter().map(possible).collect::<Result<_>>()?;
    let mut options = args.network.clone().unwrap_or_default().options()?;
    if !args.fresh_keys {
        let usual = || Some(dirs::state_dir().or_else(dirs::data_local_dir)?.join("gpir/keys"));
        let folder = args.key_dir.clone().or_else(usual);
        options.key_dir =
            Some(folder.context("there is no home folder; use --key-dir or --fresh-keys")?);
    }
    let mut remote = Remote::connect(url, &options)?;
    let records = remote.get_many(&indices)?;
    Ok((remote.layout().clone(), records))
}

fn from_file(args: &Args) -> Result<(Layout, Vec<Vec<u8>>)> {
    let mut options = args.engine.clone().unwrap_or_default().options()?;
    let database = Database::open(&args.db)?;
    // No other party is watching, so a bad index can be refused before any query is made.
    let in_range = |&index: &i128| {
        let last = database.records() - 1;
        u64::try_from(index).ok().filter(|&index| index <= last).with_context(|| {
            format!("index {index} is out of range: {:?} has records 0 to {last}", args.db)
        })
    };
    let indices: Vec<u64> = args.index.iter().map(in_range).collect::<Result<_>>()?;

    let batch = indices.len().min(engine::probe(&options)?.max_batch);
    options.max_batch = Some(batch);
    options.key_slots = Some(1);
    let mut server = engine::load(&database, &options)?;
    let mut client = Client::new(&Layout::from_bytes(&server.layout().to_bytes())?)?;
    server.add_keys(client.keys())?;

    let mut records = Vec::new();
    for indices in indices.chunks(batch) {
        let lookups: Vec<Lookup> =
            indices.iter().map(|&index| client.lookup(index)).collect::<Result<_, _>>()?;
        let queries: Vec<&[u8]> = lookups.iter().map(Lookup::query).collect();
        for (lookup, reply) in lookups.iter().zip(server.answer(&queries)?.replies) {
            records.push(client.decode(lookup, &reply?)?);
        }
    }
    Ok((server.layout().clone(), records))
}
