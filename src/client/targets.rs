//! What one call of a session looks for: indices or keys, and dummies after them.

use super::lookup::{Client, Lookup};
use super::session::Step;
use crate::protocol::keyword::{FieldType, Key, KeyHash};
use crate::{Error, Layout, Result};
use zeroize::Zeroizing;

/// The ways in which a database can match keys: by their type, and whether it ignores case.
const MATCHINGS: [(FieldType, bool); 5] = [
    (FieldType::Text, false),
    (FieldType::Text, true),
    (FieldType::Hex, false),
    (FieldType::Base64, false),
    (FieldType::Bytes, false),
];

/// The indices or the keys that one call was given.
pub enum LookupTargets {
    Indices(Zeroizing<Vec<u64>>),
    /// Each key's hash under each of [`MATCHINGS`], since the layout may change. The hashes are
    /// made before anything is sent, so the time between requests does not show the keys' lengths.
    Keys(Zeroizing<Vec<[Option<KeyHash>; MATCHINGS.len()]>>),
}

impl Default for LookupTargets {
    fn default() -> Self {
        Self::Indices(Zeroizing::default())
    }
}

impl LookupTargets {
    pub fn keys<'a>(keys: impl Iterator<Item = Key<'a>>) -> Self {
        let hashes = keys.map(|key| MATCHINGS.map(|(key_type, fold)| key.hash(key_type, fold)));
        Self::Keys(Zeroizing::new(hashes.collect()))
    }

    pub fn len(&self) -> usize {
        match self {
            Self::Indices(indices) => indices.len(),
            Self::Keys(hashes) => hashes.len(),
        }
    }

    /// The lookup for target number `at`. Past the last target it is a dummy, which takes the same
    /// work as a real lookup.
    pub fn lookup(&self, client: &Client, at: usize) -> Result<Lookup> {
        match self {
            Self::Indices(indices) => client.lookup(indices.get(at).copied().unwrap_or(u64::MAX)),
            Self::Keys(_) => client.lookup_hash_or_random(self.plain_hash(&client.layout, at)),
        }
    }

    /// The hash of key number `at`, as this layout matches keys. `None` for an invalid key, and
    /// past the last key.
    pub fn plain_hash(&self, layout: &Layout, at: usize) -> Option<KeyHash> {
        let Self::Keys(hashes) = self else { return None };
        let matching = (layout.key_type().unwrap_or_default(), layout.ignores_case());
        let matching = MATCHINGS.iter().position(|&it| it == matching);
        hashes.get(at)?[matching.expect("only text keys can ignore case")]
    }

    /// The last step of a call that asked for nothing.
    pub fn empty_result(&self) -> Step {
        match self {
            Self::Indices(_) => Step::Done(Vec::new()),
            Self::Keys(_) => Step::Rows(Vec::new()),
        }
    }

    /// Decodes every reply, the dummies' too, before it returns any error. Otherwise the targets
    /// would decide whether a bad reply is noticed, and the next run's evaluation keys would show
    /// that to the server. The secret is wiped only at the end, so that the work does not show
    /// which reply failed.
    pub fn decode(
        &self,
        client: &mut Client,
        lookups: &[Lookup],
        replies: &[Vec<u8>],
    ) -> Result<Step> {
        let replies = lookups.iter().zip(replies);
        let outcome = match self {
            Self::Indices(_) => self
                .results(replies.map(|(lookup, reply)| client.read_record(lookup, reply)))
                .map(Step::Done),
            Self::Keys(_) => self
                .results(replies.map(|(lookup, reply)| client.read_rows(lookup, reply)))
                .map(Step::Rows),
        };
        outcome.inspect_err(|error| client.discard_secret_after(error))
    }

    /// The targets' results, or the gravest of the errors. An error of the caller's comes last,
    /// because the targets must not decide whether a server's fault is reported.
    fn results<T>(&self, decoded: impl Iterator<Item = Result<T>>) -> Result<Vec<T>> {
        let (mut results, mut fault, mut mistake) = (Vec::new(), None, None);
        for (position, outcome) in decoded.enumerate() {
            match outcome {
                Ok(result) => results.push(result),
                // A dummy is the lookup of a target that no database has.
                Err(Error::OutOfRange { .. } | Error::InvalidKey { .. })
                    if position >= self.len() => {}
                Err(Error::InvalidKey { expected, .. }) => {
                    mistake = mistake.or(Some(Error::InvalidKey { position, expected }))
                }
                Err(error @ Error::OutOfRange { .. }) => mistake = mistake.or(Some(error)),
                Err(Error::Checksum) => fault = Some(Error::Checksum),
                Err(error) => fault = fault.or(Some(error)),
            }
        }
        fault.or(mistake).map_or(Ok(results), Err)
    }
}
