//! Encrypting an entry's value: padding to a length class, then a synthetic IV (SIV).
//!
//! The IV is a MAC of the padded value, and selects the keystream. So two values of one key never
//! share a keystream, with no counter or randomness to keep, and one input always builds one file.

use crate::protocol::keyword::{MAX_STORED_BYTES, Row, Schema};
use chacha20::cipher::{KeyIvInit, StreamCipher};
use subtle::ConstantTimeEq;
use zeroize::Zeroizing;

/// With the end marker, and one byte by which an entry's length field may grow, an entry gains at
/// most 16 bytes beyond its length class.
const IV_BYTES: usize = 14;
/// Follows the value. The rest of the padding is zeros.
const END_MARKER: u8 = 0x80;
/// What a ciphertext takes beyond its value's length class.
pub const OVERHEAD_BYTES: usize = IV_BYTES + 1;
/// The shortest length class, and the least distance between two classes.
const LEAST_STEP: usize = 16;

/// The first byte that a value key hashes, which keeps its two uses apart.
const FOR_IV: u8 = 0;
const FOR_KEYSTREAM: u8 = 1;

/// The length that a value is padded to: a multiple of 16 up to 128, and from there one of four
/// classes for each doubling, which add less than a quarter.
pub fn length_class(value_bytes: usize) -> usize {
    let step = (value_bytes.next_power_of_two() / 8).max(LEAST_STEP);
    value_bytes.max(1).next_multiple_of(step).min(MAX_STORED_BYTES)
}

/// The key that encrypts one entry's value.
#[derive(Clone)]
pub struct ValueKey(pub(super) Zeroizing<[u8; 32]>);

impl ValueKey {
    /// The stored form of a value. A set has no values, and stores nothing.
    pub fn encrypt(&self, schema: &Schema, value: &[u8]) -> Vec<u8> {
        if schema.is_set() {
            return Vec::new();
        }
        let mut stored = vec![0; length_class(value.len()) + OVERHEAD_BYTES];
        let (iv, padded) = stored.split_at_mut(IV_BYTES);
        padded[..value.len()].copy_from_slice(value);
        padded[value.len()] = END_MARKER;
        iv.copy_from_slice(&self.mac(FOR_IV, padded)[..IV_BYTES]);
        self.apply_keystream(iv, padded);
        stored
    }

    /// The value that was stored. `None` unless it was encrypted under this key, and is unaltered.
    pub fn decrypt(&self, schema: &Schema, stored: &[u8]) -> Option<Zeroizing<Vec<u8>>> {
        if schema.is_set() {
            return stored.is_empty().then(Zeroizing::default);
        }
        let (iv, ciphertext) = stored.split_at_checked(IV_BYTES)?;
        let mut padded = Zeroizing::new(ciphertext.to_vec());
        self.apply_keystream(iv, &mut padded);
        if !bool::from(self.mac(FOR_IV, &padded)[..IV_BYTES].ct_eq(iv)) {
            return None;
        }
        let end = padded.iter().rposition(|&byte| byte != 0).filter(|&at| padded[at] == END_MARKER);
        padded.truncate(end?);
        Some(padded)
    }

    /// The rows of a stored value. `None` if it does not decrypt, or is malformed.
    pub fn rows(&self, schema: &Schema, stored: &[u8]) -> Option<Vec<Row>> {
        schema.rows(&self.decrypt(schema, stored)?).ok()
    }

    fn mac(&self, purpose: u8, bytes: &[u8]) -> Zeroizing<[u8; 32]> {
        let mut hasher = Zeroizing::new(blake3::Hasher::new_keyed(&self.0));
        Zeroizing::new(hasher.update(&[purpose]).update(bytes).finalize().into())
    }

    /// Each IV has a ChaCha20 key of its own, so the nonce can be fixed.
    fn apply_keystream(&self, iv: &[u8], bytes: &mut [u8]) {
        let key = self.mac(FOR_KEYSTREAM, iv);
        chacha20::ChaCha20::new((&*key).into(), &[0; 12].into()).apply_keystream(bytes);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::bucket::entry_bytes;

    fn key(byte: u8) -> ValueKey {
        ValueKey([byte; 32].into())
    }

    fn schema() -> Schema {
        Schema::new(vec!["v".into()], false).unwrap()
    }

    #[test]
    fn every_length_has_a_close_class_and_an_entry_gains_at_most_16_bytes_beyond_it() {
        let mut classes = Vec::new();
        for bytes in 0..=MAX_STORED_BYTES {
            let class = length_class(bytes);
            assert!((bytes..=bytes + (bytes / 4).max(16)).contains(&class), "{bytes}");
            assert!(entry_bytes(class + OVERHEAD_BYTES) - entry_bytes(class) <= 16, "{bytes}");
            classes.extend(Some(class).filter(|class| classes.last() != Some(class)));
        }
        assert_eq!(classes[..14], [16, 32, 48, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 384]);
        assert_eq!(classes.len(), 64);
    }

    #[test]
    fn values_that_end_like_padding_come_back_whole() {
        let longest = vec![0; MAX_STORED_BYTES];
        for value in [&b""[..], b"\0", b"\x80", b"a\x80\0\0", &[0x80; 16], &[0; 17], &longest] {
            let stored = key(1).encrypt(&schema(), value);
            assert_eq!(stored.len(), length_class(value.len()) + OVERHEAD_BYTES);
            assert!(*key(1).decrypt(&schema(), &stored).unwrap() == value);
        }
    }

    #[test]
    fn another_key_a_changed_bit_or_a_cut_does_not_decrypt() {
        let stored = key(1).encrypt(&schema(), b"value");
        assert!(key(2).decrypt(&schema(), &stored).is_none());
        for at in 0..stored.len() {
            let mut changed = stored.clone();
            changed[at] ^= 1;
            assert!(key(1).decrypt(&schema(), &changed).is_none(), "{at}");
            assert!(key(1).decrypt(&schema(), &stored[..at]).is_none(), "{at}");
        }
    }

    #[test]
    fn neither_two_values_of_one_key_nor_one_value_of_two_keys_share_a_keystream() {
        let mut changed = [b'a'; 1000];
        changed[999] = b'b';
        let first = key(1).encrypt(&schema(), &[b'a'; 1000]);
        for other in [key(1).encrypt(&schema(), &changed), key(2).encrypt(&schema(), &[b'a'; 1000])]
        {
            // Unrelated streams agree in one byte of 256, and a shared one in nearly all.
            assert!(first.iter().zip(other).filter(|(one, other)| *one == other).count() < 20);
        }
    }
}
