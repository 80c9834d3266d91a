//! All that this backend does differently for each [`TableFormat`], chosen in one place.

use super::launch::Launcher;
use super::memory::{FormatSizes, Sizes};
use super::sources::{self, KernelFile};
use super::{row_select, scan};
use crate::Result;
use crate::engine::plan::{Plan, RowSelKernel, TableFormat};
use std::ops::Range;

/// Loads one run of a table's elements: their numbers, and their bytes.
pub type LoadRun = fn(&Launcher, Range<usize>, &[u8]) -> Result<()>;

/// The form in which a table reaches the card.
pub enum Intake {
    /// Elements, as the scheme streams them.
    Elements(LoadRun),
    /// Sealed cells, which the card preprocesses.
    Cells,
}

/// How a table of one format is sized, loaded and read.
pub struct Format {
    sizes: fn(&Plan) -> FormatSizes,
    pub intake: Intake,
    /// The kernel files that it needs besides the common ones.
    pub files: &'static [KernelFile],
    /// The shared memory that those kernels need, or 0 if they fit wherever the trees do.
    pub least_shared_bytes: usize,
}

impl Format {
    pub fn of(format: TableFormat) -> Self {
        match format {
            TableFormat::Plaintexts(RowSelKernel::PMajor) => Self {
                sizes: row_select::p_major_sizes,
                intake: Intake::Elements(row_select::load_p_major),
                files: sources::ROW_SELECT,
                least_shared_bytes: 0,
            },
            TableFormat::Plaintexts(RowSelKernel::Transposed | RowSelKernel::Tensor) => Self {
                sizes: row_select::gemm_sizes,
                intake: Intake::Elements(row_select::load_gemm),
                files: sources::ROW_SELECT,
                least_shared_bytes: 0,
            },
            TableFormat::Slabs => Self {
                sizes: scan::sizes,
                intake: Intake::Cells,
                files: sources::SCAN,
                least_shared_bytes: scan::TENSOR_BYTES,
            },
        }
    }

    /// The bytes of every buffer, for a plan whose table has this format.
    pub fn buffer_sizes(&self, plan: &Plan) -> Sizes {
        Sizes::new(plan, (self.sizes)(plan))
    }
}
