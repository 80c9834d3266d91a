//! What the OPRF gives for a lookup key, and which layouts that is good for.

use super::cipher::ValueKey;
use super::{OprfPublicKey, RawOutput};
use crate::protocol::keyword::{FieldType, Key, KeyHash};
use crate::{Error, Layout, Result};
use std::fmt;
use subtle::ConstantTimeEq;
use zeroize::Zeroizing;

/// The parts of a layout that a lookup key's OPRF output depends on. An update changes none.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Scope {
    pub public_key: OprfPublicKey,
    pub key_type: FieldType,
    pub ignore_case: bool,
}

impl Scope {
    /// A key's plain hash, which is the OPRF's input. `None` if the key is not of this type.
    pub fn hash(self, key: Key) -> Option<KeyHash> {
        key.hash(self.key_type, self.ignore_case)
    }
}

impl Layout {
    /// `None` unless the database is encrypted.
    pub(crate) fn oprf_scope(&self) -> Option<Scope> {
        let (public_key, key_type) = self.oprf_public_key().zip(self.key_type())?;
        Some(Scope { public_key, key_type, ignore_case: self.ignores_case() })
    }

    pub(crate) fn expect_oprf_scope(&self) -> Result<Scope> {
        let plain = || Error::Usage("this database is not encrypted, and has no OPRF".into());
        self.oprf_scope().ok_or_else(plain)
    }
}

/// What finds and decrypts one entry of an encrypted database.
#[derive(Clone)]
pub struct EntrySecret {
    /// The hash that the entry is stored under.
    pub hash: Zeroizing<KeyHash>,
    pub value_key: ValueKey,
}

impl EntrySecret {
    pub fn new(output: &RawOutput) -> Self {
        let (hash, rest) = output.split_first_chunk().expect("an output has 64 bytes");
        let value_key = rest.first_chunk().expect("48 bytes are left");
        Self {
            hash: KeyHash::from_be_bytes(*hash).into(),
            value_key: ValueKey((*value_key).into()),
        }
    }
}

/// The OPRF's output for one lookup key, which [`Client::lookup_output`](crate::Client::lookup_output)
/// takes. It finds and decrypts that key's rows for as long as the database keeps its OPRF key.
#[derive(Clone)]
pub struct OprfOutput {
    pub(crate) scope: Scope,
    pub(crate) secret: EntrySecret,
    /// Whether the input was random, because the caller's key is invalid or this is a dummy.
    pub(crate) is_random: bool,
}

impl PartialEq for OprfOutput {
    fn eq(&self, other: &Self) -> bool {
        let (own, other_secret) = (&self.secret, &other.secret);
        let same =
            own.hash.ct_eq(&other_secret.hash) & own.value_key.0.ct_eq(&*other_secret.value_key.0);
        self.scope == other.scope && same.into()
    }
}

impl fmt::Debug for OprfOutput {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("OprfOutput(<redacted>)")
    }
}
