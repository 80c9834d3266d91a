//! The server's half of the OPRF: its secret key, and RFC 9497's `BlindEvaluate` and `Evaluate`.

use super::messages::{self, ElementBytes, MAX_OPRF_ELEMENTS};
use super::{EntrySecret, OprfOutput, OprfPublicKey, RawOutput, Suite};
use crate::protocol::keyword::{Key, KeyHash};
use crate::protocol::wire::MessageType;
use crate::rlwe::sample::{Sampler, fresh_seed};
use crate::{Error, Layout, Result};
use rand_core::CryptoRngCore;
use std::fmt;
use voprf::{BlindedElement, VoprfServer};
use zeroize::Zeroizing;

/// The `info` with which RFC 9497's `DeriveKeyPair` turns a seed into a key.
const KEY_INFO: &[u8] = b"gpir 1 oprf key";

/// The secret key of an encrypted database. Whoever has it and the database file can test guesses
/// at lookup keys without limit.
#[derive(Clone)]
pub struct OprfKey {
    /// What the key is derived from, and what its file holds.
    pub(crate) seed: Zeroizing<[u8; 32]>,
    server: VoprfServer<Suite>,
    public_key: OprfPublicKey,
}

impl OprfKey {
    /// The size of the largest request that [`evaluate`](Self::evaluate) accepts.
    pub const MAX_REQUEST_BYTES: usize = messages::request_bytes(MAX_OPRF_ELEMENTS);

    /// Makes a new key, with randomness from the operating system.
    pub fn generate() -> Result<Self> {
        Ok(Self::from_seed(fresh_seed()?.into()))
    }

    pub(crate) fn from_seed(seed: Zeroizing<[u8; 32]>) -> Self {
        Self::derive(seed, KEY_INFO)
    }

    pub(super) fn derive(seed: Zeroizing<[u8; 32]>, info: &[u8]) -> Self {
        let server = VoprfServer::<Suite>::new_from_seed(&*seed, info)
            .expect("it fails only if 256 hashes in a row are zero");
        Self { public_key: OprfPublicKey::of(server.get_public_key()), seed, server }
    }

    /// The public half, which a client may pin.
    pub fn public_key(&self) -> OprfPublicKey {
        self.public_key
    }

    /// How many evaluations a request asks for. This does no arithmetic, so a server can charge a
    /// quota first. It fails as [`evaluate`](Self::evaluate) does, except on an invalid element.
    pub fn count_elements(&self, request: &[u8]) -> Result<usize> {
        messages::read_request(request, self.public_key).map(<[_]>::len)
    }

    /// The reply to a client's OPRF request, with a fresh proof. A request that names another
    /// public key gives [`Error::StaleLayout`].
    ///
    /// Each element lets the client test one guess at a lookup key, so limit their rate.
    pub fn evaluate(&self, request: &[u8]) -> Result<Vec<u8>> {
        self.evaluate_with(request, &mut Sampler::new()?)
    }

    /// Like `evaluate`, with the given randomness. Two proofs with the same would reveal the key.
    pub(super) fn evaluate_with(
        &self,
        request: &[u8],
        rng: &mut impl CryptoRngCore,
    ) -> Result<Vec<u8>> {
        let blinded = messages::read_request(request, self.public_key)?;
        let decode = BlindedElement::<Suite>::deserialize;
        let blinded = messages::decode_elements(MessageType::OprfRequest, blinded, decode)?;
        let result = self.server.batch_blind_evaluate(rng, &blinded).expect("the batch is small");
        let evaluated: Vec<ElementBytes> =
            result.messages.iter().map(|element| element.serialize().into()).collect();
        Ok(messages::write_reply(&evaluated, &result.proof.serialize()))
    }

    /// What an [`OprfRound`](crate::OprfRound) gives for this lookup key, computed directly.
    pub fn output(&self, layout: &Layout, key: Key) -> Result<OprfOutput> {
        let scope = layout.expect_oprf_scope()?;
        if scope.public_key != self.public_key {
            return Err(Error::Usage("the layout is for another OPRF key".into()));
        }
        let hash =
            scope.hash(key).ok_or(Error::InvalidKey { position: 0, expected: scope.key_type })?;
        Ok(OprfOutput { scope, secret: self.entry_secret(hash), is_random: false })
    }

    /// The entry hash and the value key of the lookup key that has this plain hash.
    pub(crate) fn entry_secret(&self, plain_hash: KeyHash) -> EntrySecret {
        EntrySecret::new(&self.raw_output(&plain_hash.to_be_bytes()))
    }

    pub(super) fn raw_output(&self, input: &[u8]) -> RawOutput {
        let output = self.server.evaluate(input).expect("nobody can hash to the identity");
        RawOutput::new(output.into())
    }
}

impl fmt::Debug for OprfKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("OprfKey(<redacted>)")
    }
}
