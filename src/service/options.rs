//! The service's settings.

use crate::{Error, Options, Result};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

/// How a [`Service`](super::Service) runs. A field that is `None` is chosen automatically, or off.
///
/// The type has no `Debug`, since it may hold the token.
#[derive(Clone)]
#[non_exhaustive]
pub struct ServiceOptions {
    /// The address to listen on. By default 127.0.0.1:8477. Port 0 takes any free port.
    pub listen: SocketAddr,
    /// A second address, which serves only `/metrics`, `/healthz` and `/livez`, without the token
    /// and without TLS.
    pub metrics_listen: Option<SocketAddr>,
    /// Whether to reload the databases, the OPRF keys, the tokens and the certificate whenever their
    /// files change.
    pub watch: bool,
    /// The device, the mode and the batch. Here `key_slots` defaults to what spare device memory
    /// allows.
    pub engine: Options,
    /// How long a query that found the device busy may be held for a fuller batch. By default 2 ms.
    pub max_wait: Duration,
    /// Queries that may wait for each database. By default 128 batches.
    pub queue: Option<usize>,
    /// Clients whose evaluation keys stay in host memory. By default as many as fit in a third of
    /// the free memory, from 16 to 16,384.
    pub host_keys: Option<usize>,
    /// A folder that keeps clients' evaluation keys across restarts.
    pub key_dir: Option<PathBuf>,
    /// Clients whose evaluation keys stay in `key_dir`. By default 16,384.
    pub disk_keys: usize,
    /// The most connections to serve at once. By default 16,384.
    pub max_connections: usize,
    /// How long a peer may idle, or stall a request or a response. By default 30 s.
    pub timeout: Duration,
    /// Queries a second from one address, or 0 for no limit. By default 200, except on loopback.
    pub query_rate: Option<f64>,
    /// Uploads of evaluation keys a second from one address, or 0 for no limit. By default 1,
    /// with bursts of 128, except on loopback.
    pub key_rate: Option<f64>,
    /// Evaluations of the OPRF a second from one address, or 0 for no limit. By default as many as
    /// `query_rate` allows queries.
    pub oprf_rate: Option<f64>,
    /// The proxies whose `X-Forwarded-For` header is trusted.
    pub trusted_proxies: Vec<IpAddr>,
    /// The PEM files of the certificate chain and of its private key.
    pub tls: Option<(PathBuf, PathBuf)>,
    /// A file with the bearer token that clients must send.
    pub token_file: Option<PathBuf>,
    /// The bearer token, where there is no `token_file`.
    pub token: Option<String>,
    /// A file of named tokens, each with its own rate, daily quota and databases, as
    /// `docs/tokens.md` describes. The single token, if there is one too, is then the operator's:
    /// it has no such limits, and it alone may read `/metrics` on the clients' port.
    pub tokens: Option<PathBuf>,
    /// Files of OPRF keys, or folders of `*.key` files. Each encrypted database takes the key that
    /// it was built with, and is refused without it.
    pub oprf_keys: Vec<PathBuf>,
    /// Whether to log each request, with its address and key id.
    pub log_clients: bool,
    /// The origins whose pages may call the service, such as `https://app.example`, or `*`.
    pub allowed_origins: Vec<String>,
    /// A folder of static files, which anyone may read without the token.
    pub web: Option<PathBuf>,
}

impl Default for ServiceOptions {
    fn default() -> Self {
        Self {
            listen: (Ipv4Addr::LOCALHOST, 8477).into(),
            metrics_listen: None,
            watch: false,
            engine: Options::default(),
            max_wait: Duration::from_millis(2),
            queue: None,
            host_keys: None,
            key_dir: None,
            disk_keys: 16_384,
            max_connections: 16_384,
            timeout: Duration::from_secs(30),
            query_rate: None,
            key_rate: None,
            oprf_rate: None,
            trusted_proxies: Vec::new(),
            tls: None,
            token_file: None,
            token: None,
            tokens: None,
            oprf_keys: Vec::new(),
            log_clients: false,
            allowed_origins: Vec::new(),
            web: None,
        }
    }
}

impl ServiceOptions {
    /// The files of the certificate chain and of its private key, if there is TLS.
    pub(super) fn tls_files(&self) -> impl Iterator<Item = &PathBuf> {
        self.tls.iter().flat_map(|(chain, key)| [chain, key])
    }

    pub(super) fn credential_files(&self) -> impl Iterator<Item = &PathBuf> {
        self.token_file.iter().chain(&self.tokens).chain(self.tls_files())
    }

    pub(super) fn check(&self) -> Result<()> {
        let count = |value: usize| (1..=1 << 24).contains(&value);
        let rate = |value: f64| value == 0.0 || (1e-6..=1e9).contains(&value);
        let (counts, rates) = ("from 1 to 16777216", "0, or from 0.000001 to 1000000000");
        let timeouts = Duration::from_millis(1)..=Duration::from_secs(3600);
        let rules = [
            (self.queue.is_none_or(count), "queue's length", counts),
            (self.host_keys.is_none_or(count), "number of evaluation keys in host memory", counts),
            (count(self.disk_keys), "number of evaluation keys on disk", counts),
            (count(self.max_connections), "number of connections", counts),
            (self.query_rate.is_none_or(rate), "query rate", rates),
            (self.key_rate.is_none_or(rate), "upload rate of evaluation keys", rates),
            (self.oprf_rate.is_none_or(rate), "OPRF rate", rates),
            (self.max_wait <= Duration::from_secs(10), "longest wait", "at most 10 seconds"),
            (timeouts.contains(&self.timeout), "time-out", "from 1 ms to an hour"),
        ];
        match rules.into_iter().find(|(holds, ..)| !holds) {
            Some((_, what, range)) => Err(Error::Usage(format!("the {what} must be {range}"))),
            None => Ok(()),
        }
    }
}
