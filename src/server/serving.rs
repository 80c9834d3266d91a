//! What the HTTP service needs of a server, beyond the public API.

use super::fit::{self, Candidate, Fit};
use super::host_need::HostNeed;
use super::{Options, Server};
use crate::backend::{BackendKind, ChosenDevice, host_bytes_free};
use crate::engine::plan::Plan;
use crate::engine::query::CheckedQuery;
use crate::protocol::wire;
use crate::{Database, Error, Mode, Result};

/// The most key slots that a GPU gets by default. They take about 7 GB.
const GPU_KEY_SLOTS: usize = 1024;
/// The most key slots that the CPU or a software adapter gets by default. They take about 0.4 GB of
/// the host's memory.
const SOFTWARE_KEY_SLOTS: usize = 64;

/// Device memory that a load must count on, apart from what is free.
#[derive(Clone, Copy, Default)]
pub struct OtherMemory {
    /// Free bytes to leave for the databases that load later.
    pub reserved: u64,
    /// The bytes of the version that this load replaces. Nothing is given up for lack of them: a
    /// load that needs them is refused, and the caller can then unload that version.
    pub replaced: u64,
}

impl Server {
    /// Loads with a key slot for each query of a batch, at least, unless the mode is stateless.
    /// Unless told how many, it adds key slots from a quarter of the memory that is left after the
    /// database and the reserved bytes.
    pub(crate) fn load_to_serve(
        select: &dyn Fn() -> Result<ChosenDevice>,
        database: &Database,
        options: &Options,
        OtherMemory { reserved, replaced }: OtherMemory,
    ) -> Result<Self> {
        Self::load_best(select, database, &|chosen, most_bytes| {
            let budget = match chosen.info.free_bytes {
                Some(free) => (free + replaced).saturating_sub(reserved),
                None if replaced > 0 => u64::MAX,
                None => most_bytes,
            };
            let mut candidate =
                fit_to_serve(database, options, chosen)?.best_or_smallest(budget)?;
            let options = &mut candidate.options;
            if options.mode != Mode::Stateless && options.key_slots.is_none() {
                let plans = options.plans(&options.layout(database)?, chosen)?;
                options.max_batch = Some(plans[0].max_batch);
                options.key_slots = Some(affordable_key_slots(&plans, chosen, reserved)?);
            }
            Ok(candidate)
        })
    }

    /// Brings checked evaluation keys onto the device, and tells whether they were there already.
    pub(crate) fn hold_keys(&mut self, id: wire::Id, keys: &wire::Keys) -> Result<bool> {
        let held = self.driver.key_slots.holds(&id);
        self.driver.hold_keys(id, keys).map(|()| held)
    }

    /// The device memory that dropping this server is sure to free. The CPU takes that of its key
    /// slots and batches only as they are used.
    pub(crate) fn bytes_held(&self) -> u64 {
        match self.report.device.backend {
            BackendKind::Cpu => self
                .driver
                .tables
                .iter()
                .map(|it| it.plan.scheme().table_bytes(&it.plan.shape))
                .sum(),
            _ => self.report.device_bytes,
        }
    }

    /// Like `submit`, for queries that need no further check.
    pub(crate) fn submit_checked<'a>(
        &mut self,
        queries: impl Iterator<Item = CheckedQuery<&'a [u8]>>,
    ) -> Result<()> {
        self.driver.submit_checked(queries.map(Ok).collect())
    }

    /// Takes the end that all stateless replies share. Later replies come without it.
    pub(crate) fn take_shared_reply_end(&mut self) -> Vec<u8> {
        self.driver.take_shared_reply_end()
    }

    pub(crate) fn works_in_submit(&self) -> bool {
        self.driver.tables.iter().any(|table| table.backend.works_in_submit())
    }

    pub(crate) fn key_slots(&self) -> usize {
        self.driver.plan().key_slots
    }

    pub(crate) fn keys_held(&self) -> usize {
        self.driver.key_slots.taken()
    }
}

/// Keeps a CUDA card's context, so that each load until it is dropped need not create one.
pub struct WarmCard {
    #[cfg(feature = "cuda")]
    _card: Option<crate::backend::CudaDevice>,
}

/// Runs `work`, such as checking a database's file, while another thread opens the CUDA card and
/// compiles the kernels that these options are likely to need. A machine's first load then finds
/// them in the cache.
#[cfg(feature = "cuda")]
pub fn warm_up_during<T>(options: &Options, work: impl FnOnce() -> T) -> (T, WarmCard) {
    std::thread::scope(|scope| {
        let may_use_cuda = options.backend.is_none_or(|kind| kind == BackendKind::Cuda);
        let spawn = || std::thread::Builder::new().spawn_scoped(scope, || warm_up(options));
        let (thread, outcome) = (may_use_cuda.then(spawn), work());
        // The load meets any error again, and reports it.
        (outcome, WarmCard { _card: thread.and_then(|thread| thread.ok()?.join().ok()?.ok()) })
    })
}

#[cfg(not(feature = "cuda"))]
pub fn warm_up_during<T>(_: &Options, work: impl FnOnce() -> T) -> (T, WarmCard) {
    (work(), WarmCard {})
}

/// Before a file is read its preset is not known. Nearly every database takes `scan`, and most of
/// that preset's kernels serve `compact` too.
#[cfg(feature = "cuda")]
fn warm_up(options: &Options) -> Result<crate::backend::CudaDevice> {
    use crate::backend::{cuda_cards, grid};

    let number = options.sharding.devices.first().copied().unwrap_or(0);
    let card = grid::device_by_number(BackendKind::Cuda, &cuda_cards()?, number)?;
    let profile = options.profile_for(BackendKind::Cuda, &card)?;
    let preset = options.preset().unwrap_or(crate::Preset::Scan);
    card.warm_up(preset, options.mode != crate::Mode::Stateless, &profile).map(|()| card)
}

/// The device memory to set aside for each of these databases, so that all of them fit.
pub fn memory_shares(
    chosen: &ChosenDevice,
    databases: &[&Database],
    options: &Options,
) -> Result<Vec<u64>> {
    let free = chosen.info.free_bytes.unwrap_or(u64::MAX);
    let candidate_bytes = |budget| -> Result<Vec<Vec<u64>>> {
        let of_one = |&database| {
            let candidates = fit_to_serve(database, options, chosen)?.candidates(budget)?;
            Ok(candidates.iter().map(Candidate::kept_bytes).collect())
        };
        databases.iter().map(of_one).collect()
    };
    // Planning every candidate is slow for a large keyed database, and seldom needed.
    let best = candidate_bytes(u64::MAX)?.concat();
    Ok(if best.iter().sum::<u64>() <= free {
        best
    } else {
        fit::shares(&candidate_bytes(0)?, free)
    })
}

/// Keeps the batch within the key slots, since each of its queries may be from another client.
fn fit_to_serve<'a>(
    database: &'a Database,
    options: &'a Options,
    chosen: &'a ChosenDevice,
) -> Result<Fit<'a>> {
    // A count of 0 is left for the plan to refuse.
    let key_slots = options.key_slots.filter(|&slots| slots > 0 && options.mode != Mode::Stateless);
    match options.max_batch.zip(key_slots) {
        Some((batch, slots)) if slots < batch => Err(Error::Usage(format!(
            "a batch of {batch} needs as many clients' evaluation keys on the device, and there is \
             room for {slots}; raise --gpu-keys or lower --max-batch"
        ))),
        _ => Ok(Fit { database, options, chosen, batch_limit: key_slots }),
    }
}

/// The most key slots, among the powers of two up to the default limit, that fit in a quarter of
/// the spare memory, and whose load takes at most half of the host's. It is never fewer than the
/// plans have.
fn affordable_key_slots(plans: &[Plan], chosen: &ChosenDevice, reserved: u64) -> Result<usize> {
    let fewest = plans[0].key_slots;
    let Some(free) = chosen.info.free_bytes else { return Ok(fewest) };
    let with = |key_slots| -> Vec<_> {
        plans.iter().map(|plan| Plan { key_slots, ..plan.clone() }).collect()
    };
    let host_need = |key_slots| HostNeed::of(&with(key_slots), &*chosen.device);
    let needed = |key_slots| -> Result<u64> {
        let kept = with(key_slots).into_iter().map(|plan| chosen.device.bytes_needed(&plan));
        Ok(kept.sum::<Result<u64>>()? + host_need(key_slots).on_device())
    };
    let (least, host_budget) = (needed(fewest)?, host_bytes_free().unwrap_or(u64::MAX) / 2);
    let budget = least + free.saturating_sub(least + reserved) / 4;
    let most = if chosen.info.hardware { GPU_KEY_SLOTS } else { SOFTWARE_KEY_SLOTS };
    let fits = |&key_slots: &usize| {
        needed(key_slots).is_ok_and(|needed| needed <= budget)
            && host_need(key_slots).least() <= host_budget
    };
    let halves = std::iter::successors(Some(most), |slots| Some(slots / 2));
    Ok(halves.take_while(|&slots| slots > fewest).find(fits).unwrap_or(fewest))
}
