//! Running batches: a graph for each batch size, pinned staging, and copies on their own streams.
//! Nothing is allocated on the device after `start`, and only `collect` waits for it.

use super::constants;
use super::kernels::{Compiler, Kernels, Variant};
use super::keys::KeyStages;
use super::launch::Launcher;
use super::memory::{Memory, Sizes};
use crate::protocol::backend::{Backend, Ceilings, IN_FLIGHT, Output, Phases, Plaintexts, Step};
use crate::protocol::plan::Plan;
use crate::protocol::profile::Profile;
use crate::protocol::shape::LANE_TILE;
use crate::protocol::wire;
use crate::rlwe::PLAINTEXT_BYTES;
use crate::{Error, Result};
use cudarc::driver::sys::{self, CUevent_flags, CUgraphInstantiate_flags, CUstreamCaptureMode};
use cudarc::driver::{CudaContext, CudaEvent, CudaGraph, CudaStream, PinnedHostSlice, result};
use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

/// What one of the batches in flight has to itself.
struct Turn {
    input: PinnedHostSlice<u32>,
    replies: PinnedHostSlice<u8>,
    /// Before each phase, and after the last.
    marks: Vec<CudaEvent>,
    /// After the upload, after the steps, and after the download.
    progress: CudaEvent,
}

/// What batches of one size run.
struct Program {
    steps: Vec<Step>,
    /// One for each turn, or none if the profile has graphs off.
    graphs: Vec<CudaGraph>,
}

pub struct Cuda {
    programs: HashMap<usize, Program>,
    launcher: Launcher,
    compiler: Compiler,
    /// Every variant in use, since a graph does not keep its kernels loaded.
    variants: Vec<Arc<Kernels>>,
    uploads: Arc<CudaStream>,
    downloads: Arc<CudaStream>,
    key_stages: KeyStages,
    turns: Vec<Turn>,
    next_turn: usize,
    /// The turn and the reply bytes of each batch in flight.
    in_flight: VecDeque<(usize, usize)>,
}

// SAFETY: a graph may move between threads as long as one uses it at a time, which `&mut self`
// ensures. Each method binds the context to its thread.
unsafe impl Send for Cuda {}

impl Cuda {
    pub fn start(
        context: &Arc<CudaContext>,
        compiler: Compiler,
        plan: &Plan,
        plaintexts: Plaintexts,
    ) -> Result<Self> {
        let variant = Variant::new(plan.shape.preset, &plan.profile)?;
        let kernels = Arc::new(compiler.load(context, variant, plan.profile.shared_bytes)?);
        let streams = [context.new_stream()?, context.new_stream()?];
        let memory = Memory::allocate(&streams[0], Sizes::new(plan))?;
        let turn = |_| {
            let mark = |_| context.new_event(Some(CUevent_flags::CU_EVENT_DEFAULT));
            let (words, bytes) =
                (memory.sizes.input[0] as usize / 4, memory.sizes.replies[0] as usize);
            // SAFETY: both are written before they are read. Without flags they are not
            // write-combined, which would be very slow to read.
            let (input, replies) = unsafe {
                (
                    context.alloc_pinned_with_flags(words, 0)?,
                    context.alloc_pinned_with_flags(bytes, 0)?,
                )
            };
            Ok(Turn {
                input,
                replies,
                marks: (0..5).map(mark).collect::<Result<_, _>>()?,
                progress: context.new_event(None)?,
            })
        };
        let turns = (0..IN_FLIGHT).map(turn).collect::<Result<_>>()?;
        let launcher = Launcher {
            plan: plan.clone(),
            kernels: kernels.clone(),
            memory,
            streams,
            junction: context.new_event(None)?,
        };

        launcher.upload(launcher.memory.at.tables, &constants::tables())?;
        let lane_bytes = plan.shape.rows * PLAINTEXT_BYTES;
        let mut tile = vec![0; LANE_TILE * lane_bytes];
        for first in (0..plan.shape.lanes()).step_by(LANE_TILE) {
            let lanes = first..plan.shape.lanes().min(first + LANE_TILE);
            let tile = &mut tile[..lanes.len() * lane_bytes];
            plaintexts(lanes.clone(), tile);
            launcher.load_plaintexts(lanes, tile)?;
        }
        launcher.streams[0].synchronize()?;
        Ok(Self {
            programs: HashMap::new(),
            key_stages: KeyStages::new(&launcher)?,
            launcher,
            compiler,
            variants: vec![kernels],
            uploads: context.new_stream()?,
            downloads: context.new_stream()?,
            turns,
            next_turn: 0,
            in_flight: VecDeque::with_capacity(IN_FLIGHT),
        })
    }

    fn stream(&self) -> Result<&Arc<CudaStream>> {
        let stream = &self.launcher.streams[0];
        stream.context().bind_to_thread()?;
        Ok(stream)
    }

    /// Queues the steps, with a mark between phases.
    fn run(&self, steps: &[Step], batch: usize, turn: usize, capturing: bool) -> Result<()> {
        let stream = self.stream()?.cu_stream();
        // A graph's own events order its nodes. Only external ones keep time.
        let flags =
            if capturing { sys::CUevent_record_flags::CU_EVENT_RECORD_EXTERNAL as u32 } else { 0 };
        for (phase, mark) in self.turns[turn].marks.iter().enumerate() {
            // SAFETY: the event and the stream are live, and share a context.
            unsafe { sys::cuEventRecordWithFlags(mark.cu_event(), stream, flags) }.result()?;
            let mut phases = steps.chunk_by(|a, b| a.phase() == b.phase());
            if let Some(steps) = phases.find(|steps| steps[0].phase() == phase) {
                self.launcher.phase(steps, batch, turn)?;
            }
        }
        Ok(())
    }

    fn capture(&self, steps: &[Step], batch: usize, turn: usize) -> Result<CudaGraph> {
        let stream = self.stream()?;
        stream.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)?;
        let queued = self.run(steps, batch, turn, true);
        let graph = stream
            .end_capture(CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY);
        queued?;
        let graph = graph?.ok_or_else(|| Error::Device("CUDA captured no graph".into()))?;
        graph.upload()?;
        Ok(graph)
    }

    /// Takes on the launch settings of `profile`, within the memory that `start` took.
    fn adopt(&mut self, profile: &Profile) -> Result<()> {
        let plan = Plan { profile: profile.clone(), ..self.launcher.plan.clone() };
        assert!(
            Sizes::new(&plan).scratch <= self.launcher.memory.sizes.scratch,
            "the profile needs more scratch"
        );
        let variant = Variant::new(plan.shape.preset, profile)?;
        let known = self.variants.iter().position(|kernels| kernels.variant == variant);
        let at = known.unwrap_or(self.variants.len());
        if known.is_none() {
            let kernels =
                self.compiler.load(self.stream()?.context(), variant, profile.shared_bytes)?;
            self.variants.push(Arc::new(kernels));
        }
        (self.launcher.plan, self.launcher.kernels) = (plan, self.variants[at].clone());
        Ok(())
    }
}

impl Backend for Cuda {
    fn load_keys(&mut self, slot: usize, keys: &wire::Keys) -> Result<()> {
        self.stream()?;
        self.key_stages.load(&self.launcher, &self.uploads, slot, keys)
    }

    fn prepare(&mut self, batch: usize, steps: &[Step], profile: &Profile) -> Result<()> {
        self.adopt(profile)?;
        let turns = if profile.graphs { IN_FLIGHT } else { 0 };
        let graphs =
            (0..turns).map(|turn| self.capture(steps, batch, turn)).collect::<Result<_>>()?;
        self.programs.insert(batch, Program { steps: steps.to_vec(), graphs });
        Ok(())
    }

    fn submit(&mut self, batch: usize, input: &[u32]) -> Result<()> {
        let (index, stream) = (self.next_turn, self.stream()?.clone());
        let (at, turn) = (&self.launcher.memory.at, &mut self.turns[index]);
        let staged = &mut turn.input.as_mut_slice()?[..input.len()];
        staged.copy_from_slice(input);
        // SAFETY: this turn's last batch was collected, so nothing else uses its buffers.
        unsafe { result::memcpy_htod_async(at.input[index], staged, self.uploads.cu_stream()) }?;
        turn.progress.record(&self.uploads)?;
        stream.wait(&turn.progress)?;

        let program = &self.programs[&batch];
        match program.graphs.get(index) {
            Some(graph) => graph.launch()?,
            None => self.run(&program.steps, batch, index, false)?,
        }

        let turn = &mut self.turns[index];
        turn.progress.record(&stream)?;
        self.downloads.wait(&turn.progress)?;
        let bytes = batch * wire::Reply::body_bytes(&self.launcher.plan.shape);
        let staged = &mut turn.replies.as_mut_slice()?[..bytes];
        // SAFETY: as above. `collect` and `drop` wait for the copy before they touch the buffer.
        unsafe {
            result::memcpy_dtoh_async(staged, at.replies[index], self.downloads.cu_stream())
        }?;
        turn.progress.record(&self.downloads)?;
        self.in_flight.push_back((index, bytes));
        self.next_turn = (index + 1) % IN_FLIGHT;
        Ok(())
    }

    fn collect(&mut self) -> Result<Output> {
        let (index, bytes) =
            self.in_flight.pop_front().expect("the driver collects only what it submitted");
        let turn = &self.turns[index];
        turn.progress.synchronize()?;
        let mut times = [Duration::ZERO; 4];
        for (time, marks) in times.iter_mut().zip(turn.marks.windows(2)) {
            *time = Duration::from_secs_f32(marks[0].elapsed_ms(&marks[1])?.max(0.0) / 1e3);
        }
        Ok(Output {
            bodies: turn.replies.as_slice()?[..bytes].to_vec(),
            phases: Phases::from_array(times),
        })
    }

    fn ceilings(&mut self) -> Result<Option<Ceilings>> {
        self.stream()?;
        super::ceilings::measure(&self.launcher).map(Some)
    }

    #[cfg(test)]
    fn read(
        &mut self,
        array: crate::protocol::backend::Array,
        query: usize,
        index: usize,
    ) -> crate::rlwe::ciphertext::Ciphertext {
        super::tests::read(&self.launcher, array, query, index)
    }
}

impl Drop for Cuda {
    fn drop(&mut self) {
        for stream in [&self.uploads, &self.launcher.streams[0], &self.downloads] {
            let _ = stream.synchronize();
        }
    }
}
