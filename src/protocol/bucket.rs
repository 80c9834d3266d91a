//! Keyed entries in cells: which bucket of each table a key falls in, and what a bucket holds.

use super::keyword::KeyHash;
use subtle::{Choice, ConditionallySelectable, ConstantTimeEq};
use zeroize::Zeroizing;

/// The bytes of a key's hash in an entry.
pub const HASH_BYTES: usize = size_of::<KeyHash>();
/// A length is in LEB128, and a value is shorter than 2^21 - 1 bytes.
const MAX_LENGTH_BYTES: usize = 3;

/// How one table spreads keys over its first `buckets` cells.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bucketing {
    pub buckets: usize,
    /// [`BY_RANGE`], or any other number, which picks one of many placements based on [`scatter`].
    pub salt: u32,
}

/// The salt of a table whose buckets are equal ranges of hashes, in order.
pub const BY_RANGE: u32 = 0;

/// Hashes a key's hash again, under the database's version. The version depends on all the keys, so
/// nobody can choose keys that crowd one bucket.
pub fn scatter(version: &[u8; 32], hash: KeyHash) -> u64 {
    let digest = blake3::keyed_hash(version, &hash.to_be_bytes());
    u64::from_le_bytes(*digest.as_bytes().first_chunk().expect("a digest has 32 bytes"))
}

impl Bucketing {
    /// The bucket that a key with this hash falls in.
    pub fn bucket(self, version: &[u8; 32], hash: KeyHash) -> usize {
        match self.salt {
            BY_RANGE => self.scale((hash >> 64) as u64),
            _ => self.scattered_bucket(scatter(version, hash)),
        }
    }

    /// The bucket for a result of [`scatter`]. It seeds SplitMix64 and takes output number `salt`,
    /// so a server can try many salts and hash each key only once.
    pub fn scattered_bucket(self, scattered: u64) -> usize {
        let x = scattered.wrapping_add(u64::from(self.salt).wrapping_mul(0x9e37_79b9_7f4a_7c15));
        let x = (x ^ x >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let x = (x ^ x >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        self.scale(x ^ x >> 31)
    }

    /// The bucket that lies `fraction` / 2^64 of the way through the buckets.
    fn scale(self, fraction: u64) -> usize {
        ((u128::from(fraction) * self.buckets as u128) >> 64) as usize
    }

    /// The hashes that [`BY_RANGE`] puts in a bucket.
    pub fn range(self, bucket: usize) -> std::ops::RangeInclusive<KeyHash> {
        // The start of the bucket after the last is 2^128, which the shift turns into 0.
        let start = |bucket: usize| ((bucket as u128) << 64).div_ceil(self.buckets as u128) << 64;
        start(bucket)..=start(bucket + 1).wrapping_sub(1)
    }
}

/// The bytes that an entry with a value of this size takes in a bucket.
pub fn entry_bytes(value_bytes: usize) -> usize {
    HASH_BYTES + (value_bytes + 1).ilog2() as usize / 7 + 1 + value_bytes
}

/// Writes an entry: its hash, its value's length plus one, and its value. Padding of zeros
/// therefore reads as no entry.
pub fn write_entry(hash: KeyHash, value: &[u8], mut write: impl FnMut(&[u8])) {
    let mut head = [0; HASH_BYTES + MAX_LENGTH_BYTES];
    head[..HASH_BYTES].copy_from_slice(&hash.to_be_bytes());
    let head = &mut head[..entry_bytes(value.len()) - value.len()];
    let mut length = value.len() + 1;
    for digit in &mut head[HASH_BYTES..] {
        *digit = length as u8 | u8::from(length >= 0x80) << 7;
        length >>= 7;
    }
    write(head);
    write(value);
}

/// A key's stored value, from its bucket of every table, or `Some(None)` if the key is absent.
/// `None` if a bucket is malformed, or if the key occurs in them twice.
pub fn find(hash: KeyHash, buckets: &[Zeroizing<Vec<u8>>]) -> Option<Option<&[u8]>> {
    let (mut matches, mut found) = (0u32, [0u64; 3]);
    // The walk covers every bucket to its end, or a server could time where the key lies.
    for (table, bucket) in buckets.iter().enumerate() {
        let mut rest = &bucket[..];
        while rest.len() > HASH_BYTES {
            let (stored, tail) = rest.split_first_chunk()?;
            let digits = 1 + tail.iter().take(MAX_LENGTH_BYTES).position(|&byte| byte < 0x80)?;
            let (digits, tail) = tail.split_at(digits);
            let length = digits.iter().rfold(0, |sum, &byte| sum << 7 | usize::from(byte & 0x7F));
            let (start, bytes) = (bucket.len() - tail.len(), length.saturating_sub(1));
            rest = tail.get(bytes..)?;

            let same: Choice = KeyHash::from_be_bytes(*stored).ct_eq(&hash) & !length.ct_eq(&0);
            matches += u32::from(same.unwrap_u8());
            for (field, value) in found.iter_mut().zip([table, start, bytes]) {
                field.conditional_assign(&(value as u64), same);
            }
        }
    }
    let [table, start, bytes] = found.map(|field| field as usize);
    match matches {
        0 => Some(None),
        1 => Some(Some(&buckets[table][start..][..bytes])),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bucket(entries: &[(KeyHash, &[u8])], padding: usize) -> Zeroizing<Vec<u8>> {
        let mut bucket = Vec::new();
        for (hash, value) in entries {
            write_entry(*hash, value, |bytes| bucket.extend(bytes));
        }
        [bucket, vec![0; padding]].concat().into()
    }

    fn lengths(hash: KeyHash, buckets: &[Zeroizing<Vec<u8>>]) -> Option<Vec<usize>> {
        Some(find(hash, buckets)?.iter().map(|value| value.len()).collect())
    }

    #[test]
    fn values_are_found_at_each_width_of_length_and_padding_is_no_entry() {
        for bytes in [0, 126, 127, 16_382, 16_383, 1 << 20] {
            for padding in [0, 16, 17, 40] {
                let last = bucket(&[(1, b"a"), (2, &vec![b'x'; bytes])], padding);
                assert_eq!(last.len(), entry_bytes(1) + entry_bytes(bytes) + padding);
                let buckets = [bucket(&[], 100), last];
                assert_eq!(lengths(2, &buckets), Some(vec![bytes]));
                assert_eq!(lengths(0, &buckets), Some(vec![]));
            }
        }
    }

    #[test]
    fn a_malformed_bucket_is_never_read_as_absent_or_present() {
        let good = || bucket(&[(1, b"a")], 0);
        for tail in [&[5, 0][..], &[0x80], &[0x80, 0x80, 0x80, 0]] {
            let buckets = [good(), [&[9; HASH_BYTES], tail].concat().into()];
            assert_eq!([lengths(1, &buckets), lengths(2, &buckets)], [None, None]);
        }
        assert_eq!(lengths(1, &[good(), good()]), None);
    }

    #[test]
    fn ranges_tile_the_hashes_and_agree_with_the_buckets() {
        for buckets in [1, 2, 3, 1000] {
            let (bucketing, mut next) = (Bucketing { buckets, salt: BY_RANGE }, 0);
            for bucket in 0..buckets {
                let (first, last) = bucketing.range(bucket).into_inner();
                assert_eq!(first, next);
                assert_eq!([first, last].map(|hash| bucketing.bucket(&[0; 32], hash)), [bucket; 2]);
                next = last.wrapping_add(1);
            }
            assert_eq!(next, 0);
        }
    }

    #[test]
    fn a_salt_picks_an_output_of_splitmix64() {
        // The generator's first output from the seed 0 is 0xe220a8397b1dcdaf.
        assert_eq!(Bucketing { buckets: 1 << 24, salt: 1 }.scattered_bucket(0), 0xe220a8);
    }
}
