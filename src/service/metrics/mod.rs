//! What `/metrics` reports. No label's value comes from a request, so clients cannot add series.

mod series;
mod status;
mod tokens;

pub use series::Series;
pub use status::StatusMetrics;
pub use tokens::{TokenFamilies, TokenMetrics};

use crate::Phases;
use crate::engine::phases::Phase;
use crate::protocol::mode::QueryKind;
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use series::{Labelled, add, family, labelled};
use status::StatusFamilies;

/// A histogram of times from 0.1 ms to 13 s.
fn seconds() -> Histogram {
    Histogram::new(exponential_buckets(1e-4, 2.0, 18))
}

/// All metrics of one service.
pub struct Metrics {
    pub connections: Gauge,
    pub key_uploads: Counter,
    pub tokens: TokenFamilies,
    errors: Labelled<Counter>,
    key_cache_hits: Labelled<Counter>,
    key_cache_misses: Labelled<Counter>,
    /// How many clients' evaluation keys each cache holds.
    key_cache_entries: Labelled<Gauge>,
    queries: Labelled<Counter>,
    oprf_evaluations: Labelled<Counter>,
    batch_size: Labelled<Histogram>,
    queue_wait: Labelled<Histogram>,
    /// The device's time for one phase of a batch. A label names the phase.
    phases: Labelled<Histogram>,
    queued: Labelled<Gauge>,
    abandoned: Labelled<Counter>,
    status: StatusFamilies,
    registry: Registry,
}

impl Metrics {
    pub fn new() -> Self {
        let mut registry = Registry::with_prefix("gpir");
        let r = &mut registry;
        let sizes = || Histogram::new(exponential_buckets(1.0, 2.0, 9));
        Self {
            connections: add(r, "connections", "Open connections", Gauge::default()),
            key_uploads: add(
                r,
                "key_uploads",
                "Accepted uploads of evaluation keys",
                Counter::default(),
            ),
            errors: family(r, "errors", "Refused requests", Counter::default),
            key_cache_hits: family(
                r,
                "key_cache_hits",
                "Evaluation keys found in a cache",
                Counter::default,
            ),
            key_cache_misses: family(
                r,
                "key_cache_misses",
                "Evaluation keys not in a cache",
                Counter::default,
            ),
            key_cache_entries: family(
                r,
                "key_cache_entries",
                "Evaluation keys held in a cache",
                Gauge::default,
            ),
            queries: family(r, "queries", "Answered queries", Counter::default),
            oprf_evaluations: family(r, "oprf_evaluations", "Evaluated elements", Counter::default),
            batch_size: family(r, "batch_size", "Queries in a batch", sizes),
            queue_wait: family(r, "queue_wait_seconds", "A query's time in the queue", seconds),
            phases: family(
                r,
                "phase_seconds",
                "The device's time for one phase of a batch",
                seconds,
            ),
            queued: family(r, "queue_length", "Queries in the queue", Gauge::default),
            abandoned: family(r, "abandoned", "Queries whose client left", Counter::default),
            status: StatusFamilies::new(r),
            tokens: TokenFamilies::new(r),
            registry,
        }
    }

    pub fn count_error(&self, code: &str) {
        labelled(&self.errors, &[("code", code)]).inc();
    }

    /// The series of a cache that lasts as long as the service.
    pub fn cache(&self, labels: &[(&'static str, &str)]) -> CacheMetrics {
        CacheMetrics {
            hits: labelled(&self.key_cache_hits, labels),
            misses: labelled(&self.key_cache_misses, labels),
            entries: labelled(&self.key_cache_entries, labels),
        }
    }

    /// The series that count a database's queries. They are reported while `series` lives.
    pub fn database(&self, name: &str, series: &mut Series) -> DatabaseMetrics {
        let name = ("database", name);
        let gpu_cache = [("cache", "gpu"), name];
        DatabaseMetrics {
            queries: QueryKind::ALL
                .map(|kind| series.add(&self.queries, &[name, ("mode", &kind.mode().to_string())])),
            oprf_evaluations: series.add(&self.oprf_evaluations, &[name]),
            batch_size: series.add(&self.batch_size, &[name]),
            queue_wait: series.add(&self.queue_wait, &[name]),
            queued: series.add(&self.queued, &[name]),
            abandoned: series.add(&self.abandoned, &[name]),
            gpu_keys: CacheMetrics {
                hits: series.add(&self.key_cache_hits, &gpu_cache),
                misses: series.add(&self.key_cache_misses, &gpu_cache),
                entries: series.add(&self.key_cache_entries, &gpu_cache),
            },
            phases: Phase::ALL
                .map(|phase| series.add(&self.phases, &[name, ("phase", phase.name())])),
        }
    }

    /// The series that describe a database's version and reloads.
    pub fn status(&self, name: &str, series: &mut Series) -> StatusMetrics {
        self.status.database(name, series)
    }

    pub fn text(&self) -> String {
        let mut text = String::new();
        encode(&mut text, &self.registry).expect("writing to a string cannot fail");
        text
    }
}

/// The series of one cache of evaluation keys: on the GPU, in host memory or on disk.
#[derive(Clone)]
pub struct CacheMetrics {
    hits: Counter,
    misses: Counter,
    entries: Gauge,
}

impl CacheMetrics {
    pub fn count(&self, hit: bool) {
        let counter = if hit { &self.hits } else { &self.misses };
        counter.inc();
    }

    pub fn set_entries(&self, entries: usize) {
        self.entries.set(entries as i64);
    }
}

/// The series of one database, which all its versions share.
#[derive(Clone)]
pub struct DatabaseMetrics {
    pub oprf_evaluations: Counter,
    pub batch_size: Histogram,
    pub queue_wait: Histogram,
    pub queued: Gauge,
    pub abandoned: Counter,
    pub gpu_keys: CacheMetrics,
    queries: [Counter; QueryKind::ALL.len()],
    phases: [Histogram; Phase::ALL.len()],
}

impl DatabaseMetrics {
    pub fn count_queries(&self, kind: QueryKind, queries: usize) {
        self.queries[kind as usize].inc_by(queries as u64);
    }

    pub fn observe_phases(&self, phases: Phases) {
        for (histogram, time) in self.phases.iter().zip(Phase::ALL.map(|phase| phases.get(phase))) {
            histogram.observe(time.as_secs_f64());
        }
    }
}
