//! The bounded queue between the requests and one batcher.

use super::keys::Keys;
use super::lock;
use super::metrics::DatabaseMetrics;
use super::refusal::Refusal;
use axum::body::Bytes;
use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};
use tokio::sync::oneshot;

/// How often a full queue is searched for abandoned queries. A search for every refusal would keep
/// the lock from the batcher, just when the load is highest.
const SWEEP_INTERVAL: Duration = Duration::from_millis(10);

/// One checked query.
pub struct Job {
    pub query: Bytes,
    pub keys: Arc<Keys>,
    pub arrival: Instant,
    /// Closed once the client has left.
    pub reply: oneshot::Sender<Vec<u8>>,
}

#[derive(Default)]
struct State {
    jobs: VecDeque<Job>,
    closed: bool,
    swept: Option<Instant>,
}

pub struct Queue {
    state: Mutex<State>,
    changed: Condvar,
    capacity: usize,
    metrics: DatabaseMetrics,
}

impl Queue {
    pub fn new(capacity: usize, metrics: DatabaseMetrics) -> Self {
        Self { state: Mutex::default(), changed: Condvar::new(), capacity, metrics }
    }

    /// Takes all of a request's queries or none. While there is room for one, all are taken:
    /// otherwise small requests would starve large ones.
    pub fn push(
        &self,
        queries: impl Iterator<Item = Bytes>,
        keys: &Arc<Keys>,
    ) -> Result<Vec<oneshot::Receiver<Vec<u8>>>, Refusal> {
        let mut state = lock(&self.state);
        if state.closed {
            return Err(Refusal::Busy("this version of the database is being taken down"));
        }
        let arrival = Instant::now();
        let sweep_is_due = state.swept.is_none_or(|swept| arrival >= swept + SWEEP_INTERVAL);
        if state.jobs.len() >= self.capacity && sweep_is_due {
            state.jobs.retain(|job| self.is_wanted(job));
            state.swept = Some(arrival);
        }
        if state.jobs.len() >= self.capacity {
            return Err(Refusal::Busy("the queue is full"));
        }
        let enter = |query| {
            let (reply, receiver) = oneshot::channel();
            state.jobs.push_back(Job { query, keys: keys.clone(), arrival, reply });
            self.metrics.queued.inc();
            receiver
        };
        let receivers = queries.map(enter).collect();
        self.changed.notify_one();
        Ok(receivers)
    }

    /// Waits for a query, and gives the time when the oldest came. `None` once closed and empty.
    pub fn wait_for_one(&self) -> Option<Instant> {
        let idle = |state: &mut State| state.jobs.is_empty() && !state.closed;
        let state = self.changed.wait_while(lock(&self.state), idle);
        state.unwrap_or_else(PoisonError::into_inner).jobs.front().map(|job| job.arrival)
    }

    /// Waits until `count` queries are there or no more can come, and then says yes. Says no at
    /// the deadline.
    pub fn wait_for(&self, count: usize, deadline: Instant) -> bool {
        let count = count.min(self.capacity);
        let short = |state: &mut State| state.jobs.len() < count && !state.closed;
        let time = deadline.saturating_duration_since(Instant::now());
        let waited = self.changed.wait_timeout_while(lock(&self.state), time, short);
        !waited.unwrap_or_else(PoisonError::into_inner).1.timed_out()
    }

    pub fn oldest_arrival(&self) -> Option<Instant> {
        lock(&self.state).jobs.front().map(|job| job.arrival)
    }

    /// The oldest queries whose clients still wait.
    pub fn take(&self, most: usize) -> Vec<Job> {
        let mut state = lock(&self.state);
        let oldest = std::iter::from_fn(|| state.jobs.pop_front());
        let jobs: Vec<Job> = oldest.filter(|job| self.is_wanted(job)).take(most).collect();
        self.metrics.queued.dec_by(jobs.len() as i64);
        jobs
    }

    /// What is queued stays, and nothing more is taken.
    pub fn close(&self) {
        lock(&self.state).closed = true;
        self.changed.notify_one();
    }

    /// The caller drops a job that is not wanted.
    fn is_wanted(&self, job: &Job) -> bool {
        let abandoned = job.reply.is_closed();
        if abandoned {
            self.metrics.abandoned.inc();
            self.metrics.queued.dec();
        }
        !abandoned
    }
}
