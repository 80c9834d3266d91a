//! Async requests over HTTP/1.1, on connections that are kept alive.
//!
//! A call polls its own socket, and no task runs in the background. So a socket closes at the moment
//! that it is dropped, as it must before the replies are decoded.

use super::connector::{BoxError, Connector, Stream};
use crate::client::http::RemoteOptions;
use crate::client::http::endpoint::{self, Endpoint, Failure, HEADER_BYTES};
use crate::client::http::pool::Pool;
use crate::{Request, Response, Result};
use http_body_util::{BodyExt, Full};
use hyper::body::Bytes;
use hyper::client::conn::http1;
use hyper::header::HOST;
use std::error::Error;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::time::{Duration, Instant};
use std::{io, iter};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time;

/// The most calls under way at once. Tasks are cheap, and thousands of them would otherwise use up
/// the process's file descriptors and overflow the server's queue.
const MAX_CALLS: usize = 256;
/// A socket that has been idle for longer is not used again, since a NAT may have forgotten it.
const MAX_IDLE_TIME: Duration = Duration::from_secs(15);

pub struct Transport {
    pub endpoint: Endpoint,
    connector: Connector,
    idle: Pool<Socket>,
    turns: Semaphore,
}

impl Transport {
    pub fn new(url: &str, options: &RemoteOptions) -> Result<Self> {
        let endpoint = Endpoint::new(url, options)?;
        let connector = Connector::new(&endpoint)?;
        Ok(Self { endpoint, connector, idle: Pool::new(), turns: Semaphore::new(MAX_CALLS) })
    }

    /// Waits for a call's turn. Its first request takes an idle socket, or opens one.
    pub async fn connection(&self) -> Connection<'_> {
        let turn = self.turns.acquire().await.expect("the semaphore is never closed");
        Connection { transport: self, socket: None, _turn: turn }
    }
}

/// One call's connection. Dropping it between two requests leaves it open for the next call.
pub struct Connection<'a> {
    transport: &'a Transport,
    /// The socket, between two requests. During one, that request's future owns it.
    socket: Option<Socket>,
    _turn: SemaphorePermit<'a>,
}

impl Connection<'_> {
    pub async fn send(&mut self, request: Request) -> Result<Response, Failure> {
        let endpoint = &self.transport.endpoint;
        let outcome = time::timeout(endpoint.timeout, self.exchange(request)).await;
        outcome.map_err(|_| endpoint.timed_out())?.map_err(|error| failure(endpoint, &*error))
    }

    /// Leaves the connection open for the next call, or else closes it and the idle ones.
    pub fn release(mut self, keep_open: bool) {
        if !keep_open {
            self.socket = None;
            self.transport.idle.clear();
        }
    }

    async fn exchange(&mut self, request: Request) -> Result<Response, BoxError> {
        let limit = request.response_limit;
        let message = message(&self.transport.endpoint, request)?;
        let Socket { mut sender, mut io, .. } = self.ready_socket().await?;
        let (head, mut body) = io.drive(sender.send_request(message)).await?.into_parts();
        let mut bytes = Vec::with_capacity(limit);
        while let Some(frame) = io.drive(body.frame()).await {
            let data = frame?.into_data().unwrap_or_default();
            bytes.extend_from_slice(&data[..data.len().min(limit - bytes.len())]);
            if bytes.len() == limit {
                return Ok(endpoint::response(&head, bytes));
            }
        }
        // A server may refuse a request before it has read it. The sender is then still busy.
        if head.status.is_success() || sender.is_ready() {
            self.socket = Some(Socket { sender, io, last_used: Instant::now() });
        }
        Ok(endpoint::response(&head, bytes))
    }

    /// This call's socket or an idle one, if the server has not closed it, and otherwise a new one.
    async fn ready_socket(&mut self) -> Result<Socket, BoxError> {
        let Transport { endpoint, connector, idle, .. } = self.transport;
        while let Some(mut socket) = self.socket.take().or_else(|| idle.take()) {
            let is_recent = socket.last_used.elapsed() < MAX_IDLE_TIME;
            if is_recent && socket.io.drive(socket.sender.ready()).await.is_ok() {
                return Ok(socket);
            }
        }
        let stream = connector.open(endpoint).await?;
        let handshake = http1::Builder::new().max_header_size(HEADER_BYTES).handshake(stream);
        let (sender, io) = handshake.await?;
        Ok(Socket { sender, io: SocketIo(Some(Box::new(io))), last_used: Instant::now() })
    }
}

impl Drop for Connection<'_> {
    fn drop(&mut self) {
        if let Some(socket) = self.socket.take() {
            self.transport.idle.put(socket);
        }
    }
}

type Body = Full<Bytes>;

struct Socket {
    sender: http1::SendRequest<Body>,
    io: SocketIo,
    last_used: Instant,
}

/// The future that reads and writes a socket, or `None` once the socket has closed.
struct SocketIo(Option<Box<http1::Connection<Box<dyn Stream>, Body>>>);

impl SocketIo {
    /// Reads and writes the socket until `work` is done. If the socket fails, so does `work`.
    async fn drive<T>(&mut self, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        poll_fn(|context| {
            self.0.take_if(|io| Pin::new(io).poll(context).is_ready());
            work.as_mut().poll(context)
        })
        .await
    }
}

/// A request as hyper writes it: with the host in a header, and only the path in its first line.
fn message(endpoint: &Endpoint, request: Request) -> Result<hyper::Request<Body>, BoxError> {
    let mut message = endpoint.head(&request).body(request.body.unwrap_or_default().into())?;
    let url = message.uri().clone();
    let host = url.authority().ok_or("the URL has no host")?.as_str().parse()?;
    message.headers_mut().insert(HOST, host);
    *message.uri_mut() = url.path().parse()?;
    Ok(message)
}

/// Names an error's root cause, and tells whether a retry may help.
fn failure(endpoint: &Endpoint, error: &(dyn Error + 'static)) -> Failure {
    let causes = iter::successors(Some(error), |&error| match error.downcast_ref::<io::Error>() {
        // The `source` of an I/O error skips the error that it wraps.
        Some(error) => error.get_ref().map(|wrapped| wrapped as _),
        None => error.source(),
    });
    let is_final = |error: &(dyn Error + 'static)| {
        error.downcast_ref().is_some_and(hyper::Error::is_parse)
            || error.downcast_ref().is_some_and(|io: &io::Error| !endpoint::is_transient(io.kind()))
    };
    let transient = !causes.clone().any(is_final);
    endpoint.failure(transient, &causes.last().unwrap_or(error).to_string())
}
