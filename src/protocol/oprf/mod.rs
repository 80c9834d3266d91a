//! The oblivious pseudorandom function (OPRF) that keeps an encrypted database from its clients:
//! RFC 9497's verifiable mode, with the suite ristretto255-SHA512. `docs/oprf.md` gives the
//! construction.
//!
//! The OPRF's input is a lookup key's plain hash. Its output gives the hash of that key's entry,
//! and the key that encrypts the entry's value.

mod blinding;
pub mod cipher;
#[cfg(feature = "server")]
mod key;
pub mod messages;
mod output;
mod public_key;
#[cfg(all(test, feature = "server"))]
mod tests;

pub use blinding::Blinding;
#[cfg(feature = "server")]
pub use key::OprfKey;
pub use messages::MAX_OPRF_ELEMENTS;
pub use output::{EntrySecret, OprfOutput, Scope};
pub use public_key::OprfPublicKey;

type Suite = voprf::Ristretto255;

/// What RFC 9497's `Finalize` and `Evaluate` give.
type RawOutput = zeroize::Zeroizing<[u8; 64]>;
