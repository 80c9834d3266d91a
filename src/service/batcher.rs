//! Cuts the queue into batches, and keeps the device busy with them.
//!
//! A batch costs a pass over the database however few queries it has. So while the device runs
//! one, the next is submitted only when it is full, or when the running one is about to end.

use super::metrics::DatabaseMetrics;
use super::queue::{Job, Queue};
use crate::{Result, Server};
use std::time::{Duration, Instant};
use tokio::sync::oneshot;

/// How long before the device runs dry a batch that is not full is submitted.
const LEAD: Duration = Duration::from_millis(1);

/// A batch on the device.
struct Flight {
    replies: Vec<oneshot::Sender<Vec<u8>>>,
    submitted: Instant,
}

pub struct Batcher<'a> {
    server: Server,
    queue: &'a Queue,
    max_wait: Duration,
    metrics: DatabaseMetrics,
    /// The device's time for the latest batch of each size, or zero.
    durations: Vec<Duration>,
    last_end: Instant,
}

impl<'a> Batcher<'a> {
    pub fn new(
        server: Server,
        queue: &'a Queue,
        max_wait: Duration,
        metrics: DatabaseMetrics,
    ) -> Self {
        let durations = vec![Duration::ZERO; server.report().max_batch + 1];
        Self { server, queue, max_wait, metrics, durations, last_end: Instant::now() }
    }

    /// Runs until the queue is closed and empty, or the device fails.
    pub fn run(mut self) -> Result<()> {
        while let Some(arrival) = self.queue.wait_for_one() {
            // A query that came to an idle device has no reason to expect company.
            if arrival < self.last_end {
                self.queue.wait_for(self.max_batch(), arrival + self.max_wait);
            }
            let mut running = self.submit()?;
            while let Some(flight) = running {
                running = if self.next_is_due(&flight) { self.submit()? } else { None };
                self.collect(flight)?;
            }
        }
        Ok(())
    }

    fn max_batch(&self) -> usize {
        self.server.report().max_batch
    }

    /// Waits while `running` runs, and tells whether to queue another batch behind it.
    fn next_is_due(&self, running: &Flight) -> bool {
        // A second batch would only hold up the first's replies.
        if self.server.works_in_submit() {
            return false;
        }
        // A size not yet seen counts as the next smaller one: too late an estimate delays replies.
        let known = self.durations[..=running.replies.len()].iter().rfind(|time| !time.is_zero());
        let start = running.submitted.max(self.last_end);
        let due = start + known.map_or(Duration::ZERO, |time| time.saturating_sub(LEAD));
        if self.queue.wait_for(self.max_batch(), due) {
            return true;
        }
        known.is_some()
            && self.queue.oldest_arrival().is_some_and(|at| at.elapsed() >= self.max_wait)
    }

    fn submit(&mut self) -> Result<Option<Flight>> {
        let jobs = self.queue.take(self.max_batch());
        if jobs.is_empty() {
            return Ok(None);
        }
        self.metrics.batch_size.observe(jobs.len() as f64);
        for Job { keys, arrival, .. } in &jobs {
            self.metrics.queue_wait.observe(arrival.elapsed().as_secs_f64());
            // There is a slot for each query of a batch, so these keys cannot evict each other.
            let held = self.server.hold_keys(keys.id, &keys.wire())?;
            self.metrics.gpu_keys.count(held);
        }
        self.metrics.gpu_keys.set_entries(self.server.keys_held());
        self.server.submit(&jobs.iter().map(|job| &job.query).collect::<Vec<_>>())?;
        let replies = jobs.into_iter().map(|job| job.reply).collect();
        Ok(Some(Flight { replies, submitted: Instant::now() }))
    }

    fn collect(&mut self, flight: Flight) -> Result<()> {
        let answers = self.server.collect()?;
        self.last_end = Instant::now();
        self.durations[flight.replies.len()] = answers.longest;
        self.metrics.observe_phases(answers.phases);
        for (sender, reply) in flight.replies.into_iter().zip(answers.replies) {
            // Every query was checked before it was queued, so an error here is the server's own.
            // A client that has left since is not an error.
            let _ = sender.send(reply?);
        }
        Ok(())
    }
}
