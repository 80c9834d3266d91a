//! Each step as kernel launches. The argument structs mirror those in `cuda/`.

use super::kernels::{Kernels, LIMB_BYTES};
use super::memory::{self, Memory, POINTS, POLY_TILE, SLICE_STREAMS, TABLE_STEP_BYTES};
use crate::Result;
use crate::math::{LIMBS, N};
use crate::protocol::backend::{Step, input};
use crate::protocol::plan::{CIPHERTEXT_BYTES, POLY_BYTES, Plan, RowSelKernel, TreeKernels};
use crate::protocol::profile::Profile;
use crate::protocol::shape::{LANE_TILE, ROW_TILE, Shape};
use bytemuck::Pod;
use cudarc::driver::{CudaEvent, CudaStream, result};
use std::ops::Range;
use std::sync::Arc;

pub const THREADS: usize = 256;
/// Points in a block of the transpositions.
const TRANSPOSED_POINTS: usize = 32;

/// A kernel's one argument: a struct of pointers, then 32-bit numbers.
#[derive(Clone, Copy)]
pub struct Args<const POINTERS: usize, const NUMBERS: usize> {
    pub pointers: [u64; POINTERS],
    pub numbers: [usize; NUMBERS],
}

impl<const POINTERS: usize, const NUMBERS: usize> Args<POINTERS, NUMBERS> {
    fn words(&self) -> Vec<u64> {
        let pair =
            |pair: &[usize]| pair.iter().rfold(0, |word, &number| word << 32 | number as u64);
        self.pointers.into_iter().chain(self.numbers.chunks(2).map(pair)).collect()
    }
}

/// How the GEMM's blocks divide a batch's polynomial tiles.
#[derive(Debug, PartialEq)]
pub struct Tiling {
    pub blocks: usize,
    /// Teams of warps in a block.
    pub teams: usize,
    /// Tiles for each team: the registers hold the sums of at most four.
    pub tiles: usize,
    pub shared_bytes: usize,
}

impl Tiling {
    pub fn new(shape: &Shape, batch: usize, profile: &Profile) -> Self {
        let tile_bytes = shape.padded().0 * POLY_TILE * size_of::<u32>();
        let most = (profile.tile_polys / POLY_TILE).min(profile.shared_bytes / tile_bytes);
        let most = if most > 4 { most / 2 * 2 } else { most };
        let all = (2 * batch).div_ceil(POLY_TILE);
        let in_block = all.div_ceil(all.div_ceil(most));
        let teams = in_block.div_ceil(4);
        let tiles = in_block.div_ceil(teams);
        Self {
            blocks: all.div_ceil(teams * tiles),
            teams,
            tiles,
            shared_bytes: teams * tiles * tile_bytes,
        }
    }
}

/// Queues work on a device.
pub struct Launcher {
    pub plan: Plan,
    pub kernels: Arc<Kernels>,
    pub memory: Memory,
    /// The first runs all the steps. The others take turns with it at RowSel's slices.
    pub streams: [Arc<CudaStream>; SLICE_STREAMS],
    /// Joins and parts the streams.
    pub junction: CudaEvent,
}

impl Launcher {
    pub fn launch<const P: usize, const M: usize>(
        &self,
        stream: usize,
        name: &str,
        [x, y, z]: [usize; 3],
        shared_bytes: usize,
        args: Args<P, M>,
    ) -> Result<()> {
        let (function, stream) =
            (self.kernels.functions[name].cu_function(), self.streams[stream].cu_stream());
        let (grid, block) = ((x as u32, y as u32, z as u32), (THREADS as u32, 1, 1));
        let mut words = args.words();
        // SAFETY: `words` is the kernel's argument struct, and its pointers lead into buffers
        // that were sized for the plan.
        unsafe {
            result::launch_kernel(
                function,
                grid,
                block,
                shared_bytes as u32,
                stream,
                &mut [words.as_mut_ptr().cast()],
            )
        }?;
        Ok(())
    }

    /// Copies from pageable memory, which the driver has read by the time that this returns.
    pub fn upload(&self, to: u64, data: &[impl Pod]) -> Result<()> {
        // SAFETY: each caller's buffer was sized for its data.
        Ok(unsafe { result::memcpy_htod_async(to, data, self.streams[0].cu_stream()) }?)
    }

    pub fn tables(&self) -> u64 {
        self.memory.at.tables[usize::from(self.kernels.variant.float_quotients)]
    }

    /// The address of a client's keys.
    fn key_slot(&self, slot: usize) -> u64 {
        self.memory.at.keys + (slot * self.plan.shape.preset.key_rows()) as u64 * CIPHERTEXT_BYTES
    }

    /// `message` is the seed, then the packed residues.
    pub fn unpack_key(&self, slot: usize, message: &[u8]) -> Result<()> {
        self.upload(self.memory.at.key_message, message)?;
        let args =
            Args { pointers: [self.key_slot(slot), self.memory.at.key_message], numbers: [] };
        self.launch(0, "unpack_key", [N / THREADS, self.plan.shape.preset.key_rows(), 1], 0, args)
    }

    /// Loads the lanes of one tile.
    pub fn load_plaintexts(&self, lanes: Range<usize>, plaintexts: &[u8]) -> Result<()> {
        let (shape, at) = (&self.plan.shape, &self.memory.at);
        let packed = at.scratch + memory::loading_bytes(shape).0;
        self.upload(packed, plaintexts)?;
        let transform = |polys| {
            let args = Args { pointers: [polys, packed, self.tables()], numbers: [] };
            self.launch(0, "load_plaintext", [lanes.len() * shape.rows, LIMBS, 1], LIMB_BYTES, args)
        };
        if self.plan.rowsel == RowSelKernel::PMajor {
            return transform(at.table + (lanes.start * shape.rows) as u64 * POLY_BYTES);
        }
        transform(at.scratch)?;
        let steps = shape.rows.div_ceil(ROW_TILE);
        let tile = at.table + (lanes.start / LANE_TILE * steps) as u64 * TABLE_STEP_BYTES;
        let args = self.gemm_args([tile, 0, 0, 0, at.scratch], lanes.len(), 0, 0, 0);
        self.launch(0, "transpose_table", [POINTS / TRANSPOSED_POINTS, steps, 1], 0, args)
    }

    /// Queues one step of a batch whose input and replies use the buffers of this `turn`.
    pub fn step(&self, step: Step, batch: usize, turn: usize) -> Result<()> {
        let (shape, at) = (&self.plan.shape, &self.memory.at);
        let tree = |name, kernels, polys, digits, [index, nodes, stride]: [usize; 3]| {
            self.tree(name, kernels, (polys, digits), batch * nodes, turn, [index, nodes, stride])
        };
        match step {
            Step::UnpackQuery => {
                let pointers = [at.slots, at.input[turn], self.tables()];
                let args = Args {
                    pointers,
                    numbers: [shape.slots(), input::stride(shape), shape.traces()],
                };
                self.launch(0, "unpack_query", [LIMBS + N / THREADS, batch, 1], LIMB_BYTES, args)
            }
            Step::ExpandLevel(level, kernels) => tree(
                "expand_level",
                kernels,
                1,
                self.plan.expand_digits(),
                [level.index, level.nodes, level.stride],
            ),
            Step::CompleteSelectors(kernels) => tree(
                "complete_selectors",
                kernels,
                1,
                self.plan.expand_digits(),
                [0, shape.bit_slots(), 0],
            ),
            Step::RowSelect if self.plan.rowsel == RowSelKernel::PMajor => self.p_major(batch),
            Step::RowSelect => self.gemm(batch),
            Step::FoldRound(round, kernels) => {
                let numbers = [round.index, shape.planes * round.pairs, round.stride];
                tree("fold_round", kernels, 2, self.plan.fold_digits(), numbers)
            }
            Step::Finish => {
                let args = Args {
                    pointers: [at.replies[turn], at.lanes, self.tables()],
                    numbers: [shape.columns],
                };
                self.launch(0, "finish", [batch * shape.planes, 2, 1], 3 * LIMB_BYTES, args)
            }
        }
    }

    /// One level of `total` nodes, each of which cuts `polys` polynomials into `digits` digits.
    fn tree(
        &self,
        name: &str,
        kernels: TreeKernels,
        (polys, digits): (usize, usize),
        total: usize,
        turn: usize,
        [index, nodes, stride]: [usize; 3],
    ) -> Result<()> {
        let (shape, at) = (&self.plan.shape, &self.memory.at);
        let room = self.plan.op_digit_polys();
        let [transformed_bytes, digit_bytes, _] = memory::op_bytes(room);
        let (transformed, planes) = (at.scratch, at.scratch + transformed_bytes);
        let args = |first| Args {
            pointers: [
                at.slots,
                at.selectors,
                at.lanes,
                at.keys,
                at.input[turn],
                self.tables(),
                planes + digit_bytes,
                planes,
                transformed,
            ],
            numbers: [
                shape.slots(),
                shape.rows,
                shape.columns,
                shape.planes,
                input::stride(shape),
                index,
                nodes,
                stride,
                first,
            ],
        };
        if kernels == TreeKernels::Stage {
            return self.launch(
                0,
                &format!("{name}_stage"),
                [total, 1, 1],
                self.kernels.variant.stage_bytes(),
                args(0),
            );
        }
        let operations = [
            ("inverse", polys * LIMBS, LIMB_BYTES),
            ("digits", polys, 0),
            ("forward", digits * LIMBS, LIMB_BYTES),
            ("accumulate", 2 * LIMBS, LIMB_BYTES),
        ];
        for first in (0..total).step_by(room / digits) {
            let count = (room / digits).min(total - first);
            for (operation, blocks, shared_bytes) in operations {
                self.launch(
                    0,
                    &format!("{name}_{operation}"),
                    [blocks, count, 1],
                    shared_bytes,
                    args(first),
                )?;
            }
        }
        Ok(())
    }

    /// `GemmArgs` of `cuda/fragments.cuh`.
    fn gemm_args(
        &self,
        pointers: [u64; 5],
        lanes: usize,
        batch: usize,
        first_point: usize,
        teams: usize,
    ) -> Args<5, 10> {
        let shape = &self.plan.shape;
        let (steps, lane_tiles) =
            (shape.rows.div_ceil(ROW_TILE), shape.lanes().div_ceil(LANE_TILE));
        let (poly_tiles, tensor) =
            ((2 * batch).div_ceil(POLY_TILE), self.plan.rowsel == RowSelKernel::Tensor);
        let numbers = [
            shape.slots(),
            shape.rows,
            lanes,
            batch,
            steps,
            lane_tiles,
            poly_tiles,
            first_point,
            tensor.into(),
            teams,
        ];
        Args { pointers, numbers }
    }

    fn p_major(&self, batch: usize) -> Result<()> {
        let (lanes, at) = (self.plan.shape.lanes(), &self.memory.at);
        // A thread has four points of one query, or one point of four.
        let (queries, points) = if batch <= 2 { (1, 4) } else { (4, 1) };
        let grid = [batch.div_ceil(queries) * lanes.div_ceil(32), POINTS / 32 / points, 1];
        let args = self.gemm_args([at.table, 0, 0, at.slots, at.lanes], lanes, batch, 0, 0);
        self.launch(0, &format!("row_select_p_major_{queries}"), grid, 0, args)
    }

    /// Slices of points take turns on the streams, so one's transpositions overlap another's GEMM.
    fn gemm(&self, batch: usize) -> Result<()> {
        let (shape, profile, at) = (&self.plan.shape, &self.plan.profile, &self.memory.at);
        let (tiling, points) = (Tiling::new(shape, batch, profile), profile.slice_points);
        let (query_bytes, product_bytes) = memory::slice_bytes(shape, batch, points);
        let name = format!("row_select_{}_{}", self.plan.rowsel, tiling.tiles);
        let transposing =
            |tiles| [points / TRANSPOSED_POINTS, tiles, (2 * batch).div_ceil(POLY_TILE)];

        self.join(0, 1..SLICE_STREAMS)?;
        for (first_point, stream) in (0..POINTS).step_by(points).zip((0..SLICE_STREAMS).cycle()) {
            let queries = at.scratch + stream as u64 * (query_bytes + product_bytes);
            let pointers = [at.table, queries, queries + query_bytes, at.slots, at.lanes];
            let args = self.gemm_args(pointers, shape.lanes(), batch, first_point, tiling.teams);
            self.launch(
                stream,
                "transpose_queries",
                transposing(shape.rows.div_ceil(ROW_TILE)),
                0,
                args,
            )?;
            self.launch(stream, &name, [tiling.blocks, points, 1], tiling.shared_bytes, args)?;
            self.launch(
                stream,
                "transpose_products",
                transposing(shape.lanes().div_ceil(LANE_TILE)),
                0,
                args,
            )?;
        }
        (1..SLICE_STREAMS).try_for_each(|stream| self.join(stream, 0..1))
    }

    /// Makes the `waiting` streams wait for all that `stream` has queued.
    fn join(&self, stream: usize, waiting: Range<usize>) -> Result<()> {
        self.junction.record(&self.streams[stream])?;
        Ok(self.streams[waiting].iter().try_for_each(|stream| stream.wait(&self.junction))?)
    }
}
