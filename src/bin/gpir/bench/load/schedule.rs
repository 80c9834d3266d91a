//! When each lookup is due.

use super::Load;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;
use tokio::time::Instant;

/// The longest warm-up. In a shorter run it takes a tenth.
const MAX_WARM_UP: Duration = Duration::from_secs(2);

pub struct Schedule {
    load: Load,
    start: Instant,
    /// With a rate, the number of the next lookup that no client has taken.
    next: AtomicU64,
}

impl Schedule {
    pub fn start(load: Load) -> Self {
        Self { load, start: Instant::now(), next: 0.into() }
    }

    /// Gives the next lookup to a client that is free at `now`, and returns when it is due. Returns
    /// `None` once the run has no more.
    ///
    /// With a rate, lookups are due at even intervals whatever the server does. So the time may
    /// have passed already, if every client was busy.
    pub fn take(&self, now: Instant) -> Option<Instant> {
        let offset = match self.load.rate {
            Some(rate) => Duration::from_secs_f64(self.next.fetch_add(1, Relaxed) as f64 / rate),
            None => now - self.start,
        };
        (offset < self.load.length).then(|| self.start + offset)
    }

    pub fn is_open_loop(&self) -> bool {
        self.load.rate.is_some()
    }

    /// Whether a lookup that is due then belongs to an open loop's warm-up. In that time each
    /// connection is first used, and each query's first reply is decoded. Both slow the generator,
    /// and in an open loop the lookups behind them would pile up.
    pub fn is_warm_up(&self, due: Instant) -> bool {
        self.is_open_loop() && due - self.start < MAX_WARM_UP.min(self.load.length / 10)
    }

    /// The time since the start. With a rate, the last lookup may end up to one interval before the
    /// run does, and that idle time counts too.
    pub fn elapsed(&self) -> Duration {
        self.start.elapsed().max(self.load.length)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn due_ms(rate: Option<f64>, free_at_ms: &[u64]) -> Vec<Option<u128>> {
        let schedule = Schedule::start(Load { clients: 1, rate, length: Duration::from_secs(1) });
        let take = |&ms: &u64| schedule.take(schedule.start + Duration::from_millis(ms));
        free_at_ms.iter().map(|ms| take(ms).map(|due| (due - schedule.start).as_millis())).collect()
    }

    #[test]
    fn only_an_open_loop_warms_up_for_a_tenth_of_its_run_and_at_most_two_seconds() {
        for (rate, seconds, warm_up_ms) in
            [(Some(9.0), 5, 500), (Some(9.0), 60, 2000), (None, 5, 0)]
        {
            let schedule =
                Schedule::start(Load { clients: 1, rate, length: Duration::from_secs(seconds) });
            let is_warm_up =
                |&ms: &u64| schedule.is_warm_up(schedule.start + Duration::from_millis(ms));
            assert_eq!((0..5000).filter(is_warm_up).count(), warm_up_ms);
        }
    }

    #[test]
    fn a_slow_server_delays_the_lookups_of_a_closed_loop_but_not_those_of_a_rate() {
        let free_at = [0, 10, 900, 1000, 5000];
        assert_eq!(due_ms(None, &free_at), [Some(0), Some(10), Some(900), None, None]);
        assert_eq!(due_ms(Some(4.0), &free_at), [Some(0), Some(250), Some(500), Some(750), None]);
    }
}
