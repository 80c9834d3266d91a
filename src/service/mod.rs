//! The HTTP service: many clients, shared batches, and databases that reload while they serve.

mod batcher;
mod hosted;
mod http;
mod keys;
mod metrics;
mod options;
mod queue;
mod refusal;
mod source;
#[cfg(test)]
mod tests;
mod version;

pub use options::ServiceOptions;

use crate::{Database, Error, Result, backend};
use hosted::{Hosted, Loader, Select};
use http::{App, Listener};
use metrics::Metrics;
use source::Source;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::{fmt, io};
use tracing::{error, info, warn};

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
    loader: Loader,
    listener: Listener,
}

impl Service {
    /// Serves database files, each under its file's name. It returns once every one has given a
    /// known answer, and until then requests get 503.
    pub fn open(files: &[impl AsRef<Path>], options: &ServiceOptions) -> Result<Self> {
        options.check()?;
        let open = |path: &Path| {
            let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
            Ok((name, Source::open(path)?))
        };
        let sources = files.iter().map(|path| open(path.as_ref())).collect::<Result<_>>()?;
        Self::start(sources, options, select(options))
    }

    /// Like [`open`](Self::open), for a database that reloads leave as it is.
    pub fn from_database(name: &str, database: Database, options: &ServiceOptions) -> Result<Self> {
        options.check()?;
        Self::start(vec![(name.into(), Source::in_memory(database))], options, select(options))
    }

    fn start(
        sources: Vec<(String, Source)>,
        options: &ServiceOptions,
        select: Select,
    ) -> Result<Self> {
        let (metrics, fault) = (Metrics::new(), Fault::new(options));
        let databases = host(sources, &metrics)?;
        let app = Arc::new(App::new(databases, options, metrics, fault.clone())?);
        let listener = Listener::bind(app.clone(), options)?;
        let loader = Loader { options: options.clone(), select, fault };
        let service = Self { app, loader, listener };
        service.warn_if_exposed();

        let (databases, loader) = (&service.app.databases, &service.loader);
        let later = databases[1..].iter().map(|database| database.device_bytes(loader));
        let later: Vec<u64> = later.collect::<Result<_>>()?;
        for (at, database) in databases.iter().enumerate() {
            database.start(loader, later[at..].iter().sum())?;
        }
        let (host_keys, max_connections) = (service.app.keys.capacity(), options.max_connections);
        info!(host_keys, max_connections, "healthy");
        Ok(service)
    }

    /// The address that it listens on.
    pub fn address(&self) -> SocketAddr {
        self.listener.address
    }

    /// Its root, such as `http://127.0.0.1:8477`.
    pub fn url(&self) -> String {
        let scheme = if self.loader.options.tls.is_some() { "https" } else { "http" };
        format!("{scheme}://{}", self.address())
    }

    /// Reads the token, the certificate and the database files again. Whatever fails stays as it
    /// was, and does not stop the rest. All failures are logged, and the first is returned.
    pub fn reload(&self) -> Result<()> {
        let (app, options) = (&self.app, &self.loader.options);
        let mut outcomes =
            vec![app.credentials.read_token(options), app.credentials.read_certificate(options)];
        outcomes.extend(app.databases.iter().map(|database| database.reload(&self.loader)));
        let parts = ["token".into(), "certificate".into()].into_iter();
        let parts = parts.chain(app.databases.iter().map(|hosted| format!("{:?}", hosted.name)));
        for (part, outcome) in parts.zip(&outcomes) {
            if let Err(cause) = outcome {
                error!("reload failed, keeping the old {part}: {cause}");
            }
        }
        outcomes.into_iter().collect::<Result<()>>().inspect(|()| info!("reloaded"))
    }

    /// An error once the device has failed. The service then answers 503 until it is shut down.
    pub fn health(&self) -> Result<()> {
        self.loader.fault.check()
    }

    /// Refuses new requests, answers those that are queued, and stops. Gives its last health.
    pub fn shutdown(self) -> Result<()> {
        let fault = self.loader.fault.clone();
        drop(self);
        fault.check()
    }

    fn warn_if_exposed(&self) {
        let options = &self.loader.options;
        if self.address().ip().to_canonical().is_loopback() {
            return;
        }
        if options.tls.is_none() {
            warn!("listening beyond loopback without TLS: the network can read tokens and key ids");
        }
        if options.token_file.is_none() && options.token.is_none() {
            warn!("listening beyond loopback without a token: anyone can read every record");
        }
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        let databases = &self.app.databases;
        databases.iter().for_each(|database| database.refuse("the server is shutting down"));
        databases.iter().for_each(Hosted::unload);
        // The listener stops after this, once the last replies are out.
    }
}

impl fmt::Debug for Service {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Service").field("url", &self.url()).finish_non_exhaustive()
    }
}

fn host(sources: Vec<(String, Source)>, metrics: &Metrics) -> Result<Vec<Hosted>> {
    if sources.is_empty() {
        return Err(Error::Usage("there is no database to serve".into()));
    }
    let mut databases: Vec<Hosted> = Vec::new();
    for (name, source) in sources {
        if databases.iter().any(|other| other.name == name) {
            return Err(Error::Usage(format!("two databases are named {name:?}; rename one")));
        }
        let metrics = metrics.database(&name);
        databases.push(Hosted::new(name, source, metrics));
    }
    Ok(databases)
}

fn select(options: &ServiceOptions) -> Select {
    let engine = options.engine.clone();
    Box::new(move || backend::grid::select(engine.backend, &engine.sharding))
}

/// The first failure that the service cannot recover from.
#[derive(Clone)]
struct Fault {
    first: Arc<OnceLock<String>>,
    /// A cluster can lose a rank between batches too.
    #[cfg(feature = "cuda")]
    cluster: Option<crate::Cluster>,
}

impl Fault {
    #[cfg_attr(not(feature = "cuda"), expect(unused_variables))]
    fn new(options: &ServiceOptions) -> Self {
        Self {
            first: Arc::default(),
            #[cfg(feature = "cuda")]
            cluster: options.engine.sharding.cluster.clone(),
        }
    }

    fn raise(&self, error: Error) {
        error!("unhealthy: {error}");
        self.first.get_or_init(|| error.into_cause());
    }

    fn check(&self) -> Result<()> {
        #[cfg(feature = "cuda")]
        self.cluster.iter().try_for_each(crate::Cluster::health)?;
        self.first.get().map_or(Ok(()), |cause| Err(Error::Device(cause.clone())))
    }
}

/// Nothing here is left half-changed under a lock, so one request's panic need not spread.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// An adapter for `map_err` that names what the operating system refused.
fn cannot(action: impl fmt::Display) -> impl Fn(io::Error) -> Error {
    move |cause| Error::Usage(format!("cannot {action}: {cause}"))
}
