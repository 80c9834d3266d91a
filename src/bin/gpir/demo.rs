//! `gpir demo`: one lookup, step by step.

use crate::{engine, output};
use anyhow::{Result, ensure};
use bytesize::ByteSize;
use gpir::{Client, Database, Format, Layout};
use std::time::Instant;

const RECORDS: usize = 100_000;
const INDEX: u64 = 31_415;

pub fn run() -> Result<()> {
    let is_prime = |&n: &u32| (2..=n.isqrt()).all(|divisor| !n.is_multiple_of(divisor));
    let primes = (2..).filter(is_prime).take(RECORDS).enumerate();
    let text: String = primes.map(|(i, prime)| format!("prime {i} is {prime}\n")).collect();
    let database = Database::from_reader(text.as_bytes(), Format::Lines)?;

    let mut options = engine::cpu();
    options.max_batch = Some(1);
    let mut server = engine::load(&database, &options)?;
    let size = ByteSize(database.bytes());
    output::print(format!("1. The server holds {RECORDS} primes, one to a record: {size}.\n"))?;

    let mut client = Client::new(&Layout::from_bytes(&server.layout().to_bytes())?)?;
    server.add_keys(client.keys())?;
    let size = ByteSize(client.keys().len() as u64);
    output::print(format!("2. The client makes a secret, and sends {size} of keys, once.\n"))?;

    let (lookup, again) = (client.lookup(INDEX)?, client.lookup(INDEX)?);
    output::print(format!(
        "3. The client wants record {INDEX}. The server sees only this:\n     {}\n   \
         A second query for the same record is no more like it than any other:\n     {}\n",
        glimpse(lookup.query()),
        glimpse(again.query()),
    ))?;

    let start = Instant::now();
    let reply = server.answer(&[lookup.query()])?.replies.remove(0)?;
    output::print(format!(
        "4. The server computes on every record for {} ms, and cannot read its own reply:\n     {}\n",
        start.elapsed().as_millis(),
        glimpse(&reply),
    ))?;

    let record = client.decode(&lookup, &reply)?;
    ensure!(database.record(INDEX) == Some(&record), "the lookup gave the wrong record");
    output::print(format!(
        "5. The client decrypts it:\n     {}\n   That matches record {INDEX} of the database.\n",
        String::from_utf8_lossy(&record),
    ))
}

/// A message's size and last bytes. Its first bytes are a header that every message shares.
fn glimpse(message: &[u8]) -> String {
    format!("...{} ({} bytes)", output::hex(&message[message.len() - 24..]), message.len())
}
