//! Z[X]/(X^2048 + 1), and the fixed masks in it. Products are exact integers, from an NTT modulo
//! two or three of the primes. Nothing here branches on a coefficient.

use super::{DEGREE, KEY_BITS, MAX_WIDTH};
use crate::math::prime::Shoup;
use crate::math::{PRIMES, ntt};
use crate::rlwe::mask::{self, Purpose, Seed};
use multiversion::multiversion;
use std::ops::Neg;
use std::sync::{LazyLock, OnceLock};
use zeroize::Zeroizing;

const MASK_SEED: &Seed = b"gpir 1 scan masks, fixed for all";
/// Three primes hold any product below 2^78.
const LIMBS: usize = 3;

/// A public polynomial, as the factors that multiply each prime's points.
pub struct Mask<const COUNT: usize>(pub [Vec<Shoup>; COUNT]);

/// The masks of a query's values: one for each 2048 columns, with signed 32-bit coefficients. Two
/// primes hold their products with a secret. Each is computed when it is first needed.
pub fn column_masks(width: usize) -> impl Iterator<Item = &'static Mask<2>> {
    static MASKS: [OnceLock<Mask<2>>; MAX_WIDTH / DEGREE] = [const { OnceLock::new() }; _];
    (0..width / DEGREE).map(|part| MASKS[part].get_or_init(|| Mask::new(&column_mask(part))))
}

/// The mask of a query's packing key, with signed 48-bit coefficients.
pub static KEY_MASK: LazyLock<Mask<LIMBS>> = LazyLock::new(|| Mask::new(&key_mask()));

pub fn column_mask(part: usize) -> Vec<i64> {
    let items = mask::items(MASK_SEED, Purpose::ScanColumns { part }, DEGREE);
    items.into_iter().map(|bytes| i32::from_le_bytes(bytes).into()).collect()
}

pub fn key_mask() -> Vec<i64> {
    let items = mask::items(MASK_SEED, Purpose::ScanKey, DEGREE);
    items.into_iter().map(|bytes| i64::from_le_bytes(bytes) >> (64 - KEY_BITS)).collect()
}

/// A polynomial whose coefficients are smaller than the primes, in NTT form.
pub struct Transformed([Zeroizing<Vec<u32>>; LIMBS]);

impl Transformed {
    pub fn new(small: &[i32]) -> Self {
        Self(std::array::from_fn(|limb| transform(small, limb)))
    }
}

/// One limb of such a polynomial.
fn transform(small: &[i32], limb: usize) -> Zeroizing<Vec<u32>> {
    let residues = small.iter().map(|&x| PRIMES[limb].residue_of_signed(x));
    let mut points = Zeroizing::new(residues.collect::<Vec<_>>());
    ntt::forward_interleaved(&mut points, DEGREE, limb);
    points
}

impl<const COUNT: usize> Mask<COUNT> {
    fn new(coefficients: &[i64]) -> Self {
        Self(std::array::from_fn(|limb| {
            let prime = PRIMES[limb];
            let residue = |x: &i64| x.rem_euclid(prime.q.into()) as u32;
            let mut points: Vec<_> = coefficients.iter().map(residue).collect();
            ntt::forward_interleaved(&mut points, DEGREE, limb);
            points.into_iter().map(|point| prime.shoup(point)).collect()
        }))
    }

    /// The product with a small polynomial, modulo 2^64.
    pub fn times(&self, small: &Transformed) -> Zeroizing<Vec<u64>> {
        let limbs: [_; COUNT] = std::array::from_fn(|limb| {
            let points = small.0[limb].iter().zip(&self.0[limb]);
            let products = points.map(|(&x, &w)| PRIMES[limb].mul_shoup(x, w));
            let mut values = Zeroizing::new(products.collect::<Vec<_>>());
            ntt::inverse_interleaved(&mut values, DEGREE, limb);
            values
        });
        Zeroizing::new((0..DEGREE).map(|i| lift(limbs.each_ref().map(|limb| limb[i]))).collect())
    }
}

impl Mask<LIMBS> {
    /// Like `times`, from coefficients and in the caller's buffers. Preprocessing calls it for each
    /// key switch.
    pub fn multiply(&self, small: &[i32], scratch: &mut [[u32; DEGREE]; LIMBS], out: &mut [u64]) {
        multiply(self, small, scratch, out);
    }
}

#[multiversion(targets = "simd")]
fn multiply(
    mask: &Mask<LIMBS>,
    small: &[i32],
    scratch: &mut [[u32; DEGREE]; LIMBS],
    out: &mut [u64],
) {
    for (limb, values) in scratch.iter_mut().enumerate() {
        let prime = PRIMES[limb];
        values.iter_mut().zip(small).for_each(|(x, &small)| *x = prime.residue_of_signed(small));
        ntt::forward_interleaved(values, DEGREE, limb);
        values.iter_mut().zip(&mask.0[limb]).for_each(|(x, &w)| *x = prime.mul_shoup(*x, w));
        ntt::inverse_interleaved(values, DEGREE, limb);
    }
    for (i, out) in out[..DEGREE].iter_mut().enumerate() {
        *out = lift([scratch[0][i], scratch[1][i], scratch[2][i]]);
    }
}

/// The product of two secret polynomials, which must be below 2^52. A slab's `a` counts as
/// secret, since it shows which slab was asked for.
pub fn secret_product(x: &[i32], y: &[i32]) -> Zeroizing<Vec<u64>> {
    let [low, high] = [0, 1].map(|limb| {
        let prime = PRIMES[limb];
        let [mut x, y] = [x, y].map(|poly| transform(poly, limb));
        x.iter_mut().zip(&*y).for_each(|(x, &y)| *x = prime.mul(*x, y));
        ntt::inverse_interleaved(&mut x, DEGREE, limb);
        x
    });
    Zeroizing::new(low.iter().zip(&*high).map(|(&low, &high)| lift([low, high])).collect())
}

/// Entry j of row i is 1 / q_j modulo q_i, for j < i.
pub const INVERSES: [[Shoup; 2]; LIMBS] = {
    const fn inverse(i: usize, j: usize) -> Shoup {
        PRIMES[i].shoup(PRIMES[i].invert(PRIMES[j].q % PRIMES[i].q))
    }
    [[inverse(0, 0); 2], [inverse(1, 0); 2], [inverse(2, 0), inverse(2, 1)]]
};

/// The integer nearest zero that has these residues, modulo 2^64, by Garner's mixed radix.
#[inline(always)]
pub fn lift<const COUNT: usize>(mut digits: [u32; COUNT]) -> u64 {
    for i in 1..COUNT {
        for j in 0..i {
            digits[i] =
                PRIMES[i].mul_shoup(digits[i] + 2 * PRIMES[i].q - digits[j], INVERSES[i][j]);
        }
    }
    let (last, q) = (digits[COUNT - 1] as i32, PRIMES[COUNT - 1].q as i32);
    let centred = i64::from(last - (q & (q / 2 - last) >> 31)) as u64;
    (0..COUNT - 1).rfold(centred, |sum, i| {
        sum.wrapping_mul(PRIMES[i].q.into()).wrapping_add(digits[i].into())
    })
}

/// Writes x(X^power), for an odd power.
#[inline(always)]
pub fn substitute<T: Copy + Neg<Output = T>>(x: &[T], power: usize, out: &mut [T]) {
    for (i, &x) in x.iter().enumerate() {
        out[i * power % DEGREE] = if (i * power) & DEGREE == 0 { x } else { -x };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn products_agree_with_the_schoolbook() {
        let (mask, small) = (key_mask(), column_mask(0));
        let small: Vec<i32> = small.iter().map(|&x| (x >> 9) as i32).collect();
        let mut expected = vec![0i64; DEGREE];
        for (i, j) in (0..DEGREE).flat_map(|i| (0..DEGREE).map(move |j| (i, j))) {
            let term = mask[i].wrapping_mul(small[j].into());
            let sum = &mut expected[(i + j) % DEGREE];
            *sum = if i + j < DEGREE { sum.wrapping_add(term) } else { sum.wrapping_sub(term) };
        }
        let (product, mut in_place) = (KEY_MASK.times(&Transformed::new(&small)), [0; DEGREE]);
        assert!(product.iter().map(|&x| x as i64).eq(expected));
        KEY_MASK.multiply(&small, &mut [[0; DEGREE]; LIMBS], &mut in_place);
        assert!(*product == in_place);
    }

    /// The answers come from OpenSSL's ChaCha20.
    #[test]
    fn the_masks_have_known_answers() {
        assert_eq!([column_mask(0)[0], column_mask(11)[DEGREE - 1]], [-1948054218, 1696103709]);
        assert_eq!([key_mask()[0], key_mask()[DEGREE - 1]], [-130371611165607, -106997980207934]);
    }

    #[test]
    fn two_primes_hold_any_hint() {
        let masks = (0..MAX_WIDTH / DEGREE).flat_map(column_mask);
        let largest = 128 * masks.map(i64::abs).sum::<i64>();
        for hint in [largest, -largest] {
            let residues = [0, 1].map(|limb| hint.rem_euclid(PRIMES[limb].q.into()) as u32);
            assert_eq!(lift(residues) as i64, hint);
        }
    }
}
