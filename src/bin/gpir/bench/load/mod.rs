//! `gpir bench --url`: many clients against a running server, with every reply checked.
//!
//! Making a query and decoding its reply cost a client far more than a GPU server spends on them.
//! So the clients (`user`) send prepared `queries` again and again, when their `schedule` says so.
//! The `checker` decodes a reply only if it differs from one that was already found right, and
//! compares it with the `answers` from the database file. For an encrypted database, a prepared OPRF
//! request goes before each query.

mod answers;
mod checker;
mod connection;
mod queries;
mod report;
mod schedule;
mod user;
mod workers;

pub use answers::AnswerFiles;

use super::data;
use crate::output;
use crate::plural::counted;
use crate::traffic::Traffic;
use answers::AnswerSource;
use anyhow::{Context, Result, ensure};
use checker::{BACKLOG_BYTES, Checker, DEFERRED_BYTES};
use connection::{Connection, Endpoint};
use gpir::{Layout, Mode, Remote, RemoteOptions};
use queries::QueryPool;
use rayon::prelude::*;
use report::{Report, SharedTally};
use schedule::Schedule;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;
use tokio::task::JoinSet;
use user::{Run, User};
use workers::Workers;

/// The most queries that all stateless clients share.
const SHARED_QUERIES: usize = 1024;
/// The queries that clients with stored keys divide among them. Each still gets at least 4.
const DIVIDED_QUERIES: usize = 4096;
/// The most queries to prepare for each client.
const CLIENT_QUERIES: usize = 64;
/// An estimate of the memory for one client's connection, with the kernel's buffers.
const CONNECTION_BYTES: usize = 384 << 10;
/// Open files besides the clients' sockets.
const SPARE_FILES: u64 = 64;
/// Connections that are opened at once. More could overflow the server's listen backlog.
const CONCURRENT_CONNECTS: usize = 128;

/// The load to put on a server.
#[derive(Clone, Copy)]
pub struct Load {
    pub clients: usize,
    /// The lookups to start each second. Without a rate, a client starts one as its last one ends.
    pub rate: Option<f64>,
    pub length: Duration,
}

/// Puts `load` on the server at `url`. `files` supply the right answers.
pub fn measure(
    url: &str,
    options: &RemoteOptions,
    files: AnswerFiles,
    load: Load,
) -> Result<Report> {
    let questions = (CLIENT_QUERIES * load.clients).min(DIVIDED_QUERIES);
    let (source, answers) = AnswerSource::open(files, questions)?;
    let remote = Remote::connect(url, options)?;
    // Every client takes the mode that the first was given.
    let (layout, mode) = (remote.layout().clone(), remote.mode());
    let mut options = options.clone();
    options.mode = mode;
    ensure!(
        answers.version == layout.version(),
        "--db has version {} but the server has {}; give the file that it serves",
        hex::encode(answers.version),
        hex::encode(layout.version()),
    );
    let endpoint = Arc::new(Endpoint::new(url, &options, remote.uses_proxy())?);
    drop(remote);
    let (pools, pool_size) = pool_shape(mode, load.clients);
    check_resources(&layout, mode, load.clients, pools * pool_size)?;

    let work = match mode {
        Mode::Stateless => "making the queries",
        _ => "making and uploading the evaluation keys",
    };
    output::note(format_args!("{work} of {}", counted(load.clients, "client")));
    let make_pool = |number| {
        let (pool, set) = QueryPool::prepare(&layout, mode, &answers, number, pool_size)?;
        if let Some(upload) = set.key_upload() {
            user::upload_keys(url, &options, &upload)?;
        }
        Ok((Arc::new(pool), set))
    };
    let pools: Vec<_> = (0..pools).into_par_iter().map(make_pool).collect::<Result<_>>()?;

    let (tally, workers) = (SharedTally::default(), Workers::new()?);
    let checker = Checker::new(tally.clone(), workers.clone());
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(workers::thread_count())
        // Behind a proxy, each client blocks a thread.
        .max_blocking_threads(load.clients + 1)
        .enable_all()
        .build()
        .context("cannot start threads")?;
    let elapsed = runtime.block_on(async {
        // The uploads can take longer than the server keeps an idle connection, so the run's
        // connections are opened after them.
        let connections = connect(&endpoint, load.clients).await?;
        let answers = Arc::new(source);
        tokio::spawn(answers.clone().watch());
        output::note(format_args!("querying for {:?}", load.length));
        let (schedule, tally) = (Schedule::start(load), tally.clone());
        let timeout = options.timeout;
        let run = Arc::new(Run { schedule, answers, checker, workers, tally, timeout });
        let mut users = JoinSet::new();
        let pools = pools.into_iter().cycle();
        for (number, (connection, (pool, set))) in connections.into_iter().zip(pools).enumerate() {
            users.spawn(User::new(run.clone(), number, connection, pool, set).run());
        }
        users.join_all().await;
        let elapsed = run.schedule.elapsed();
        run.checker.finish().await;
        anyhow::Ok(elapsed)
    });
    // A new version of the file may still be being read, and is no longer needed.
    runtime.shutdown_background();
    let tally = std::mem::take(&mut *lock(&tally));
    Ok(Report::new(&layout, mode, answers.db_bytes, load, elapsed?, tally))
}

/// The number of query pools, and the queries in each. Stateless clients share one pool. A query
/// with stored keys belongs to one client's secret, so there each client has its own.
fn pool_shape(mode: Mode, clients: usize) -> (usize, usize) {
    match mode {
        Mode::Stateless => (1, (CLIENT_QUERIES * clients).min(SHARED_QUERIES)),
        _ => (clients, (DIVIDED_QUERIES / clients).clamp(4, CLIENT_QUERIES)),
    }
}

/// Raises the limit on open files for `clients`, and refuses a run that the host cannot hold.
fn check_resources(layout: &Layout, mode: Mode, clients: usize, queries: usize) -> Result<()> {
    let files = clients as u64 + SPARE_FILES;
    let allowed =
        rlimit::increase_nofile_limit(files).context("cannot raise the open-file limit")?;
    ensure!(
        allowed >= files,
        "running {} needs {files} open files but the hard limit is {allowed}; \
         raise it (`ulimit -Hn`) or lower --clients",
        counted(clients, "client"),
    );
    let Traffic { key_bytes, query_bytes, reply_bytes } = Traffic::of(layout, mode);
    // A query is held twice: with its secrets, and as a request.
    let needed = clients as u64 * (key_bytes + reply_bytes + CONNECTION_BYTES) as u64
        + queries as u64 * (2 * query_bytes + reply_bytes) as u64
        + BACKLOG_BYTES as u64
        + layout.oprf_public_key().map_or(0, |_| DEFERRED_BYTES as u64);
    data::check_host_memory(needed, "the clients' evaluation keys and queries", "--clients")
}

async fn connect(endpoint: &Arc<Endpoint>, count: usize) -> Result<Vec<Connection>> {
    let mut connections = Vec::with_capacity(count);
    while connections.len() < count {
        let group = (connections.len()..count).take(CONCURRENT_CONNECTS);
        let opening: JoinSet<_> = group.map(|_| Connection::open(endpoint.clone())).collect();
        for connection in opening.join_all().await {
            connections.push(connection?);
        }
    }
    Ok(connections)
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("a thread of the benchmark panicked")
}
