//! Bringing keys in. The copy overlaps the batch that is running, and only the unpacking waits
//! its turn on the device.

use super::launch::Launcher;
use super::memory::{key_stage_bytes, key_stages};
use crate::Result;
use crate::protocol::wire;
use cudarc::driver::{CudaEvent, CudaStream, PinnedHostSlice, result};
use rayon::prelude::*;

/// One thread alone cannot copy keys as fast as a batch uses them.
const PIECE_BYTES: usize = 256 << 10;

/// A ring of staging areas, each with a twin on the device.
pub struct KeyStages {
    pinned: PinnedHostSlice<u8>,
    /// For each area: after its upload, and then after its unpacking.
    progress: Vec<CudaEvent>,
    next: usize,
}

impl KeyStages {
    pub fn new(launcher: &Launcher) -> Result<Self> {
        let (context, count) = (launcher.streams[0].context(), key_stages(&launcher.plan));
        // SAFETY: each area is written before it is read.
        let pinned =
            unsafe { context.alloc_pinned_with_flags(count * key_stage_bytes(&launcher.plan), 0) }?;
        let progress = (0..count).map(|_| context.new_event(None)).collect::<Result<_, _>>()?;
        Ok(Self { pinned, progress, next: 0 })
    }

    pub fn load(
        &mut self,
        launcher: &Launcher,
        uploads: &CudaStream,
        slot: usize,
        keys: &wire::Keys,
    ) -> Result<()> {
        let (progress, offset) =
            (&self.progress[self.next], self.next * key_stage_bytes(&launcher.plan));
        self.next = (self.next + 1) % self.progress.len();
        progress.synchronize()?;
        let staged =
            &mut self.pinned.as_mut_slice()?[offset..][..keys.seed.len() + keys.body.len()];
        let (seed, body) = staged.split_at_mut(keys.seed.len());
        seed.copy_from_slice(&keys.seed);
        body.par_chunks_mut(PIECE_BYTES)
            .zip(keys.body.par_chunks(PIECE_BYTES))
            .for_each(|(to, from)| to.copy_from_slice(from));

        let message = launcher.memory.at.key_messages + offset as u64;
        // SAFETY: the wait above ended all use of this area and of its twin.
        unsafe { result::memcpy_htod_async(message, staged, uploads.cu_stream()) }?;
        progress.record(uploads)?;
        launcher.streams[0].wait(progress)?;
        launcher.unpack_key(slot, message)?;
        Ok(progress.record(&launcher.streams[0])?)
    }
}
