//! The metrics of named tokens. They carry a token's name, and never its secret.

use super::series::{Labelled, add, family, labelled};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

#[derive(Clone)]
pub struct TokenFamilies {
    valid: Gauge,
    last_reload_failed: Gauge,
    lookups: Labelled<Counter>,
    evaluations: Labelled<Counter>,
    queries: Labelled<Counter>,
    errors: Labelled<Counter>,
    daily_quota: Labelled<Gauge>,
    quota_used: Labelled<Gauge>,
}

/// The counters of one name. They stay after its revocation, so that its last use is scraped.
pub struct TokenMetrics {
    pub lookups: Counter,
    pub evaluations: Counter,
    pub queries: Counter,
}

impl TokenFamilies {
    pub fn new(registry: &mut Registry) -> Self {
        let mut counter = |name, help| family(registry, name, help, Counter::default);
        let lookups = counter("token_lookups", "Lookups that were charged to a token");
        let evaluations = counter("token_evaluations", "Evaluations of the OPRF for a token");
        let queries = counter("token_queries", "Queries that were queued for a token");
        let errors = counter("token_errors", "Refused requests of a token");
        let mut gauge = |name, help| family(registry, name, help, Gauge::default);
        let daily_quota = gauge("token_daily_quota", "Lookups that a token may make in a day");
        let quota_used = gauge("token_quota_used", "Lookups that a token has made today");
        let mut single = |name, help| add(registry, name, help, Gauge::default());
        Self {
            valid: single("tokens", "Named tokens that are valid"),
            last_reload_failed: single("tokens_reload_failed", "Whether their file was refused"),
            lookups,
            evaluations,
            queries,
            errors,
            daily_quota,
            quota_used,
        }
    }

    pub fn of(&self, name: &str) -> TokenMetrics {
        let counter = |family| labelled(family, &[("token", name)]);
        TokenMetrics {
            lookups: counter(&self.lookups),
            evaluations: counter(&self.evaluations),
            queries: counter(&self.queries),
        }
    }

    pub fn count_error(&self, name: &str, code: &str) {
        labelled(&self.errors, &[("token", name), ("code", code)]).inc();
    }

    pub fn note_reload(&self, valid: usize) {
        self.valid.set(valid as i64);
        self.last_reload_failed.set(0);
        // Only valid tokens with a quota have these, and the next scrape adds theirs again.
        self.daily_quota.clear();
        self.quota_used.clear();
    }

    pub fn note_failed_reload(&self) {
        self.last_reload_failed.set(1);
    }

    /// Reports these names, each with its quota and what it has used today.
    pub fn show_quotas<'a>(&self, quotas: impl Iterator<Item = (&'a str, u64, u64)>) {
        for (name, quota, used) in quotas {
            for (family, value) in [(&self.daily_quota, quota), (&self.quota_used, used)] {
                labelled(family, &[("token", name)]).set(value.try_into().unwrap_or(i64::MAX));
            }
        }
    }
}
