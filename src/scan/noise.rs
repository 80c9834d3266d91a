//! The scan's noise model. Variances are for one row, in units of 2^-A_BITS of the modulus.

use super::{A_BITS, B_BITS, BLOCK_ROWS, DEGREE, DIGIT_BITS, KEY_BITS, SLAB_ROWS, VALUE_BITS};
use crate::rlwe::ERROR_DEVIATION;
use crate::rlwe::noise::uniform;

/// Covers the secret's weight, the means of the roundings, and tails that are not quite Gaussian.
const ALLOWANCE: f64 = 1.02;

/// Rounding a query's values dominates. Whitened bytes are uniform and centred.
pub fn variance(width: usize) -> f64 {
    let span = |bits: u32| uniform(2f64.powi(bits as i32));
    let from = |bits: u32| 4f64.powi(A_BITS as i32 - bits as i32);
    let (degree, error) = (DEGREE as f64, ERROR_DEVIATION.powi(2));
    let secret = degree * 2.0 / 3.0;

    let values = width as f64 * span(8) * (error + span(32 - VALUE_BITS)) * from(32);
    let switch = degree * span(DIGIT_BITS) * error + span(KEY_BITS - DIGIT_BITS) * secret;
    let packing = (BLOCK_ROWS - 1) as f64 * switch * from(KEY_BITS);
    // The last of the key's four shifted copies is exact.
    let copies = 3.0 * degree * span(8) * span(0) * from(VALUE_BITS);
    values + packing + copies + span(A_BITS - B_BITS) + span(0) * secret
}

/// A bound on the probability that any byte of any plane's cell decrypts wrongly.
pub fn failure(width: usize, planes: usize) -> f64 {
    let room = 2f64.powi(A_BITS as i32 - 9);
    libm::erfc(room / (2.0 * ALLOWANCE * variance(width)).sqrt()) * (SLAB_ROWS * planes) as f64
}
