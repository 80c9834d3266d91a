//! The server: a database on a device, answering batches.

mod cards;
mod fit;
mod host_need;
mod progress;
mod report;
mod saved;
#[cfg(feature = "service")]
mod serving;
mod tune;

pub use cards::{CardFit, fit_cards};
pub use progress::Progress;
pub use report::{PlanReport, TreeLevel};
#[cfg(feature = "service")]
pub(crate) use serving::{OtherMemory, memory_shares, warm_up_during};
pub use tune::{Tuning, tune};

use crate::backend::grid::{self, Sharding};
use crate::backend::{BackendKind, ChosenDevice};
use crate::database::LayoutSource;
use crate::engine::backend::{Ceilings, Device};
use crate::engine::driver::{Answers, Driver};
use crate::engine::grid::{Grid, GridReport};
use crate::engine::plan::{MAX_BATCH, Plan, RowSelKernel, TreeKernels};
use crate::engine::profile::Profile;
use crate::engine::shared_keys;
use crate::engine::table::{self, LoadedTable};
use crate::{Database, Error, Layout, Mode, Preset, RecordSizes, Result};
use fit::{Candidate, Fit};
use std::fmt;
use std::time::Duration;

/// The most clients whose evaluation keys a device may hold.
const MAX_KEY_SLOTS: usize = 1 << 16;

/// How a [`Server`] runs. A field that is `None` is chosen automatically.
///
/// Where the defaults do not fit the device, the server halves the batch, then gives up stateless
/// queries, and then takes the preset `compact`. It never changes a field that is set, or a mode
/// other than [`Mode::Auto`]. [`PlanReport::given_up`] tells what it did.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// The backend. By default CUDA, then a hardware wgpu adapter, then the CPU.
    pub backend: Option<BackendKind>,
    /// The preset. By default the one that costs a new visitor the least traffic, or `scan` if
    /// `mode` or `width` needs it.
    pub preset: Option<Preset>,
    /// The kinds of query to answer. By default both, where the layout allows stateless lookups.
    /// A [`Mode::Stateless`] server takes no memory for evaluation keys.
    pub mode: Mode,
    /// With `scan`, the cells in a slab: a multiple of 2,048, up to 24,576. A smaller width makes
    /// queries smaller and the server slower. By default the fastest.
    pub width: Option<usize>,
    /// The most queries in a batch, up to [`MAX_BATCH`]. By default the profile's.
    pub max_batch: Option<usize>,
    /// Clients whose evaluation keys stay on the device. By default as many as `max_batch`.
    pub key_slots: Option<usize>,
    /// The kernels of ExpandQuery and ColTor. By default chosen for each level of each tree.
    pub kernels: Option<TreeKernels>,
    /// RowSel's kernel. By default chosen from `max_batch`. The preset `scan` has one kernel, and
    /// ignores it.
    pub rowsel: Option<RowSelKernel>,
    /// The device's limits and tuning. By default its saved profile, or one that follows from its
    /// sizes.
    pub profile: Option<Profile>,
    /// Whether to keep the defaults even where they do not fit the device. A load is then refused,
    /// and a plan does not depend on how much memory is free.
    pub keep_defaults: bool,
    /// The devices to use. By default the backend's first device alone.
    pub sharding: Sharding,
    /// Receives the progress of the preprocessing that `scan` needs at load.
    pub progress: Option<Progress>,
}

impl Options {
    /// The preset that is named, or that another option needs.
    fn preset(&self) -> Option<Preset> {
        let needs_scan = self.mode == Mode::Stateless || self.width.is_some();
        self.preset.or(needs_scan.then_some(Preset::Scan))
    }

    /// The database's layout on one device.
    fn layout(&self, database: &dyn LayoutSource) -> Result<Layout> {
        let layout = database.layout(self.preset())?;
        self.width.map_or(Ok(layout.clone()), |width| layout.with_width(width))
    }

    /// The profile that is named, or else the device's saved or built-in one.
    fn profile(&self, chosen: &ChosenDevice) -> Result<Profile> {
        self.profile_for(chosen.info.backend, &*chosen.device)
    }

    fn profile_for(&self, backend: BackendKind, device: &dyn Device) -> Result<Profile> {
        let profile = match &self.profile {
            Some(profile) => profile.clone(),
            None => saved::load(backend, &device.name())?.unwrap_or_else(|| device.profile()),
        };
        profile.check().map(|()| profile)
    }

    /// One plan for each table.
    fn plans(&self, layout: &Layout, chosen: &ChosenDevice) -> Result<Vec<Plan>> {
        let (device, profile) = (&chosen.device, self.profile(chosen)?);
        let max_batch = self.max_batch.unwrap_or(layout.preset().server().default_batch(&profile));
        let key_slots = self.key_slots.unwrap_or(max_batch);
        for (what, value, most) in [
            ("batch size", max_batch, MAX_BATCH),
            ("number of key slots", key_slots, MAX_KEY_SLOTS),
        ] {
            if !(1..=most).contains(&value) {
                return Err(Error::Usage(format!(
                    "the {what} is {value}, and must be from 1 to {most}"
                )));
            }
        }
        if self.mode == Mode::Stateless && !layout.allows_stateless() {
            return Err(Error::Usage(format!(
                "this layout (preset {}) allows no stateless lookups; use preset scan at its \
                 default width, or another mode",
                layout.preset()
            )));
        }
        let rowsel = self.rowsel.unwrap_or(RowSelKernel::for_batch(max_batch, device.best_gemm()));
        let plan = |&shape| Plan {
            shape,
            max_batch,
            key_slots: if self.mode == Mode::Stateless { 0 } else { key_slots },
            key_sharing: None,
            stateless: self.mode != Mode::StoredKeys && layout.allows_stateless(),
            width_is_named: self.width.is_some(),
            kernels: self.kernels,
            rowsel,
            profile: profile.clone(),
            grid: Grid::ONE,
            shard: 0,
        };
        let mut plans: Vec<_> = layout.tables.iter().map(plan).collect();
        let largest = shared_keys::largest_table(&plans);
        shared_keys::share(&mut plans, largest);
        device.plan_grids(&mut plans, self.max_batch.or(self.key_slots).is_none())?;
        Ok(plans)
    }
}

/// A database loaded on a device. It answers batches of queries from any mix of clients.
pub struct Server {
    driver: Driver,
    report: PlanReport,
}

impl Server {
    /// What [`load`](Self::load) would do, without loading anything. If nothing fits the device,
    /// it is the plan with nothing given up.
    pub fn plan(database: &Database, options: &Options) -> Result<PlanReport> {
        Self::plan_for(database, options)
    }

    /// What [`plan`](Self::plan) is likely to give for a database with records of these sizes.
    pub fn estimate(sizes: &RecordSizes, options: &Options) -> Result<PlanReport> {
        Self::plan_for(sizes, options)
    }

    fn plan_for(database: &dyn LayoutSource, options: &Options) -> Result<PlanReport> {
        let chosen = grid::select(options.backend, &options.sharding)?;
        let fit = Fit { database, options, chosen: &chosen, batch_limit: None };
        Ok(fit.best_or_first(chosen.info.free_bytes.unwrap_or(u64::MAX))?.report)
    }

    /// Lays the database out on a device. All device memory is taken here, and a database or
    /// batch that does not fit the device, or the host's limits, is refused before anything is loaded.
    pub fn load(database: &Database, options: &Options) -> Result<Self> {
        let select = || grid::select(options.backend, &options.sharding);
        Self::load_best(&select, database, &|chosen, most_bytes| {
            let fit = Fit { database, options, chosen, batch_limit: None };
            fit.best_or_smallest(chosen.info.free_bytes.unwrap_or(most_bytes))
        })
    }

    /// Loads the candidate that `choose` gives. A device that does not report its free memory shows
    /// a lack of it only by failing. `choose` is then asked again, for a smaller candidate: its
    /// second argument is the most bytes that may still fit.
    fn load_best(
        select: &dyn Fn() -> Result<ChosenDevice>,
        database: &Database,
        choose: &dyn Fn(&ChosenDevice, u64) -> Result<Candidate>,
    ) -> Result<Self> {
        let mut chosen = select()?;
        let mut candidate = choose(&chosen, u64::MAX)?;
        loop {
            let (bytes, is_blind) = (candidate.bytes(), chosen.info.free_bytes.is_none());
            let failure = match Self::load_on(chosen, select, database, &candidate.options) {
                Ok(mut server) => {
                    server.report.given_up = candidate.report.given_up;
                    return Ok(server);
                }
                Err(failure @ Error::Device(_)) if is_blind => failure,
                Err(failure) => return Err(failure),
            };
            chosen = select()?;
            candidate = choose(&chosen, bytes - 1)?;
            if candidate.bytes() >= bytes {
                return Err(failure);
            }
        }
    }

    /// Loads on a device that is already chosen. Starting a table consumes a `Device`, so `select`
    /// must give the same device again for each further table.
    fn load_on(
        chosen: ChosenDevice,
        select: &dyn Fn() -> Result<ChosenDevice>,
        database: &Database,
        options: &Options,
    ) -> Result<Self> {
        let layout = options.layout(database)?;
        let plans = options.plans(&layout, &chosen)?;
        let report = PlanReport::new(&layout, &plans, &chosen)?;
        let mut arrangement = (*database.arrangement(options.preset())?).clone();
        arrangement.layout = report.layout.clone();
        let threads = report.host_need.threads(report.device_bytes)?;
        let working = report.host_need.on_device();
        // Arranging the database has taken memory since the device was chosen.
        let free_bytes = if chosen.device.is_host() {
            chosen.device.bytes_free()?
        } else {
            chosen.info.free_bytes
        };
        if let Some(free) = free_bytes.filter(|&free| free < report.device_bytes + working) {
            // The refusal names the plan's bytes, so the load's working memory comes out of what is
            // free, as far as that goes.
            let needed = report.device_bytes + working.saturating_sub(free);
            let free = free.saturating_sub(working);
            let device = chosen.info.name;
            return Err(Error::DoesNotFit { device, batch: report.max_batch, needed, free });
        }
        let mut devices = vec![chosen.device];
        for _ in 1..plans.len() {
            devices.push(select()?.device);
        }
        let prepared = Progress::counter(&options.progress, &plans);
        let mut devices = devices.into_iter();
        let tables = table::load_all(plans, |table, plan| {
            let (write_cell, width) = (database.cell_writer(&arrangement, table), plan.shape.width);
            let write = |element, column, out: &mut _| {
                write_cell(element, column, out);
                if column + 1 == width {
                    prepared();
                }
            };
            let device = devices.next().expect("each table has a device");
            LoadedTable::load(device, plan, threads, &write)
        })?;
        Ok(Self { driver: Driver::new(tables, &report.layout)?, report })
    }

    /// What clients need to know.
    pub fn layout(&self) -> &Layout {
        &self.report.layout
    }

    /// The device, the kernels and the memory in use.
    pub fn report(&self) -> &PlanReport {
        &self.report
    }

    /// Checks a client's evaluation keys, and puts them on the device. When all key slots are
    /// taken, the least recently used evaluation keys are evicted, and their queries get
    /// [`Error::UnknownKeys`].
    pub fn add_keys(&mut self, keys: &[u8]) -> Result<()> {
        self.driver.add_keys(keys)
    }

    /// Answers one batch. A bad query gets its own error, and does not harm the others.
    pub fn answer(&mut self, queries: &[impl AsRef<[u8]>]) -> Result<Answers> {
        self.expect_idle()?;
        self.submit(queries)?;
        self.collect()
    }

    /// Starts a batch and does not wait for it. Two can be in flight, so that the checks and
    /// copies of one overlap the device's work on the other.
    pub fn submit(&mut self, queries: &[impl AsRef<[u8]>]) -> Result<()> {
        self.driver.submit(queries.iter().map(AsRef::as_ref))
    }

    /// Waits for the oldest batch in flight.
    pub fn collect(&mut self) -> Result<Answers> {
        self.driver.collect()
    }

    /// Measures the rates that bound this device. Only the CUDA backend can.
    pub fn ceilings(&mut self) -> Result<Option<Ceilings>> {
        self.expect_idle()?;
        self.driver.tables[0].backend.ceilings()
    }

    /// With several devices, the time that each shard of [`PlanReport::grid`] computes for in the
    /// last batch. The shards run that batch again one after another, with no exchange.
    pub fn shard_times(&mut self) -> Result<Vec<Duration>> {
        self.expect_idle()?;
        let times = |grid: &GridReport| self.driver.tables[grid.table].backend.shard_times();
        self.report.grid.as_ref().map_or(Ok(Vec::new()), times)
    }

    fn expect_idle(&self) -> Result<()> {
        let busy = || Error::Usage("a batch is in flight; collect it first".into());
        self.driver.is_idle().then_some(()).ok_or_else(busy)
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server").field("report", &self.report).finish()
    }
}
