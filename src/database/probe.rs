//! Lookups whose answers are known, to check a server with.

use super::Database;
use crate::{Client, Lookup, OprfOutput, Result, Row};

/// Something to look up in a database: an index, or the hash of a present or an absent key.
///
/// It serves `gpir bench` and the service's own check, which know a database but only the
/// hashes of its keys. In an encrypted database it compares ciphertexts, and needs no OPRF key.
#[doc(hidden)]
#[derive(Clone, Copy, Debug)]
pub struct Probe(u128);

impl Probe {
    /// A record or a key that the database holds, picked by `random`.
    pub fn hit(database: &Database, random: u128) -> Self {
        let Some(entries) = database.entries() else {
            return Self(random % u128::from(database.records()));
        };
        let mut onwards = entries.range(random..).chain(entries.range(..));
        Self(onwards.next().expect("a database has a key").0)
    }

    /// In a keyed database, a key that is almost surely absent. Any other database has no absent
    /// records, so there this is a [`hit`](Self::hit).
    pub fn miss(database: &Database, random: u128) -> Self {
        database.entries().map_or_else(|| Self::hit(database, random), |_| Self(random))
    }

    /// The entry that an OPRF output finds, whether the database holds it or not.
    pub fn of(output: &OprfOutput) -> Self {
        Self(*output.secret.hash)
    }

    /// Whether this is a key, and the database lacks it.
    pub fn is_miss(self, database: &Database) -> bool {
        database.entries().is_some_and(|entries| entries.value(self.0).is_none())
    }

    /// Makes the client's lookup for this probe.
    pub fn lookup(self, client: &Client) -> Result<Lookup> {
        match client.layout.is_keyed() {
            true => client.lookup_entry(self.0),
            false => client.lookup(self.0 as u64),
        }
    }

    /// Whether a reply decodes to what the database holds.
    pub fn is_right(
        self,
        database: &Database,
        client: &mut Client,
        lookup: &Lookup,
        reply: &[u8],
    ) -> bool {
        let decoded = Self::decoded_answer(client, lookup, reply);
        decoded.is_ok_and(|decoded| self.right_answer(database).is_ok_and(|right| right == decoded))
    }

    /// The hash of the record or the rows that the database holds, or `None` if it holds none. A
    /// caller can keep it, and drop the database.
    pub fn right_answer(self, database: &Database) -> Result<Option<[u8; 32]>> {
        match database.entries() {
            Some(entries) if database.oprf_public_key().is_some() => {
                Ok(entries.value(self.0).map(hash))
            }
            Some(entries) => entries.rows(self.0).map(|rows| hash_rows(&rows)),
            None => Ok(database.record(self.0 as u64).map(hash)),
        }
    }

    /// What [`right_answer`](Self::right_answer) gives, for the record or the rows in a reply.
    pub fn decoded_answer(
        client: &mut Client,
        lookup: &Lookup,
        reply: &[u8],
    ) -> Result<Option<[u8; 32]>> {
        match client.layout.is_keyed() {
            true if client.layout.oprf_public_key().is_some() => {
                client.read_ciphertext(lookup, reply).map(|stored| stored.as_deref().map(hash))
            }
            true => client.decode_rows(lookup, reply).map(|rows| hash_rows(&rows)),
            false => client.decode(lookup, reply).map(|record| Some(hash(&record))),
        }
    }
}

fn hash(bytes: &[u8]) -> [u8; 32] {
    blake3::hash(bytes).into()
}

fn hash_rows(rows: &[Row]) -> Option<[u8; 32]> {
    (!rows.is_empty()).then(|| hash(rows.iter().map(Row::to_json).collect::<String>().as_bytes()))
}
