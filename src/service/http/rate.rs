//! Who a request is from, and how often each address may ask.

use crate::service::lock;
use crate::service::refusal::Refusal;
use axum::http::HeaderMap;
use lru::LruCache;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::num::NonZeroUsize;
use std::sync::Mutex;
use std::time::{Duration, Instant};

/// Past this many addresses, the one that has been silent longest is forgotten.
const ADDRESSES: NonZeroUsize = NonZeroUsize::new(1 << 16).unwrap();
/// Under a rate that the operator gave, a sender may spend this many seconds' worth at once.
const BURST_SECONDS: f64 = 5.0;

/// The client that a request came from, looking through trusted proxies.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sender {
    pub address: IpAddr,
    /// Whether the default rates spare this sender, as they do a peer on loopback that is not a
    /// trusted proxy.
    pub is_exempt: bool,
}

impl Sender {
    /// Finds the client's address. Each proxy appends its own peer to `X-Forwarded-For`, so the
    /// header is read from its end, and only as far as trusted proxies wrote it.
    pub fn identify(peer: IpAddr, headers: &HeaderMap, trusted: &[IpAddr]) -> Self {
        let peer = peer.to_canonical();
        let lines = headers.get_all("x-forwarded-for").into_iter();
        let hops = lines.flat_map(|line| line.as_bytes().split(|&byte| byte == b',')).rev();
        let mut earlier = hops.map_while(parse_hop);
        let mut address = peer;
        while let Some(hop) = trusted.contains(&address).then(|| earlier.next()).flatten() {
            address = hop;
        }
        Self { address, is_exempt: peer.is_loopback() && !trusted.contains(&peer) }
    }

    /// The address that the rate limit counts. For IPv6 it is the /64, since one host can send from
    /// all of it.
    fn network(self) -> IpAddr {
        match self.address {
            IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
            address => address,
        }
    }
}

/// Parses one address of `X-Forwarded-For`. Some proxies add the port.
fn parse_hop(hop: &[u8]) -> Option<IpAddr> {
    let hop = str::from_utf8(hop).ok()?.trim();
    let address = hop.parse().or_else(|_| hop.parse().map(|socket: SocketAddr| socket.ip()));
    Some(address.ok()?.to_canonical())
}

/// What one address may spend.
#[derive(Clone, Copy)]
pub struct Allowance {
    /// Tokens a second, or 0 for no limit.
    pub rate: f64,
    /// The tokens that an address which has been silent may spend at once.
    pub burst: f64,
}

/// How a token bucket fills. The bucket itself is kept as the time when it will be full again.
#[derive(Clone, Copy)]
pub struct Pace {
    /// The time in which a bucket regains one token.
    interval: Duration,
    /// The time in which an empty bucket fills.
    burst: Duration,
}

impl Pace {
    /// `None` for the rate 0, which means no limit.
    fn new(Allowance { rate, burst }: Allowance) -> Option<Self> {
        let interval = Duration::try_from_secs_f64(rate.recip()).ok()?;
        Some(Self { interval, burst: Duration::from_secs_f64(burst / rate) })
    }

    /// The pace of a rate that the operator gave.
    pub fn of_rate(rate: f64) -> Option<Self> {
        Self::new(Allowance { rate, burst: rate * BURST_SECONDS })
    }

    /// Takes `cost` tokens from a bucket, or returns the time until it has one. A bucket that is not
    /// empty pays any cost, and goes into debt for it. So a request that costs more than a bucket
    /// holds can still be served.
    pub fn charge(self, full_at: &mut Instant, cost: usize, now: Instant) -> Result<(), Duration> {
        let spent = full_at.saturating_duration_since(now);
        let wait = spent.saturating_sub(self.burst.saturating_sub(self.interval));
        if !wait.is_zero() {
            return Err(wait);
        }
        *full_at = now + spent + self.interval * cost as u32;
        Ok(())
    }
}

/// A token bucket for each address.
pub struct RateLimit {
    /// `None` means no limit.
    pace: Option<Pace>,
    /// Whether the operator gave no rate. Only the default rate exempts any sender.
    is_default: bool,
    full_at: Mutex<LruCache<IpAddr, Instant>>,
}

impl RateLimit {
    pub fn new(rate: Option<f64>, default: Allowance) -> Self {
        Self {
            pace: rate.map_or(Pace::new(default), Pace::of_rate),
            is_default: rate.is_none(),
            full_at: Mutex::new(LruCache::new(ADDRESSES)),
        }
    }

    /// Takes `cost` tokens from the sender's bucket.
    pub fn charge(&self, sender: Sender, cost: usize, now: Instant) -> Result<(), Refusal> {
        let Some(pace) = self.pace_for(sender) else { return Ok(()) };
        let mut buckets = lock(&self.full_at);
        let full_at = buckets.get_or_insert_mut(sender.network(), || now);
        pace.charge(full_at, cost, now).map_err(Refusal::RateLimited)
    }

    /// Takes `cost` more tokens, for a request that `charge` has already admitted.
    pub fn charge_more(&self, sender: Sender, cost: usize) {
        let Some(pace) = self.pace_for(sender).filter(|_| cost > 0) else { return };
        if let Some(full_at) = lock(&self.full_at).get_mut(&sender.network()) {
            *full_at += pace.interval * cost as u32;
        }
    }

    fn pace_for(&self, sender: Sender) -> Option<Pace> {
        self.pace.filter(|_| !(self.is_default && sender.is_exempt))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use axum::http::{HeaderName, HeaderValue};

    const SLOW: Allowance = Allowance { rate: 0.1, burst: 1.0 };

    fn sender(peer: &str, forwarded: &[&str]) -> Sender {
        let name = HeaderName::from_static("x-forwarded-for");
        let value = |line: &str| HeaderValue::from_bytes(line.as_bytes()).unwrap();
        let headers = forwarded.iter().map(|line| (name.clone(), value(line))).collect();
        let trusted = ["10.0.0.1", "127.0.0.2"].map(|proxy| proxy.parse().unwrap());
        Sender::identify(peer.parse().unwrap(), &headers, &trusted)
    }

    #[test]
    fn only_trusted_proxies_name_the_sender() {
        let cases: [(_, &[_], _); 7] = [
            ("192.0.2.1", &["192.0.2.9"], "192.0.2.1"),
            ("10.0.0.1", &[], "10.0.0.1"),
            ("10.0.0.1", &["192.0.2.8, 192.0.2.9"], "192.0.2.9"),
            ("10.0.0.1", &["192.0.2.8", "192.0.2.9:80, 127.0.0.2"], "192.0.2.9"),
            ("10.0.0.1", &["192.0.2.8, unknown"], "10.0.0.1"),
            ("10.0.0.1", &["é, [2001:db8::1]:80"], "2001:db8::1"),
            ("::ffff:10.0.0.1", &["::ffff:192.0.2.9"], "192.0.2.9"),
        ];
        for (peer, forwarded, expected) in cases {
            assert_eq!(sender(peer, forwarded).address.to_string(), expected, "{forwarded:?}");
        }
    }

    #[test]
    fn a_bucket_empties_and_refills() {
        let (limit, now) = (RateLimit::new(Some(2.0), SLOW), Instant::now());
        let charge =
            |peer, cost, ms| limit.charge(sender(peer, &[]), cost, now + Duration::from_millis(ms));
        let wait = |ms| Err(Refusal::RateLimited(Duration::from_millis(ms)));
        (0..10).for_each(|_| charge("2001:db8::1", 1, 0).unwrap());
        assert_eq!(charge("2001:db8::2", 1, 0), wait(500));
        assert_eq!(charge("2001:db8:0:1::1", 1, 0), Ok(()));
        assert_eq!(charge("2001:db8::1", 64, 500), Ok(()));
        assert_eq!(charge("2001:db8::1", 1, 500), wait(32_000));
        limit.charge_more(sender("2001:db8::1", &[]), 2);
        assert_eq!(charge("2001:db8::1", 1, 500), wait(33_000));
    }

    #[test]
    fn only_the_default_spares_loopback_and_never_a_proxy() {
        let limits = |rate, peer| {
            let (limit, now) = (RateLimit::new(rate, SLOW), Instant::now());
            limit.charge(sender(peer, &[]), 1, now).unwrap();
            limit.charge(sender(peer, &[]), 1, now).is_err()
        };
        assert!(limits(None, "192.0.2.1") && limits(None, "127.0.0.2"));
        assert!(limits(Some(0.1), "127.0.0.1"));
        assert!(!limits(None, "127.0.0.1") && !limits(None, "::1"));
        assert!(!limits(Some(0.0), "192.0.2.1"));
    }
}
