//! `gpir serve`: the service's flags, its log and its signals.

use crate::engine::Engine;
use crate::mode::ModeFlag;
use crate::plural::counted;
use crate::{output, parse};
use anyhow::{Context, Result};
use gpir::{Service, ServiceOptions};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;
use std::{env, io, thread};

/// How often the main thread checks for signals and for a fault.
const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// File descriptors to allow besides one for each connection that is served: for refused
/// connections, the metrics port, the devices, and one for each database.
const OTHER_FILES: u64 = 512;

#[derive(clap::Args)]
#[command(
    after_help = "SIGHUP rereads the folders, the databases, the OPRF keys, the certificate and \
                  the tokens. SIGTERM answers the queued queries, and exits."
)]
pub struct Args {
    /// Database files, or folders of *.gpir files. Each file is served under its name. A single
    /// file that is named here is at the root too
    #[arg(required = true, value_name = "DB")]
    databases: Vec<PathBuf>,
    /// The IP address and port; port 0 takes a free one
    #[arg(long, value_name = "ADDR", default_value_t = defaults().listen)]
    listen: SocketAddr,
    /// A second address, for /metrics, /healthz and /livez without the token and without TLS
    #[arg(long, value_name = "ADDR")]
    metrics_listen: Option<SocketAddr>,
    /// Reload the databases, the OPRF keys, the certificate and the tokens whenever their files
    /// change
    #[arg(long)]
    watch: bool,
    /// The kinds of query to answer; auto answers both, and stateless takes no memory for
    /// evaluation keys
    #[arg(long, default_value = "auto")]
    mode: ModeFlag,
    /// The most queries in a batch [default: the profile's]
    #[arg(long, value_name = "B", value_parser = parse::batch())]
    max_batch: Option<usize>,
    /// Milliseconds that a query which finds the device busy may wait for a fuller batch
    #[arg(long, value_name = "T", default_value_t = defaults().max_wait.as_millis() as u64)]
    max_wait_ms: u64,
    /// Queries that may wait for each database; more get 503 [default: 128 batches]
    #[arg(long, value_name = "N")]
    queue: Option<usize>,

    /// Clients whose evaluation keys stay on the device [default: up to 1024, as free memory
    /// allows]
    #[arg(long, value_name = "N", help_heading = "Evaluation keys")]
    gpu_keys: Option<usize>,
    /// Clients whose evaluation keys stay in host memory [default: up to 16384, within a third of
    /// the free memory]
    #[arg(long, value_name = "N", help_heading = "Evaluation keys")]
    host_keys: Option<usize>,
    /// A folder that keeps clients' evaluation keys across restarts
    #[arg(long, value_name = "DIR", help_heading = "Evaluation keys")]
    key_dir: Option<PathBuf>,
    /// Clients whose evaluation keys stay in --key-dir
    #[arg(long, value_name = "N", help_heading = "Evaluation keys", requires = "key_dir")]
    #[arg(default_value_t = defaults().disk_keys)]
    disk_keys: usize,

    /// The most connections to serve at once
    #[arg(long, value_name = "N", help_heading = "Limits")]
    #[arg(default_value_t = defaults().max_connections)]
    max_connections: usize,
    /// Milliseconds that a peer may idle, or stall a request or a response
    #[arg(long, value_name = "T", help_heading = "Limits")]
    #[arg(default_value_t = defaults().timeout.as_millis() as u64)]
    timeout_ms: u64,
    /// Queries a second from one address; 0 is no limit [default: 200, except on loopback]
    #[arg(long, value_name = "R", help_heading = "Limits")]
    query_rate: Option<f64>,
    /// Uploads of evaluation keys a second from one address; 0 is no limit [default: 1, in
    /// bursts of 128, except on loopback]
    #[arg(long, value_name = "R", help_heading = "Limits")]
    key_rate: Option<f64>,
    /// Evaluations of the OPRF a second from one address; 0 is no limit [default: as --query-rate]
    #[arg(long, value_name = "R", help_heading = "Limits", requires = "oprf_key")]
    oprf_rate: Option<f64>,
    /// A proxy whose X-Forwarded-For header is trusted; may be repeated
    #[arg(long, value_name = "IP", help_heading = "Limits")]
    trusted_proxy: Vec<IpAddr>,

    /// The certificate chain, as PEM
    #[arg(long, value_name = "FILE", help_heading = "Security", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key, as PEM
    #[arg(long, value_name = "FILE", help_heading = "Security", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// The bearer token that clients must send [default: $GPIR_TOKEN, or none]
    #[arg(long, value_name = "FILE", help_heading = "Security")]
    token_file: Option<PathBuf>,
    /// A CSV file of named tokens, with the header name,token,rate,daily_quota,databases.
    /// $GPIR_TOKEN is then ignored, and --token-file is the operator's token, which has no limits
    #[arg(long, value_name = "FILE", help_heading = "Security")]
    tokens: Option<PathBuf>,
    /// The OPRF key of an encrypted database, or a folder of *.key files; may be repeated. Each
    /// database takes the key that it was built with
    #[arg(long, value_name = "FILE", help_heading = "Security")]
    oprf_key: Vec<PathBuf>,
    /// Log each request, with the client's address, its token's name and the id of its evaluation
    /// keys
    #[arg(long, help_heading = "Security")]
    log_clients: bool,

    /// An origin whose pages may call this server, or * for all; may be repeated
    #[arg(long, value_name = "ORIGIN", help_heading = "Browsers")]
    allow_origin: Vec<String>,
    /// A folder of static files, such as the lookup page, that anyone may read
    #[arg(long, value_name = "DIR", help_heading = "Browsers")]
    web: Option<PathBuf>,

    #[command(flatten)]
    engine: Engine,
}

fn defaults() -> ServiceOptions {
    ServiceOptions::default()
}

impl Args {
    fn options(&self) -> Result<ServiceOptions> {
        let mut options = defaults();
        options.listen = self.listen;
        options.metrics_listen = self.metrics_listen;
        options.watch = self.watch;
        options.engine = self.engine.options(self.mode.into())?;
        options.engine.max_batch = self.max_batch;
        options.engine.key_slots = self.gpu_keys;
        options.max_wait = Duration::from_millis(self.max_wait_ms);
        options.queue = self.queue;
        options.host_keys = self.host_keys;
        options.key_dir = self.key_dir.clone();
        options.disk_keys = self.disk_keys;
        options.max_connections = allow_connections(self.max_connections);
        options.timeout = Duration::from_millis(self.timeout_ms);
        options.query_rate = self.query_rate;
        options.key_rate = self.key_rate;
        options.oprf_rate = self.oprf_rate;
        options.oprf_keys = self.oprf_key.clone();
        options.trusted_proxies = self.trusted_proxy.clone();
        options.tls = self.tls_cert.clone().zip(self.tls_key.clone());
        options.token_file = self.token_file.clone();
        options.tokens = self.tokens.clone();
        // The variable also gives clients their token. A customer's that was left in the shell must
        // not become the operator's.
        let token = env::var_os("GPIR_TOKEN").filter(|_| self.tokens.is_none());
        options.token = token.map(|token| token.to_string_lossy().into());
        options.log_clients = self.log_clients;
        options.allowed_origins = self.allow_origin.clone();
        options.web = self.web.clone();
        Ok(options)
    }
}

/// Raises the limit on open files for `wanted` connections, and returns how many it then allows.
fn allow_connections(wanted: usize) -> usize {
    let needed = (wanted as u64).saturating_add(OTHER_FILES);
    let files = rlimit::increase_nofile_limit(needed).unwrap_or(needed);
    if files >= needed {
        return wanted;
    }
    let allowed = files.saturating_sub(OTHER_FILES).max(1);
    tracing::warn!(
        "the limit of {files} open files allows only {}",
        counted(allowed, "connection")
    );
    allowed as usize
}

pub fn run(args: &Args) -> Result<()> {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    crate::allocator::start_trimming()?;
    // A log line that cannot be written is dropped: reporting that on standard error would panic.
    tracing_subscriber::fmt()
        .with_writer(io::stderr)
        .with_target(false)
        .log_internal_errors(false)
        .init();
    let [reload, stop] = [(); 2].map(|()| Arc::new(AtomicBool::new(false)));
    #[cfg(unix)]
    flag::register(signal_hook::consts::SIGHUP, reload.clone()).context("cannot catch SIGHUP")?;

    let service = Service::open(&args.databases, &args.options()?)?;
    // While loading there was no queue to answer, so a signal could end the process at once. From
    // now on the first signal drains the queue, and only a second ends the process at once.
    for signal in [SIGTERM, SIGINT] {
        flag::register_conditional_default(signal, stop.clone())
            .and_then(|_| flag::register(signal, stop.clone()))
            .context("cannot catch signals")?;
    }
    output::print(format!("listening on {}\n", service.url()))?;

    while !stop.load(SeqCst) && service.health().is_ok() {
        if reload.swap(false, SeqCst) {
            // A failure is logged, and leaves the old version serving.
            let _ = service.reload();
        }
        thread::sleep(POLL_INTERVAL);
    }
    tracing::info!("draining");
    Ok(service.shutdown()?)
}
