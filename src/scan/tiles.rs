//! How a prepared slab lies in memory, on the host and on every device.
//!
//! Its matrix is a run of tiles of 256 rows. A tile holds 16 columns of each of its rows, and then
//! the next 16. So any range of columns is one run of bytes, in the form that tensor cores read.
//! After the matrix come the coefficients of both blocks' `a`, as 32-bit integers.

use super::{DEGREE, SLAB_ROWS, depth};

pub const TILE_ROWS: usize = 256;
/// Columns of a row that lie together.
pub const CHUNK: usize = 16;
/// Bytes of both blocks' `a`.
pub const A_BYTES: usize = 2 * DEGREE * size_of::<i32>();

pub const fn matrix_bytes(width: usize) -> usize {
    SLAB_ROWS * depth(width)
}

/// The coefficients of both blocks' `a`, from the end of a prepared slab.
pub fn a_halves(slab: &[u8]) -> impl Iterator<Item = i32> {
    slab[slab.len() - A_BYTES..].as_chunks().0.iter().copied().map(i32::from_le_bytes)
}

pub const fn slab_bytes(width: usize) -> usize {
    matrix_bytes(width) + A_BYTES
}

/// 16 by 16 bytes.
pub type Square = [u8; CHUNK * CHUNK];

/// Where the square with this first row and column starts.
pub const fn square_at(width: usize, row: usize, column: usize) -> usize {
    (row - row % TILE_ROWS) * depth(width) + column * TILE_ROWS + row % TILE_ROWS * CHUNK
}

/// Transposes a square. Four perfect shuffles swap the two halves of a byte's position, and they
/// vectorise.
#[inline(always)]
pub fn transposed(mut square: Square) -> Square {
    for _ in 0..4 {
        let before = square;
        let (low, high) = before.split_at(before.len() / 2);
        for (pair, (&low, &high)) in square.chunks_exact_mut(2).zip(low.iter().zip(high)) {
            pair.copy_from_slice(&(u16::from(low) | u16::from(high) << 8).to_le_bytes());
        }
    }
    square
}

/// Writes 16 whole columns, from column `first` on.
#[multiversion::multiversion(targets = "simd")]
pub fn put_columns(matrix: &mut [u8], width: usize, first: usize, columns: &[u8]) {
    let rows = columns.len() / CHUNK;
    for row in (0..rows).step_by(CHUNK) {
        let mut square = [0; CHUNK * CHUNK];
        for (line, column) in square.chunks_exact_mut(CHUNK).zip(columns.chunks_exact(rows)) {
            line.copy_from_slice(&column[row..][..CHUNK]);
        }
        matrix[square_at(width, row, first)..][..square.len()].copy_from_slice(&transposed(square));
    }
}
