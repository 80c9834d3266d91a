//! `gpir get`: records by index, through the whole protocol.

use crate::engine::{self, Engine};
use crate::output;
use anyhow::{Context, Result};
use gpir::{Client, Database, Format, Layout, Lookup};
use std::path::PathBuf;

#[derive(clap::Args)]
#[command(override_usage = "gpir get <DB> --index <I>... [OPTIONS]")]
pub struct Args {
    /// The database file
    db: PathBuf,
    /// The records to fetch, counted from 0
    #[arg(long, value_name = "I", required = true, num_args = 1.., allow_negative_numbers = true)]
    index: Vec<i128>,
    #[command(flatten)]
    engine: Engine,
}

pub fn run(args: &Args) -> Result<()> {
    let mut options = args.engine.options()?;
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
            records.extend(client.decode(lookup, &reply?)?);
            if database.format() == Format::Lines {
                records.push(b'\n');
            }
        }
    }
    output::print(records)
}
