//! `gpir bench --url`: closed-loop clients against a running server, with every reply checked.

mod report;
mod user;

use super::data;
use crate::output;
use anyhow::{Context, Result, ensure};
use gpir::{Database, Remote, RemoteOptions};
use rayon::prelude::*;
use report::{Report, Tally};
use std::sync::mpsc::{self, Receiver};
use std::sync::{Mutex, OnceLock};
use std::thread;
use std::time::{Duration, Instant};
use user::{Reply, User};

/// The most memory for replies that wait to be checked. When it is full, the clients wait.
const BACKLOG_BYTES: usize = 256 << 20;
/// The queries that all clients share out, within each one's bounds.
const POOL_QUERIES: usize = 4096;
const STACK_BYTES: usize = 512 << 10;
/// A client's socket buffers, stack and secret.
const OVERHEAD_BYTES: usize = 512 << 10;
/// Open files besides the clients' sockets.
const SPARE_FILES: u64 = 64;

pub fn measure(
    url: &str,
    options: &RemoteOptions,
    database: &Database,
    clients: usize,
    length: Duration,
) -> Result<Report> {
    let layout = Remote::connect(url, options)?.layout().clone();
    let version = database.version();
    ensure!(
        version == layout.version(),
        "--db has version {} but the server has {}; give the file that it serves",
        hex::encode(version),
        hex::encode(layout.version()),
    );
    let files = clients as u64 + SPARE_FILES;
    let allowed =
        rlimit::increase_nofile_limit(files).context("cannot raise the open-file limit")?;
    ensure!(
        allowed >= files,
        "{clients} clients need {files} open files but the hard limit is {allowed}; \
         raise it (`ulimit -Hn`) or lower --clients"
    );
    let pool = (POOL_QUERIES / clients).clamp(4, 64);
    let each = layout.key_bytes() + 2 * pool * layout.query_bytes() + layout.reply_bytes();
    let needed = clients as u64 * (each + OVERHEAD_BYTES) as u64 + BACKLOG_BYTES as u64;
    data::check_host_memory(needed, "the clients' keys and queries", "--clients")?;

    output::note(format_args!("making and uploading the keys of {clients} client(s)"));
    let join = |_| User::join(url, options, database, &layout, pool);
    let users: Vec<User> = (0..clients).into_par_iter().map(join).collect::<Result<_>>()?;
    // The uploads can outlast an idle connection, so those for the run are opened after them.
    let connect = |_| Remote::connect(url, options);
    let remotes: Vec<Remote> =
        (0..clients).into_par_iter().map(connect).collect::<Result<_, _>>()?;

    output::note(format_args!("querying for {length:?}"));
    let (tally, elapsed) = run(&users, &remotes, database, length)?;
    Ok(Report::new(&layout, database, clients, elapsed, tally))
}

/// The time runs from the first request to the last reply.
fn run(
    users: &[User],
    remotes: &[Remote],
    database: &Database,
    length: Duration,
) -> Result<(Tally, Duration)> {
    let (backlog, replies) = mpsc::sync_channel(BACKLOG_BYTES / remotes[0].layout().reply_bytes());
    let (replies, deadline) = (Mutex::new(replies), OnceLock::new());
    thread::scope(|scope| {
        let checkers: Vec<_> = (0..rayon::current_num_threads().div_ceil(2))
            .map(|_| scope.spawn(|| check(&replies, database)))
            .collect();
        let drivers = users.iter().zip(remotes).map(|(user, remote)| {
            let (backlog, deadline) = (backlog.clone(), &deadline);
            let drive = move || user.drive(remote, *deadline.wait(), &backlog);
            thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, drive)
        });
        let drivers: Result<Vec<_>, _> = drivers.collect();
        drop(backlog);
        let start = Instant::now();
        // After a failure, the threads that did start must still be let go.
        deadline.get_or_init(|| if drivers.is_ok() { start + length } else { start });
        let drivers = drivers.context("cannot start a thread for each client; lower --clients")?;

        let add = |sum: Tally, thread: thread::ScopedJoinHandle<Tally>| {
            sum.add(thread.join().expect("a thread of the benchmark panicked"))
        };
        let tally = drivers.into_iter().fold(Tally::default(), add);
        let elapsed = start.elapsed();
        Ok((checkers.into_iter().fold(tally, add), elapsed))
    })
}

fn check(replies: &Mutex<Receiver<Reply>>, database: &Database) -> Tally {
    let mut tally = Tally::default();
    for reply in std::iter::from_fn(|| replies.lock().ok()?.recv().ok()) {
        *if reply.is_right(database) { &mut tally.verified } else { &mut tally.wrong } += 1;
        tally.misses += u64::from(reply.is_miss(database));
    }
    tally
}
