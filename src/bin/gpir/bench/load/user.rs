//! One simulated user: it takes lookups from the schedule, and retries them as a client would.

use super::answers::AnswerSource;
use super::checker::{Answered, Checker, Evaluation};
use super::connection::{Connection, TimedOut};
use super::lock;
use super::queries::{PreparedQuery, QueryPool, QuerySet};
use super::report::SharedTally;
use super::schedule::Schedule;
use super::workers::Workers;
use anyhow::{Error, Result, anyhow};
use axum::body::Bytes;
use gpir::{Layout, Remote, RemoteOptions, Request, Response};
use std::sync::Arc;
use std::time::Duration;
use tokio::time::{Instant, sleep, sleep_until};

/// Pauses double from the first to the longest, so that refusals do not swamp the server.
const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(320);
/// A lookup is given up after this many pauses. They add up to 3.2 s, which is about as long as a
/// `Session` keeps trying.
const MAX_PAUSES: u32 = 13;
/// The most times that one lookup is sent again at once, after a new layout or an upload.
const MAX_PROMPT_RETRIES: u32 = 6;

/// What all users of a run share.
pub struct Run {
    pub schedule: Schedule,
    pub answers: Arc<AnswerSource>,
    pub checker: Checker,
    pub workers: Workers,
    pub tally: SharedTally,
    /// How long a lookup may wait for a free client.
    pub timeout: Duration,
}

pub struct User {
    run: Arc<Run>,
    connection: Connection,
    pool: Arc<QueryPool>,
    /// The pool's queries for the layout that this user saw last.
    set: Arc<QuerySet>,
    /// The number of the next lookup, which picks its query.
    next: usize,
}

/// Why an attempt brought no reply.
enum Setback {
    /// The user has taken a new layout, or uploaded its evaluation keys, and can ask again at once.
    Outdated,
    /// The server answered 429 or 503.
    Busy,
    /// A failure that may pass.
    Transient(Error),
    /// A failure that a retry would meet again.
    Permanent(Error),
}

impl User {
    pub fn new(
        run: Arc<Run>,
        number: usize,
        connection: Connection,
        pool: Arc<QueryPool>,
        set: Arc<QuerySet>,
    ) -> Self {
        // Users that share a pool start at different queries.
        Self { run, connection, pool, set, next: number * 61 }
    }

    /// Makes one lookup after another, until the schedule has no more.
    pub async fn run(mut self) {
        let run = self.run.clone();
        for lookups in 0u64.. {
            let now = Instant::now();
            let Some(due) = run.schedule.take(now) else { break };
            if due > now {
                sleep_until(due).await;
            } else if due < now && lookups > 0 {
                let mut tally = lock(&run.tally);
                tally.late += 1;
                if now - due > run.timeout {
                    tally.count_failed(&anyhow!("no client was free within {:?}", run.timeout));
                    continue;
                }
            }
            match self.look_up().await {
                Some(answered) => {
                    lock(&run.tally).count_latency(due.elapsed(), run.schedule.is_warm_up(due));
                    run.checker.check(answered).await;
                }
                // Without a rate, nothing else would slow down a client whose every lookup fails.
                None if !run.schedule.is_open_loop() => sleep(LONGEST_PAUSE).await,
                None => {}
            }
            self.next += 1;
        }
    }

    /// Sends a lookup until it is answered. Returns `None` if it was given up, and counted as refused
    /// or failed.
    async fn look_up(&mut self) -> Option<Answered> {
        let (mut pauses, mut prompt_retries, mut evaluation) = (0, 0, None);
        loop {
            let query = self.set.pick(self.next, &self.run.workers);
            let (failure, may_retry) = match self.attempt(&query, &mut evaluation).await {
                Ok(body) => return Some(Answered { query, evaluation, body }),
                Err(Setback::Outdated) if prompt_retries < MAX_PROMPT_RETRIES => {
                    prompt_retries += 1;
                    continue;
                }
                Err(Setback::Outdated) => {
                    (Some(anyhow!("the server keeps changing its layout or losing keys")), true)
                }
                Err(Setback::Busy) => (None, true),
                Err(Setback::Transient(error)) => (Some(error), true),
                Err(Setback::Permanent(error)) => (Some(error), false),
            };
            let gives_up = !may_retry || pauses == MAX_PAUSES;
            lock(&self.run.tally).count_setback(failure.as_ref(), gives_up);
            if gives_up {
                return None;
            }
            sleep(LONGEST_PAUSE.min(FIRST_PAUSE * (1 << pauses))).await;
            pauses += 1;
        }
    }

    /// Sends a query once, after its OPRF request unless `evaluation` already answers that.
    async fn attempt(
        &mut self,
        query: &PreparedQuery,
        evaluation: &mut Option<Evaluation>,
    ) -> Result<Bytes, Setback> {
        evaluation
            .take_if(|it| !query.round.as_ref().is_some_and(|own| Arc::ptr_eq(own, &it.round)));
        if let Some(round) = query.round.as_ref().filter(|_| evaluation.is_none()) {
            let body = self.exchange(&round.request).await?;
            *evaluation = Some(Evaluation::new(round.clone(), &body));
        }
        self.exchange(&query.request).await
    }

    /// Sends a request once. If the server lacks the evaluation keys (412), it then uploads them.
    async fn exchange(&mut self, request: &Arc<Request>) -> Result<Bytes, Setback> {
        let (mut status, mut body) = self.send(request).await?;
        if status == 412
            && let Some(upload) = self.set.key_upload()
        {
            (status, body) = self.send(&Arc::new(upload)).await?;
            if status == 200 {
                lock(&self.run.tally).uploads += 1;
                return Err(Setback::Outdated);
            }
        }
        let refusal = || Response { status, body: body.to_vec(), ..Response::default() }.refusal();
        Err(match status {
            200 => return Ok(body),
            409 => self.follow(&body).await.map_or_else(Setback::Transient, |()| Setback::Outdated),
            _ if is_busy(status) => Setback::Busy,
            500.. => Setback::Transient(refusal().into()),
            _ => Setback::Permanent(refusal().into()),
        })
    }

    async fn send(&mut self, request: &Arc<Request>) -> Result<(u16, Bytes), Setback> {
        self.connection.send(request).await.map_err(|error| match error.is::<TimedOut>() {
            true => Setback::Permanent(error),
            false => Setback::Transient(error),
        })
    }

    /// Takes the queries for the layout that came with a 409.
    async fn follow(&mut self, message: &[u8]) -> Result<()> {
        let Run { answers, workers, tally, .. } = &*self.run;
        let layout = Layout::from_bytes(message)?;
        let answers = answers.of(layout.version()).await?;
        self.set = self.pool.set_for(layout, answers, &self.set, workers).await?;
        lock(tally).stale += 1;
        Ok(())
    }
}

/// Uploads a client's evaluation keys before the run, and waits out a busy server until the
/// timeout.
pub fn upload_keys(url: &str, options: &RemoteOptions, upload: &Request) -> Result<()> {
    let remote = Remote::connect(url, options)?;
    let deadline = Instant::now() + options.timeout;
    loop {
        let may_retry = Instant::now() < deadline;
        match remote.send(upload) {
            Ok(response) if response.status == 200 => return Ok(()),
            Ok(response) if !(may_retry && is_busy(response.status)) => Err(response.refusal())?,
            // A server that refuses an upload may hang up before it is all sent.
            Err(error) if !may_retry => Err(error)?,
            _ => std::thread::sleep(LONGEST_PAUSE),
        }
    }
}

fn is_busy(status: u16) -> bool {
    matches!(status, 429 | 503)
}
