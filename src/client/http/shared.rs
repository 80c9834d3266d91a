//! The blocking client that threads share.

use super::driver::{Deadline, DrivenCall, Driver, Next, Results};
use super::transport::{Connection, Transport};
use super::{CancelToken, RemoteOptions};
use crate::{Error, Key, Layout, Mode, Result, Row, Session};
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

/// A blocking client of one database, whose calls run side by side, each on a connection of its own.
///
/// Clones are cheap, and are the same client. The calls follow the rules of [`Remote`](super::Remote).
///
/// ```no_run
/// # use std::time::Duration;
/// let remote = gpir::SharedRemote::connect("https://pir.example", &Default::default())?;
/// let cancel = gpir::CancelToken::new();
/// let rows = remote.with_cancel(&cancel).with_deadline(Duration::from_millis(200)).lookup("elm")?;
/// # Ok::<(), gpir::Error>(())
/// ```
#[derive(Clone)]
pub struct SharedRemote {
    pub(super) driver: Arc<Driver>,
    pub(super) transport: Arc<Transport>,
    deadline: Option<Duration>,
    cancel: Option<CancelToken>,
}

impl SharedRemote {
    /// Fetches the layout of the database at an `http` or `https` URL, as
    /// [`Remote::connect`](super::Remote::connect) does.
    pub fn connect(url: &str, options: &RemoteOptions) -> Result<Self> {
        let remote = Self::new(url, options)?;
        remote.get_many(&[]).and(Ok(remote))
    }

    /// Like [`connect`](Self::connect), with a token that cancels the connecting and no later call.
    pub fn connect_cancellable(
        url: &str,
        options: &RemoteOptions,
        cancel: &CancelToken,
    ) -> Result<Self> {
        let remote = Self::new(url, options)?;
        remote.with_cancel(cancel).get_many(&[]).and(Ok(remote))
    }

    fn new(url: &str, options: &RemoteOptions) -> Result<Self> {
        let transport = Arc::new(Transport::new(url, options)?);
        let driver = Driver::new(&transport.endpoint.origin, options)?;
        Ok(Self { driver, transport, deadline: options.deadline, cancel: None })
    }

    /// A handle on the same client, each of whose calls has this [deadline](RemoteOptions::deadline).
    #[must_use]
    pub fn with_deadline(&self, deadline: Duration) -> Self {
        Self { deadline: Some(deadline), ..self.clone() }
    }

    /// A handle on the same client, whose calls this token cancels.
    #[must_use]
    pub fn with_cancel(&self, cancel: &CancelToken) -> Self {
        Self { cancel: Some(cancel.clone()), ..self.clone() }
    }

    /// The layout that the server gave last, to any call.
    pub fn layout(&self) -> Layout {
        self.driver.layout()
    }

    /// The mode of the last lookups, or of the first to come. Once a call has sent a key id, it is
    /// [`Mode::StoredKeys`] at least until a call starts with no other under way.
    pub fn mode(&self) -> Mode {
        self.driver.mode()
    }

    /// The record at `index`, counted from 0.
    pub fn get(&self, index: u64) -> Result<Vec<u8>> {
        Ok(self.get_many(&[index])?.remove(0))
    }

    /// The records at `indices`: see [`Remote::get_many`](super::Remote::get_many).
    pub fn get_many(&self, indices: &[u64]) -> Result<Vec<Vec<u8>>> {
        self.call(|session| session.start(indices)).map(Results::into_records)
    }

    /// A key's rows: none if it is absent.
    pub fn lookup(&self, key: &str) -> Result<Vec<Row>> {
        Ok(self.lookup_many(&[key])?.remove(0))
    }

    /// Each key's rows: see [`Remote::lookup_many`](super::Remote::lookup_many).
    pub fn lookup_many(&self, keys: &[impl AsRef<str>]) -> Result<Vec<Vec<Row>>> {
        self.call(|session| session.start_keys(keys)).map(Results::into_rows)
    }

    /// Like [`lookup_many`](Self::lookup_many), for keys that are given as text or as bytes.
    pub fn lookup_by(&self, keys: &[Key]) -> Result<Vec<Vec<Row>>> {
        self.call(|session| session.start_by(keys)).map(Results::into_rows)
    }

    fn call(&self, start: impl FnOnce(&mut Session) -> Result<()>) -> Result<Results> {
        let mut deadline = Deadline::after(self.deadline, &self.transport.endpoint.origin);
        let mut call = self.driver.call(start)?;
        let mut connection = self.transport.connection();
        while !call.has_all_replies() {
            if let Some(results) = self.step(&mut call, &mut connection, &mut deadline)? {
                return Ok(results);
            }
        }
        connection.release(call.keeps_connection());
        call.decode()
    }

    /// Advances the call, and does the request or the wait that it asks for.
    fn step(
        &self,
        call: &mut DrivenCall,
        connection: &mut Connection,
        deadline: &mut Deadline,
    ) -> Result<Option<Results>> {
        self.check(deadline)?;
        match call.advance()? {
            Next::Send(request) => {
                self.check(deadline)?;
                let outcome = connection.send(request, deadline, self.cancel.as_ref())?;
                deadline.record(&outcome);
                call.receive(outcome)?;
            }
            Next::Wait(time) => {
                let cancel = self.cancel.clone().unwrap_or_default();
                cancel.wait(Some(deadline.end_of_wait(time)), || None::<()>)?;
            }
            Next::Return(results) => return Ok(Some(results)),
        }
        Ok(None)
    }

    /// Fails if the call is cancelled or out of time.
    fn check(&self, deadline: &Deadline) -> Result<()> {
        if self.cancel.as_ref().is_some_and(CancelToken::is_cancelled) {
            return Err(Error::Cancelled);
        }
        deadline.check()
    }
}

impl fmt::Debug for SharedRemote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SharedRemote")
            .field("server", &self.transport.endpoint.origin)
            .field("layout", &self.layout())
            .field("mode", &self.mode())
            .finish_non_exhaustive()
    }
}
