//! The blocking client for one thread.

use super::{RemoteOptions, SharedRemote};
#[cfg(doc)]
use crate::Error;
use crate::{Key, Layout, Mode, Request, Response, Result, Row};

/// A blocking client of one database on a server that may be hostile. It makes one call at a time.
/// For calls that run side by side or can be cancelled, use [`SharedRemote`].
///
/// ```no_run
/// let mut remote = gpir::Remote::connect("https://pir.example", &Default::default())?;
/// let record = remote.get(31_415)?;
/// # Ok::<(), gpir::Error>(())
/// ```
#[derive(Debug)]
pub struct Remote {
    shared: SharedRemote,
    /// The shared client's layout after the last call, for `layout` to lend.
    layout: Layout,
}

impl Remote {
    /// Fetches the layout of the database at an `http` or `https` URL. It fails with
    /// [`Error::ModeNotOffered`] if the options require a mode that the server declines. Evaluation
    /// keys are made and uploaded by the first lookup that needs them, if any does.
    pub fn connect(url: &str, options: &RemoteOptions) -> Result<Self> {
        let shared = SharedRemote::connect(url, options)?;
        Ok(Self { layout: shared.layout(), shared })
    }

    /// The layout that the server gave last, and so the one that the last records came from.
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// The mode of the last lookups, or of the first to come: [`Mode::Stateless`] or
    /// [`Mode::StoredKeys`]. Under [`Mode::Auto`], the server can change it during any call.
    pub fn mode(&self) -> Mode {
        self.shared.mode()
    }

    /// The kinds of query that the server says it answers. For `gpir info`.
    #[doc(hidden)]
    pub fn offered_mode(&self) -> Mode {
        self.shared.driver.offered_mode()
    }

    /// Whether requests go through a proxy. For `gpir bench`, which otherwise opens its own sockets.
    #[doc(hidden)]
    pub fn uses_proxy(&self) -> bool {
        self.shared.transport.endpoint.proxy.is_some()
    }

    /// The record at `index`, counted from 0. See [`get_many`](Self::get_many).
    pub fn get(&mut self, index: u64) -> Result<Vec<u8>> {
        Ok(self.get_many(&[index])?.remove(0))
    }

    /// The records at `indices`, in that order, and all from one version of the database.
    ///
    /// Lost evaluation keys, a new version or mode and a busy server are dealt with here. Do not
    /// retry after [`Error::Checksum`] or [`Error::OutOfRange`], nor check indices against the
    /// layout first: the server would learn about the index from what it is sent.
    pub fn get_many(&mut self, indices: &[u64]) -> Result<Vec<Vec<u8>>> {
        self.call(|shared| shared.get_many(indices))
    }

    /// A key's rows: none if it is absent. See [`lookup_many`](Self::lookup_many).
    pub fn lookup(&mut self, key: &str) -> Result<Vec<Row>> {
        Ok(self.lookup_many(&[key])?.remove(0))
    }

    /// Each key's rows, in that order, and all from one version of the database.
    ///
    /// The rules of [`get_many`](Self::get_many) hold here too. Whatever the caller sends next
    /// because of a hit or a miss, the server sees.
    pub fn lookup_many(&mut self, keys: &[impl AsRef<str>]) -> Result<Vec<Vec<Row>>> {
        self.call(|shared| shared.lookup_many(keys))
    }

    /// Like [`lookup_many`](Self::lookup_many), for keys that are given as text or as bytes.
    ///
    /// A key that is not of the database's type gives [`Error::InvalidKey`], after the replies.
    pub fn lookup_by(&mut self, keys: &[Key]) -> Result<Vec<Vec<Row>>> {
        self.call(|shared| shared.lookup_by(keys))
    }

    fn call<T>(&mut self, call: impl FnOnce(&SharedRemote) -> T) -> T {
        let outcome = call(&self.shared);
        self.layout = self.shared.layout();
        outcome
    }

    /// One bare exchange on this client's connection, with no retry. It is for load generators,
    /// which make their requests beforehand.
    pub fn send(&self, request: &Request) -> Result<Response> {
        self.shared.transport.send(request)
    }
}
