//! The OPRF round of an encrypted database, measured in one process.

use super::clients::random_key;
use super::measure::median_ms;
use anyhow::Result;
use gpir::{Key, Layout, OprfKey, OprfRound};
use rayon::prelude::*;
use serde::Serialize;
use std::time::Instant;

/// The rounds that each thread takes, which is about a tenth of a second of the server's work.
const ROUNDS_PER_THREAD: usize = 512;
/// The replies that are checked on one undisturbed thread, for the client's time.
const TIMED_CHECKS: usize = 16;

/// What the rounds cost, with one key in each. The field names are those of `--json`.
#[derive(Serialize)]
pub struct OprfReport {
    threads: usize,
    /// Evaluations with their proofs, on all the threads together.
    evaluations_per_s: f64,
    /// A client's median time to verify a proof and unblind its output.
    client_verify_ms: f64,
    request_bytes: usize,
    reply_bytes: usize,
    pub verified: usize,
    pub wrong: usize,
}

impl OprfReport {
    /// Times the evaluation of random keys. It then verifies each proof, and compares each output
    /// with the one that a build computes.
    pub fn measure(layout: &Layout, oprf_key: &OprfKey) -> Result<Self> {
        let threads = rayon::current_num_threads();
        let blind = |_| {
            let key = random_key()?;
            let key = Key::Bytes(&key);
            Ok((OprfRound::new(layout, &[key])?, oprf_key.output(layout, key)?))
        };
        let rounds: Vec<_> =
            (0..threads * ROUNDS_PER_THREAD).into_par_iter().map(blind).collect::<Result<_>>()?;

        let start = Instant::now();
        let replies = rounds.par_iter().map(|(round, _)| oprf_key.evaluate(round.request()));
        let replies: Vec<_> = replies.collect::<Result<_, _>>()?;
        let evaluating = start.elapsed();

        let check = |at: usize| {
            let ((round, expected), start) = (&rounds[at], Instant::now());
            let is_right = round.finish(&replies[at]).is_ok_and(|outputs| outputs[0] == *expected);
            (is_right, start.elapsed())
        };
        let mut checks = Vec::from_iter((0..TIMED_CHECKS).map(check));
        let client_verify_ms = median_ms(checks.iter().map(|&(_, time)| time));
        checks.par_extend((TIMED_CHECKS..rounds.len()).into_par_iter().map(check));
        let verified = checks.iter().filter(|&&(is_right, _)| is_right).count();
        Ok(Self {
            threads,
            evaluations_per_s: rounds.len() as f64 / evaluating.as_secs_f64(),
            client_verify_ms,
            request_bytes: rounds[0].0.request().len(),
            reply_bytes: replies[0].len(),
            verified,
            wrong: rounds.len() - verified,
        })
    }

    /// The lines of the text report, for `output::fields`.
    pub fn fields(&self) -> [(&'static str, String); 3] {
        let Self { evaluations_per_s, client_verify_ms, request_bytes, reply_bytes, .. } = self;
        let threads = crate::plural::counted(self.threads, "thread");
        let client = format!(
            "{client_verify_ms:.2} ms to verify, {request_bytes} bytes up and {reply_bytes} down"
        );
        [
            ("OPRF", format!("{evaluations_per_s:.0} evaluations/s on {threads}, one a request")),
            ("  client", client),
            ("  proofs", format!("{} verified, {} wrong", self.verified, self.wrong)),
        ]
    }
}
