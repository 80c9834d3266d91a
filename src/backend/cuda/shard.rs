//! What one card holds of a table: its submatrix, its kernels and the clients' evaluation keys.

use super::format::Format;
use super::kernels::{Compiler, Kernels};
use super::key_store::SharedKeys;
use super::keys::KeyStaging;
use super::launch::{Launcher, SCAN_STREAM};
use super::memory::Memory;
use super::variant::Variant;
use super::{constants, scan, select, sources};
use crate::Result;
use crate::engine::backend::Batch;
use crate::engine::plan::Plan;
use crate::engine::profile::Profile;
use crate::protocol::wire;
use cudarc::driver::{CudaContext, CudaEvent, CudaStream, result};
use std::sync::Arc;

pub struct Shard {
    pub launcher: Launcher,
    format: Format,
    compiler: Compiler,
    /// Every variant in use, since a graph does not keep its kernels loaded.
    variants: Vec<Arc<Kernels>>,
    /// The stream that copies queries and evaluation keys to the card.
    uploads: Arc<CudaStream>,
    /// `None` if the table owns no key slots.
    key_staging: Option<KeyStaging>,
}

impl Shard {
    /// Loads the kernels and allocates every buffer. The submatrix is still to be loaded.
    pub fn new(context: &Arc<CudaContext>, compiler: Compiler, plan: &Plan) -> Result<Self> {
        let variant = Variant::new(plan.shape.preset, &plan.profile)?;
        let format = Format::of(plan.table_format());
        let files = sources::needed(format.files, plan.key_slots > 0);
        let kernels =
            Arc::new(compiler.load(context, variant, &files, plan.profile.shared_bytes)?);
        // The streams that end a batch outrank the scan's. Otherwise the next batch's scan, which
        // fills the card, would hold this batch's replies back, and the card would then wait for
        // the host. A lower number is a higher priority.
        let urgent = || context.new_stream_with_priority(-1);
        let streams = [urgent()?, urgent()?, context.new_stream()?];
        let launcher = Launcher {
            plan: plan.clone(),
            kernels: kernels.clone(),
            memory: Memory::allocate(&streams[0], format.buffer_sizes(plan))?,
            keys: SharedKeys::new(&streams[0], plan)?,
            streams,
            sync_event: context.new_event(None)?,
        };
        launcher.upload(launcher.memory.at.twiddles, &constants::twiddles())?;
        select::load_tables(&launcher)?;
        Ok(Self {
            key_staging: (plan.own_key_slots() > 0)
                .then(|| KeyStaging::new(&launcher))
                .transpose()?,
            launcher,
            format,
            compiler,
            variants: vec![kernels],
            uploads: context.new_stream()?,
        })
    }

    pub fn load_keys(&mut self, slot: usize, keys: &wire::Keys) -> Result<()> {
        self.launcher.bind(0)?;
        let staging = self.key_staging.as_mut().expect("only the owner of key slots gets keys");
        staging.load(&self.launcher, &self.uploads, slot, keys)
    }

    /// Queues a copy of a batch's input, which stream 0 and the scan's stream then wait for.
    ///
    /// # Safety
    /// `pinned` must stay as it is, and the last batch in this buffer set must have ended.
    pub unsafe fn upload(&self, buffer_set: usize, pinned: &[u32]) -> Result<()> {
        let Launcher { memory, streams, sync_event, .. } = &self.launcher;
        self.launcher.bind(0)?;
        // SAFETY: the caller's promise, and the buffer was sized for the largest batch.
        unsafe {
            result::memcpy_htod_async(memory.at.input[buffer_set], pinned, self.uploads.cu_stream())
        }?;
        sync_event.record(&self.uploads)?;
        streams[SCAN_STREAM].wait(sync_event)?;
        Ok(streams[0].wait(sync_event)?)
    }

    /// Queues a batch's scan between the two timing events in `marks`, if any. Stream 0 then
    /// waits for it.
    pub fn scan(&self, batch: Batch, buffer_set: usize, marks: &[CudaEvent]) -> Result<()> {
        let (launcher, stream) = (&self.launcher, &self.launcher.streams[SCAN_STREAM]);
        if !launcher.plan.profile.scan_overlaps {
            launcher.signal(0, stream)?;
        }
        marks.first().map_or(Ok(()), |mark| mark.record(stream))?;
        scan::scan(launcher, batch, buffer_set)?;
        marks.last().map_or(Ok(()), |mark| mark.record(stream))?;
        launcher.signal(SCAN_STREAM, &launcher.streams[0])
    }

    /// Takes on the launch settings of `profile`, within the memory that it took at the start.
    pub fn adopt(&mut self, profile: &Profile) -> Result<()> {
        // This is called for every batch size, nearly always with the profile that is in use.
        if *profile == self.launcher.plan.profile {
            return Ok(());
        }
        let plan = Plan { profile: profile.clone(), ..self.launcher.plan.clone() };
        assert!(
            self.format.buffer_sizes(&plan).scratch <= self.launcher.memory.sizes.scratch,
            "the profile needs more scratch"
        );
        let variant = Variant::new(plan.shape.preset, profile)?;
        let known = self.variants.iter().position(|kernels| kernels.variant == variant);
        let at = known.unwrap_or(self.variants.len());
        if known.is_none() {
            let kernels = self.compiler.load(
                self.uploads.context(),
                variant,
                &sources::needed(self.format.files, plan.key_slots > 0),
                profile.shared_bytes,
            )?;
            self.variants.push(Arc::new(kernels));
        }
        (self.launcher.plan, self.launcher.kernels) = (plan, self.variants[at].clone());
        Ok(())
    }

    /// Waits for all queued work.
    pub fn synchronize(&self) -> Result<()> {
        self.uploads.synchronize()?;
        Ok(self.launcher.streams[0].synchronize()?)
    }
}
