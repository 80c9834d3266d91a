//! The leader's view of a cluster: each rank as a device of a grid, and the backend that repeats
//! every call on the workers.

use super::super::loading;
use super::super::runtime::Cuda;
use super::Cluster;
use super::commands::{TableId, WorkerCommand};
use crate::Result;
use crate::backend::cuda::device::CudaDevice;
use crate::backend::grid::{self, GridDevice};
use crate::engine::backend::{Backend, Batch, Ceilings, Device, Output, Step};
use crate::engine::plan::{Plan, RowSelKernel};
use crate::engine::profile::Profile;
use crate::engine::table_source::TableSource;
use crate::protocol::wire;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

/// One rank, as the planner sees it. Its card is assumed to be like rank 0's, apart from its free
/// memory.
#[derive(Clone)]
pub struct Rank {
    pub cluster: Cluster,
    pub number: usize,
}

impl Rank {
    fn card(&self) -> &CudaDevice {
        &self.cluster.card
    }
}

impl Device for Rank {
    fn name(&self) -> String {
        self.card().name()
    }

    fn profile(&self) -> Profile {
        self.card().profile()
    }

    fn best_gemm(&self) -> RowSelKernel {
        self.card().best_gemm()
    }

    fn bytes_needed(&self, plan: &Plan) -> Result<u64> {
        self.card().bytes_needed(plan)
    }

    fn bytes_free(&self) -> Result<Option<u64>> {
        match self.number {
            0 => self.card().bytes_free(),
            rank => {
                Ok(Some(self.cluster.leader.request(rank, &WorkerCommand::report(), &[])?.number))
            }
        }
    }

    fn host_bytes_needed(&self, plan: &Plan) -> u64 {
        if self.number == 0 { self.card().host_bytes_needed(plan) } else { 0 }
    }

    /// A table that is too small to shard stays on rank 0.
    fn start(self: Box<Self>, plan: &Plan, source: TableSource) -> Result<Box<dyn Backend>> {
        Box::new(self.card().clone()).start(plan, source)
    }
}

impl GridDevice for Rank {
    const STANDS_ALONE: bool = false;

    fn is_hardware(&self) -> bool {
        true
    }

    fn ntt_seconds(&self) -> f64 {
        self.card().ntt_seconds()
    }

    fn link(ranks: &[Self]) -> Result<f64> {
        Ok(ranks[0].cluster.link_bytes_per_s)
    }

    fn start_grid(ranks: &[Self], plan: &Plan, source: TableSource) -> Result<Box<dyn Backend>> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let workers =
            WorkerShards { cluster: ranks[0].cluster.clone(), id: NEXT_ID.fetch_add(1, Relaxed) };
        let (leader, id) = (&workers.cluster.leader, workers.id);
        let shards = grid::load_shards(plan, source, |plan, submatrix| {
            if plan.shard == 0 {
                return ranks[0].card().load(plan, submatrix).map(Some);
            }
            leader.request(plan.shard, &WorkerCommand::Open(id, plan.clone()), &[])?;
            loading::stream(ranks[0].card().context()?, plan, submatrix, &mut |run, bytes| {
                leader.request(plan.shard, &WorkerCommand::Load(id, run), bytes).map(drop)
            })?;
            let started = leader.request(plan.shard, &WorkerCommand::Start(id), &[])?;
            submatrix.report_a_halves(&started.payload);
            Ok(None)
        })?;
        let local =
            Cuda::new(shards.into_iter().flatten().collect(), Box::new(leader.nccl.clone()))?;
        Ok(Box::new(LeaderBackend { local, workers }))
    }
}

/// The workers' shards of one table. Dropping this frees their memory, even after a failed load.
struct WorkerShards {
    cluster: Cluster,
    id: TableId,
}

impl WorkerShards {
    /// Sends a command to every worker, and runs `local` while they carry it out.
    fn run_with_workers(
        &self,
        command: WorkerCommand,
        bytes: &[u8],
        local: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let leader = &self.cluster.leader;
        leader.run_with_workers(1..leader.nccl.ranks, &command, bytes, local).map(drop)
    }
}

impl Drop for WorkerShards {
    fn drop(&mut self) {
        let _ = self.cluster.leader.broadcast(&WorkerCommand::Close(self.id));
    }
}

/// One table's backend on rank 0. It forwards each call to the workers, so that all shards run the
/// same steps.
struct LeaderBackend {
    /// The backend of rank 0's own shard, which also collects the replies.
    local: Cuda,
    workers: WorkerShards,
}

impl Backend for LeaderBackend {
    fn load_keys(&mut self, slot: usize, keys: &wire::Keys) -> Result<()> {
        let command = WorkerCommand::Keys(self.workers.id, slot, keys.seed);
        self.workers.run_with_workers(command, keys.body, || self.local.load_keys(slot, keys))
    }

    fn load_factors(&mut self, plane: usize, factors: &[u32]) -> Result<()> {
        let command = WorkerCommand::Factors(self.workers.id, plane);
        self.workers.run_with_workers(command, bytemuck::cast_slice(factors), || {
            self.local.load_factors(plane, factors)
        })
    }

    fn prepare(&mut self, batch: Batch, steps: &[Step], profile: &Profile) -> Result<()> {
        let command = WorkerCommand::Prepare(self.workers.id, batch, profile.clone());
        self.workers.run_with_workers(command, &[], || self.local.prepare(batch, steps, profile))
    }

    fn submit(&mut self, batch: Batch, input: &[u32]) -> Result<()> {
        let command = WorkerCommand::Batch(self.workers.id, batch);
        self.workers.run_with_workers(command, bytemuck::cast_slice(input), || {
            self.local.submit(batch, input)
        })
    }

    fn works_in_submit(&self) -> bool {
        true
    }

    fn collect(&mut self) -> Result<Output<'_>> {
        self.local.collect()
    }

    fn ceilings(&mut self) -> Result<Option<Ceilings>> {
        self.local.ceilings()
    }

    fn shard_times(&mut self) -> Result<Vec<Duration>> {
        let WorkerShards { cluster: Cluster { leader, .. }, id } = &self.workers;
        let time = |rank| {
            Ok(Duration::from_nanos(leader.request(rank, &WorkerCommand::Time(*id), &[])?.number))
        };
        self.local
            .shard_times()?
            .into_iter()
            .map(Ok)
            .chain((1..leader.nccl.ranks).map(time))
            .collect()
    }

    #[cfg(test)]
    fn read(
        &mut self,
        array: crate::engine::backend::Array,
        query: usize,
        index: usize,
    ) -> crate::rlwe::ciphertext::Ciphertext {
        self.local.read(array, query, index)
    }
}
