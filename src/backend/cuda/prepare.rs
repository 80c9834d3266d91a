//! Preprocessing slabs on the card, as their cells arrive. It gives the bytes of
//! [`crate::scan::prepare`].
//!
//! Cells are copied on stream 0. The rest runs on the scan's stream, whose priority is lower, so
//! that a version which is being served still ends its batches promptly.

use super::args::{CellsArgs, PrepareArgs};
use super::launch::{Launcher, SCAN_STREAM, THREADS};
use crate::Result;
use crate::math::PRIMES;
use crate::math::ntt::TWIDDLES;
use crate::math::prime::Shoup;
use crate::scan::ring::{self, INVERSES, KEY_MASK};
use crate::scan::tiles::{self, A_BYTES, CHUNK, TILE_ROWS};
use crate::scan::{BLOCK_ROWS, DEGREE, MAX_WIDTH, SLAB_ROWS};
use cudarc::driver::{CudaSlice, CudaStream, DevicePtr, result};
use std::ops::Range;
use std::sync::{Arc, LazyLock};

/// The most bytes of cells that arrive at a time.
pub const RUN_BYTES: usize = 16 << 20;
/// The most slabs that are preprocessed side by side. With this many, the card keeps up with the
/// host, although a block's key switches are serial.
pub const MAX_GROUP_SLABS: usize = 8;
const SLAB_TERMS_BYTES: usize = SLAB_ROWS * DEGREE * size_of::<u64>();
const SLAB_DIGITS_BYTES: usize = SLAB_ROWS * DEGREE * size_of::<u32>();
/// The shared memory for one limb of a polynomial.
const LIMB_BYTES: usize = DEGREE * size_of::<u32>();

/// The words of `PrepareTables` in `cuda/prepare.cuh`.
static TABLES: LazyLock<Vec<[u32; 2]>> = LazyLock::new(|| {
    // The kernels' inverse NTT leaves it to the masks to divide by the degree.
    let divided = |limb: usize, points: &[Shoup]| -> Vec<Shoup> {
        let (prime, scale) = (PRIMES[limb], PRIMES[limb].invert(DEGREE as u32));
        points.iter().map(|point| prime.shoup(prime.mul(point.value, scale))).collect()
    };
    let (limbs, mut factors) = (0..KEY_MASK.0.len(), Vec::<Shoup>::new());
    factors.extend(limbs.clone().flat_map(|limb| &TWIDDLES[limb].forward[..DEGREE]));
    factors.extend(limbs.clone().flat_map(|limb| &TWIDDLES[limb].inverse[..DEGREE]));
    factors.extend(limbs.flat_map(|limb| divided(limb, &KEY_MASK.0[limb])));
    for (limb, points) in ring::column_masks(MAX_WIDTH).flat_map(|mask| mask.0.iter().enumerate()) {
        // X → X^-1 reverses the points.
        factors.extend(divided(limb, points).iter().rev());
    }
    factors.extend(INVERSES.as_flattened());
    factors.iter().map(|factor| [factor.value, factor.quotient]).collect()
});

/// Turns one shard's cells into its table. Its buffers last only as long as the load.
pub struct Preprocessor {
    /// The slabs that are preprocessed side by side.
    group_slabs: usize,
    /// The slabs whose preprocessing is queued.
    queued_slabs: usize,
    cells: CudaSlice<u8>,
    terms: CudaSlice<u8>,
    digits: CudaSlice<u8>,
    tables: CudaSlice<u8>,
    /// The scan's stream, which uses the buffers last.
    stream: Arc<CudaStream>,
}

impl Preprocessor {
    /// Takes up to a quarter of the card's free memory. The least that it needs, 65 MiB, is within
    /// a plan's allowance for graphs, which are made only after the load.
    pub fn new(launcher: &Launcher) -> Result<Self> {
        let copies = &launcher.streams[0];
        let spare_slabs =
            copies.context().mem_get_info()?.0 / 4 / (SLAB_TERMS_BYTES + SLAB_DIGITS_BYTES);
        let group_slabs =
            spare_slabs.clamp(1, MAX_GROUP_SLABS).min(launcher.plan.table().elements()).max(1);
        // SAFETY: each buffer is written before it is read.
        let allocate = |bytes| unsafe { copies.alloc::<u8>(bytes) };
        let preprocessor = Self {
            group_slabs,
            queued_slabs: 0,
            cells: allocate(RUN_BYTES)?,
            terms: allocate(group_slabs * SLAB_TERMS_BYTES)?,
            digits: allocate(group_slabs * SLAB_DIGITS_BYTES)?,
            tables: allocate(size_of_val(&TABLES[..]))?,
            stream: launcher.streams[SCAN_STREAM].clone(),
        };
        launcher.upload(address(&preprocessor.tables), &TABLES)?;
        Ok(preprocessor)
    }

    /// Takes the next run of cells, which are numbered through the slabs, and queues the
    /// preprocessing of the slabs that are now whole. `bytes` has been read when this returns.
    pub fn load(&mut self, launcher: &Launcher, cells: Range<usize>, bytes: &[u8]) -> Result<()> {
        assert!(bytes.len() <= RUN_BYTES, "a run of cells is too long");
        let (slabs, width) = (launcher.plan.table().elements(), launcher.plan.shape.width);
        launcher.upload(address(&self.cells), bytes)?;
        launcher.streams[0].synchronize()?;
        let args = CellsArgs {
            table: launcher.memory.at.table,
            cells: address(&self.cells),
            first_chunk: (cells.start / CHUNK) as u32,
            width: width as u32,
        };
        let grid = [cells.len() / CHUNK, SLAB_ROWS / TILE_ROWS, 1];
        launcher.launch(0, "prepare_columns", grid, THREADS, 0, args)?;
        loop {
            let group = self.queued_slabs..slabs.min(self.queued_slabs + self.group_slabs);
            if group.is_empty() || cells.end < group.end * width {
                return Ok(());
            }
            self.queued_slabs = group.end;
            launcher.signal(0, &self.stream)?;
            self.queue(launcher, group)?;
        }
    }

    /// Queues the preprocessing of these slabs, whose cells are in the table.
    fn queue(&self, launcher: &Launcher, slabs: Range<usize>) -> Result<()> {
        let (width, at) = (launcher.plan.shape.width, &launcher.memory.at);
        let args = PrepareArgs {
            table: at.table + (slabs.start * tiles::matrix_bytes(width)) as u64,
            a: at.scan_a + (slabs.start * A_BYTES) as u64,
            terms: address(&self.terms),
            digits: address(&self.digits),
            tables: address(&self.tables),
            width: width as u32,
            distance: 0,
        };
        let blocks = slabs.len() * SLAB_ROWS / BLOCK_ROWS;
        let launch = |name, grid, shared_limbs: usize, args| {
            launcher.launch(SCAN_STREAM, name, grid, THREADS, shared_limbs * LIMB_BYTES, args)
        };
        let fft = |name| {
            (0..BLOCK_ROWS.ilog2()).try_for_each(|layer| {
                let args = PrepareArgs { distance: 1 << layer, ..args };
                launch(name, [BLOCK_ROWS / 2, blocks, 1], 0, args)
            })
        };
        launch("prepare_hints", [BLOCK_ROWS, blocks, 1], 2, args)?;
        fft("prepare_terms")?;
        launch("prepare_switches", [blocks, 1, 1], 4, args)?;
        fft("prepare_digits")?;
        launch("prepare_key_columns", [DEGREE / CHUNK, BLOCK_ROWS / TILE_ROWS, blocks], 0, args)
    }

    /// Waits for the last slab, and returns every slab's `a` halves.
    pub fn finish(self, launcher: &Launcher) -> Result<Vec<u8>> {
        let slabs = launcher.plan.table().elements();
        assert_eq!(self.queued_slabs, slabs, "some cells have not arrived");
        self.stream.synchronize()?;
        let mut a_halves = vec![0; slabs * A_BYTES];
        // SAFETY: the buffer was sized for these slabs, and nothing writes to it any more.
        unsafe { result::memcpy_dtoh_sync(&mut a_halves, launcher.memory.at.scan_a) }?;
        Ok(a_halves)
    }
}

impl Drop for Preprocessor {
    /// A load that has failed may still have kernels running on the buffers.
    fn drop(&mut self) {
        let _ = self.stream.synchronize();
    }
}

fn address(buffer: &CudaSlice<u8>) -> u64 {
    buffer.device_ptr(buffer.stream()).0
}
