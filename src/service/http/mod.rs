//! Everything between a socket and a database's queue.

mod body;
mod budget;
mod credentials;
mod guard;
mod listener;
mod oprf;
mod query;
mod rate;
mod replies;
mod routes;
mod status;
mod tokens;
mod web;

pub use listener::Listener;

use super::catalog::{Catalog, Failure};
use super::keys::KeyStore;
use super::source::is_pipe;
use crate::Result;
use budget::MessageBudget;
use credentials::Credentials;
use rate::{Allowance, RateLimit};
use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use tracing::{error, info};

/// Queries from one address, and likewise its evaluations of the OPRF.
const DEFAULT_QUERY_RATE: Allowance = Allowance { rate: 200.0, burst: 1000.0 };
/// Uploads of evaluation keys from one address. The burst lets in an office or a classroom whose
/// first visits come together.
const DEFAULT_KEY_RATE: Allowance = Allowance { rate: 1.0, burst: 128.0 };

/// The state that all requests share.
pub struct App {
    pub catalog: Catalog,
    pub keys: Arc<KeyStore>,
    credentials: Credentials,
    query_rate: RateLimit,
    key_rate: RateLimit,
    oprf_rate: RateLimit,
    oprf_backlog: oprf::Backlog,
    message_budget: MessageBudget,
    trusted_proxies: Vec<IpAddr>,
    timeout: Duration,
    log_clients: bool,
}

impl App {
    pub(super) fn new(catalog: Catalog) -> Result<Self> {
        let options = &catalog.loader.options;
        Ok(Self {
            credentials: Credentials::read(options, &catalog.metrics)?,
            keys: Arc::new(KeyStore::new(options, &catalog.metrics)?),
            query_rate: RateLimit::new(options.query_rate, DEFAULT_QUERY_RATE),
            key_rate: RateLimit::new(options.key_rate, DEFAULT_KEY_RATE),
            oprf_rate: RateLimit::new(options.oprf_rate.or(options.query_rate), DEFAULT_QUERY_RATE),
            oprf_backlog: oprf::Backlog::new(),
            message_budget: MessageBudget::new(
                options.max_connections,
                crate::backend::host_bytes_free(),
            ),
            trusted_proxies: options.trusted_proxies.iter().map(IpAddr::to_canonical).collect(),
            timeout: options.timeout,
            log_clients: options.log_clients,
            catalog,
        })
    }

    /// Reads the tokens, the certificate, the OPRF keys and the databases again, where their files
    /// are due. All failures are logged, and the first is returned.
    pub fn reload(&self, is_due: impl Fn(&Path) -> bool) -> Result<()> {
        let options = &self.catalog.loader.options;
        let mut failures = Vec::new();
        let is_due_file = |path: &Path| is_due(path) && !is_pipe(path);
        if options.token_file.as_deref().is_some_and(is_due_file)
            && let Err(cause) = self.credentials.read_token(options)
        {
            failures.push(Failure::keeping("token", cause));
        }
        let are_tokens_due = options.tokens.as_deref().is_some_and(is_due_file);
        if are_tokens_due && let Err(cause) = self.credentials.read_named_tokens(options) {
            failures.push(Failure::keeping("tokens", cause));
        }
        if options.tls_files().any(|path| is_due(path))
            && !options.tls_files().any(|path| is_pipe(path))
            && let Err(cause) = self.credentials.read_certificate(options)
        {
            failures.push(Failure::keeping("certificate", cause));
        }
        failures.extend(self.catalog.reload(is_due));
        if are_tokens_due {
            self.warn_of_unknown_databases();
        }
        // Either kind of line tells a script that the whole reload has ended.
        for Failure { consequence, cause } in &failures {
            error!("reload failed, {consequence}: {cause}");
        }
        let first = failures.into_iter().next();
        first.map_or(Ok(()), |failure| Err(failure.cause)).inspect(|()| info!("reloaded"))
    }

    /// Warns of named tokens whose lists have a database that is not served.
    pub fn warn_of_unknown_databases(&self) {
        let Some(tokens) = &self.credentials.named else { return };
        let databases = self.catalog.all();
        tokens.warn_of_unknown_databases(|name| databases.iter().any(|it| it.name == name));
    }
}
