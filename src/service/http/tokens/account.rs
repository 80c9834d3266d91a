//! What one name has used of its rates and of its daily quota. It outlives reloads.

use super::file::Limits;
use crate::service::http::rate::Pace;
use crate::service::lock;
use crate::service::metrics::TokenMetrics;
use crate::service::refusal::Refusal;
use crate::service::version::unix_seconds;
use std::sync::Mutex;
use std::time::{Duration, Instant, SystemTime};

const DAY_SECONDS: u64 = 86_400;

/// The work that a request asks for. Each lookup counts once towards a quota.
#[derive(Clone, Copy, PartialEq)]
pub enum Work {
    /// Evaluations of the OPRF, each of which starts a lookup.
    Evaluations,
    /// Queries of a database with no OPRF, each of which is a whole lookup.
    Queries,
    /// Queries of a database with an OPRF. Their lookups were counted at the evaluation, so they
    /// have a rate bucket of their own, and no quota.
    QueriesAfterOprf,
}

impl Work {
    fn counts_as_lookups(self) -> bool {
        self != Self::QueriesAfterOprf
    }
}

/// One moment on both clocks: rates follow the monotonic one, and quotas the calendar.
#[derive(Clone, Copy)]
pub struct Moment {
    pub instant: Instant,
    pub unix_seconds: u64,
}

impl Moment {
    pub fn now() -> Self {
        Self { instant: Instant::now(), unix_seconds: unix_seconds(SystemTime::now()) as u64 }
    }
}

pub struct Account {
    pub metrics: TokenMetrics,
    usage: Mutex<Usage>,
}

#[derive(Default)]
struct Usage {
    /// The day that `lookups` counts, in days of UTC since 1970.
    day: u64,
    lookups: u64,
    /// The rate under which the buckets were filled.
    rate: Option<f64>,
    /// When each rate bucket will be full again: that of `QueriesAfterOprf`, and that of lookups.
    full_at: [Option<Instant>; 2],
}

impl Usage {
    /// Starts a new count if a later day has come. A clock that is set back starts none.
    fn advance_to(&mut self, day: u64) {
        if day > self.day {
            (self.day, self.lookups) = (day, 0);
        }
    }

    fn expect_quota(&mut self, limits: &Limits, count: usize, now: Moment) -> Result<(), Refusal> {
        self.advance_to(now.unix_seconds / DAY_SECONDS);
        let Some(quota) = limits.daily_quota else { return Ok(()) };
        let (left, asked) = (quota.saturating_sub(self.lookups), count as u64);
        let renewal = Duration::from_secs((self.day + 1) * DAY_SECONDS - now.unix_seconds);
        (asked <= left).then_some(()).ok_or(Refusal::QuotaSpent { quota, left, asked, renewal })
    }
}

impl Account {
    pub fn new(metrics: TokenMetrics) -> Self {
        Self { metrics, usage: Mutex::default() }
    }

    /// Charges `count` units of work to the quota and the rate, or refuses them and charges nothing.
    /// The quota comes first, so that a client is not told to wait for a request that must fail.
    pub fn charge(
        &self,
        limits: &Limits,
        work: Work,
        count: usize,
        now: Moment,
    ) -> Result<Charge<'_>, Refusal> {
        let usage = &mut *lock(&self.usage);
        let is_lookups = work.counts_as_lookups();
        if is_lookups {
            usage.expect_quota(limits, count, now)?;
        }
        // A debt is kept as a time, which would mean another number of lookups under another rate.
        if std::mem::replace(&mut usage.rate, limits.rate) != limits.rate {
            usage.full_at = [None; 2];
        }
        if let Some(pace) = limits.rate.and_then(Pace::of_rate) {
            let full_at = usage.full_at[usize::from(is_lookups)].get_or_insert(now.instant);
            pace.charge(full_at, count, now.instant).map_err(Refusal::TokenRateLimited)?;
        }
        let charge = Charge { account: self, work, count: count as u64, day: usage.day };
        usage.lookups += charge.lookups();
        Ok(charge)
    }

    /// The lookups that count towards today's quota.
    pub fn lookups_today(&self, now: Moment) -> u64 {
        let mut usage = lock(&self.usage);
        usage.advance_to(now.unix_seconds / DAY_SECONDS);
        usage.lookups
    }

    /// Raises today's count to that of `former`, under whose name one of these tokens was known.
    pub fn inherit(&self, former: &Self, now: Moment) {
        let lookups = former.lookups_today(now);
        let mut usage = lock(&self.usage);
        usage.advance_to(now.unix_seconds / DAY_SECONDS);
        usage.lookups = usage.lookups.max(lookups);
    }
}

/// Work that has been charged. When this is dropped, the work counts in the metrics, so a client
/// that hangs up still pays.
pub struct Charge<'a> {
    account: &'a Account,
    work: Work,
    count: u64,
    /// The day whose quota was charged.
    day: u64,
}

impl Charge<'_> {
    fn lookups(&self) -> u64 {
        if self.work.counts_as_lookups() { self.count } else { 0 }
    }

    /// Gives the quota back, for a request that the server refuses after all. The rate stays spent.
    pub fn refund(mut self) {
        let mut usage = lock(&self.account.usage);
        if usage.day == self.day {
            usage.lookups -= self.lookups();
        }
        self.count = 0;
    }
}

impl Drop for Charge<'_> {
    fn drop(&mut self) {
        let metrics = &self.account.metrics;
        metrics.lookups.inc_by(self.lookups());
        match self.work {
            Work::Evaluations => metrics.evaluations.inc_by(self.count),
            Work::Queries | Work::QueriesAfterOprf => metrics.queries.inc_by(self.count),
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::service::metrics::Metrics;

    fn account() -> Account {
        Account::new(Metrics::new().tokens.of("acme"))
    }

    /// A clock that gives the moment so many seconds after a midnight.
    fn clock() -> impl Fn(u64) -> Moment {
        let start = Instant::now();
        move |seconds| Moment {
            instant: start + Duration::from_secs(seconds),
            unix_seconds: 20_000 * DAY_SECONDS + seconds,
        }
    }

    #[test]
    fn a_quota_starts_again_at_midnight_and_not_when_the_clock_is_set_back() {
        let (account, at) = (account(), clock());
        let limits = Limits { daily_quota: Some(10), ..Limits::default() };
        let charge = |count, second| account.charge(&limits, Work::Evaluations, count, at(second));
        let spent = |left, asked, seconds| {
            let renewal = Duration::from_secs(seconds);
            Some(Refusal::QuotaSpent { quota: 10, left, asked, renewal })
        };
        charge(7, 0).unwrap();
        assert_eq!(charge(4, 400).err(), spent(3, 4, 86_000));
        charge(3, 400).unwrap().refund();
        let yesterdays = charge(3, 86_399).unwrap();
        assert_eq!(charge(1, 86_399).err(), spent(0, 1, 1));

        charge(10, 86_400).unwrap();
        yesterdays.refund();
        assert_eq!(charge(1, 86_400).err(), spent(0, 1, 86_400));
        assert_eq!(charge(1, 86_000).err(), spent(0, 1, 86_800));
        assert_eq!(account.metrics.lookups.get(), 17);
        assert_eq!(account.lookups_today(at(2 * 86_400)), 0);
    }

    #[test]
    fn a_lookup_counts_once_and_a_refused_one_not_at_all() {
        let (account, at) = (account(), clock());
        let limits = Limits { rate: Some(1.0), daily_quota: Some(6), databases: None };
        let charge = |work, count, second| account.charge(&limits, work, count, at(second)).err();
        let wait = Some(Refusal::TokenRateLimited(Duration::from_secs(1)));
        assert_eq!(charge(Work::Evaluations, 5, 0), None);
        assert_eq!(charge(Work::QueriesAfterOprf, 5, 0), None);
        for work in [Work::Evaluations, Work::Queries, Work::QueriesAfterOprf] {
            assert_eq!(charge(work, 1, 0), wait);
        }
        assert_eq!(charge(Work::Evaluations, 1, 1), None);
        assert_eq!(charge(Work::QueriesAfterOprf, 1, 1), None);
        assert!(matches!(charge(Work::Queries, 1, 1), Some(Refusal::QuotaSpent { left: 0, .. })));
    }
}
