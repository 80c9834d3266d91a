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
