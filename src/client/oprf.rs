//! The OPRF round, which comes before the queries to an encrypted database.

use super::lookup::random_target;
use crate::protocol::keyword::{Key, KeyHash};
use crate::protocol::oprf::{Blinding, EntrySecret, MAX_OPRF_ELEMENTS, OprfOutput, Scope};
use crate::rlwe::sample::Sampler;
use crate::{Error, Layout, Result};
use std::fmt;
use zeroize::Zeroizing;

/// An OPRF request for some keys of an encrypted database, which waits for its reply. It knows the
/// keys, and stays with the client. A [`Session`](crate::Session) does this round by itself.
///
/// ```
/// # #[cfg(feature = "server")] {
/// use gpir::{Client, Database, Key, Keying, OprfKey, OprfRound, Options, Server};
///
/// let key = OprfKey::generate()?;
/// let input = "tree,height\nash,35\nelm,40\n".as_bytes();
/// let database = Database::encrypted_from_reader(input, Keying::by("tree"), &key)?;
/// let mut server = Server::load(&database, &Options::default())?;
///
/// let round = OprfRound::new(server.layout(), &[Key::Text("elm")])?;
/// let outputs = round.finish(&key.evaluate(round.request())?)?;
///
/// let mut client = Client::stateless(server.layout())?;
/// let lookup = client.lookup_output(&outputs[0])?;
/// let reply = server.answer(&[lookup.query()])?.replies.remove(0)?;
/// assert_eq!(client.decode_rows(&lookup, &reply)?[0].get("height"), Some("40"));
/// # }
/// # Ok::<(), gpir::Error>(())
/// ```
pub struct OprfRound {
    scope: Scope,
    blinding: Blinding,
    /// Whether each input is random, because its key is invalid or it is a dummy.
    is_random: Zeroizing<Vec<bool>>,
}

impl OprfRound {
    /// Blinds from 1 to [`MAX_OPRF_ELEMENTS`] keys.
    ///
    /// A key that is not of the database's [type](Layout::key_type) gives an ordinary element and
    /// an ordinary query, and [`Client::decode_rows`](crate::Client::decode_rows) reports it.
    pub fn new(layout: &Layout, keys: &[Key]) -> Result<Self> {
        let scope = layout.expect_oprf_scope()?;
        if !(1..=MAX_OPRF_ELEMENTS).contains(&keys.len()) {
            return Err(Error::Usage(format!(
                "an OPRF round takes from 1 to {MAX_OPRF_ELEMENTS} keys, not {}",
                keys.len()
            )));
        }
        Self::of_hashes(scope, keys.iter().map(|&key| scope.hash(key)))
    }

    /// The round for these plain hashes, with a random one in place of each `None`.
    pub(crate) fn of_hashes(
        scope: Scope,
        hashes: impl ExactSizeIterator<Item = Option<KeyHash>>,
    ) -> Result<Self> {
        let mut inputs = Zeroizing::new(Vec::new());
        let mut is_random = Zeroizing::new(Vec::with_capacity(hashes.len()));
        for hash in hashes {
            inputs.push(hash.unwrap_or(random_target()?).to_be_bytes().to_vec());
            is_random.push(hash.is_none());
        }
        let blinding = Blinding::new(scope.public_key, inputs, &mut Sampler::new()?);
        Ok(Self { scope, blinding, is_random })
    }

    /// The message for the server. It shows the number of keys, and nothing else about them.
    pub fn request(&self) -> &[u8] {
        &self.blinding.request
    }

    /// Each key's output, in order. Fails with [`Error::OprfProof`] unless the reply proves that the
    /// server used the key that the layout names.
    pub fn finish(&self, reply: &[u8]) -> Result<Vec<OprfOutput>> {
        let (scope, outputs) = (self.scope, self.blinding.finalize(reply)?);
        let output = |(output, &is_random)| OprfOutput {
            scope,
            secret: EntrySecret::new(output),
            is_random,
        };
        Ok(outputs.iter().zip(self.is_random.iter()).map(output).collect())
    }

    pub(crate) fn elements(&self) -> usize {
        self.is_random.len()
    }
}

impl fmt::Debug for OprfRound {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("OprfRound(<redacted>)")
    }
}

#[cfg(all(test, feature = "server"))]
mod tests {
    use crate::protocol::bucket::HASH_BYTES;
    use crate::protocol::keyword;
    use crate::{BackendKind, Client, Database, Key, Keying, OprfKey, Options, Preset, Server};
    use std::collections::HashSet;

    const KEYS: usize = 100;
    /// The value of every key.
    const VALUE: &str = "the same secret";

    /// The whole bucket that a lookup decrypts.
    fn bucket(database: &Database, lookup: impl Fn(&Client) -> crate::Lookup) -> Vec<u8> {
        let (backend, preset) = (Some(BackendKind::Cpu), Some(Preset::Scan));
        let options = Options { backend, preset, max_batch: Some(1), ..Options::default() };
        let mut server = Server::load(database, &options).unwrap();
        let client = Client::stateless(server.layout()).unwrap();
        let lookup = lookup(&client);
        let reply = server.answer(&[lookup.query()]).unwrap().replies.remove(0).unwrap();
        client.open(&lookup, &reply, |_, buckets| Some(buckets[0].to_vec())).unwrap()
    }

    /// How many plain hashes and how many values a curious client finds in a bucket.
    fn readable(bucket: &[u8]) -> [usize; 2] {
        let hashes = (0..KEYS).map(|i| keyword::hash(&format!("key {i}"), false).to_be_bytes());
        let count = |bytes: &[u8]| bucket.windows(bytes.len()).filter(|it| *it == bytes).count();
        [hashes.map(|hash| count(&hash)).sum(), count(VALUE.as_bytes())]
    }

    #[test]
    fn a_client_that_decodes_its_whole_bucket_finds_no_other_keys_hash_or_value() {
        let input = String::from_iter((0..KEYS).map(|i| format!("key {i},{VALUE}\n")));
        let keying = Keying { header: false, values: vec!["2".into()], ..Keying::by("1") };
        let format = crate::Format::Keyed(keying.clone());
        let plain = Database::from_reader(input.as_bytes(), format).unwrap();
        let [hashes, values] = readable(&bucket(&plain, |it| it.lookup_key("key 0").unwrap()));
        assert!(hashes > 1 && values == hashes, "a plain bucket shows its other entries");

        let key = OprfKey::from_seed([7; 32].into());
        let database = Database::encrypted_from_reader(input.as_bytes(), keying, &key).unwrap();
        let output = key.output(&database.layout(None).unwrap(), Key::Text("key 0")).unwrap();
        let bucket = bucket(&database, |client| client.lookup_output(&output).unwrap());
        assert_eq!(readable(&bucket), [0, 0]);

        // Each entry is a hash, a length of one byte, and a ciphertext of 31.
        let entries = bucket.chunks_exact(HASH_BYTES + 32).filter(|it| it[HASH_BYTES] != 0);
        let stored = Vec::from_iter(entries.map(|entry| &entry[HASH_BYTES + 1..]));
        assert!(stored.len() > 1);
        let pieces = HashSet::<_>::from_iter(stored.iter().flat_map(|it| it.windows(8)));
        assert_eq!(pieces.len(), stored.len() * 24, "equal values share no piece");
        let schema = &database.entries().unwrap().index.schema;
        let opened = stored.iter().filter_map(|it| output.secret.value_key.decrypt(schema, it));
        assert_eq!(Vec::from_iter(opened.map(|value| value.to_vec())), [VALUE.as_bytes()]);
    }
}
