//! The negacyclic number-theoretic transform of one limb.
//!
//! Slot i holds the polynomial's value at ψ^(2·reverse(i) + 1).

use super::prime::Shoup;
use super::{LIMBS, LOG_N, N, PRIMES};
use std::sync::LazyLock;

/// One prime's twiddles. Group g of the layer with m groups uses entry m + g.
pub struct Twiddles {
    /// ψ^reverse(i).
    pub forward: Vec<Shoup>,
    /// ψ^-reverse(i).
    pub inverse: Vec<Shoup>,
}

pub static TWIDDLES: LazyLock<[Twiddles; LIMBS]> = LazyLock::new(|| {
    PRIMES.map(|prime| {
        let powers =
            |root| (0..N).map(|i| prime.shoup(prime.pow(root, reverse(i) as u32))).collect();
        Twiddles { forward: powers(prime.root()), inverse: powers(prime.invert(prime.root())) }
    })
});

/// Reverses the twelve bits of a slot number.
pub const fn reverse(slot: usize) -> usize {
    slot.reverse_bits() >> (usize::BITS as usize - LOG_N)
}

/// Under X → X^power, a slot takes the value that this slot had.
pub const fn substitution_source(slot: usize, power: usize) -> usize {
    reverse((2 * reverse(slot) + 1) * power % (2 * N) / 2)
}

/// Coefficients to slots.
pub fn forward(values: &mut [u32], limb: usize) {
    let (prime, twiddles) = (PRIMES[limb], &TWIDDLES[limb].forward);
    // Each layer raises the bound by 2q: twelve take q to 25q < 2^32.
    for groups in (0..LOG_N).map(|layer| 1 << layer) {
        for (group, &w) in values.chunks_exact_mut(N / groups).zip(&twiddles[groups..]) {
            let (low, high) = group.split_at_mut(N / groups / 2);
            for (x, y) in low.iter_mut().zip(high) {
                let wy = prime.mul_lazy(*y, w);
                (*x, *y) = (*x + wy, *x + 2 * prime.q - wy);
            }
        }
    }
    let one = prime.shoup(1);
    values.iter_mut().for_each(|x| *x = prime.mul_shoup(*x, one));
}

/// Slots to coefficients.
pub fn inverse(values: &mut [u32], limb: usize) {
    let (prime, twiddles) = (PRIMES[limb], &TWIDDLES[limb].inverse);
    for groups in (0..LOG_N).rev().map(|layer| 1 << layer) {
        for (group, &w) in values.chunks_exact_mut(N / groups).zip(&twiddles[groups..]) {
            let (low, high) = group.split_at_mut(N / groups / 2);
            for (x, y) in low.iter_mut().zip(high) {
                (*x, *y) = (prime.add(*x, *y), prime.mul_shoup(*x + prime.q - *y, w));
            }
        }
    }
    let scale = prime.shoup(prime.invert(N as u32));
    values.iter_mut().for_each(|x| *x = prime.mul_shoup(*x, scale));
}
