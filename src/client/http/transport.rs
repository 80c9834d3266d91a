//! Blocking requests over HTTP/1.1, on connections that are kept alive.

use super::driver::Deadline;
use super::endpoint::{self, Endpoint, Failure, HEADER_BYTES};
use super::pool::Pool;
use super::resolver::CachingResolver;
use super::{CancelToken, RemoteOptions};
use crate::{Request, Response, Result};
use std::io::Read;
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, mpsc};
use std::thread;
use ureq::Agent;
use ureq::config::Config;
use ureq::tls::{RootCerts, TlsConfig};
use ureq::unversioned::transport::DefaultConnector;

const BUFFER_BYTES: usize = 64 << 10;

pub struct Transport {
    pub endpoint: Arc<Endpoint>,
    config: Config,
    resolver: CachingResolver,
    /// Each agent holds at most one connection, so shutting it down disturbs no other call.
    idle: Pool<Agent>,
}

impl Transport {
    pub fn new(url: &str, options: &RemoteOptions) -> Result<Self> {
        let endpoint = Arc::new(Endpoint::new(url, options)?);
        let tls = TlsConfig::builder()
            .unversioned_rustls_crypto_provider(endpoint::crypto_provider())
            .root_certs(endpoint.roots.clone().map_or(RootCerts::WebPki, RootCerts::from));
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .proxy(endpoint.proxy.as_ref().map(|(_, proxy)| proxy.clone()))
            .timeout_global(Some(endpoint.timeout))
            .http_status_as_error(false)
            // A redirect would carry the evaluation keys to a second server.
            .max_redirects(0)
            .no_delay(true)
            .user_agent("gpir")
            .max_response_header_size(HEADER_BYTES)
            .input_buffer_size(BUFFER_BYTES)
            .output_buffer_size(BUFFER_BYTES)
            .build();
        Ok(Self { endpoint, config, resolver: CachingResolver::default(), idle: Pool::new() })
    }

    /// A connection for one call. It is taken from the idle ones, or opened, by its first request.
    pub fn connection(&self) -> Connection<'_> {
        Connection { transport: self, agent: None }
    }

    /// One exchange, with no retry and no deadline.
    pub fn send(&self, request: &Request) -> Result<Response> {
        let outcome = exchange(&self.endpoint, self.connection().agent(), request);
        outcome.map_err(|failure| failure.into_error(&self.endpoint.origin))
    }
}

/// One call's connection. Dropping it leaves it open for the next call.
pub struct Connection<'a> {
    transport: &'a Transport,
    agent: Option<Agent>,
}

impl Connection<'_> {
    fn agent(&mut self) -> &Agent {
        let Transport { config, resolver, idle, .. } = self.transport;
        let new = || Agent::with_parts(config.clone(), DefaultConnector::new(), resolver.clone());
        self.agent.get_or_insert_with(|| idle.take().unwrap_or_else(new))
    }

    /// Gives a request's outcome, or fails as soon as the call is cancelled or out of time.
    pub fn send(
        &mut self,
        request: Request,
        deadline: &Deadline,
        cancel: Option<&CancelToken>,
    ) -> Result<Result<Response, Failure>> {
        let endpoint = &self.transport.endpoint;
        if deadline.time.is_none() && cancel.is_none() {
            return Ok(exchange(endpoint, self.agent(), &request));
        }
        // Nothing can interrupt name resolution or a TCP connect, so another thread waits for them.
        let (cancel, (sender, receiver)) = (cancel.cloned().unwrap_or_default(), mpsc::channel());
        let work = {
            let (endpoint, agent, cancel) =
                (endpoint.clone(), self.agent().clone(), cancel.clone());
            move || {
                // The closure owns the agent, so the caller's handle is the last once it returns.
                let exchange = AssertUnwindSafe(move || exchange(&endpoint, &agent, &request));
                drop(sender.send(panic::catch_unwind(exchange)));
                cancel.wake();
            }
        };
        let thread = match thread::Builder::new().name("gpir-request".into()).spawn(work) {
            Ok(thread) => thread,
            Err(cause) => {
                return Ok(Err(endpoint.failure(true, &format!("cannot start a thread: {cause}"))));
            }
        };
        let waited = cancel.wait(deadline.time, || receiver.try_recv().ok());
        match waited.and_then(|outcome| outcome.ok_or_else(|| deadline.error())) {
            Ok(outcome) => {
                // A C program may exit or unload the library as soon as the call returns.
                drop(thread.join());
                Ok(outcome.unwrap_or_else(|payload| panic::resume_unwind(payload)))
            }
            Err(interruption) => {
                // This ends the thread's reads and writes, and keeps it from starting any.
                if let Some(agent) = self.agent.take() {
                    agent.shutdown();
                }
                Err(interruption)
            }
        }
    }

    /// Leaves the connection open for the next call, or else closes it and the idle ones.
    pub fn release(mut self, keep_open: bool) {
        if !keep_open {
            self.agent = None;
            self.transport.idle.clear();
        }
    }
}

impl Drop for Connection<'_> {
    fn drop(&mut self) {
        if let Some(agent) = self.agent.take() {
            self.transport.idle.put(agent);
        }
    }
}

fn exchange(endpoint: &Endpoint, agent: &Agent, request: &Request) -> Result<Response, Failure> {
    let run = || {
        let head = endpoint.head(request);
        let response = match &request.body {
            None => agent.run(head.body(())?),
            Some(body) => agent.run(head.body(body.as_slice())?),
        };
        let (head, body) = response?.into_parts();
        let mut bytes = Vec::with_capacity(request.response_limit);
        body.into_reader().take(request.response_limit as u64).read_to_end(&mut bytes)?;
        Ok(endpoint::response(&head, bytes))
    };
    run().map_err(|error| match error {
        ureq::Error::Timeout(_) => endpoint.timed_out(),
        ureq::Error::Io(cause) => {
            endpoint.failure(endpoint::is_transient(cause.kind()), &cause.to_string())
        }
        other => {
            endpoint.failure(matches!(other, ureq::Error::ConnectionFailed), &other.to_string())
        }
    })
}
