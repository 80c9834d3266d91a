//! Everything between a socket and a database's queue.

mod credentials;
mod guard;
mod listener;
mod query;
mod rate;
mod routes;
mod upload;
mod web;

pub use listener::Listener;

use super::hosted::Hosted;
use super::keys::KeyStore;
use super::metrics::Metrics;
use super::{Fault, ServiceOptions};
use crate::Result;
use credentials::Credentials;
use rate::RateLimit;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::Semaphore;

const DEFAULT_QUERY_RATE: f64 = 200.0;
const DEFAULT_KEY_RATE: f64 = 1.0;
/// The memory of all queries that are being read, and all replies that are owed or unsent.
const MESSAGE_BYTES: usize = 1 << 30;

/// What all requests share.
pub struct App {
    pub databases: Vec<Hosted>,
    pub keys: Arc<KeyStore>,
    pub credentials: Credentials,
    metrics: Metrics,
    fault: Fault,
    query_rate: RateLimit,
    key_rate: RateLimit,
    message_bytes: Arc<Semaphore>,
    trusted_proxies: Vec<IpAddr>,
    timeout: Duration,
    log_clients: bool,
}

impl App {
    pub(super) fn new(
        databases: Vec<Hosted>,
        options: &ServiceOptions,
        metrics: Metrics,
        fault: Fault,
    ) -> Result<Self> {
        Ok(Self {
            databases,
            credentials: Credentials::read(options)?,
            keys: Arc::new(KeyStore::new(options, &metrics)?),
            metrics,
            fault,
            query_rate: RateLimit::new(options.query_rate, DEFAULT_QUERY_RATE),
            key_rate: RateLimit::new(options.key_rate, DEFAULT_KEY_RATE),
            message_bytes: Arc::new(Semaphore::new(MESSAGE_BYTES)),
            trusted_proxies: options.trusted_proxies.iter().map(IpAddr::to_canonical).collect(),
            timeout: options.timeout,
            log_clients: options.log_clients,
        })
    }
}
