//! The HTTP service: many clients, shared batches, and databases that reload while they serve.
//!
//! A query is read and checked in `http`, which finds its evaluation keys in `keys` unless it is
//! stateless. It then waits in the `queue` of its database's current `version`, whose `batcher`
//! runs it on the device.
//! `hosted` replaces one version with the next, `catalog` holds all the databases, and `watch`
//! notices when their files change. An encrypted version takes its key from `oprf_keys`.

mod batcher;
mod catalog;
mod fault;
mod hosted;
mod http;
mod keys;
mod metrics;
mod oprf_keys;
mod options;
mod queue;
mod refusal;
mod source;
#[cfg(test)]
mod tests;
mod version;
mod watch;

pub use options::ServiceOptions;

use crate::{Database, Error, Mode, Result, backend};
use catalog::Catalog;
use fault::Fault;
use hosted::{DeviceChooser, Loader};
use http::{App, Listener};
use oprf_keys::OprfKeys;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{fmt, io};
use tracing::{info, warn};
use watch::{Stamps, Watcher};

/// An HTTP server for one or more databases. It runs on threads of its own, and logs through
/// `tracing`. Dropping it shuts it down.
///
/// ```
/// use gpir::{Database, Format, Service, ServiceOptions};
///
/// let mut options = ServiceOptions::default();
/// options.listen.set_port(0);
/// let database = Database::from_reader(&b"ash\nbirch\n"[..], Format::Lines)?;
/// let service = Service::from_database("trees", database, &options)?;
/// println!("{}/v1/info", service.url());
/// service.shutdown()?;
/// # Ok::<(), gpir::Error>(())
/// ```
pub struct Service {
    app: Arc<App>,
    watcher: Option<Watcher>,
    listener: Listener,
    /// The metrics port. It closes last, so that it answers probes during the drain.
    monitoring: Option<Listener>,
}

impl Service {
    /// Serves database files, and the `*.gpir` files in folders, each under its file's name. It
    /// returns once every database has answered a test query correctly, and until then requests get
    /// 503. A bad file in a folder is logged, and the rest are served.
    pub fn open(files: &[impl AsRef<Path>], options: &ServiceOptions) -> Result<Self> {
        let paths = Vec::from_iter(files.iter().map(AsRef::as_ref));
        let catalog = Catalog::of_paths(&paths, loader(options, device_chooser(options))?)?;
        Self::listen(catalog)?.load(None)
    }

    /// Like [`open`](Self::open), for a database that is already open. A reload leaves it as it is.
    pub fn from_database(name: &str, database: Database, options: &ServiceOptions) -> Result<Self> {
        let catalog = Catalog::of_name(name, loader(options, device_chooser(options))?)?;
        Self::listen(catalog)?.load(Some(database))
    }

    /// Opens the ports. That comes before any file is read, so that `/livez` answers meanwhile.
    fn listen(catalog: Catalog) -> Result<Self> {
        let app = Arc::new(App::new(catalog)?);
        let listener = Listener::for_clients(app.clone())?;
        let address = app.catalog.loader.options.metrics_listen;
        let monitoring = address.map(|at| Listener::for_monitoring(app.clone(), at)).transpose()?;
        let service = Self { app, watcher: None, listener, monitoring };
        info!("opened port {}", service.address().port());
        service.metrics_address().inspect(|at| info!("metrics and health are on http://{at}"));
        service.warn_if_exposed();
        warn_of_unused_key_options(service.options());
        Ok(service)
    }

    /// Loads every database for the first time. `given` is the one that has no file.
    fn load(mut self, given: Option<Database>) -> Result<Self> {
        let stamps = self.options().watch.then(|| Stamps::take(&self.app));
        self.app.catalog.start(given)?;
        self.app.warn_of_unknown_databases();
        self.watcher = stamps.map(|it| Watcher::start(self.app.clone(), it)).transpose()?;
        if self.app.catalog.readiness().is_ok() {
            let max_connections = self.options().max_connections;
            info!(host_keys = self.app.keys.capacity(), max_connections, "healthy");
        }
        Ok(self)
    }

    /// The address that the service listens on.
    pub fn address(&self) -> SocketAddr {
        self.listener.address
    }

    /// The address of the metrics port, if [`ServiceOptions::metrics_listen`] asked for one.
    pub fn metrics_address(&self) -> Option<SocketAddr> {
        self.monitoring.as_ref().map(|listener| listener.address)
    }

    /// The service's root URL, such as `http://127.0.0.1:8477`.
    pub fn url(&self) -> String {
        let scheme = if self.options().tls.is_some() { "https" } else { "http" };
        format!("{scheme}://{}", self.address())
    }

    /// Reads the tokens, the certificate, the OPRF keys and the database files again, and follows
    /// the files that have entered or left a folder. Whatever fails stays as it was, and does not
    /// stop the rest. All failures are logged, and the first is returned.
    pub fn reload(&self) -> Result<()> {
        self.app.reload(|_| true)
    }

    /// Returns an error once the device has failed. The service then answers 503 until it is shut
    /// down.
    pub fn health(&self) -> Result<()> {
        self.app.catalog.loader.fault.check()
    }

    /// Refuses new requests, answers those that are queued, and stops. Returns what
    /// [`health`](Self::health) would say at the end.
    pub fn shutdown(self) -> Result<()> {
        let fault = self.app.catalog.loader.fault.clone();
        drop(self);
        fault.check()
    }

    fn options(&self) -> &ServiceOptions {
        &self.app.catalog.loader.options
    }

    fn warn_if_exposed(&self) {
        let options = self.options();
        if self.address().ip().to_canonical().is_loopback() {
            return;
        }
        if options.tls.is_none() {
            warn!("listening beyond loopback without TLS: the network can read tokens and key ids");
        }
        if options.token_file.is_none() && options.token.is_none() && options.tokens.is_none() {
            let risk = match options.oprf_keys.is_empty() {
                true => "anyone can read every record",
                false => "anyone can test keys, and only each address's rate limits that",
            };
            warn!("listening beyond loopback without a token: {risk}");
        }
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        self.app.catalog.close();
        self.watcher = None;
        self.app.catalog.all().iter().for_each(|hosted| hosted.unload());
        // The listeners stop after this, once the last replies are out.
    }
}

impl fmt::Debug for Service {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Service").field("url", &self.url()).finish_non_exhaustive()
    }
}

fn loader(options: &ServiceOptions, choose_device: DeviceChooser) -> Result<Loader> {
    options.check()?;
    let oprf_keys = OprfKeys::read(&options.oprf_keys)?;
    Ok(Loader { options: options.clone(), choose_device, oprf_keys, fault: Fault::new(options) })
}

fn warn_of_unused_key_options(options: &ServiceOptions) {
    let sizes_a_cache = options.engine.key_slots.or(options.host_keys).is_some();
    if options.engine.mode == Mode::Stateless && (sizes_a_cache || options.key_dir.is_some()) {
        warn!("mode stateless keeps no evaluation keys; ignoring the settings for their caches");
    }
}

fn device_chooser(options: &ServiceOptions) -> DeviceChooser {
    let engine = options.engine.clone();
    Box::new(move || backend::grid::select(engine.backend, &engine.sharding))
}

/// Locks a mutex even if it is poisoned. The service never leaves data half-changed under a lock,
/// so one request's panic need not spread.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// An adapter for `map_err` that names what the operating system refused.
fn cannot(action: impl fmt::Display) -> impl Fn(io::Error) -> Error {
    move |cause| Error::Usage(format!("cannot {action}: {cause}"))
}
