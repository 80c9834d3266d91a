//! The public half of an OPRF key.

use super::Suite;
use crate::{Error, Result};
use std::fmt;
use std::str::FromStr;
use voprf::Group;

type Element = <Suite as Group>::Elem;

/// The public key that an encrypted database's layout holds, and that a client checks the server's
/// OPRF proofs against. As text it is 64 hex digits.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct OprfPublicKey([u8; 32]);

impl OprfPublicKey {
    /// Reads the 32 bytes that encode a ristretto255 element other than the identity.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        Suite::deserialize_elem(bytes).map(Self::of).map_err(|_| {
            Error::Usage("the OPRF public key is not valid; copy it again from `gpir info`".into())
        })
    }

    /// The key's encoding.
    pub fn to_bytes(self) -> [u8; 32] {
        self.0
    }

    pub(super) fn of(element: Element) -> Self {
        Self(Suite::serialize_elem(element).into())
    }

    pub(super) fn element(self) -> Element {
        Suite::deserialize_elem(&self.0).expect("the encoding was checked when the key was made")
    }
}

impl FromStr for OprfPublicKey {
    type Err = Error;

    /// Reads hex in either case, without its outer white space. An error does not repeat the text,
    /// which may be the secret key by mistake.
    fn from_str(text: &str) -> Result<Self> {
        let mut bytes = [0; 32];
        hex::decode_to_slice(text.trim(), &mut bytes).map_err(|_| {
            Error::Usage("an OPRF public key is 64 hex digits, as `gpir info` prints it".into())
        })?;
        Self::from_bytes(&bytes)
    }
}

impl fmt::Display for OprfPublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

impl fmt::Debug for OprfPublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "OprfPublicKey({self})")
    }
}
