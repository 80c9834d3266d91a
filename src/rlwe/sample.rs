//! Secret randomness: from the operating system, through ChaCha20, in constant time.

use super::ERROR_DEVIATION;
use super::mask::Seed;
use crate::{Error, Result};
use chacha20::ChaCha20Rng;
use chacha20::rand_core::{Rng, SeedableRng};
use std::sync::LazyLock;
use zeroize::Zeroizing;

/// A larger error has probability below 2^-63.
const LARGEST_ERROR: usize = 29;

/// Entry k is 2^63 times the probability that an error's magnitude exceeds k.
static TAILS: LazyLock<[u64; LARGEST_ERROR]> = LazyLock::new(|| {
    let density = |x: usize| libm::exp(-0.5 * (x as f64 / ERROR_DEVIATION).powi(2));
    let tail = |k: usize| 2.0 * (k + 1..=LARGEST_ERROR).rev().map(density).sum::<f64>();
    std::array::from_fn(|k| (tail(k) / (density(0) + tail(0)) * 2f64.powi(63)) as u64)
});

/// Fresh bytes from the operating system. A public seed is drawn apart from any secret stream.
pub fn fresh_seed() -> Result<Seed> {
    let mut seed = [0; 32];
    getrandom::fill(&mut seed).map_err(|cause| Error::Randomness(cause.to_string()))?;
    Ok(seed)
}

/// A stream of secret samples, wiped on drop. Each use makes its own, so a forked process
/// repeats nothing.
pub struct Sampler(ChaCha20Rng);

impl Sampler {
    pub fn new() -> Result<Self> {
        Ok(Self(ChaCha20Rng::from_seed(*Zeroizing::new(fresh_seed()?))))
    }

    #[cfg(test)]
    pub fn seeded(seed: u8) -> Self {
        Self(ChaCha20Rng::from_seed([seed; 32]))
    }

    /// Coefficients, uniform on -1, 0 and 1 to within 2^-64.
    pub fn ternary(&mut self, count: usize) -> Zeroizing<Vec<i32>> {
        self.coefficients(count, |random| ((u128::from(random) * 3) >> 64) as i32 - 1)
    }

    /// Coefficients of a discrete Gaussian. Each is compared with all of `TAILS`, so its time is
    /// constant.
    pub fn error(&mut self, count: usize) -> Zeroizing<Vec<i32>> {
        let tails = &*TAILS;
        self.coefficients(count, |random| {
            // Both sides are below 2^63, so the difference's top bit is the comparison.
            let below = |&tail: &u64| (random >> 1).wrapping_sub(tail) >> 63;
            tails.iter().map(below).sum::<u64>() as i32 * (1 - 2 * (random & 1) as i32)
        })
    }

    fn coefficients(&mut self, count: usize, sample: impl Fn(u64) -> i32) -> Zeroizing<Vec<i32>> {
        Zeroizing::new((0..count).map(|_| sample(self.0.next_u64())).collect())
    }
}

/// The interface through which the `voprf` crate draws its blinds and its proofs' randomness.
impl rand_core::RngCore for Sampler {
    fn next_u32(&mut self) -> u32 {
        self.0.next_u32()
    }

    fn next_u64(&mut self) -> u64 {
        self.0.next_u64()
    }

    fn fill_bytes(&mut self, bytes: &mut [u8]) {
        self.0.fill_bytes(bytes);
    }

    fn try_fill_bytes(&mut self, bytes: &mut [u8]) -> Result<(), rand_core::Error> {
        self.0.fill_bytes(bytes);
        Ok(())
    }
}

impl rand_core::CryptoRng for Sampler {}

/// Pearson's test, at five deviations.
#[cfg(test)]
pub fn assert_distribution(counts: &[u32], weights: &[f64]) {
    let scale = f64::from(counts.iter().sum::<u32>()) / weights.iter().sum::<f64>();
    let term = |(&count, weight): (&u32, &f64)| {
        (f64::from(count) - weight * scale).powi(2) / (weight * scale)
    };
    let statistic: f64 = counts.iter().zip(weights).map(term).sum();
    let freedom = (counts.len() - 1) as f64;
    assert!(statistic < freedom + 5.0 * (2.0 * freedom).sqrt(), "{statistic} for {counts:?}");
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::math::N;

    #[test]
    fn secrets_are_uniform_ternary() {
        let (mut sampler, mut counts) = (Sampler::seeded(1), [0; 3]);
        for _ in 0..64 {
            sampler.ternary(N).iter().for_each(|x| counts[(x + 1) as usize] += 1);
        }
        assert_distribution(&counts, &[1.0; 3]);
    }

    #[test]
    fn errors_are_gaussian() {
        let mut sampler = Sampler::seeded(2);
        let errors: Vec<i32> = (0..256).flat_map(|_| sampler.error(N).to_vec()).collect();
        let bin = |x: i32| (x.clamp(-13, 13) + 13) as usize;
        let (mut counts, mut weights) = ([0; 27], [0.0; 27]);
        errors.iter().for_each(|&x| counts[bin(x)] += 1);
        (-40..=40).for_each(|x| weights[bin(x)] += (-f64::from(x * x) / (2.0 * 3.2 * 3.2)).exp());
        assert_distribution(&counts, &weights);
        let variance = errors.iter().map(|&x| f64::from(x * x)).sum::<f64>() / errors.len() as f64;
        assert!((variance.sqrt() - 3.2).abs() < 0.01, "{variance}");
    }

    #[test]
    fn samplers_never_repeat_each_other() {
        assert_ne!(*Sampler::new().unwrap().ternary(N), *Sampler::new().unwrap().ternary(N));
    }
}
