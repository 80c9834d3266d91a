//! Times the client's work in each mode, both halves of the OPRF round, and the server's phases on
//! the backend that `auto` chooses.

use criterion::{Criterion, SamplingMode, Throughput, criterion_group, criterion_main};
use gpir::{
    Client, Database, Format, Key, Keying, Lookup, MAX_OPRF_ELEMENTS, Mode, OprfKey, OprfRound,
    Options, Phases, Server,
};
use std::io::Read;
use std::time::Duration;

fn random_database(bytes: u64) -> Database {
    let content = blake3::Hasher::new().finalize_xof().take(bytes);
    Database::from_reader(content, Format::Records(2000)).unwrap()
}

/// Loads a random database: 1 GiB on a GPU, and otherwise 20 MiB, which is enough slabs for a
/// selection.
fn load() -> (Database, Server) {
    let (small, mut options) = (random_database(20 << 20), Options::default());
    let hardware = Server::plan(&small, &options).unwrap().device.hardware;
    options.width = (!hardware).then_some(2048);
    let database = if hardware { random_database(1 << 30) } else { small };
    let server = Server::load(&database, &options).unwrap();
    (database, server)
}

/// Looks a record up as a new client and checks it. Returns the client, its lookup and the reply.
fn checked_lookup(
    database: &Database,
    server: &mut Server,
    mode: Mode,
    index: u64,
) -> (Client, Lookup, Vec<u8>) {
    let mut client = Client::stateless(server.layout()).unwrap();
    if mode == Mode::StoredKeys {
        client = Client::new(server.layout()).unwrap();
        server.add_keys(client.keys()).unwrap();
    }
    let lookup = client.lookup(index).unwrap();
    let reply = server.answer(&[lookup.query()]).unwrap().replies.remove(0).unwrap();
    assert_eq!(client.decode(&lookup, &reply).unwrap(), database.record(index).unwrap());
    (client, lookup, reply)
}

fn client(criterion: &mut Criterion) {
    let (database, mut server) = load();
    let mut group = criterion.benchmark_group("client");
    group.sample_size(20);
    group.bench_function("keys", |b| b.iter(|| Client::new(server.layout()).unwrap()));
    for mode in [Mode::Stateless, Mode::StoredKeys] {
        let (mut client, lookup, reply) = checked_lookup(&database, &mut server, mode, 0);
        group.bench_function(format!("{mode}/query"), |b| b.iter(|| client.lookup(0).unwrap()));
        group.bench_function(format!("{mode}/decode"), |b| {
            b.iter(|| client.decode(&lookup, &reply).unwrap())
        });
    }
}

fn oprf(criterion: &mut Criterion) {
    let key = OprfKey::generate().unwrap();
    let database = Database::encrypted_from_reader(&b"ash\n"[..], Keying::set(), &key).unwrap();
    let layout = database.layout(None).unwrap();
    for count in [1, MAX_OPRF_ELEMENTS] {
        let keys = vec![Key::Text("ash"); count];
        let round = OprfRound::new(&layout, &keys).unwrap();
        let reply = key.evaluate(round.request()).unwrap();
        assert_eq!(round.finish(&reply).unwrap()[0], key.output(&layout, keys[0]).unwrap());

        let mut group = criterion.benchmark_group(format!("oprf/{count}"));
        group.sample_size(10).throughput(Throughput::Elements(count as u64));
        group.bench_function("blind", |b| b.iter(|| OprfRound::new(&layout, &keys).unwrap()));
        group.bench_function("evaluate", |b| b.iter(|| key.evaluate(round.request()).unwrap()));
        group.bench_function("finish", |b| b.iter(|| round.finish(&reply).unwrap()));
    }
}

/// A phase's name, and how to read its time.
type Phase = (&'static str, fn(Phases) -> Duration);

const STATELESS_PHASES: &[Phase] = &[
    ("scan", |phases| phases.scan),
    ("terms", |phases| phases.terms),
    ("select", |phases| phases.select),
    ("finish", |phases| phases.finish),
];

const STORED_KEYS_PHASES: &[Phase] = &[
    ("expand", |phases| phases.expand),
    ("row_select", |phases| phases.row_select),
    ("fold", |phases| phases.fold),
    ("finish", |phases| phases.finish),
];

fn server(criterion: &mut Criterion) {
    let (database, mut server) = load();
    let (backend, batch) = (server.report().device.backend, server.report().max_batch as u64);
    for (mode, phases) in
        [(Mode::Stateless, STATELESS_PHASES), (Mode::StoredKeys, STORED_KEYS_PHASES)]
    {
        let lookups: Vec<_> =
            (0..batch).map(|i| checked_lookup(&database, &mut server, mode, i).1).collect();
        let queries: Vec<_> = lookups.iter().map(Lookup::query).collect();

        let mut group = criterion.benchmark_group(format!("server/{backend}/{mode}/batch {batch}"));
        // Criterion sizes its samples by the wall clock, on which each phase costs a whole batch.
        group
            .sample_size(10)
            .sampling_mode(SamplingMode::Flat)
            .throughput(Throughput::Elements(batch));
        for &(name, phase) in phases {
            let mut time = |_| phase(server.answer(&queries).unwrap().phases);
            group.bench_function(name, |b| b.iter_custom(|runs| (0..runs).map(&mut time).sum()));
        }
    }
}

criterion_group!(benches, client, oprf, server);
criterion_main!(benches);
