//! A table of slabs: its sizes, and launching the scan and the RowSel after it.
//!
//! The scan has a stream of its own, outside the graphs, so that one batch's GEMM can run beside
//! the later phases of the batch before it.

use super::args::{ScanArgs, ScanRowSelectArgs, VectorArgs};
use super::launch::{Launcher, SCAN_STREAM, THREADS};
use super::memory::FormatSizes;
use super::variant::LIMB_BYTES;
use crate::Result;
use crate::engine::backend::{Batch, input};
use crate::engine::plan::{CIPHERTEXT_BYTES, Plan};
use crate::math::LIMBS;
use crate::scan::tiles::{self, A_BYTES, CHUNK, TILE_ROWS};
use crate::scan::{SLAB_ROWS, depth};

/// Queries whose byte planes lie together, as in `cuda/scan.cuh`. Each query has three planes.
const GROUP_QUERIES: usize = 64;
/// The shared memory of either `scan_tensor` kernel: at most four stages of four chunks.
pub const TENSOR_BYTES: usize = 4 * 4 * CHUNK * (TILE_ROWS + 3 * GROUP_QUERIES / 2);
/// The shared memory of `scan_hopper`: four stages of eight chunks, and their barriers.
pub const HOPPER_BYTES: usize = 4 * 8 * CHUNK * (TILE_ROWS + 3 * GROUP_QUERIES) + 256;
/// The byte products of one stage of `scan_hopper`.
pub const HOPPER_STAGE_PRODUCTS: usize = 8 * CHUNK * TILE_ROWS * 3 * GROUP_QUERIES;
/// The threads of `scan_hopper`: one warpgroup that copies, and two that multiply.
const HOPPER_THREADS: usize = 3 * 128;

pub fn sizes(plan: &Plan) -> FormatSizes {
    let (slabs, width) = (plan.table().elements(), plan.shape.width);
    let byte_planes = 3 * plan.max_batch.next_multiple_of(GROUP_QUERIES);
    FormatSizes {
        table: (slabs * tiles::matrix_bytes(width)) as u64,
        scratch: 0,
        scan_a: (slabs * A_BYTES) as u64,
        scan_vectors: (byte_planes * depth(width)) as u64,
    }
}

/// Whether this shard scans, and does so with `scan_hopper`.
pub fn uses_warpgroups(launcher: &Launcher) -> bool {
    let profile = &launcher.plan.profile;
    launcher.kernels.has("scan_hopper")
        && profile.warpgroups
        && profile.shared_bytes >= HOPPER_BYTES
}

/// Queues a batch's scan: cuts the queries into byte planes, and multiplies the slabs by them.
pub fn scan(launcher: &Launcher, batch: Batch, buffer_set: usize) -> Result<()> {
    let Batch { kind, queries: batch } = batch;
    let (shape, at) = (&launcher.plan.shape, &launcher.memory.at);
    let (chunks, groups) = (depth(shape.width) / CHUNK, batch.div_ceil(GROUP_QUERIES));
    let args = VectorArgs {
        vectors: at.scan_vectors,
        queries: at.input[buffer_set] + 4 * input::column(shape, kind) as u64,
        input_stride: input::stride(shape, kind) as u32,
        width: shape.width as u32,
        chunks: chunks as u32,
        batch: batch as u32,
    };
    // A block takes 32 chunks of 8 queries.
    let grid = [chunks / 32, groups * GROUP_QUERIES / 8, 1];
    launcher.launch(SCAN_STREAM, "scan_vectors", grid, THREADS, 0, args)?;

    let rows = launcher.plan.table().elements() * SLAB_ROWS;
    let args = ScanArgs {
        table: at.table,
        vectors: at.scan_vectors,
        sums: at.scan_b[buffer_set],
        chunks: chunks as u32,
        rows: rows as u32,
        batch: batch as u32,
    };
    let (name, threads, shared_bytes) = match uses_warpgroups(launcher) {
        true => ("scan_hopper", HOPPER_THREADS, HOPPER_BYTES),
        false if batch <= GROUP_QUERIES / 2 => ("scan_tensor_1", THREADS, TENSOR_BYTES),
        false => ("scan_tensor_2", THREADS, TENSOR_BYTES),
    };
    let grid = [groups * rows / TILE_ROWS, 1, 1];
    launcher.launch(SCAN_STREAM, name, grid, threads, shared_bytes, args)
}

/// Queues RowSel on the plaintexts that the scan made for each query.
pub fn row_select(launcher: &Launcher, batch: usize, buffer_set: usize) -> Result<()> {
    let (submatrix, at) = (launcher.plan.submatrix(), &launcher.memory.at);
    let args = ScanRowSelectArgs {
        lanes: at.lanes,
        leaves: at.leaves + submatrix.rows.start as u64 * CIPHERTEXT_BYTES,
        a: at.scan_a,
        b: at.scan_b[buffer_set],
        twiddles: at.twiddles,
        leaf_count: launcher.plan.shape.leaves() as u32,
        rows: submatrix.table.rows as u32,
    };
    let grid = [submatrix.table.lanes(), LIMBS, batch];
    launcher.launch(0, "scan_row_select", grid, THREADS, LIMB_BYTES, args)
}
