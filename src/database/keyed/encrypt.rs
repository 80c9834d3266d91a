//! Encrypting the entries of a build or an update, on all cores and in bounded memory.
//!
//! The input is first sorted by plain hash, so the OPRF is evaluated once for each key, and only
//! after all the input has proved valid. The encrypted entries are then sorted by their new hashes.

use super::entries::Entries;
use super::longest::{LongValue, Longest};
use super::sort::Sorter;
use crate::protocol::keyword::{self, KeyHash, Schema};
use crate::protocol::oprf::EntrySecret;
use crate::protocol::oprf::cipher::{OVERHEAD_BYTES, length_class};
use crate::{Encryption, OprfPublicKey, Result};
use rayon::prelude::*;
use std::collections::BTreeMap;
use std::path::Path;

/// The keys that each thread gets between two reports of progress, about 0.1 s of work. It is tiny
/// in tests, so that they have many batches.
const KEYS_PER_THREAD: usize = if cfg!(test) { 16 } else { 2048 };
/// A batch also ends once its values take this much.
const BATCH_BYTES: usize = 32 << 20;

/// An entry, with the first line of the input that has its key.
struct Entry {
    hash: KeyHash,
    line: u64,
    value: Vec<u8>,
}

/// Encrypts the entries of one build or update, and tracks what their ciphertexts no longer show.
pub struct Encryptor<'a> {
    encryption: Encryption<'a>,
    schema: &'a Schema,
    /// The entries before an update.
    old: Option<Entries<'a>>,
    /// The input's rows, and the keys to delete.
    total: u64,
    /// How many of `total` are done.
    done: u64,
    /// The rows that the database holds after the changes so far.
    rows: u64,
    /// The longest of the new values, with their plain sizes.
    longest: Longest,
}

impl<'a> Encryptor<'a> {
    /// `total` counts the input's rows and the keys to delete.
    pub fn new(
        encryption: Encryption<'a>,
        schema: &'a Schema,
        old: Option<Entries<'a>>,
        total: u64,
    ) -> Self {
        let rows = old.map_or(0, |old| old.index.rows);
        Self { encryption, schema, old, total, done: 0, rows, longest: Longest::default() }
    }

    /// Encrypts the entries of `plain` into a new sorter, whose temporary file goes in `folder`.
    pub fn encrypt(&mut self, plain: Sorter, folder: Option<&Path>) -> Result<Sorter> {
        let mut encrypted = Sorter::of_entries(folder);
        let (mut batch, mut bytes) = (Vec::new(), 0);
        self.report(0);
        self.longest = plain.finish(|hash, line, value| {
            batch.push(Entry { hash, line, value: value.to_vec() });
            bytes += value.len();
            if batch.len() == batch_keys() || bytes >= BATCH_BYTES {
                self.encrypt_batch(std::mem::take(&mut batch), &mut encrypted)?;
                bytes = 0;
            }
            Ok(())
        })?;
        self.encrypt_batch(batch, &mut encrypted)?;
        Ok(encrypted)
    }

    fn encrypt_batch(&mut self, mut batch: Vec<Entry>, encrypted: &mut Sorter) -> Result<()> {
        let (key, schema, old) = (self.encryption.key, self.schema, self.old);
        let encrypt = |entry: &mut Entry| {
            let secret = key.entry_secret(entry.hash);
            let rows = (keyword::row_count(&entry.value), old_rows(old, &secret)?);
            entry.value = secret.value_key.encrypt(schema, &entry.value);
            entry.hash = *secret.hash;
            Ok(rows)
        };
        let sum = |one: (u64, u64), other: (u64, u64)| Ok((one.0 + other.0, one.1 + other.1));
        let counts: Result<_> = batch.par_iter_mut().map(encrypt).try_reduce(|| (0, 0), sum);
        let (added, removed) = counts?;
        self.rows = (self.rows + added).saturating_sub(removed);
        self.report(added);
        batch
            .iter()
            .try_for_each(|entry| encrypted.push_entry(entry.hash, entry.line, &entry.value))
    }

    /// Turns the plain hash of each key to delete into the hash of its entry. The lines stay.
    pub fn locate(&mut self, deletes: BTreeMap<KeyHash, u64>) -> Result<BTreeMap<KeyHash, u64>> {
        let (key, old, mut located) = (self.encryption.key, self.old, BTreeMap::new());
        let locate = |&(hash, line): &(KeyHash, u64)| {
            let secret = key.entry_secret(hash);
            Ok((*secret.hash, line, old_rows(old, &secret)?))
        };
        for batch in Vec::from_iter(deletes).chunks(batch_keys()) {
            for (hash, line, removed) in batch.par_iter().map(locate).collect::<Result<Vec<_>>>()? {
                located.insert(hash, line);
                self.rows = self.rows.saturating_sub(removed);
            }
            self.report(batch.len() as u64);
        }
        Ok(located)
    }

    fn report(&mut self, newly_done: u64) {
        self.done += newly_done;
        self.encryption.progress.inspect(|progress| progress(self.done, self.total));
    }

    pub fn finish(mut self) -> Encrypted {
        // A set's repeated keys are in the total, but were not counted as done.
        self.report(self.total.saturating_sub(self.done));
        let public_key = self.encryption.key.public_key();
        Encrypted { public_key, rows: self.rows, longest: self.longest }
    }
}

/// What the end of an encrypted database's data needs, and its entries do not show.
pub struct Encrypted {
    pub public_key: OprfPublicKey,
    pub rows: u64,
    longest: Longest,
}

impl Encrypted {
    /// Names one of the longest new values whose ciphertext has this size, and each only once.
    pub fn take_long_value(&mut self, stored_bytes: usize) -> LongValue {
        let has_size =
            |value: &LongValue| length_class(value.bytes) + OVERHEAD_BYTES == stored_bytes;
        let place = self.longest.0.iter().position(|(_, value)| has_size(value));
        place.map(|place| self.longest.0.remove(place).1).unwrap_or_default()
    }
}

fn batch_keys() -> usize {
    KEYS_PER_THREAD * rayon::current_num_threads()
}

/// How many rows a key had before the update.
fn old_rows(old: Option<Entries>, secret: &EntrySecret) -> Result<u64> {
    let value = old.map_or(Ok(None), |old| old.decrypt(secret))?;
    Ok(value.map_or(0, |value| keyword::row_count(&value)))
}
