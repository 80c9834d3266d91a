//! The async client, on Tokio.

mod connector;
mod transport;

use super::RemoteOptions;
use super::driver::{Deadline, DrivenCall, Driver, Next, Results};
use crate::{Error, Key, Layout, Mode, Result, Row, Session, cores};
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, panic};
use tokio::sync::Semaphore;
use tokio::time;
use transport::Transport;

/// An async client of one database, whose calls run side by side, each on a connection of its own.
///
/// It needs a Tokio runtime with I/O and timers, and does its cryptography and file access on that
/// runtime's blocking threads. Dropping a call's future cancels the call. Up to 256 calls are under
/// way at once, and further ones wait for their turn.
///
/// Clones are cheap, and are the same client. The calls follow the rules of [`Remote`](super::Remote).
///
/// ```no_run
/// # async fn run() -> gpir::Result<()> {
/// let remote = gpir::AsyncRemote::connect("https://pir.example", &Default::default()).await?;
/// let (elm, oak) = tokio::try_join!(remote.lookup("elm"), remote.lookup("oak"))?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct AsyncRemote {
    driver: Arc<Driver>,
    transport: Arc<Transport>,
    /// A permit for each core, to make a request with. Without this limit, a burst of calls would
    /// start hundreds of threads, which starve the timers and work on after their deadlines.
    cores: Arc<Semaphore>,
    deadline: Option<Duration>,
}

impl AsyncRemote {
    /// Fetches the layout of the database at an `http` or `https` URL, as
    /// [`Remote::connect`](super::Remote::connect) does.
    pub async fn connect(url: &str, options: &RemoteOptions) -> Result<Self> {
        let (url, options) = (url.to_owned(), options.clone());
        let remote = unblock(move || Self::new(&url, &options)).await?;
        remote.get_many(&[]).await.and(Ok(remote))
    }

    /// Reads the certificates and the key files that the options name.
    fn new(url: &str, options: &RemoteOptions) -> Result<Self> {
        let transport = Arc::new(Transport::new(url, options)?);
        let driver = Driver::new(&transport.endpoint.origin, options)?;
        Ok(Self {
            driver,
            transport,
            cores: Arc::new(Semaphore::new(cores::count())),
            deadline: options.deadline,
        })
    }

    /// A handle on the same client, each of whose calls has this [deadline](RemoteOptions::deadline).
    #[must_use]
    pub fn with_deadline(&self, deadline: Duration) -> Self {
        Self { deadline: Some(deadline), ..self.clone() }
    }

    /// The layout that the server gave last, to any call.
    pub fn layout(&self) -> Layout {
        self.driver.layout()
    }

    /// The mode of the last lookups: see [`SharedRemote::mode`](super::SharedRemote::mode).
    pub fn mode(&self) -> Mode {
        self.driver.mode()
    }

    /// The record at `index`, counted from 0.
    pub async fn get(&self, index: u64) -> Result<Vec<u8>> {
        Ok(self.get_many(&[index]).await?.remove(0))
    }

    /// The records at `indices`: see [`Remote::get_many`](super::Remote::get_many).
    pub async fn get_many(&self, indices: &[u64]) -> Result<Vec<Vec<u8>>> {
        self.call(|session| session.start(indices)).await.map(Results::into_records)
    }

    /// A key's rows: none if it is absent.
    pub async fn lookup(&self, key: &str) -> Result<Vec<Row>> {
        Ok(self.lookup_many(&[key]).await?.remove(0))
    }

    /// Each key's rows: see [`Remote::lookup_many`](super::Remote::lookup_many).
    pub async fn lookup_many(&self, keys: &[impl AsRef<str>]) -> Result<Vec<Vec<Row>>> {
        self.call(|session| session.start_keys(keys)).await.map(Results::into_rows)
    }

    /// Like [`lookup_many`](Self::lookup_many), for keys that are given as text or as bytes.
    pub async fn lookup_by(&self, keys: &[Key<'_>]) -> Result<Vec<Vec<Row>>> {
        self.call(|session| session.start_by(keys)).await.map(Results::into_rows)
    }

    async fn call(&self, start: impl FnOnce(&mut Session) -> Result<()>) -> Result<Results> {
        let mut deadline = Deadline::after(self.deadline, &self.transport.endpoint.origin);
        let end = deadline.time;
        let replies = self.fetch_replies(start, &mut deadline);
        let fetched = match end {
            Some(end) => time::timeout_at(end.into(), replies).await,
            None => Ok(replies.await),
        };
        match fetched.map_err(|_| deadline.error())?? {
            ControlFlow::Break(results) => Ok(results),
            ControlFlow::Continue(call) => unblock(move || call.decode()).await,
        }
    }

    /// Runs a call until it has all its replies. One that needs none ends here, with its results.
    async fn fetch_replies(
        &self,
        start: impl FnOnce(&mut Session) -> Result<()>,
        deadline: &mut Deadline,
    ) -> Result<ControlFlow<Results, DrivenCall>> {
        let mut connection = self.transport.connection().await;
        let mut call = self.driver.call(start)?;
        while !call.has_all_replies() {
            let core = self.cores.clone().acquire_owned().await.expect("it is never closed");
            let advance = move || {
                let _core = core;
                Ok((call.advance()?, call))
            };
            let next;
            (next, call) = unblock(advance).await?;
            match next {
                Next::Send(request) => {
                    deadline.check()?;
                    let outcome = connection.send(request).await;
                    deadline.record(&outcome);
                    call.receive(outcome)?;
                }
                Next::Wait(time) => time::sleep(time).await,
                Next::Return(results) => return Ok(ControlFlow::Break(results)),
            }
        }
        connection.release(call.keeps_connection());
        Ok(ControlFlow::Continue(call))
    }
}

/// Runs `work` on a blocking thread. It runs to its end even if this future is dropped, so key
/// files that must be saved or deleted always are.
async fn unblock<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work).await.unwrap_or_else(|failure| {
        match failure.try_into_panic() {
            Ok(payload) => panic::resume_unwind(payload),
            // The runtime is shutting down.
            Err(_) => Err(Error::Cancelled),
        }
    })
}

impl fmt::Debug for AsyncRemote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AsyncRemote")
            .field("server", &self.transport.endpoint.origin)
            .field("layout", &self.layout())
            .field("mode", &self.mode())
            .finish_non_exhaustive()
    }
}
