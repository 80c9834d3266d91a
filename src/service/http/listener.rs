//! Sockets: accepting, TLS, the limit on connections, and time-outs.

use super::body::READ_BUFFER_BYTES;
use super::{App, routes};
use crate::service::cannot;
use crate::{Result, cores};
use axum::Router;
use axum::http::Request;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::pin::pin;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncWrite, BufReader};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::{Semaphore, watch};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_io_timeout::TimeoutWriter;

/// Connections past the limit that are accepted only to get a 503. Any more wait in the kernel's
/// backlog.
const REFUSED_CONNECTIONS: usize = 64;
/// The connections that the metrics port keeps alive.
const MONITORING_CONNECTIONS: usize = 32;
/// Connections that may wait to be accepted, as when all clients return after a restart. The kernel
/// may allow fewer.
const BACKLOG: u32 = 65_535;
/// The limit on a request's headers.
const HEADER_BYTES: usize = 64 << 10;
/// The buffer below TLS. rustls reads 4 KiB at a time, which is 27 system calls for one query.
const TLS_BUFFER_BYTES: usize = 32 << 10;
/// How long clients get to read their last replies.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(10);

/// The other end of a connection.
#[derive(Clone, Copy)]
pub struct Peer {
    pub address: IpAddr,
    /// Whether the connection is within the limit on connections.
    pub admitted: bool,
}

/// The listening socket, served on threads of its own. Dropping it lets the responses under way
/// finish.
pub struct Listener {
    pub address: SocketAddr,
    stop: watch::Sender<bool>,
    thread: Option<JoinHandle<()>>,
}

/// One port's settings.
struct Port {
    address: SocketAddr,
    router: Router,
    threads: usize,
    max_connections: usize,
    /// Whether this is the clients' port, which has TLS and whose connections the metrics count.
    for_clients: bool,
}

impl Listener {
    /// Opens the clients' port.
    pub fn for_clients(app: Arc<App>) -> Result<Self> {
        let options = &app.catalog.loader.options;
        let port = Port {
            address: options.listen,
            router: routes::router(app.clone(), options)?,
            threads: cores::count(),
            max_connections: options.max_connections,
            for_clients: true,
        };
        Self::bind(app, port)
    }

    /// Opens the metrics port. It has its own thread, so that it answers however busy the clients
    /// keep the other port.
    pub fn for_monitoring(app: Arc<App>, address: SocketAddr) -> Result<Self> {
        let router = routes::monitoring_router(app.clone());
        let max_connections = MONITORING_CONNECTIONS;
        Self::bind(app, Port { address, router, threads: 1, max_connections, for_clients: false })
    }

    fn bind(app: Arc<App>, port: Port) -> Result<Self> {
        let Port { address, router, threads, max_connections, for_clients } = port;
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .thread_name("gpir-http")
            .worker_threads(threads)
            .max_blocking_threads(threads)
            .enable_all()
            .build()
            .map_err(cannot("start threads"))?;
        let bound = {
            let _context = runtime.enter();
            listen(address)
        };
        let (socket, address) = bound.map_err(cannot(format!("listen on {address}")))?;
        let (stop, stopped) = watch::channel(false);
        let accept = accept(socket, Shared { router, app, stopped, for_clients }, max_connections);
        let thread = thread::Builder::new().spawn(move || runtime.block_on(accept));
        Ok(Self { address, stop, thread: Some(thread.map_err(cannot("start a thread"))?) })
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.stop.send_replace(true);
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

fn listen(address: SocketAddr) -> io::Result<(TcpListener, SocketAddr)> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    // A restart must not wait for old connections. On Windows the option would share the port.
    socket.set_reuseaddr(cfg!(unix))?;
    socket.bind(address)?;
    let address = socket.local_addr()?;
    Ok((socket.listen(BACKLOG)?, address))
}

/// What each connection's task needs.
#[derive(Clone)]
struct Shared {
    app: Arc<App>,
    router: Router,
    stopped: watch::Receiver<bool>,
    for_clients: bool,
}

async fn accept(socket: TcpListener, shared: Shared, max_connections: usize) {
    let (permits, mut connections) = (Arc::new(Semaphore::new(max_connections)), JoinSet::new());
    let mut stopped = shared.stopped.clone();
    loop {
        if shared.for_clients {
            shared.app.catalog.metrics.connections.set(connections.len() as i64);
        }
        let can_accept = connections.len() < max_connections + REFUSED_CONNECTIONS;
        tokio::select! {
            _ = stopped.changed() => break,
            Some(_) = connections.join_next() => {}
            accepted = socket.accept(), if can_accept => match accepted {
                Ok((stream, from)) => {
                    let permit = permits.clone().try_acquire_owned().ok();
                    let peer = Peer { address: from.ip(), admitted: permit.is_some() };
                    let connection = shared.clone().connect(stream, peer);
                    connections.spawn(async move {
                        connection.await;
                        drop(permit);
                    });
                }
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    // Most likely no file descriptor is left, so wait for some to be closed.
                    tracing::warn!("cannot accept a connection: {error}");
                    sleep(Duration::from_millis(250)).await;
                }
            },
        }
    }
    drop(socket);
    let _ =
        timeout(SHUTDOWN_GRACE, async { while connections.join_next().await.is_some() {} }).await;
}

impl Shared {
    /// Serves one connection, after the TLS handshake if there is one. Its errors are caused by the
    /// peer, and are not logged.
    async fn connect(self, stream: TcpStream, peer: Peer) {
        let _ = stream.set_nodelay(true);
        let mut stream = TimeoutWriter::new(stream);
        stream.set_timeout(Some(self.app.timeout));
        let stream = Box::pin(stream);
        let tls = self.app.credentials.tls().filter(|_| self.for_clients);
        let Some(tls) = tls else { return self.serve(stream, peer).await };
        let stream = BufReader::with_capacity(TLS_BUFFER_BYTES, stream);
        if let Ok(Ok(stream)) = timeout(self.app.timeout, tls.accept(stream)).await {
            self.serve(stream, peer).await;
        }
    }

    async fn serve(mut self, stream: impl AsyncRead + AsyncWrite + Unpin, peer: Peer) {
        let router = TowerToHyperService::new(self.router);
        let service = service_fn(move |mut request: Request<_>| {
            request.extensions_mut().insert(peer);
            router.call(request)
        });
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(self.app.timeout)
            .max_buf_size(READ_BUFFER_BYTES)
            .max_header_size(HEADER_BYTES)
            .keep_alive(peer.admitted)
            .serve_connection(TokioIo::new(stream), service);
        let mut connection = pin!(connection);
        tokio::select! {
            _ = connection.as_mut() => return,
            _ = self.stopped.changed() => connection.as_mut().graceful_shutdown(),
        }
        let _ = connection.await;
    }
}
