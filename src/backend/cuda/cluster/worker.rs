//! A worker: any rank but 0. It needs no database, since the leader sends it each table's
//! submatrix.

use super::super::loading::LoadingShard;
use super::super::runtime::Cuda;
use super::commands::{
    self, Outcome, SLOW_COMMAND_ALLOWANCE, TableId, WorkerCommand, WorkerResponse,
};
use super::nccl::Nccl;
use crate::backend::cuda::device::CudaDevice;
use crate::engine::backend::{Backend, Device};
use crate::engine::plan::Plan;
use crate::engine::table;
use crate::protocol::wire;
use crate::{Error, Result};
use std::collections::HashMap;
use std::sync::Arc;

struct Worker {
    card: CudaDevice,
    nccl: Arc<Nccl>,
    /// The shards between `Open` and `Start`, whose elements are still arriving.
    loading: HashMap<TableId, LoadingShard>,
    /// The shards that are ready to answer batches.
    tables: HashMap<TableId, (Plan, Cuda)>,
}

/// Carries out commands until the leader sends `Quit`, or is lost.
pub fn run(card: CudaDevice, nccl: Nccl) -> Result<()> {
    let nccl = Arc::new(nccl);
    let mut worker =
        Worker { card, nccl: nccl.clone(), loading: HashMap::new(), tables: HashMap::new() };
    loop {
        // A heartbeat comes every second, unless the leader waits for another worker's slow
        // command.
        let message = nccl.receive(0, 2 * nccl.timeout + SLOW_COMMAND_ALLOWANCE)?;
        let (command, payload) = commands::decode(&message)?;
        let (response, payload): (WorkerResponse, _) = match worker.execute(&command, payload) {
            // The other ranks are waiting for this one's transfers, and would never read a
            // response.
            Err(error) if matches!(command, WorkerCommand::Batch(..)) => {
                return Err(nccl.abort(error.to_string()));
            }
            Err(error) => (Err(error.to_string()), Vec::new()),
            Ok(Outcome { number, payload }) => (Ok(number), payload),
        };
        let sent = nccl.send(0, &commands::encode(&response, &payload));
        if matches!(command, WorkerCommand::Quit) {
            return Ok(());
        }
        sent?;
    }
}

fn unknown_table() -> Error {
    Error::Device("this rank does not hold that table".into())
}

impl Worker {
    fn table(&mut self, id: &TableId) -> Result<&mut (Plan, Cuda)> {
        self.tables.get_mut(id).ok_or_else(unknown_table)
    }

    fn execute(&mut self, command: &WorkerCommand, payload: &[u8]) -> Result<Outcome> {
        match command {
            WorkerCommand::Report { version } => {
                let own = env!("CARGO_PKG_VERSION");
                if version != own {
                    return Err(Error::Usage(format!(
                        "it runs gpir {own}, and rank 0 runs {version}"
                    )));
                }
                return Ok(self.card.bytes_free()?.unwrap_or(0).into());
            }
            WorkerCommand::Open(id, plan) => {
                // Only its error matters: it refuses a plan that this card cannot run.
                self.card.bytes_needed(plan)?;
                self.loading.insert(*id, self.card.allocate(plan)?);
            }
            WorkerCommand::Load(id, run) => {
                self.loading.get_mut(id).ok_or_else(unknown_table)?.load(run.clone(), payload)?;
            }
            WorkerCommand::Start(id) => {
                let (shard, payload) =
                    self.loading.remove(id).ok_or_else(unknown_table)?.finish()?;
                let plan = shard.launcher.plan.clone();
                self.tables
                    .insert(*id, (plan, Cuda::new(vec![shard], Box::new(self.nccl.clone()))?));
                return Ok(Outcome { number: 0, payload });
            }
            WorkerCommand::Factors(id, plane) => {
                self.table(id)?.1.load_factors(*plane, &bytemuck::pod_collect_to_vec(payload))?;
            }
            WorkerCommand::Prepare(id, batch, profile) => {
                let (plan, backend) = self.table(id)?;
                backend.prepare(*batch, &table::steps(plan, *batch), profile)?;
            }
            WorkerCommand::Keys(id, slot, seed) => {
                self.table(id)?.1.load_keys(*slot, &wire::Keys { seed: *seed, body: payload })?;
            }
            WorkerCommand::Batch(id, batch) => {
                let backend = &mut self.table(id)?.1;
                backend.submit(*batch, &bytemuck::pod_collect_to_vec(payload))?;
                backend.collect()?;
            }
            WorkerCommand::Time(id) => {
                return Ok(self
                    .table(id)?
                    .1
                    .shard_times()?
                    .first()
                    .map_or(0, |time| time.as_nanos() as u64)
                    .into());
            }
            WorkerCommand::Close(id) => {
                self.loading.remove(id);
                self.tables.remove(id);
            }
            WorkerCommand::Quit => {}
        }
        Ok(Outcome::default())
    }
}
