//! Fixed-width fields of up to 56 bits, packed from the lowest bit of the first byte.

/// Bytes that `count` fields fill.
pub const fn packed_bytes(count: usize, bits: u32) -> usize {
    (count * bits as usize).div_ceil(8)
}

/// Appends the values, each below 2^bits, and zero bits up to a whole byte.
pub fn pack(values: impl IntoIterator<Item = u64>, bits: u32, out: &mut Vec<u8>) {
    let (mut pending, mut held) = (0u64, 0);
    for value in values {
        pending |= value << held;
        held += bits;
        out.extend_from_slice(&pending.to_le_bytes()[..held as usize / 8]);
        pending >>= held / 8 * 8;
        held %= 8;
    }
    if held != 0 {
        out.push(pending as u8);
    }
}

/// Every whole field of `bytes`.
pub fn unpack(bytes: &[u8], bits: u32) -> impl Iterator<Item = u64> {
    (0..bytes.len() * 8 / bits as usize).map(move |field| {
        let first_bit = field * bits as usize;
        let rest = &bytes[first_bit / 8..];
        let word = rest.first_chunk().copied().unwrap_or_else(|| {
            let mut word = [0; 8];
            word[..rest.len()].copy_from_slice(rest);
            word
        });
        u64::from_le_bytes(word) >> (first_bit % 8) & ((1 << bits) - 1)
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::math::seeded(500))]

        #[test]
        fn fields_come_back(values in prop::collection::vec(any::<u64>(), 0..70), bits in 8..=56u32) {
            let values: Vec<u64> = values.iter().map(|value| value >> (64 - bits)).collect();
            let mut bytes = Vec::new();
            pack(values.iter().copied(), bits, &mut bytes);
            prop_assert_eq!(bytes.len(), packed_bytes(values.len(), bits));
            prop_assert_eq!(unpack(&bytes, bits).collect::<Vec<_>>(), values);
        }
    }

    #[test]
    fn fields_start_at_the_lowest_bit() {
        let mut bytes = Vec::new();
        pack([0xabc, 0x123, 0xfff], 12, &mut bytes);
        assert_eq!(bytes, [0xbc, 0x3a, 0x12, 0xff, 0x0f]);
    }
}
