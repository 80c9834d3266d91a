//! A served database, from one version to the next: loading, reloading and unloading.

use super::metrics::{DatabaseMetrics, Metrics, Series, StatusMetrics};
use super::oprf_keys::OprfKeys;
use super::refusal::Refusal;
use super::source::{OpenFile, Origin, Source};
use super::version::{LoadedVersion, RunningVersion};
use super::{Fault, ServiceOptions, lock};
use crate::backend::ChosenDevice;
use crate::server::OtherMemory;
use crate::{Error, OprfKey, Result, Server};
use std::sync::{Arc, Mutex};
use std::time::Instant;
use tracing::{error, info, warn};

/// Finds the device, and reads how much memory it has free now. Tests supply a fake device here.
pub type DeviceChooser = Box<dyn Fn() -> Result<ChosenDevice> + Send + Sync>;

/// The settings, the device and the OPRF keys with which every database is loaded.
pub struct Loader {
    pub options: ServiceOptions,
    pub choose_device: DeviceChooser,
    pub oprf_keys: OprfKeys,
    pub fault: Fault,
}

/// What a new request for a database finds.
#[derive(Clone)]
pub enum State {
    Serving(Arc<LoadedVersion>),
    /// The first version is being loaded.
    Loading,
    /// The old version has been unloaded to make room for the new one.
    Swapping,
    /// The latest load failed, and no older version is left.
    Unavailable {
        /// Whether the file is at fault, so that loading it again would not help.
        bad_file: bool,
    },
    /// The file has left its folder.
    Removed,
}

/// A database that is served under one name, whichever version is loaded.
pub struct HostedDatabase {
    pub name: String,
    pub origin: Origin,
    state: Mutex<State>,
    /// Locked for the whole of a load. Requests take only `state`, so a load never blocks them.
    loaded: Mutex<Option<Loaded>>,
    metrics: DatabaseMetrics,
    status: StatusMetrics,
    series: Mutex<Series>,
}

/// The version that is on the device. The host keeps no copy of its data.
struct Loaded {
    running: RunningVersion,
    /// The version's file, which is read again to undo a failed swap.
    file: Option<OpenFile>,
}

impl Loaded {
    fn oprf_key(&self) -> Option<&OprfKey> {
        self.running.version.oprf_key.as_deref()
    }
}

impl HostedDatabase {
    pub fn new(name: String, origin: Origin, all: &Metrics) -> Self {
        let mut series = Series::default();
        let (metrics, status) = (all.database(&name, &mut series), all.status(&name, &mut series));
        let (state, loaded) = (Mutex::new(State::Loading), Mutex::default());
        Self { name, origin, state, loaded, metrics, status, series: series.into() }
    }

    pub fn state(&self) -> State {
        lock(&self.state).clone()
    }

    /// The version for new requests, or why there is none.
    pub fn current(&self) -> Result<Arc<LoadedVersion>, Refusal> {
        Err(Refusal::Busy(match self.state() {
            State::Serving(version) => return Ok(version),
            State::Loading => "the database is loading",
            State::Swapping => "the database is being swapped for a new version",
            State::Unavailable { .. } => {
                "the database could not be loaded; the server's log says why"
            }
            State::Removed => "the database has been removed",
        }))
    }

    /// Loads the first version, and leaves `reserved` bytes of device memory for the databases that
    /// load later.
    pub fn start(&self, loader: &Loader, source: Result<Source>, reserved: u64) -> Result<()> {
        let loaded = &mut *lock(&self.loaded);
        let other = OtherMemory { reserved, replaced: 0 };
        let outcome = source.and_then(|source| self.load_and_serve(loader, loaded, source, other));
        outcome.inspect_err(|cause| self.note_failure(loaded, cause))
    }

    /// Serves what the file holds now. After an error the old version still serves, unless it was
    /// unloaded for a swap and could not be brought back.
    pub fn reload(&self, loader: &Loader) -> Result<()> {
        let loaded = &mut *lock(&self.loaded);
        let outcome = self.replace(loader, loaded);
        match &outcome {
            Ok(()) => self.status.count_reload(),
            Err(cause) => self.note_failure(loaded, cause),
        }
        outcome
    }

    /// Answers what is queued, and frees the device.
    pub fn unload(&self) {
        *lock(&self.loaded) = None;
    }

    /// Refuses new requests, unloads the database, and withdraws its metrics.
    pub fn remove(&self) {
        self.set_state(State::Removed);
        self.unload();
        *lock(&self.series) = Series::default();
        info!("removed {:?}", self.name);
    }

    fn set_state(&self, state: State) {
        self.status.show(match &state {
            State::Serving(version) => Some(version),
            _ => None,
        });
        *lock(&self.state) = state;
    }

    fn note_failure(&self, loaded: &Option<Loaded>, cause: &Error) {
        self.status.count_failure();
        if loaded.is_none() {
            self.set_state(State::Unavailable {
                bad_file: matches!(cause, Error::Database { .. }),
            });
        }
    }

    /// Reopens the file and serves it if it has changed. The new version loads beside the old one
    /// if both fit, and otherwise in its place.
    fn replace(&self, loader: &Loader, loaded: &mut Option<Loaded>) -> Result<()> {
        let Some(path) = self.origin.path() else { return Ok(()) };
        let file = OpenFile::open(path)?;
        let old_file = loaded.as_ref().and_then(|old| old.file.as_ref());
        if old_file.is_some_and(|old| old.stamp == file.stamp) {
            info!("{:?} is unchanged", self.name);
            return Ok(());
        }
        let source = file.read()?;
        if let Some(old) = loaded
            && old.running.version.layout.version() == source.database.version()
        {
            info!("{:?} is unchanged", self.name);
            old.file = source.file;
            return Ok(());
        }
        let source = loader.oprf_keys.attach(&self.name, source)?;
        let replaced = loaded.as_ref().map_or(0, |old| old.running.device_bytes);
        let running = match self.load(loader, &source, OtherMemory { reserved: 0, replaced }) {
            Err(Error::DoesNotFit { needed, free, .. })
                if loaded.is_some() && needed <= free + replaced =>
            {
                return self.swap(loader, loaded, source);
            }
            Err(Error::DoesNotFit { device, batch, needed, free }) => {
                return Err(Error::DoesNotFit { device, batch, needed, free: free + replaced });
            }
            outcome => outcome?,
        };
        // What was loaded is whole, but if the file no longer holds it, nobody wants it served.
        if loaded.is_some() {
            source.file.iter().try_for_each(OpenFile::expect_unwritten)?;
        }
        self.serve(loaded, running, source);
        Ok(())
    }

    /// Unloads the old version and loads the new one. If that fails, it loads the old one again.
    fn swap(&self, loader: &Loader, loaded: &mut Option<Loaded>, new: Source) -> Result<()> {
        warn!("two versions of {:?} do not fit together; answering 503 during the swap", self.name);
        self.set_state(State::Swapping);
        let oprf_key = loaded.as_ref().and_then(Loaded::oprf_key).cloned();
        let old_file = loaded.take().and_then(|old| old.file);
        let mut load_alone =
            |source| self.load_and_serve(loader, loaded, source, OtherMemory::default());
        load_alone(new).inspect_err(|_| {
            let restore = |file: OpenFile| {
                file.expect_unwritten()?;
                Ok(Source { oprf_key, ..file.read()? })
            };
            if let Some(Err(cause)) = old_file.map(|file| restore(file).and_then(&mut load_alone)) {
                error!("cannot bring back the old version of {:?}: {cause}", self.name);
            }
        })
    }

    fn load_and_serve(
        &self,
        loader: &Loader,
        loaded: &mut Option<Loaded>,
        source: Source,
        other: OtherMemory,
    ) -> Result<()> {
        let running = self.load(loader, &source, other)?;
        self.serve(loaded, running, source);
        Ok(())
    }

    /// Loads a version onto the device, tests it, and starts its batcher.
    fn load(&self, loader: &Loader, source: &Source, other: OtherMemory) -> Result<RunningVersion> {
        let Loader { options, choose_device, fault, .. } = loader;
        info!("loading {:?}", self.name);
        let start = Instant::now();
        let server =
            Server::load_to_serve(choose_device, &source.database, &options.engine, other)?;
        let (layout, report) = (server.layout(), server.report());
        info!(
            version = %hex::encode(layout.version()),
            records = layout.records(),
            preset = %layout.preset(),
            mode = %report.mode,
            max_batch = report.max_batch,
            gpu_keys = server.key_slots(),
            device_bytes = report.device_bytes,
            "checking {:?} with {} on {} ({})",
            self.name, report.device.backend, report.device.name, report.reason,
        );
        if let Some(given_up) = &report.given_up {
            warn!("to fit the device, {:?} gave up {given_up}", self.name);
        }
        report.grid.iter().for_each(|grid| info!("{:?} is placed on {grid}", self.name));
        RunningVersion::start(server, source, start, options, self.metrics.clone(), fault.clone())
    }

    /// Sends new requests to `running` at once, and then waits while the old version answers its
    /// queue.
    fn serve(&self, loaded: &mut Option<Loaded>, running: RunningVersion, source: Source) {
        let version = &running.version;
        self.set_state(State::Serving(version.clone()));
        info!(
            version = %hex::encode(version.layout.version()),
            seconds = %format_args!("{:.3}", version.times.took.as_secs_f64()),
            "serving {:?}",
            self.name,
        );
        *loaded = Some(Loaded { running, file: source.file });
    }
}
