//! The numbers that the kernels need: a generated header, and tables in device memory.

use super::kernels::Variant;
use crate::math::ntt::TWIDDLES;
use crate::math::{Gadget, LIMBS, LOG_N, N, PRIMES, Poly, Prime, crt};
use crate::protocol::backend::input;
use crate::rlwe::{KEY_COUNT, PLAIN_BITS, REPLY_A_BITS, REPLY_B_BITS};
use std::fmt::Display;

/// The size of `Tables` in `cuda/ntt.cuh`.
pub const TABLES_BYTES: usize = 8 * LIMBS * (2 * 16 * (16 + 256) + LOG_N * N / 4);

/// A `Factor` of `cuda/modular.cuh`.
fn pack(prime: Prime, value: u32, float: bool) -> u64 {
    let (value, q) = (u64::from(value), u64::from(prime.q));
    if float {
        (value as f64 / q as f64).to_bits()
    } else {
        (((value << 32) + q / 2) / q) << 32 | value
    }
}

/// 2^exponent.
pub fn power_of_two(prime: Prime, exponent: u32) -> u32 {
    prime.pow(2, exponent)
}

/// The twiddles of four layers, for the butterflies below one node of the NTT's binary tree.
/// Node 1 is the outer pass, nodes 16 to 31 the middle, and nodes 256 to 511 the inner.
fn pass_twiddles(limb: usize, inverse: bool, node: usize) -> [u32; 16] {
    let table = if inverse { &TWIDDLES[limb].inverse } else { &TWIDDLES[limb].forward };
    let mut twiddles = std::array::from_fn(|entry| match entry.checked_ilog2() {
        None => 1,
        Some(layer) => table[((node - 1) << layer) + entry].value,
    });
    if inverse && node == 1 {
        // The very last layer also divides by N and by the other primes.
        let prime = PRIMES[limb];
        let scale = prime.mul(prime.invert(N as u32), crt::COFACTOR_INVERSES[limb]);
        twiddles[..2].iter_mut().for_each(|twiddle| *twiddle = prime.mul(*twiddle, scale));
    }
    twiddles
}

/// `Tables` of `cuda/ntt.cuh`.
pub fn tables(float: bool) -> Vec<u64> {
    let mut tables = Vec::with_capacity(TABLES_BYTES / 8);
    for (inverse, limb) in
        [false, true].into_iter().flat_map(|i| (0..LIMBS).map(move |limb| (i, limb)))
    {
        let pass = |node| pass_twiddles(limb, inverse, node).map(|w| pack(PRIMES[limb], w, float));
        tables.extend((16..32).flat_map(pass));
        let inner: Vec<_> = (256..512).map(pass).collect();
        tables.extend(
            (0..8).flat_map(|pair| inner.iter().flat_map(move |w| [w[2 * pair], w[2 * pair + 1]])),
        );
    }
    for level in 0..LOG_N {
        let shift = Poly::inverse_monomial(1 << level);
        for (limb, prime) in PRIMES.into_iter().enumerate() {
            let first_slots = (0..N / 4).map(|vector| vector % 256 * 16 + vector / 256 * 4);
            tables.extend(first_slots.map(|slot| pack(prime, shift.limb(limb)[slot], float)));
        }
    }
    tables
}

/// The weights of `TensorSums` in `cuda/row_select.cu`, in Montgomery form. The sum for a pair of
/// pieces holds both their squares too, so each square's weight takes those back.
fn tensor_weights(prime: Prime) -> impl Iterator<Item = u32> {
    let weight = move |pieces: u32| power_of_two(prime, 7 * pieces + 32);
    let square = move |i: u32| {
        (0..4).filter(|&j| j != i).fold(weight(2 * i), |w, j| prime.sub(w, weight(i + j)))
    };
    (0..4).map(square).chain((1..=5).map(weight))
}

fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    format!("{{{}}}", items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", "))
}

fn words(x: u128) -> String {
    list((0..4).map(|word| format!("{:#x}", (x >> (32 * word)) as u32)))
}

fn gadget(gadget: Gadget) -> String {
    let shifts = list((0..gadget.digits).map(|j| 128 - gadget.place(j)));
    let widths = list((0..gadget.digits).map(|j| gadget.width(j)));
    list([gadget.digits.to_string(), shifts, widths, words(gadget.offset())])
}

/// `parameters.cuh`, which `cuda/common.cuh` includes.
pub fn header(variant: &Variant) -> String {
    let prime = |limb: usize| {
        let prime = PRIMES[limb];
        let factors = |values: &[u32]| {
            list(values.iter().map(|&w| format!("{:#x}", pack(prime, w, variant.float_quotients))))
        };
        // Each of Newton's steps doubles the correct low bits.
        let inverse =
            (0..5).fold(1u32, |x, _| x.wrapping_mul(2u32.wrapping_sub(prime.q.wrapping_mul(x))));
        list([
            prime.q.to_string(),
            format!("{inverse:#x}"),
            words(crt::RECIPROCALS[limb]),
            list(tensor_weights(prime)),
            factors(&[0, 32, 64, 96].map(|exponent| power_of_two(prime, exponent))),
            list([false, true].map(|inverse| factors(&pass_twiddles(limb, inverse, 1)))),
        ])
    };
    format!(
        "#define FLOAT_QUOTIENTS {}\n\
         constexpr int TREE_BLOCKS = {}, TREE_PLANES = {}, TREE_TILES = {};\n\
         constexpr int KEY_COUNT = {KEY_COUNT}, PLAIN_BITS = {PLAIN_BITS};\n\
         constexpr int REPLY_A_BITS = {REPLY_A_BITS}, REPLY_B_BITS = {REPLY_B_BITS};\n\
         constexpr int INPUT_KEY_SLOT = {}, INPUT_SEED = {}, INPUT_BODY = {};\n\
         constexpr Gadget EXPAND = {}, FOLD = {};\n\
         __constant__ Prime PRIMES[LIMBS] = {};\n",
        u8::from(variant.float_quotients),
        variant.blocks,
        variant.planes(),
        variant.tiles,
        input::KEY_SLOT,
        input::SEED,
        input::BODY,
        gadget(variant.preset.expand_gadget()),
        gadget(variant.preset.fold_gadget()),
        list((0..LIMBS).map(prime)),
    )
}
