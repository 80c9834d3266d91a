//! The suite for tables that share key slots, which every backend passes.

use super::cpu::CpuDevice;
use super::grid::GridDevice;
use super::grid::tests::repeated;
use crate::engine::backend::{Device, IN_FLIGHT};
use crate::engine::driver::Driver;
use crate::engine::grid::{Expansion, Grid};
use crate::engine::plan::{CIPHERTEXT_BYTES, Plan, RowSelKernel};
use crate::engine::profile::Profile;
use crate::engine::shared_keys;
use crate::engine::table::{self, LoadedTable};
use crate::protocol::wire;
use crate::{BackendKind, Options, PlanReport, Server, Sharding};
use crate::{Client, Database, Error, Format, Keying, Layout, Preset, Result};

/// The number of key slots, and of queries in a batch.
const BATCH: usize = 2;
const SHARDS: Grid = Grid { columns: 2, split: true, ..Grid::ONE };
const COPIES: Grid = Grid { copies: 2, ..Grid::ONE };
/// The grids of the table that owns the key slots and of the other one, as the planner pairs them.
pub const GRIDS: [[Grid; 2]; 4] =
    [[SHARDS, SHARDS], [SHARDS, Grid::ONE], [COPIES, COPIES], [COPIES, Grid::ONE]];

/// A keyed database with two tables.
struct TwoTables {
    database: Database,
    layout: Layout,
}

impl TwoTables {
    /// Table 0 is padded to at least these rows and columns, and table 1 to two columns.
    fn new(preset: Preset, least: [usize; 2]) -> Self {
        // The long value is too wide for the table that the many short ones fill.
        let (short, long_bytes) = (0..20_000, 3 * preset.payload_bytes() / 2);
        let short: String = short.map(|key| format!("{key},0{key}\n")).collect();
        let input = format!("k,v\n{short}long,{}\n", "x".repeat(long_bytes));
        let keying = Keying { values: vec!["v".into()], ..Keying::by("k") };
        let database = Database::from_reader(input.as_bytes(), Format::Keyed(keying)).unwrap();
        let mut layout = database.layout(Some(preset)).unwrap();
        assert_eq!(layout.tables.len(), 2);
        for (shape, [rows, columns]) in layout.tables.iter_mut().zip([least, [1, 2]]) {
            (shape.rows, shape.columns) = (shape.rows.max(rows), shape.columns.max(columns));
        }
        Self { database, layout }
    }

    /// `grids` has the owner's grid first.
    fn plans(&self, profile: &Profile, owner: usize, grids: [Grid; 2]) -> Vec<Plan> {
        let plan = |table: usize| Plan {
            shape: self.layout.tables[table],
            max_batch: BATCH,
            key_slots: BATCH,
            key_sharing: None,
            stateless: false,
            width_is_named: false,
            kernels: None,
            rowsel: RowSelKernel::PMajor,
            profile: profile.clone(),
            grid: grids[usize::from(table != owner)],
            shard: 0,
        };
        let mut plans = vec![plan(0), plan(1)];
        shared_keys::share(&mut plans, owner);
        plans
    }

    fn load(&self, device: Box<dyn Device>, table: usize, plan: Plan) -> Result<LoadedTable> {
        let mut arrangement = (*self.database.arrangement(Some(plan.shape.preset))?).clone();
        arrangement.layout = self.layout.clone();
        LoadedTable::load(device, plan, usize::MAX, &self.database.cell_writer(&arrangement, table))
    }

    /// Runs batches whose clients all differ from those of the batch before, which is still in
    /// flight when their evaluation keys are replaced. Every reply is decoded.
    fn check_batches(&self, driver: &mut Driver, clients: &mut [Client], batches: usize) {
        let lookup = |query: usize| {
            let (client, key) = (query % clients.len(), ["long", "7", "absent"][query % 3]);
            (client, key, clients[client].lookup_key(key).unwrap())
        };
        let lookups: Vec<_> = (0..batches * BATCH).map(lookup).collect();
        // Hashing and checking keys between batches would give a GPU the time to fall idle.
        let messages = clients.iter().map(Client::keys);
        let read = |keys| (wire::id(keys), wire::Keys::read(keys, self.layout.preset()).unwrap());
        let keys: Vec<_> = messages.map(read).collect();
        let mut replies = Vec::new();
        for (number, batch) in lookups.chunks(BATCH).enumerate() {
            for (id, keys) in batch.iter().map(|(client, ..)| &keys[*client]) {
                driver.hold_keys(*id, keys).unwrap();
            }
            if number >= IN_FLIGHT {
                replies.extend(driver.collect().unwrap().replies);
            }
            driver.submit(batch.iter().map(|(.., lookup)| lookup.query())).unwrap();
        }
        while !driver.is_idle() {
            replies.extend(driver.collect().unwrap().replies);
        }
        assert_eq!(replies.len(), lookups.len());
        let plans: Vec<_> = driver.tables.iter().map(|table| &table.plan).collect();
        for (query, ((client, key, lookup), reply)) in lookups.iter().zip(replies).enumerate() {
            // Decoding checks a cell of every table, wherever the key lies.
            let rows = clients[*client].decode_rows(lookup, &reply.unwrap());
            assert!(rows.ok() == self.database.rows(key).ok(), "query {query} under {plans:?}");
        }
    }
}

/// Checks that keys can be replaced between batches in flight, on each pair of `grids`. Table 0 is
/// padded to the rows and columns in `slow`, and is in turn the owner and the borrower.
///
/// A server finds its device anew for each table. So `handles` has the owner's handle to the device,
/// and then the borrower's.
pub fn keys_change_between_batches<M: GridDevice>(
    handles: [&M; 2],
    profile: &Profile,
    preset: Preset,
    slow: [usize; 2],
    grids: &[[Grid; 2]],
    batches: usize,
) {
    let tables = TwoTables::new(preset, slow);
    let layout = &tables.layout;
    // With an odd number of clients, each comes back to another key slot.
    let mut clients: Vec<_> = (0..2 * BATCH + 1).map(|_| Client::new(layout).unwrap()).collect();
    for (&grids, owner) in grids.iter().flat_map(|grids| [(grids, 0), (grids, 1)]) {
        let plans = tables.plans(profile, owner, grids);
        let devices = |plan: &Plan| repeated(handles[usize::from(plan.borrows_keys())], grids[0]);
        let borrower = &plans[1 - owner];
        let alone = Plan { key_sharing: None, ..borrower.clone() };
        let [with_keys, without] =
            [&alone, borrower].map(|it| devices(it).bytes_needed(it).unwrap());
        let copies = (alone.grid.shards() * alone.grid.copies) as u64;
        assert!(with_keys >= without + copies * alone.own_key_bytes(), "{borrower:?}");

        let loaded = table::load_all(plans, |table, plan| tables.load(devices(&plan), table, plan));
        let mut driver = Driver::new(loaded.unwrap(), layout).unwrap();
        tables.check_batches(&mut driver, &mut clients, batches);
    }
}

#[test]
fn tables_on_the_cpu_share_keys() {
    let (profile, grids) = (CpuDevice.profile(), [[Grid::ONE; 2]]);
    keys_change_between_batches([&CpuDevice; 2], &profile, Preset::Compact, [1, 2], &grids, 3);
}

#[test]
fn tables_on_every_grid_share_keys() {
    let profile = CpuDevice.profile();
    keys_change_between_batches([&CpuDevice; 2], &profile, Preset::Compact, [1, 2], &GRIDS, 2);
}

#[test]
fn a_server_counts_the_keys_once_on_each_device() {
    let TwoTables { database, .. } = TwoTables::new(Preset::Compact, [1, 1]);
    let slot_bytes = Preset::Compact.key_ciphertexts() as u64 * CIPHERTEXT_BYTES;
    // One device, two grids, and whole copies. Each grid's expansion is named: otherwise a timing
    // of the link chooses it, and two plans could differ in more than their key slots.
    for (devices, shards, expansion) in [
        (1, (1, 1), None),
        (2, (1, 2), Some(Expansion::Split)),
        (2, (1, 2), Some(Expansion::Repeated)),
        (2, (1, 1), None),
    ] {
        let options = |key_slots| Options {
            backend: Some(BackendKind::Cpu),
            preset: Some(Preset::Compact),
            max_batch: Some(BATCH),
            key_slots: Some(key_slots),
            profile: Some(CpuDevice.profile()),
            sharding: Sharding {
                devices: vec![0; devices],
                shards: Some(shards),
                expansion,
                ..Sharding::default()
            },
            ..Options::default()
        };
        let mut server = Server::load(&database, &options(BATCH)).unwrap();
        let (report, larger) =
            (server.report(), Server::plan(&database, &options(BATCH + 1)).unwrap());
        assert_eq!(larger.device_bytes - report.device_bytes, devices as u64 * slot_bytes);
        let on_shards = |report: &PlanReport| -> Vec<u64> {
            report.grid.iter().flat_map(|grid| &grid.shards).map(|it| it.device_bytes).collect()
        };
        let expected: Vec<_> = on_shards(report).iter().map(|bytes| bytes + slot_bytes).collect();
        assert_eq!(on_shards(&larger), expected);

        let mut client = Client::new(server.layout()).unwrap();
        server.add_keys(client.keys()).unwrap();
        let lookup = client.lookup_key("long").unwrap();
        for reply in server.answer(&[lookup.query(); BATCH]).unwrap().replies {
            let rows = client.decode_rows(&lookup, &reply.unwrap());
            assert!(rows.unwrap() == database.rows("long").unwrap());
        }
    }
}

#[test]
fn a_table_borrows_only_from_a_live_owner_of_its_own_load() {
    let tables = TwoTables::new(Preset::Compact, [1, 1]);
    let [plans, others] = [(); 2].map(|()| tables.plans(&CpuDevice.profile(), 0, [Grid::ONE; 2]));
    let load = |plans: &[Plan], table: usize| {
        tables.load(Box::new(CpuDevice), table, plans[table].clone())
    };
    let is_refused =
        |plans| matches!(load(plans, 1), Err(Error::Device(text)) if text.contains("owns"));
    let owner = load(&plans, 0).unwrap();
    assert!(load(&plans, 1).is_ok() && is_refused(&others));
    drop(owner);
    assert!(is_refused(&plans));
}
