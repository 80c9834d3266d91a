//! Reads arrays back from a card, for tests that compare them with the reference.

use super::constants::power_of_two;
use super::launch::Launcher;
use super::select_order::{host_index, result_scale};
use crate::engine::backend::{Array, SelectionArray};
use crate::engine::plan::CIPHERTEXT_BYTES;
use crate::math::{LIMBS, N, PRIMES, Poly};
use crate::rlwe::ciphertext::Ciphertext;
use crate::scan::{DEGREE, tiles};
use crate::select::ring::RESIDUES;

/// Undoes the order of `point_address` in `cuda/common.cuh`, and the selectors' Montgomery form.
pub fn read(launcher: &Launcher, array: Array, query: usize, index: usize) -> Ciphertext {
    let (shape, at) = (&launcher.plan.shape, &launcher.memory.at);
    let (base, count, montgomery_bits) = match array {
        Array::Leaves => (at.leaves, shape.leaves(), 0),
        Array::Selectors => (at.selectors, 2 * shape.bit_leaves(), 32),
        Array::Lanes => (at.lanes, shape.lanes(), 0),
        Array::ScanResults | Array::Replies => unreachable!("{array:?} holds no ciphertexts"),
    };
    let mut words = vec![0u32; 2 * LIMBS * N];
    let address = base + (query * count + index) as u64 * CIPHERTEXT_BYTES;
    // SAFETY: the ciphertext lies inside its array, and the batch was collected.
    unsafe { cudarc::driver::result::memcpy_dtoh_sync(&mut words, address) }.unwrap();
    let scales = PRIMES.map(|prime| prime.invert(power_of_two(prime, montgomery_bits)));
    let [a, b] = [0, 1].map(|half| {
        Poly::from_fn(|limb, point| {
            let word = words[(half * LIMBS + limb) * N
                + (point >> 2 & 3) * 1024
                + (point >> 4) * 4
                + point % 4];
            assert!(word < PRIMES[limb].q, "{array:?} {index} is not reduced");
            PRIMES[limb].mul(word, scales[limb])
        })
    });
    Ciphertext { a, b }
}

/// Undoes the results' order and scale, which `select_order` describes.
pub fn read_selection(launcher: &Launcher, array: SelectionArray, query: usize) -> Vec<u32> {
    let (at, sizes) = (&launcher.memory.at.select, &launcher.memory.sizes.select);
    let (base, all_bytes) = match array {
        SelectionArray::Terms => (at.terms, sizes.terms),
        SelectionArray::Results => (at.results, sizes.results),
    };
    let bytes = all_bytes / launcher.plan.select_batch() as u64;
    let mut words = vec![0u32; bytes as usize / 4];
    // SAFETY: the query's words lie inside the array, and the batch was collected.
    unsafe { cudarc::driver::result::memcpy_dtoh_sync(&mut words, base + query as u64 * bytes) }
        .unwrap();
    if array == SelectionArray::Results {
        let scales = [0, 1].map(|limb| PRIMES[limb].invert(result_scale(limb)));
        for poly in words.chunks_exact_mut(RESIDUES) {
            let on_device = poly.to_vec();
            for (index, word) in on_device.into_iter().enumerate() {
                poly[host_index(index)] = PRIMES[index / DEGREE].mul(word, scales[index / DEGREE]);
            }
        }
    }
    words
}

/// One slab's matrix, once the table is loaded.
pub fn read_matrix(launcher: &Launcher, slab: usize) -> Vec<u8> {
    let mut matrix = vec![0; tiles::matrix_bytes(launcher.plan.shape.width)];
    let address = launcher.memory.at.table + (slab * matrix.len()) as u64;
    // SAFETY: the slab lies inside the table, and nothing writes to it any more.
    unsafe { cudarc::driver::result::memcpy_dtoh_sync(&mut matrix, address) }.unwrap();
    matrix
}
