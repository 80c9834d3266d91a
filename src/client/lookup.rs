//! The client: a query and a decoding for each lookup.

use super::cell::mismatched_reply_error;
use super::keys::KeyPair;
use super::{stateless, stored_keys};
use crate::protocol::bucket;
use crate::protocol::keyword::{Key, KeyHash, Row};
use crate::protocol::layout::Layout;
use crate::protocol::limits::Framing;
use crate::protocol::mode::QueryKind;
use crate::protocol::oprf::OprfOutput;
use crate::protocol::oprf::cipher::ValueKey;
use crate::protocol::seal::Seal;
use crate::protocol::wire;
use crate::rlwe::mask::Seed;
use crate::rlwe::sample::{Sampler, fresh_seed};
use crate::{Error, Result};
use std::fmt;
use subtle::{ConditionallySelectable, ConstantTimeLess};
use zeroize::Zeroizing;

/// A client of one database. It does no I/O.
///
/// A [stateless](Self::stateless) client holds only the layout. A client from [`new`](Self::new)
/// also holds a secret. Give each server one of its own: the evaluation keys link all queries that
/// are made with them.
pub struct Client {
    pub(crate) layout: Layout,
    /// `None` for a stateless client.
    pub(crate) pair: Option<KeyPair>,
}

/// A lookup that waits for its reply. It knows the index or key, and stays with the client.
pub struct Lookup {
    /// The index or the key's hash that the query asks for.
    target: Zeroizing<u128>,
    /// Whether `target` is random, because the caller's index is out of range or its key is invalid.
    is_random: bool,
    /// In an encrypted database, the key of the entry's value.
    value_key: Option<ValueKey>,
    /// The cell that the query asks for, in each table.
    cells: Zeroizing<Vec<u64>>,
    decryptor: Decryptor,
    query: Vec<u8>,
}

enum Decryptor {
    StoredKeys(stored_keys::Decryptor),
    Stateless(stateless::Decryptor),
}

impl Lookup {
    /// The message for the server. Its size is the same for every index or key.
    pub fn query(&self) -> &[u8] {
        &self.query
    }
}

impl Client {
    /// A client whose queries carry all that they need. It has no evaluation keys, and nothing
    /// links two of its lookups. The layout must [allow](Layout::allows_stateless) that.
    pub fn stateless(layout: &Layout) -> Result<Self> {
        if !layout.allows_stateless() {
            return Err(Error::Usage(format!(
                "this database's layout (preset {}) allows no stateless lookups",
                layout.preset()
            )));
        }
        Ok(Self { layout: layout.clone(), pair: None })
    }

    /// Makes a fresh secret and its evaluation keys, which the server must store.
    pub fn new(layout: &Layout) -> Result<Self> {
        Ok(Self::generate(layout, fresh_seed()?, &mut Sampler::new()?))
    }

    pub(crate) fn generate(layout: &Layout, seed: Seed, sampler: &mut Sampler) -> Self {
        Self::with_keys(layout, KeyPair::generate(layout.preset().key_preset(), seed, sampler))
    }

    /// A client that reuses a secret and its evaluation keys, which serve every layout of their
    /// preset.
    pub(crate) fn with_keys(layout: &Layout, pair: KeyPair) -> Self {
        assert_eq!(layout.preset().key_preset(), pair.preset);
        Self { layout: layout.clone(), pair: Some(pair) }
    }

    /// Makes this a client of another layout, with the same secret and evaluation keys. For `gpir
    /// bench`, which follows reloads without a session.
    #[doc(hidden)]
    pub fn switch_layout(&mut self, layout: &Layout) -> Result<()> {
        let fits = |pair: &KeyPair| pair.preset == layout.preset().key_preset();
        if !self.pair.as_ref().map_or_else(|| layout.allows_stateless(), fits) {
            return Err(Error::Usage("the new layout needs another kind of client".into()));
        }
        self.layout.clone_from(layout);
        Ok(())
    }

    /// The evaluation keys, which the server needs before the first query. They never change. A
    /// stateless client has none, and gives no bytes.
    pub fn keys(&self) -> &[u8] {
        self.pair.as_ref().map_or(&[], |pair| &pair.public)
    }

    pub(crate) fn kind(&self) -> QueryKind {
        if self.pair.is_some() { QueryKind::StoredKeys } else { QueryKind::Stateless }
    }

    /// The sizes of this client's queries and replies.
    pub(crate) fn framing(&self) -> Framing {
        Framing::new(&self.layout, self.kind())
    }

    /// The id of the evaluation keys. A stateless client has none.
    pub(crate) fn key_id(&self) -> Option<&wire::Id> {
        self.pair.as_ref().map(|pair| &pair.id)
    }

    /// Whether a failed checksum has cost the client its long-term secret.
    pub(crate) fn has_discarded_secret(&self) -> bool {
        self.pair.as_ref().is_some_and(|pair| pair.secret.is_none())
    }

    /// Starts a lookup of the record at `index`, counted from 0.
    ///
    /// An index out of range gives an ordinary query, and [`decode`](Self::decode) reports it.
    /// A server could otherwise shrink its layout and watch who falls silent.
    pub fn lookup(&self, index: u64) -> Result<Lookup> {
        let in_range = index.ct_lt(&self.layout.records);
        let random = (random_target()? % u128::from(self.layout.records)) as u64;
        let index = u64::conditional_select(&random, &index, in_range);
        let lookup = self.lookup_with(index, fresh_seed()?, &mut Sampler::new()?)?;
        Ok(Lookup { is_random: (!in_range).into(), ..lookup })
    }

    /// A lookup with the given randomness. The index must be in range.
    pub(crate) fn lookup_with(
        &self,
        index: u64,
        seed: Seed,
        sampler: &mut Sampler,
    ) -> Result<Lookup> {
        self.layout.expect_keyed(false)?;
        let (cell, _) = self.layout.locate(index);
        self.ask(index.into(), vec![cell].into(), &[seed], sampler)
    }

    /// Starts a lookup of a key's rows. It is [`lookup_by`](Self::lookup_by) for [`Key::Text`].
    pub fn lookup_key(&self, key: &str) -> Result<Lookup> {
        self.lookup_by(Key::Text(key))
    }

    /// Starts a lookup of a key that is given as text or as bytes.
    ///
    /// Any key gives an ordinary query, however long it is. If it is not of the database's
    /// [type](Layout::key_type), [`decode_rows`](Self::decode_rows) reports that. A server could
    /// otherwise change the type and watch who falls silent.
    ///
    /// An encrypted database gives [`Error::Usage`]: use [`lookup_output`](Self::lookup_output).
    pub fn lookup_by(&self, key: Key) -> Result<Lookup> {
        let key_type = self.layout.key_type().unwrap_or_default();
        self.lookup_hash_or_random(key.hash(key_type, self.layout.ignores_case()))
    }

    /// Starts a lookup in an encrypted database, with a key's output from an
    /// [`OprfRound`](crate::OprfRound). Fails with [`Error::StaleLayout`] if that round was for
    /// another OPRF key, or for another way to match keys.
    pub fn lookup_output(&self, output: &OprfOutput) -> Result<Lookup> {
        if self.layout.expect_oprf_scope()? != output.scope {
            return Err(Error::StaleLayout);
        }
        let value_key = Some(output.secret.value_key.clone());
        let lookup = self.lookup_entry(*output.secret.hash)?;
        Ok(Lookup { is_random: output.is_random, value_key, ..lookup })
    }

    /// The lookup of a plain hash. Without one, it is the lookup of an invalid key.
    pub(crate) fn lookup_hash_or_random(&self, hash: Option<KeyHash>) -> Result<Lookup> {
        let lookup = self.lookup_hash(hash.unwrap_or(random_target()?))?;
        Ok(Lookup { is_random: hash.is_none(), ..lookup })
    }

    /// For `gpir bench`, which knows a database's hashes but not its keys.
    #[doc(hidden)]
    pub fn lookup_hash(&self, hash: KeyHash) -> Result<Lookup> {
        if self.layout.oprf_public_key().is_some() {
            return Err(needs_oprf_round());
        }
        self.lookup_entry(hash)
    }

    /// The lookup of the entry that is stored under this hash.
    pub(crate) fn lookup_entry(&self, hash: KeyHash) -> Result<Lookup> {
        let seeds = self.layout.tables.iter().map(|_| fresh_seed()).collect::<Result<Vec<_>>>()?;
        self.lookup_hash_with(hash, &seeds, &mut Sampler::new()?)
    }

    /// A keyed lookup with the given randomness. `seeds` holds one mask seed for each table.
    pub(crate) fn lookup_hash_with(
        &self,
        hash: KeyHash,
        seeds: &[Seed],
        sampler: &mut Sampler,
    ) -> Result<Lookup> {
        self.layout.expect_keyed(true)?;
        let bucketings = self.layout.keyed().into_iter().flat_map(|(_, bucketings)| bucketings);
        let cells: Vec<u64> = bucketings
            .map(|bucketing| bucketing.bucket(&self.layout.version, hash) as u64)
            .collect();
        self.ask(hash, cells.into(), seeds, sampler)
    }

    /// A query for one cell of each table. With stored keys, each table has a mask from its own
    /// seed. A stateless query takes the first seed as its nonce.
    fn ask(
        &self,
        target: u128,
        cells: Zeroizing<Vec<u64>>,
        seeds: &[Seed],
        sampler: &mut Sampler,
    ) -> Result<Lookup> {
        let (decryptor, query) = match &self.pair {
            Some(pair) => {
                let (decryptor, query) =
                    stored_keys::ask(&self.layout, pair, &cells, seeds, sampler)?;
                (Decryptor::StoredKeys(decryptor), query)
            }
            None => {
                let (decryptor, query) = stateless::ask(&self.layout, &cells, seeds[0], sampler);
                (Decryptor::Stateless(decryptor), query)
            }
        };
        Ok(Lookup {
            target: target.into(),
            is_random: false,
            value_key: None,
            cells,
            decryptor,
            query,
        })
    }

    /// The record that a reply holds.
    ///
    /// Do not retry after [`Error::Checksum`]: that would show the server the failure. A client
    /// with stored keys has then lost its secret, because crafted replies can leak a bit of it with
    /// each failure.
    pub fn decode(&mut self, lookup: &Lookup, reply: &[u8]) -> Result<Vec<u8>> {
        self.read_record(lookup, reply).inspect_err(|error| self.discard_secret_after(error))
    }

    /// What [`decode`](Self::decode) gives, with no effect on the secret.
    pub(crate) fn read_record(&self, lookup: &Lookup, reply: &[u8]) -> Result<Vec<u8>> {
        self.layout.expect_keyed(false)?;
        let record = self.open(lookup, reply, |layout, payloads| {
            layout.extract(*lookup.target as u64, &payloads[0]).map(<[u8]>::to_vec)
        })?;
        if lookup.is_random {
            return Err(Error::OutOfRange { records: self.layout.records });
        }
        Ok(record)
    }

    /// The rows that a reply holds for its key, in the order of the input: none if the key is
    /// absent. A fault is always an error, with the same effects as in [`decode`](Self::decode).
    pub fn decode_rows(&mut self, lookup: &Lookup, reply: &[u8]) -> Result<Vec<Row>> {
        self.read_rows(lookup, reply).inspect_err(|error| self.discard_secret_after(error))
    }

    /// What [`decode_rows`](Self::decode_rows) gives, with no effect on the secret.
    pub(crate) fn read_rows(&self, lookup: &Lookup, reply: &[u8]) -> Result<Vec<Row>> {
        self.layout.expect_keyed(true)?;
        if self.layout.oprf_public_key().is_some() && lookup.value_key.is_none() {
            return Err(needs_oprf_round());
        }
        let rows = self.open(lookup, reply, |layout, buckets| {
            let (schema, _) = layout.keyed()?;
            match (bucket::find(*lookup.target, buckets)?, &lookup.value_key) {
                (None, _) => Some(Vec::new()),
                (Some(value), None) => schema.rows(value).ok(),
                (Some(stored), Some(value_key)) => value_key.rows(schema, stored),
            }
        })?;
        if lookup.is_random {
            let expected = self.layout.key_type().unwrap_or_default();
            return Err(Error::InvalidKey { position: 0, expected });
        }
        Ok(rows)
    }

    /// The ciphertext that a reply of an encrypted database holds for its entry, or `None` if that
    /// is absent. If the lookup has the value's key, the ciphertext must decrypt to valid rows.
    pub(crate) fn read_ciphertext(&self, lookup: &Lookup, reply: &[u8]) -> Result<Option<Vec<u8>>> {
        self.open(lookup, reply, |layout, buckets| {
            let stored = bucket::find(*lookup.target, buckets)?;
            if let Some((stored, value_key)) = stored.zip(lookup.value_key.as_ref()) {
                value_key.rows(layout.keyed()?.0, stored)?;
            }
            Some(stored.map(<[u8]>::to_vec))
        })
    }

    /// Wipes the long-term secret if `error` is a failed checksum.
    pub(crate) fn discard_secret_after(&mut self, error: &Error) {
        if let (Error::Checksum, Some(pair)) = (error, &mut self.pair) {
            pair.secret = None;
        }
    }

    /// Decrypts a reply's cells, and gives what `read` finds in their payloads.
    pub(super) fn open<T>(
        &self,
        lookup: &Lookup,
        reply: &[u8],
        read: impl FnOnce(&Layout, &[Zeroizing<Vec<u8>>]) -> Option<T>,
    ) -> Result<T> {
        let layout = &self.layout;
        let cells = match (&lookup.decryptor, &self.pair) {
            (Decryptor::StoredKeys(it), Some(pair)) => it.decrypt(layout, pair.secret()?, reply)?,
            (Decryptor::Stateless(it), None) => it.decrypt(layout, reply)?,
            _ => return Err(Error::Usage("the lookup was made by another client".into())),
        };
        if lookup.cells.len() != layout.tables.len() {
            return Err(mismatched_reply_error());
        }
        let (message, mut payloads, mut intact) = (layout.to_bytes(), Vec::new(), true);
        for (table, (planes, &cell)) in cells.into_iter().zip(&*lookup.cells).enumerate() {
            let seal = Seal::new(&message, table);
            let mut payload = Zeroizing::new(Vec::with_capacity(layout.tables[table].cell_bytes()));
            // One checksum covers all of a plane's decryptions, so a failure does not tell which.
            for (plane, mut sealed) in planes.into_iter().enumerate() {
                match seal.open(cell, plane, &mut sealed) {
                    Ok(part) => payload.extend_from_slice(part),
                    Err(_) => intact = false,
                }
            }
            payloads.push(payload);
        }
        // A cell that `read` cannot parse fails for some lookups only. It must not look like
        // a fault in transit, which a caller might retry.
        read(layout, &payloads).filter(|_| intact).ok_or(Error::Checksum)
    }

    /// The long-term secret. It is an error if there is none, or none any more.
    #[cfg(test)]
    pub(crate) fn secret(&self) -> Result<&crate::rlwe::SecretKey> {
        self.pair.as_ref().ok_or(Error::SecretDiscarded)?.secret()
    }
}

/// The error for a lookup in an encrypted database that skips the OPRF, and so would always miss.
fn needs_oprf_round() -> Error {
    Error::Usage(
        "this database is encrypted, so a lookup starts with an OPRF round: use `Session` or \
         `Remote`, or `OprfRound` and then `Client::lookup_output`"
            .into(),
    )
}

/// What to ask for in place of a target that no database has. If it were fixed, a server could
/// corrupt that one cell, and so count dummies and indices out of range.
pub fn random_target() -> Result<u128> {
    let seed = Zeroizing::new(fresh_seed()?);
    Ok(u128::from_le_bytes(*seed.first_chunk().expect("a seed has 32 bytes")))
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client")
            .field("layout", &self.layout)
            .field("secret", &self.pair.as_ref().and_then(|pair| pair.secret.as_ref()))
            .finish()
    }
}

impl fmt::Debug for Lookup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Lookup(<redacted>)")
    }
}

#[cfg(all(test, feature = "server"))]
mod tests {
    use super::*;
    use crate::{Database, Format, Preset};
    use std::collections::HashSet;

    #[test]
    fn an_index_out_of_range_asks_for_a_random_record() {
        let database = Database::from_reader(&[0; 8000][..], Format::Records(2000)).unwrap();
        let client = Client::stateless(&database.layout(Some(Preset::Scan)).unwrap()).unwrap();
        // One of the four cells is missed with probability below 2^-39.
        let cells = (0..100).map(|_| client.lookup(u64::MAX).unwrap().cells[0]);
        assert_eq!(HashSet::from_iter(cells), HashSet::from([0, 1, 2, 3]));
    }
}
