//! Lookups in a database file, through the whole protocol in one process.

use super::Args;
use super::keys::AskedKeys;
use crate::{engine, mode};
use anyhow::{Context, Result, ensure};
use gpir::{Client, Database, Format, Key, Layout, Lookup, Mode, OprfKey, OprfRound, Row};

/// Opens the database file, and checks that it takes the kind of lookup that was asked for.
pub fn open(args: &Args, by_key: bool) -> Result<Database> {
    let database = Database::open(&args.db)?;
    let keyed = matches!(database.format(), Format::Keyed(_));
    let advice = if keyed { "has keys: use --key" } else { "has no keys: use --index" };
    ensure!(keyed == by_key, "{:?} {advice}", args.db);
    Ok(database)
}

/// Looks up each key, after an OPRF round if the database is encrypted.
pub fn rows_in_process(
    database: &Database,
    args: &Args,
    asked: &AskedKeys,
) -> Result<(Layout, Vec<Vec<Row>>)> {
    let oprf_key = args.oprf_key.as_ref().map(OprfKey::load).transpose()?;
    database
        .check_oprf_key(oprf_key.as_ref())
        .with_context(|| format!("cannot read {:?}", args.db))?;
    // No other party is watching, so a bad key can be refused before any query is made.
    for key in &asked.keys {
        match &oprf_key {
            Some(oprf_key) => database.decrypt_rows(key.key(), oprf_key),
            None => database.rows_by(key.key()),
        }
        .with_context(|| key.name())?;
    }
    let lookup = |client: &Client, layout: &Layout, key: Key| {
        let Some(oprf_key) = &oprf_key else { return client.lookup_by(key) };
        let round = OprfRound::new(layout, &[key])?;
        client.lookup_output(&round.finish(&oprf_key.evaluate(round.request())?)?[0])
    };
    let keys = asked.keys.iter().map(|key| key.key()).collect();
    in_process(database, args, keys, lookup, Client::decode_rows)
        .map_err(|error| asked.locate(error))
}

/// Plays both the client and the server, and looks up each target, which is an index or a key.
pub fn in_process<S: Copy, T>(
    database: &Database,
    args: &Args,
    mut targets: Vec<S>,
    lookup: impl Fn(&Client, &Layout, S) -> gpir::Result<Lookup>,
    decode: impl Fn(&mut Client, &Lookup, &[u8]) -> gpir::Result<T>,
) -> Result<(Layout, Vec<T>)> {
    let asked = targets.len();
    targets.resize(asked.next_multiple_of(args.pad_to), targets[0]);
    let options = args.engine.clone().unwrap_or_default().options(args.mode.into())?;
    let mut options = engine::for_one_kind(database, &options)?;
    let batch = targets.len().min(engine::probe(&options)?.max_batch);
    let stores_keys = options.mode == Mode::StoredKeys;
    options.max_batch = Some(batch);
    options.key_slots = stores_keys.then_some(1);
    let mut server = engine::load(database, &options)?;
    let mut client = mode::client(&Layout::from_bytes(&server.layout().to_bytes())?, options.mode)?;
    if stores_keys {
        server.add_keys(client.keys())?;
    }

    let mut found = Vec::new();
    for chunk in targets.chunks(batch) {
        let lookups: Vec<Lookup> = chunk
            .iter()
            .map(|&target| lookup(&client, server.layout(), target))
            .collect::<Result<_, _>>()?;
        let queries: Vec<&[u8]> = lookups.iter().map(Lookup::query).collect();
        for (lookup, reply) in lookups.iter().zip(server.answer(&queries)?.replies) {
            found.push(decode(&mut client, lookup, &reply?)?);
        }
    }
    found.truncate(asked);
    Ok((server.layout().clone(), found))
}
