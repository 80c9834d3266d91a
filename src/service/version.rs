//! One version of a database on the device, with its own queue and its own batcher.
//!
//! A request goes into one version's queue as a whole, so its replies cannot mix versions.

use super::batcher::Batcher;
use super::metrics::DatabaseMetrics;
use super::queue::Queue;
use super::refusal::Refusal;
use super::source::Source;
use super::{Fault, ServiceOptions};
use crate::protocol::mode::QueryKind;
use crate::protocol::wire;
use crate::{Client, Database, Error, Layout, Mode, OprfKey, Probe, Result, Server};
use prometheus_client::metrics::counter::Counter;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant, SystemTime};

/// The queue's default length, in full batches.
const QUEUE_BATCHES: usize = 128;

/// One version of a database, loaded on the device: the part that request handlers use.
pub struct LoadedVersion {
    pub layout: Layout,
    pub layout_id: wire::Id,
    /// The kinds of query that are answered: `Auto` for both.
    pub mode: Mode,
    pub queue: Queue,
    pub times: LoadTimes,
    /// The key of an encrypted version.
    pub oprf_key: Option<Arc<OprfKey>>,
    pub oprf_evaluations: Counter,
}

/// How old a version is, and how long it took to load.
#[derive(Clone, Copy)]
pub struct LoadTimes {
    /// When the version's file was last written, if it has one.
    pub modified: Option<SystemTime>,
    /// When the version began to serve.
    pub loaded: SystemTime,
    /// The time to read and check the file, to load the version onto the device, and to test it.
    pub took: Duration,
}

pub fn unix_seconds(time: SystemTime) -> f64 {
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs_f64()
}

impl LoadedVersion {
    pub fn offers(&self, kind: QueryKind) -> bool {
        self.kinds().any(|offered| offered == kind)
    }

    /// Refuses a kind of query that is not answered.
    pub fn expect_kind(&self, kind: QueryKind) -> Result<(), Refusal> {
        self.offers(kind).then_some(()).ok_or(Refusal::NotOffered(kind))
    }

    /// The kinds of query that are answered. There is at least one.
    pub fn kinds(&self) -> impl Iterator<Item = QueryKind> {
        kinds(self.mode)
    }
}

/// The kinds of query that a server in this mode answers.
fn kinds(mode: Mode) -> impl Iterator<Item = QueryKind> {
    QueryKind::ALL.into_iter().filter(move |kind| mode == Mode::Auto || mode == kind.mode())
}

/// A version that is being served. Dropping it answers its queue, and then frees the device.
pub struct RunningVersion {
    pub version: Arc<LoadedVersion>,
    pub device_bytes: u64,
    batcher: Option<JoinHandle<()>>,
}

impl RunningVersion {
    /// Tests the loaded server with one lookup of each kind, and moves it to a new batcher thread.
    /// Loading `source` onto the device began at `load_start`.
    pub fn start(
        mut server: Server,
        source: &Source,
        load_start: Instant,
        options: &ServiceOptions,
        metrics: DatabaseMetrics,
        fault: Fault,
    ) -> Result<Self> {
        let (layout, report) = (server.layout().clone(), server.report());
        let capacity = options.queue.unwrap_or(QUEUE_BATCHES * report.max_batch);
        let queue = Queue::new(capacity, metrics.clone());
        let (mode, device_bytes) = (report.mode, server.bytes_held());
        kinds(mode).try_for_each(|kind| check_known_answer(&mut server, &source.database, kind))?;
        let times = LoadTimes {
            modified: source.file.as_ref().and_then(|file| file.stamp.modified),
            loaded: SystemTime::now(),
            took: source.read_time + load_start.elapsed(),
        };
        let version = Arc::new(LoadedVersion {
            layout_id: layout.id(),
            layout,
            mode,
            queue,
            times,
            oprf_key: source.oprf_key.clone().map(Arc::new),
            oprf_evaluations: metrics.oprf_evaluations.clone(),
        });
        let (served, max_wait) = (version.clone(), options.max_wait);
        let run = move || {
            let batcher = Batcher::new(server, &served.queue, max_wait, metrics);
            let outcome = catch_unwind(AssertUnwindSafe(|| batcher.run()));
            let panicked = |_| Err(Error::Device("the batcher panicked".into()));
            if let Err(error) = outcome.unwrap_or_else(panicked) {
                fault.raise(error);
                served.queue.close();
                // Dropping the queued queries makes their requests fail with 503.
                while !served.queue.take(usize::MAX).is_empty() {}
            }
        };
        let batcher = thread::Builder::new().name("gpir-batcher".into()).spawn(run);
        let batcher = batcher.map_err(super::cannot("start a thread"))?;
        Ok(Self { version, device_bytes, batcher: Some(batcher) })
    }
}

impl Drop for RunningVersion {
    fn drop(&mut self) {
        self.version.queue.close();
        if let Some(batcher) = self.batcher.take() {
            // The thread reports its own failures.
            let _ = batcher.join();
        }
    }
}

/// Looks up one record or key through the whole protocol, which checks a cell of every table.
fn check_known_answer(server: &mut Server, database: &Database, kind: QueryKind) -> Result<()> {
    let probe = Probe::hit(database, (database.records() - 1).into());
    let mut client = match kind {
        QueryKind::Stateless => Client::stateless(server.layout())?,
        QueryKind::StoredKeys => {
            let client = Client::new(server.layout())?;
            server.add_keys(client.keys())?;
            client
        }
    };
    let lookup = probe.lookup(&client)?;
    let reply = server.answer(&[lookup.query()])?.replies.remove(0)?;
    let wrong = || {
        Error::Device(format!("the known-answer query in mode {} gave a wrong reply", kind.mode()))
    };
    probe.is_right(database, &mut client, &lookup, &reply).then_some(()).ok_or_else(wrong)
}
