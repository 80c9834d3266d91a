//! Tests that need a GPU that is small, slow or broken. `tests/service` has the rest.

mod fake_gpu;
mod fit;
#[cfg(all(target_os = "linux", feature = "cli"))]
mod free_device;
#[cfg(all(target_os = "linux", feature = "cli"))]
mod host_path;
mod reload;

use super::version::LoadedVersion;
use super::{Catalog, Service, ServiceOptions, loader};
use crate::{Client, Database, Format, Layout, Options, Preset, Profile, Result};
use fake_gpu::Event::{Collect, Submit};
use fake_gpu::{FakeGpu, PLAINTEXT};
use std::path::PathBuf;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};
use tempfile::TempDir;

/// Enough device memory for a database of one plaintext and its key slots, but not for two.
const ONE_VERSION: u64 = PLAINTEXT * 3 / 2;

struct Fixture {
    service: Service,
    gpu: Arc<FakeGpu>,
    folder: TempDir,
}

/// A database whose first record is `byte` repeated.
fn build(folder: &TempDir, name: &str, byte: u8, plaintexts: usize) {
    let input = vec![byte; plaintexts * Preset::Compact.payload_bytes()];
    Database::build(&input[..], Format::Records(4), folder.path().join(name)).unwrap();
}

fn compact() -> Options {
    Options { preset: Some(Preset::Compact), max_batch: Some(4), ..Options::default() }
}

#[track_caller]
fn eventually(mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(120), "it never happened");
        thread::sleep(Duration::from_millis(5));
    }
}

impl Fixture {
    fn start(gpu: Arc<FakeGpu>) -> Result<Self> {
        let folder = tempfile::tempdir().unwrap();
        build(&folder, "db", 1, 1);
        Self::serve(gpu, folder, &["db"], compact())
    }

    /// Serves the databases of `folder` that have these names. "." names the folder itself.
    fn serve(gpu: Arc<FakeGpu>, folder: TempDir, names: &[&str], engine: Options) -> Result<Self> {
        let fixture = Self::listen(gpu, folder, names, engine)?;
        Ok(Self { service: fixture.service.load(None)?, ..fixture })
    }

    /// Like `serve`, but loads nothing yet.
    fn listen(gpu: Arc<FakeGpu>, folder: TempDir, names: &[&str], engine: Options) -> Result<Self> {
        let engine = Options { profile: Profile::built_in("a100"), ..engine };
        let mut options = ServiceOptions { engine, ..ServiceOptions::default() };
        options.listen.set_port(0);
        options.oprf_keys.extend(Some(folder.path().join("key")).filter(|key| key.exists()));
        let paths = Vec::from_iter(names.iter().map(|name| folder.path().join(name)));
        let paths = Vec::from_iter(paths.iter().map(PathBuf::as_path));
        let catalog = Catalog::of_paths(&paths, loader(&options, gpu.choose_device())?)?;
        Ok(Self { service: Service::listen(catalog)?, gpu, folder })
    }

    fn with_memory(free: u64) -> Self {
        Self::start(FakeGpu::with_memory(free)).unwrap()
    }

    fn call(&self, path: &str, body: Option<&[u8]>) -> (u16, Vec<u8>) {
        let config = ureq::Agent::config_builder().http_status_as_error(false).proxy(None);
        let (agent, url) = (config.build().new_agent(), self.service.url() + path);
        let response = body.map_or_else(|| agent.get(&url).call(), |b| agent.post(&url).send(b));
        let mut response = response.unwrap();
        (response.status().as_u16(), response.body_mut().read_to_vec().unwrap())
    }

    fn health(&self) -> u16 {
        self.call("/healthz", None).0
    }

    /// The first database's current version.
    fn version(&self) -> Arc<LoadedVersion> {
        self.service.app.catalog.all()[0].current().unwrap()
    }

    fn layout(&self) -> Layout {
        self.version().layout.clone()
    }

    fn join(&self) -> Client {
        let client = Client::new(&self.layout()).unwrap();
        assert_eq!(self.call("/v1/keys", Some(client.keys())).0, 200);
        client
    }

    /// The status of a request for the first record, `count` times over.
    fn ask(&self, client: &Client, count: usize) -> u16 {
        self.call("/v1/query", Some(&client.lookup(0).unwrap().query().repeat(count))).0
    }

    fn first_record(&self) -> Vec<u8> {
        let mut client = self.join();
        let lookup = client.lookup(0).unwrap();
        client.decode(&lookup, &self.call("/v1/query", Some(lookup.query())).1).unwrap()
    }
}

#[test]
fn a_wrong_known_answer_stops_the_start() {
    let gpu = FakeGpu::with_memory(ONE_VERSION);
    gpu.state().corrupts_replies = true;
    assert!(Fixture::start(gpu).err().unwrap().to_string().contains("known-answer"));
}

#[test]
fn a_fault_makes_it_unhealthy() {
    let fixture = Fixture::with_memory(ONE_VERSION);
    let client = fixture.join();
    fixture.gpu.state().faulty = true;
    assert_eq!(fixture.ask(&client, 10), 503);
    eventually(|| fixture.service.health().is_err());
    assert_eq!((fixture.health(), fixture.ask(&client, 1)), (503, 503));
    let error = fixture.service.shutdown().unwrap_err();
    assert_eq!(error.to_string(), "device fault: it fell off the bus");
}

#[test]
fn spare_key_slots_never_make_a_database_too_large() {
    for (spare, slots) in [(0, 4), (4 * 12, 16), (PLAINTEXT, 64)] {
        let free = PLAINTEXT + 4 + spare;
        assert_eq!(Fixture::with_memory(free).gpu.state().free, free - PLAINTEXT - slots);
    }
}

#[test]
fn a_second_batch_waits_until_it_is_full_and_then_overlaps_the_first() {
    let fixture = Fixture::with_memory(ONE_VERSION);
    let client = fixture.join();
    fixture.gpu.state().batch_time = Duration::from_secs(60);
    assert_eq!(fixture.ask(&client, 1), 200);

    // The batcher now believes that a batch is far from its end.
    fixture.gpu.state().events.clear();
    let events = || fixture.gpu.state().events.clone();
    let queue = &fixture.version().queue;
    thread::scope(|scope| {
        let ask = |count| {
            scope.spawn({
                let (fixture, client) = (&fixture, &client);
                move || assert_eq!(fixture.ask(client, count), 200)
            })
        };
        ask(1);
        eventually(|| events() == [Submit(1)]);
        ask(3);
        eventually(|| queue.oldest_arrival().is_some());
        thread::sleep(Duration::from_millis(200));
        assert_eq!(events(), [Submit(1)]);
        ask(1);
        eventually(|| events().len() == 3);
        queue.close();
    });
    assert_eq!(events(), [Submit(1), Submit(4), Collect, Collect]);
}

#[test]
fn a_batch_holds_one_kind_of_query_and_the_oldest_goes_first() {
    let folder = tempfile::tempdir().unwrap();
    build(&folder, "db", 1, 1);
    let engine = Options { max_batch: Some(4), ..Options::default() };
    let fixture = Fixture::serve(FakeGpu::with_memory(1 << 20), folder, &["db"], engine).unwrap();
    let (stored, stateless) = (fixture.join(), Client::stateless(&fixture.layout()).unwrap());
    fixture.gpu.state().batch_time = Duration::from_secs(600);
    assert_eq!(fixture.ask(&stateless, 1), 200);

    // The batcher now holds every batch back until one kind has a full one.
    fixture.gpu.state().events.clear();
    let events = || fixture.gpu.state().events.clone();
    let queue = &fixture.version().queue;
    let queued = |count: usize| {
        let line = format!("gpir_queue_length{{database=\"db\"}} {count}\n");
        eventually(|| String::from_utf8(fixture.call("/metrics", None).1).unwrap().contains(&line));
    };
    thread::scope(|scope| {
        let fixture = &fixture;
        let ask = |client, count| scope.spawn(move || assert_eq!(fixture.ask(client, count), 200));
        ask(&stateless, 1);
        eventually(|| events() == [Submit(1)]);
        for (client, count, total) in [(&stored, 1, 1), (&stateless, 3, 4), (&stored, 1, 5)] {
            ask(client, count);
            queued(total);
        }
        queue.close();
    });
    assert_eq!(events(), [Submit(1), Submit(2), Collect, Submit(3), Collect, Collect]);
}
