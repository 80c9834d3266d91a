//! What a run against a server found. The field names are those of `--json`.

use super::Load;
use crate::output::{self, bytes};
use crate::plural::counted;
use crate::shapes::TableShapes;
use crate::traffic::Traffic;
use anyhow::{Error, Result, ensure};
use gpir::{Layout, Mode};
use serde::Serialize;
use std::sync::{Arc, Mutex};
use std::time::Duration;

/// What the check of one reply found.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    /// It decodes to the right answer.
    DecodedRight,
    /// It has the bytes of a reply that decoded to the right answer.
    SameBytes,
    /// It decodes to "not found" for a key that the database holds.
    FalseNotFound,
    /// It decodes to another wrong answer, or not at all.
    Wrong,
}

pub type SharedTally = Arc<Mutex<Tally>>;

/// A run's counts. Each lookup ends as one of `verified`, `wrong`, `refused` and `failed`.
#[derive(Default, Serialize)]
pub struct Tally {
    verified: u64,
    wrong: u64,
    /// Lookups that were given up while the server was still busy.
    refused: u64,
    /// Lookups that were given up for any other cause.
    failed: u64,
    /// The verified replies that were decoded, and not only compared.
    decoded: u64,
    /// The OPRF proofs that were verified: one for each right lookup of an encrypted database.
    pub proofs: u64,
    /// The wrong replies that said "not found" of a key that the database holds.
    false_not_found: u64,
    /// Replies, right or wrong, for keys that the database lacks.
    misses: u64,
    /// Responses with status 429 or 503.
    busy: u64,
    /// Requests that failed in any other way.
    errors: u64,
    /// Times that a client was told of a new layout, and took it.
    pub stale: u64,
    /// Uploads of evaluation keys that the server lost during the run.
    pub uploads: u64,
    /// Times that a client waited for the checking of replies to catch up.
    pub stalls: u64,
    /// With a rate, lookups that found no free client when they were due.
    pub late: u64,
    #[serde(skip)]
    latencies_ms: Vec<f32>,
    #[serde(skip)]
    warm_up_latencies_ms: Vec<f32>,
    /// The cause of the first failed request.
    #[serde(skip)]
    first_error: Option<String>,
    /// The cause of the first failed lookup.
    #[serde(skip)]
    first_failure: Option<String>,
}

impl Tally {
    pub fn count_reply(&mut self, verdict: Verdict, is_miss: bool) {
        let is_right = matches!(verdict, Verdict::DecodedRight | Verdict::SameBytes);
        *if is_right { &mut self.verified } else { &mut self.wrong } += 1;
        self.decoded += u64::from(verdict == Verdict::DecodedRight);
        self.false_not_found += u64::from(verdict == Verdict::FalseNotFound);
        self.misses += u64::from(is_miss);
    }

    pub fn count_latency(&mut self, latency: Duration, is_warm_up: bool) {
        let times =
            if is_warm_up { &mut self.warm_up_latencies_ms } else { &mut self.latencies_ms };
        times.push(latency.as_secs_f32() * 1e3);
    }

    /// Counts a request that failed with `error`, or else found the server busy. With `gives_up`,
    /// its lookup ends there.
    pub fn count_setback(&mut self, error: Option<&Error>, gives_up: bool) {
        let Some(error) = error else {
            self.busy += 1;
            self.refused += u64::from(gives_up);
            return;
        };
        self.errors += 1;
        self.first_error.get_or_insert_with(|| format!("{error:#}"));
        if gives_up {
            self.count_failed(error);
        }
    }

    pub fn count_failed(&mut self, cause: &Error) {
        self.failed += 1;
        self.first_failure.get_or_insert_with(|| format!("{cause:#}"));
    }
}

#[derive(Serialize)]
pub struct Report {
    preset: String,
    mode: String,
    #[serde(flatten)]
    tables: TableShapes,
    db_bytes: u64,
    clients: usize,
    rate: Option<f64>,
    seconds: f64,
    qps: f64,
    latency_ms: Option<Latency>,
    warm_up_latency_ms: Option<Latency>,
    #[serde(flatten)]
    traffic: Traffic,
    #[serde(flatten)]
    tally: Tally,
}

#[derive(Debug, PartialEq, Serialize)]
struct Latency {
    p50: f32,
    p99: f32,
    max: f32,
}

impl Latency {
    /// The percentiles of `times` by the nearest-rank method, or `None` if there are none.
    fn of(times: &mut [f32]) -> Option<Self> {
        times.sort_unstable_by(f32::total_cmp);
        let max = *times.last()?;
        let percentile = |percent: usize| times[(times.len() * percent).div_ceil(100) - 1];
        Some(Self { p50: percentile(50), p99: percentile(99), max })
    }
}

impl Report {
    pub fn new(
        layout: &Layout,
        mode: Mode,
        db_bytes: u64,
        load: Load,
        elapsed: Duration,
        mut tally: Tally,
    ) -> Self {
        // A run with no later reply has only its warm-up to show.
        if tally.latencies_ms.is_empty() {
            tally.latencies_ms = std::mem::take(&mut tally.warm_up_latencies_ms);
        }
        Self {
            preset: layout.preset().to_string(),
            mode: mode.to_string(),
            tables: layout.into(),
            db_bytes,
            clients: load.clients,
            rate: load.rate,
            seconds: elapsed.as_secs_f64(),
            qps: tally.verified as f64 / elapsed.as_secs_f64(),
            latency_ms: Latency::of(&mut tally.latencies_ms),
            warm_up_latency_ms: Latency::of(&mut tally.warm_up_latencies_ms),
            traffic: Traffic::of(layout, mode),
            tally,
        }
    }

    pub fn text(&self) -> String {
        let Tally { verified, wrong, false_not_found, misses, refused, failed, .. } = &self.tally;
        let Tally { busy, errors, stale, uploads, .. } = &self.tally;
        let false_not_found = match false_not_found {
            0 => String::new(),
            count => format!(" ({count} falsely \"not found\")"),
        };
        let rate = self.rate.map(|rate| format!(", at {rate} lookups/s")).unwrap_or_default();
        let misses =
            if *misses > 0 { format!(", {misses} for absent keys") } else { String::new() };
        let proofs = match self.tally.proofs {
            0 => String::new(),
            count => format!("; {} verified", counted(count, "OPRF proof")),
        };
        let mut latency =
            self.latency_ms.as_ref().map_or("no replies".into(), |Latency { p50, p99, max }| {
                format!("p50 {p50:.1} ms, p99 {p99:.1} ms, max {max:.1} ms")
            });
        if let Some(Latency { max, .. }) = self.warm_up_latency_ms {
            latency += &format!(" (in the warm-up, max {max:.1} ms)");
        }
        let mut failures = format!("{busy} busy, {}, {stale} stale", counted(*errors, "error"));
        if self.traffic.key_bytes > 0 {
            failures += &format!(", {} of lost evaluation keys", counted(*uploads, "upload"));
        }
        let clients = counted(self.clients, "client");
        output::fields([
            ("database", bytes(self.db_bytes)),
            ("shape", format!("{}, preset {}", self.tables, self.preset)),
            ("mode", self.mode.clone()),
            ("load", format!("{clients} for {:.1} s{rate}", self.seconds)),
            ("throughput", format!("{:.1} queries/s", self.qps)),
            ("latency", latency),
            (
                "replies",
                format!("{verified} verified, {wrong} wrong{false_not_found}{misses}{proofs}"),
            ),
            ("unanswered", format!("{refused} refused, {failed} failed")),
            ("failures", failures),
        ])
    }

    /// Warns of anything that distorts the figures, and fails if a reply was wrong or none was
    /// right.
    pub fn check(&self) -> Result<()> {
        let Tally { verified, wrong, errors, failed, stalls, late, .. } = &self.tally;
        for (count, what, cause) in [
            (errors, "request", &self.tally.first_error),
            (failed, "lookup", &self.tally.first_failure),
        ] {
            if let Some(cause) = cause {
                output::note(format_args!("{} failed, such as: {cause}", counted(*count, what)));
            }
        }
        if *late > 0 {
            output::note(format_args!(
                "{} waited for a free client, which counts as latency; \
                 if the server kept up with --rate, raise --clients",
                counted(*late, "lookup"),
            ));
        }
        if *stalls > 0 {
            output::note("checking the replies held the clients back, so the server can do more");
        }
        ensure!(*wrong == 0, "{wrong} of {} replies were wrong", verified + wrong);
        ensure!(*verified > 0, "the server answered no query");
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_by_nearest_rank() {
        let mut times: Vec<f32> = (1..=200u8).rev().map(f32::from).collect();
        assert_eq!(Latency::of(&mut times), Some(Latency { p50: 100.0, p99: 198.0, max: 200.0 }));
        assert_eq!(Latency::of(&mut [7.0]), Some(Latency { p50: 7.0, p99: 7.0, max: 7.0 }));
        assert_eq!(Latency::of(&mut []), None);
    }
}
