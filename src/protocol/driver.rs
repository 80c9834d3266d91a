//! The one driver: it checks messages, orders the steps, and runs them on any backend.

use super::backend::{Backend, IN_FLIGHT, Phases, Step, input};
use super::layout::Layout;
use super::plan::{Plan, working_set};
use super::wire;
use crate::rlwe::mask::Seed;
use crate::{Error, Result};
use std::collections::{HashMap, VecDeque};

/// What became of one batch.
#[derive(Debug)]
#[non_exhaustive]
pub struct Answers {
    /// For each query in order, its reply or the reason why it was refused.
    pub replies: Vec<Result<Vec<u8>>>,
    /// Where the device's time went.
    pub phases: Phases,
}

/// The steps that answer a batch of this size.
pub fn steps(plan: &Plan, batch: usize) -> Vec<Step> {
    let shape = &plan.shape;
    let kernels = |nodes, digits| plan.kernels_for(working_set(nodes, batch, digits));
    let mut steps = vec![Step::UnpackQuery];
    for level in shape.levels() {
        steps.push(Step::ExpandLevel(level, kernels(level.nodes, plan.expand_digits())));
    }
    if shape.folds() > 0 {
        steps.push(Step::CompleteSelectors(kernels(shape.bit_slots(), plan.expand_digits())));
    }
    steps.push(Step::RowSelect);
    for round in shape.rounds() {
        steps.push(Step::FoldRound(round, kernels(shape.planes * round.pairs, plan.fold_digits())));
    }
    steps.push(Step::Finish);
    steps
}

/// Appends one query to a batch's upload.
pub fn append_input(words: &mut Vec<u32>, plan: &Plan, key_slot: usize, query: &wire::Query) {
    let start = words.len();
    words.resize(start + input::stride(&plan.shape), 0);
    let words = &mut words[start..];
    words[input::KEY_SLOT] = key_slot as u32;
    for (at, bytes) in [(input::SEED, &query.seed[..]), (input::BODY, query.body)] {
        bytemuck::cast_slice_mut(&mut words[at..])[..bytes.len()].copy_from_slice(bytes);
    }
}

struct KeySlot {
    slot: usize,
    last_use: u64,
}

pub struct Driver {
    pub backend: Box<dyn Backend>,
    pub plan: Plan,
    layout_id: wire::Id,
    keys: HashMap<wire::Id, KeySlot>,
    /// Counts uses of keys.
    clock: u64,
    /// For each batch in flight, each query's seed or its refusal.
    in_flight: VecDeque<Vec<Result<Seed>>>,
}

impl Driver {
    pub fn new(backend: Box<dyn Backend>, plan: Plan, layout: &Layout) -> Result<Self> {
        let (keys, in_flight) = Default::default();
        let mut driver = Self { backend, plan, layout_id: layout.id(), keys, clock: 0, in_flight };
        for batch in 1..=driver.plan.max_batch {
            driver.prepare(batch)?;
        }
        Ok(driver)
    }

    /// Makes batches of this size follow the plan as it now stands.
    pub fn prepare(&mut self, batch: usize) -> Result<()> {
        self.backend.prepare(batch, &steps(&self.plan, batch), &self.plan.profile)
    }

    pub fn add_keys(&mut self, message: &[u8]) -> Result<()> {
        let keys = wire::Keys::read(message, self.plan.shape.preset)?;
        self.hold_keys(wire::id(message), &keys)
    }

    /// Makes sure that checked keys with this id are on the device, and marks them as just used.
    pub fn hold_keys(&mut self, id: wire::Id, keys: &wire::Keys) -> Result<()> {
        if self.use_keys(&id).is_ok() {
            return Ok(());
        }
        let full = self.keys.len() == self.plan.key_slots;
        let oldest = self.keys.iter().min_by_key(|(_, held)| held.last_use).filter(|_| full);
        let (evicted, slot) = oldest.map_or((id, self.keys.len()), |(id, held)| (*id, held.slot));
        self.backend.load_keys(slot, keys)?;
        self.keys.remove(&evicted);
        self.keys.insert(id, KeySlot { slot, last_use: self.clock });
        Ok(())
    }

    #[cfg(feature = "service")]
    pub fn holds_keys(&self, id: &wire::Id) -> bool {
        self.keys.contains_key(id)
    }

    fn use_keys(&mut self, id: &wire::Id) -> Result<usize> {
        self.clock += 1;
        let held = self.keys.get_mut(id).ok_or(Error::UnknownKeys)?;
        held.last_use = self.clock;
        Ok(held.slot)
    }

    pub fn is_idle(&self) -> bool {
        self.in_flight.is_empty()
    }

    pub fn submit<'a>(&mut self, queries: impl ExactSizeIterator<Item = &'a [u8]>) -> Result<()> {
        if queries.len() > self.plan.max_batch {
            let (found, most) = (queries.len(), self.plan.max_batch);
            return Err(Error::Usage(format!(
                "a batch of {found} is past this server's limit of {most}"
            )));
        }
        if self.in_flight.len() == IN_FLIGHT {
            return Err(Error::Usage(format!(
                "{IN_FLIGHT} batches are in flight; collect one first"
            )));
        }
        let mut words = Vec::with_capacity(queries.len() * input::stride(&self.plan.shape));
        let accept = |message| {
            let query = wire::Query::read(message, &self.plan.shape, &self.layout_id)?;
            let key_slot = self.use_keys(&query.keys)?;
            append_input(&mut words, &self.plan, key_slot, &query);
            Ok(query.seed)
        };
        let seeds: Vec<Result<Seed>> = queries.map(accept).collect();
        let accepted = seeds.iter().flatten().count();
        if accepted > 0 {
            self.backend.submit(accepted, &words)?;
        }
        self.in_flight.push_back(seeds);
        Ok(())
    }

    pub fn collect(&mut self) -> Result<Answers> {
        let seeds = self.in_flight.pop_front();
        let seeds =
            seeds.ok_or_else(|| Error::Usage("no batch is in flight; submit one first".into()))?;
        let output = seeds.iter().any(Result::is_ok).then(|| self.backend.collect()).transpose()?;
        let (bodies, phases) =
            output.map(|output| (output.bodies, output.phases)).unwrap_or_default();
        let shape = &self.plan.shape;
        let mut bodies = bodies.chunks_exact(wire::Reply::body_bytes(shape));
        let reply = |seed: Result<Seed>| {
            let seed = seed?;
            let body = bodies.next().ok_or_else(|| Error::Device("a reply is missing".into()))?;
            Ok(wire::Reply { seed, body }.write(shape, &self.layout_id))
        };
        Ok(Answers { replies: seeds.into_iter().map(reply).collect(), phases })
    }
}
