//! One table on a device: loading it, and the steps that its batches run.

use super::backend::{Backend, Batch, Device, Step};
use super::plan::Plan;
use super::scheme::stateless;
use super::shared_keys;
use super::table_source::{TableSource, WriteTableCell};
use crate::Result;
use crate::protocol::mode::QueryKind;
use crate::scan::tiles;
use std::sync::OnceLock;

/// The steps that answer a batch.
pub fn steps(plan: &Plan, batch: Batch) -> Vec<Step> {
    let steps = match batch.kind {
        QueryKind::StoredKeys => plan.scheme().steps(&plan.shape),
        QueryKind::Stateless => stateless::steps(&plan.shape),
    };
    steps.into_iter().map(|step| step.with_kernels_for(plan, batch.queries)).collect()
}

/// Calls `load` with each table's number and plan, and returns the tables in order. The owner of
/// the key slots is loaded first, since the others borrow from it.
pub fn load_all(
    plans: Vec<Plan>,
    mut load: impl FnMut(usize, Plan) -> Result<LoadedTable>,
) -> Result<Vec<LoadedTable>> {
    let owner = shared_keys::owner(&plans);
    let mut others: Vec<_> = plans.into_iter().enumerate().collect();
    let first = load(owner, others.remove(owner).1)?;
    let others = others.into_iter().map(|(table, plan)| load(table, plan));
    let mut tables: Vec<_> = others.collect::<Result<_>>()?;
    tables.insert(owner, first);
    Ok(tables)
}

/// One table on a device.
pub struct LoadedTable {
    pub backend: Box<dyn Backend>,
    pub plan: Plan,
    /// The part of a stateless reply that is the same for every query.
    pub constant_reply: Vec<u8>,
}

impl LoadedTable {
    /// `write_cell` makes the table's cells, on at most `threads` threads.
    pub fn load(
        device: Box<dyn Device>,
        plan: Plan,
        threads: usize,
        write_cell: WriteTableCell,
    ) -> Result<Self> {
        let source = TableSource::new(&plan.shape, write_cell).with_threads(threads);
        Self::load_from(device, plan, source)
    }

    pub fn load_from(device: Box<dyn Device>, plan: Plan, source: TableSource) -> Result<Self> {
        // Stateless replies need every slab's `a`, whichever shard holds the slab.
        let a_halves =
            vec![OnceLock::new(); if plan.stateless { plan.shape.elements() } else { 0 }];
        let keep_a = |element: usize, end: &[u8]| {
            if let Some(a) = a_halves.get(element) {
                a.get_or_init(|| tiles::a_halves(end).collect());
            }
        };
        let mut backend = device.start(&plan, source.reporting_to(&keep_a))?;
        let a_halves = a_halves.into_iter().map(OnceLock::into_inner);
        let a_halves: Vec<_> = a_halves.map(|a| a.expect("a device loads every slab")).collect();
        let constant_reply = stateless::load(&plan.shape, &a_halves, &mut *backend)?;
        Ok(Self { backend, plan, constant_reply })
    }

    /// Makes such batches follow the plan as it now stands.
    pub fn prepare(&mut self, batch: Batch) -> Result<()> {
        self.backend.prepare(batch, &steps(&self.plan, batch), &self.plan.profile)
    }
}
