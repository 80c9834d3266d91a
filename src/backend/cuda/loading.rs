//! Loading a shard's submatrix: what the host sends, and how the card takes it in.

use super::format::{Format, Intake, LoadRun};
use super::prepare::{Preprocessor, RUN_BYTES};
use super::shard::Shard;
use crate::Result;
use crate::engine::plan::Plan;
use crate::engine::table_source::{LoadElements, TableSource};
use cudarc::driver::CudaContext;
use std::ops::Range;
use std::sync::Arc;

/// Passes a submatrix to `load` in runs: of cells if the card preprocesses them, and otherwise of
/// elements. Cells pass through memory that `context` pins.
pub fn stream(
    context: &Arc<CudaContext>,
    plan: &Plan,
    source: TableSource,
    load: LoadElements,
) -> Result<()> {
    match Format::of(plan.table_format()).intake {
        Intake::Elements(_) => plan.scheme().stream_table(&plan.table(), source, load),
        Intake::Cells => {
            // SAFETY: each run is written before it is read.
            let mut buffers = unsafe { context.alloc_pinned_with_flags(2 * RUN_BYTES, 0) }?;
            source.stream_cells(plan.table().elements(), buffers.as_mut_slice()?, load)
        }
    }
}

/// Uploads slabs that a test has made up, with no preprocessing.
#[cfg(test)]
pub fn upload_prepared(Shard { launcher, .. }: &Shard, source: TableSource) -> Result<()> {
    let at = &launcher.memory.at;
    source.stream_when_ready(launcher.plan.table().elements(), &mut |slabs, bytes| {
        let (matrix, a) = bytes.split_at(bytes.len() - crate::scan::tiles::A_BYTES);
        launcher.upload(at.table + (slabs.start * matrix.len()) as u64, matrix)?;
        launcher.upload(at.scan_a + (slabs.start * a.len()) as u64, a)
    })
}

/// A shard whose submatrix is still arriving.
pub struct LoadingShard {
    /// This comes first, so that it is dropped before the table that its kernels write.
    receiver: Receiver,
    shard: Shard,
}

/// An [`Intake`], with the state that it needs.
enum Receiver {
    Elements(LoadRun),
    Cells(Box<Preprocessor>),
}

impl LoadingShard {
    pub fn new(shard: Shard) -> Result<Self> {
        let receiver = match Format::of(shard.launcher.plan.table_format()).intake {
            Intake::Elements(load) => Receiver::Elements(load),
            Intake::Cells => Receiver::Cells(Box::new(Preprocessor::new(&shard.launcher)?)),
        };
        Ok(Self { receiver, shard })
    }

    /// Takes the next run that [`stream`] gives.
    pub fn load(&mut self, run: Range<usize>, bytes: &[u8]) -> Result<()> {
        match &mut self.receiver {
            Receiver::Elements(load) => load(&self.shard.launcher, run, bytes),
            Receiver::Cells(preprocessor) => preprocessor.load(&self.shard.launcher, run, bytes),
        }
    }

    /// Returns the shard, and the `a` halves of its slabs if it has any.
    pub fn finish(self) -> Result<(Shard, Vec<u8>)> {
        let a_halves = match self.receiver {
            Receiver::Elements(_) => Vec::new(),
            Receiver::Cells(preprocessor) => preprocessor.finish(&self.shard.launcher)?,
        };
        Ok((self.shard, a_halves))
    }
}
