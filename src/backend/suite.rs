//! The suite that every backend passes: the reference's values after every step.

use super::cpu::CpuDevice;
use crate::engine::backend::{Array, Backend, Batch, Device, Step, input};
use crate::engine::driver::Driver;
use crate::engine::grid::Grid;
use crate::engine::plan::{Plan, RowSelKernel, TreeKernels};
use crate::engine::profile::Profile;
use crate::engine::query::{Accepted, write_input};
use crate::engine::table::{self, LoadedTable};
use crate::protocol::layout::{Layout, Packing};
use crate::protocol::mode::QueryKind;
use crate::protocol::seal::Seal;
use crate::protocol::shape::Shape;
use crate::protocol::wire;
use crate::rlwe::sample::Sampler;
use crate::{Client, Database, Error, Format, Lookup, Preset};
use std::io::Read;

/// A database that fills a given shape, and a batch of lookups from different clients.
pub struct Case {
    pub database: Database,
    pub layout: Layout,
    pub clients: Vec<Client>,
    /// Each lookup's client and index.
    pub lookups: Vec<(usize, u64, Lookup)>,
}

impl Case {
    /// A case with these rows, columns and planes. With `scan`, the slabs are the narrowest
    /// possible.
    pub fn new(preset: Preset, [rows, columns, planes]: [usize; 3], batch: usize) -> Self {
        let width = preset.sizes().widths()[0];
        Self::of(Shape { preset, rows, columns, planes, width }, batch)
    }

    pub fn of(shape: Shape, batch: usize) -> Self {
        let (record_bytes, records) = (shape.cell_bytes(), shape.cells());
        let random = blake3::Hasher::new().finalize_xof().take(records * record_bytes as u64);
        let database = Database::from_reader(random, Format::Records(record_bytes)).unwrap();
        let packing = Packing::Fixed { record_bytes, last_bytes: record_bytes };
        let layout = Layout { version: [1; 32], records, packing, tables: vec![shape] };
        let sampler = &mut Sampler::seeded(shape.rows as u8);
        let clients: Vec<_> =
            (0..batch.min(3)).map(|i| Client::generate(&layout, [i as u8; 32], sampler)).collect();
        let lookup = |query: usize| {
            // The last record comes first, and a query's key slot differs from its place in the
            // batch.
            let (client, index) =
                ((query + 1) % clients.len(), records - 1 - query as u64 * 7919 % records);
            let index = if shape.width > 1 && query == 1 { 0 } else { index };
            (
                client,
                index,
                clients[client].lookup_with(index, [!query as u8; 32], sampler).unwrap(),
            )
        };
        let lookups = (0..batch).map(lookup).collect();
        Self { database, layout, clients, lookups }
    }

    /// Makes every `stride`th lookup a stateless one, from a client of its own.
    pub fn with_stateless(mut self, stride: usize) -> Self {
        let (client, sampler) = (Client::stateless(&self.layout).unwrap(), &mut Sampler::seeded(7));
        for (query, (own, index, lookup)) in self.lookups.iter_mut().enumerate().step_by(stride) {
            *own = self.clients.len();
            *lookup = client.lookup_with(*index, [query as u8; 32], sampler).unwrap();
        }
        self.clients.push(client);
        self
    }

    /// A plan that answers just the kinds of query that the case has.
    pub fn plan(
        &self,
        kernels: Option<TreeKernels>,
        rowsel: RowSelKernel,
        profile: Profile,
    ) -> Plan {
        let has = |kind| self.lookups.iter().any(|(.., it)| QueryKind::of(it.query()) == kind);
        Plan {
            shape: self.layout.tables[0],
            max_batch: self.lookups.len(),
            key_slots: if has(QueryKind::StoredKeys) { self.lookups.len().min(3) } else { 0 },
            key_sharing: None,
            stateless: has(QueryKind::Stateless),
            width_is_named: false,
            kernels,
            rowsel,
            profile,
            grid: Grid::ONE,
            shard: 0,
        }
    }

    fn start(&self, device: Box<dyn Device>, plan: &Plan) -> LoadedTable {
        device.bytes_needed(plan).unwrap();
        let arrangement = self.layout.clone().into();
        let write = self.database.cell_writer(&arrangement, 0);
        LoadedTable::load(device, plan.clone(), usize::MAX, &write).unwrap()
    }

    /// A backend that runs this case one step at a time.
    pub fn stepper<'a>(&'a self, device: Box<dyn Device>, plan: &Plan) -> Stepper {
        let mut backend = self.start(device, plan).backend;
        for (slot, client) in self.clients.iter().enumerate() {
            backend
                .load_keys(slot, &wire::Keys::read(client.keys(), plan.shape.preset).unwrap())
                .unwrap();
        }
        let read = |(client, _, lookup): &'a (usize, u64, Lookup)| {
            let query = wire::Query::read(lookup.query(), &[plan.shape], &self.layout.id());
            Accepted::StoredKeys { key_slot: *client, parts: query.unwrap().parts }
        };
        let queries: Vec<_> = self.lookups.iter().map(read).collect();
        let mut input = vec![0; queries.len() * input::stride(&plan.shape, QueryKind::StoredKeys)];
        write_input(&mut input, 0, &plan.shape, &queries);
        Stepper { backend, input, plan: plan.clone() }
    }

    /// Runs the plan on `device` and on the reference, and compares all that each step writes.
    pub fn check_steps(&self, device: Box<dyn Device>, plan: &Plan) {
        let (mut tested, mut reference) =
            (self.stepper(device, plan), self.stepper(Box::new(CpuDevice), plan));
        let shape = &plan.shape;
        for step in table::steps(plan, stored_keys(plan.max_batch)) {
            let replies = [tested.run(step), reference.run(step)];
            let (array, count) = match step {
                // Every bit of the scan's result shows in RowSel's.
                Step::Scan => continue,
                Step::UnpackQuery => (Array::Leaves, 1),
                Step::ExpandLevel(level, _) => {
                    (Array::Leaves, (2 * level.stride).clamp(1, shape.leaves()))
                }
                Step::CompleteSelectors(_) => (Array::Selectors, 2 * shape.bit_leaves()),
                Step::RowSelect | Step::ScanRowSelect | Step::FoldRound(..) => {
                    (Array::Lanes, shape.lanes())
                }
                Step::Finish => {
                    assert!(replies[0] == replies[1], "the replies differ under {plan:?}");
                    continue;
                }
                other => unreachable!("{other:?} is for stateless queries"),
            };
            for (query, index) in (0..plan.max_batch).flat_map(|q| (0..count).map(move |i| (q, i)))
            {
                // A round's losing columns are never read again, and a backend may have written
                // over them.
                if matches!(step, Step::FoldRound(round, _) if index % shape.columns >= round.stride)
                {
                    continue;
                }
                let same = tested.backend.read(array, query, index)
                    == reference.backend.read(array, query, index);
                assert!(
                    same,
                    "{step:?}: {array:?} {index} of query {query} differs under {plan:?}"
                );
            }
        }
    }

    /// Runs whole batches of these sizes through the driver, two in flight at a time, and decodes
    /// every reply. Returns the replies.
    pub fn check_batches(
        &mut self,
        device: Box<dyn Device>,
        plan: &Plan,
        sizes: &[usize],
    ) -> Vec<Vec<u8>> {
        let mut driver = Driver::new(vec![self.start(device, plan)], &self.layout).unwrap();
        for client in &self.clients[..plan.key_slots] {
            driver.add_keys(client.keys()).unwrap();
        }
        let mut all = Vec::new();
        for pair in sizes.chunks(2) {
            let last = |size: &usize| &self.lookups[self.lookups.len() - size..];
            for lookups in pair.iter().map(last) {
                driver.submit(lookups.iter().map(|(.., lookup)| lookup.query())).unwrap();
            }
            for lookups in pair.iter().map(last) {
                let replies = driver.collect().unwrap().replies;
                assert_eq!(replies.len(), lookups.len());
                for ((client, index, lookup), reply) in lookups.iter().zip(replies) {
                    let reply = reply.unwrap();
                    let record = self.clients[*client].decode(lookup, &reply);
                    assert!(
                        record.ok().as_deref() == self.database.record(*index),
                        "record {index} under {plan:?}"
                    );
                    all.push(reply);
                }
            }
        }
        all
    }
}

/// A batch of this many queries with stored keys.
pub fn stored_keys(queries: usize) -> Batch {
    Batch { kind: QueryKind::StoredKeys, queries }
}

/// A loaded backend with one batch's input, on which a test runs single steps.
pub struct Stepper {
    pub backend: Box<dyn Backend>,
    input: Vec<u32>,
    plan: Plan,
}

impl Stepper {
    /// Returns the batch's download, which holds replies only after `Step::Finish`.
    pub fn run(&mut self, step: Step) -> Vec<u8> {
        // A backend may keep a scan's result only for the batch that made it.
        let rescan = (step == Step::ScanRowSelect).then_some(Step::Scan);
        let steps: Vec<_> = rescan.into_iter().chain([step]).collect();
        let batch = stored_keys(self.plan.max_batch);
        self.backend.prepare(batch, &steps, &self.plan.profile).unwrap();
        self.backend.submit(batch, &self.input).unwrap();
        self.backend.collect().unwrap().bodies.into_owned()
    }
}

/// A function that opens the device under test, anew for each plan.
pub type Open<'a> = &'a dyn Fn() -> Box<dyn Device>;

/// Checks `paper` and `compact` with both kinds of tree kernel, on shapes with byes, unsplit nodes,
/// several planes and no tree at all, with each of the device's RowSel kernels.
pub fn every_step_matches_the_reference(open: Open, profile: &Profile, rowsels: &[RowSelKernel]) {
    let cases = [
        Case::new(Preset::Compact, [5, 3, 2], 3),
        Case::new(Preset::Paper, [3, 2, 1], 2),
        Case::new(Preset::Compact, [1, 1, 1], 1),
    ];
    let mut rowsels = rowsels.iter().cycle();
    for case in &cases {
        for (kernels, rowsel) in [TreeKernels::Stage, TreeKernels::Op].into_iter().zip(&mut rowsels)
        {
            case.check_steps(open(), &case.plan(Some(kernels), *rowsel, profile.clone()));
        }
    }
}

/// Checks rows, lanes and a batch that each end inside a RowSel tile, under every choice of
/// kernels.
pub fn every_plan_gives_the_same_replies(open: Open, profile: &Profile, rowsels: &[RowSelKernel]) {
    let mut case = Case::new(Preset::Compact, [35, 9, 2], 5);
    let sizes = [5, 1, 2];
    let plan = case.plan(None, RowSelKernel::PMajor, profile.clone());
    let expected = case.check_batches(Box::new(CpuDevice), &plan, &sizes);
    // This threshold falls inside both trees.
    let profile = Profile { threshold_bytes: 6 << 20, ..profile.clone() };
    for kernels in [None, Some(TreeKernels::Op), Some(TreeKernels::Stage)] {
        for &rowsel in rowsels {
            let plan = case.plan(kernels, rowsel, profile.clone());
            assert!(case.check_batches(open(), &plan, &sizes) == expected, "under {plan:?}");
        }
    }
}

/// Checks an odd number of slabs, slabs in several planes and columns, and the widest slab. The
/// batches end inside a tile of queries, and ask for the first and the last column.
pub fn every_scan_matches_the_reference(open: Open, profile: &Profile, _: &[RowSelKernel]) {
    let stepped = Case::new(Preset::Scan, [3, 1, 1], 2);
    stepped.check_steps(open(), &stepped.plan(None, RowSelKernel::PMajor, profile.clone()));
    let widest = Shape {
        width: crate::scan::MAX_WIDTH,
        ..Case::new(Preset::Scan, [1, 1, 1], 1).layout.tables[0]
    };
    for (mut case, sizes) in
        [(Case::new(Preset::Scan, [1, 2, 2], 5), &[5, 1][..]), (Case::of(widest, 2), &[2])]
    {
        let plan = case.plan(None, RowSelKernel::PMajor, profile.clone());
        let expected = case.check_batches(Box::new(CpuDevice), &plan, sizes);
        assert!(case.check_batches(open(), &plan, sizes) == expected, "under {plan:?}");
    }
}

#[test]
fn the_reference_decodes_every_cell() {
    for preset in [Preset::Paper, Preset::Compact] {
        for dimensions in [[1, 1, 1], [2, 1, 1], [1, 3, 1], [3, 5, 2]] {
            let cells = dimensions[0] * dimensions[1];
            let mut case = Case::new(preset, dimensions, cells);
            let plan = case.plan(None, RowSelKernel::PMajor, CpuDevice.profile());
            assert_eq!(case.check_batches(Box::new(CpuDevice), &plan, &[cells]).len(), cells);
        }
    }
}

#[test]
fn a_sealed_cell_that_lacks_its_line_counts_as_a_failed_checksum() {
    // One line, then a length that runs past the cell, under a valid checksum.
    let case = Case::new(Preset::Compact, [1, 1, 1], 1);
    let layout = Layout {
        records: 2,
        packing: Packing::Lines { cells: 1, length_bytes: 2 },
        ..case.layout.clone()
    };
    let plan = case.plan(None, RowSelKernel::PMajor, CpuDevice.profile());
    let forge = |_, _, out: &mut [u8]| {
        out[..5].copy_from_slice(b"\x01\0a\xff\xff");
        Seal::new(&layout.to_bytes(), 0).close(0, 0, out);
    };
    let table = LoadedTable::load(Box::new(CpuDevice), plan, usize::MAX, &forge).unwrap();
    let mut driver = Driver::new(vec![table], &layout).unwrap();
    let mut client = Client::new(&layout).unwrap();
    driver.add_keys(client.keys()).unwrap();
    let mut fetch = |index| {
        let lookup = client.lookup(index)?;
        driver.submit([lookup.query()].into_iter())?;
        client.decode(&lookup, &driver.collect()?.replies.remove(0)?)
    };
    assert_eq!(fetch(0).unwrap(), b"a");
    assert!(matches!(fetch(1), Err(Error::Checksum)));
    assert!(matches!(fetch(0), Err(Error::SecretDiscarded)));
}
