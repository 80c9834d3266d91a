//! The options of the HTTP clients.

#[cfg(doc)]
use crate::{Error, Remote};
use crate::{Mode, OprfPublicKey};
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

/// How a [`Remote`] reaches its server, which kind of query it sends, and where it keeps its secret
/// and evaluation keys if it has any.
#[derive(Clone)]
#[non_exhaustive]
pub struct RemoteOptions {
    /// A bearer token for every request.
    pub token: Option<String>,
    /// A PEM file of the certificate authorities to trust, in place of Mozilla's.
    pub ca_cert: Option<PathBuf>,
    /// The longest that one request and its response may take. By default 60 seconds.
    pub timeout: Duration,
    /// The longest that connecting, or one call, may take with all its requests and waits. Past it,
    /// the call fails with [`Error::Deadline`]. Decoding is not cut short. By default there is none.
    pub deadline: Option<Duration>,
    /// Which kind of query to send. By default [`Mode::Auto`]: stateless where the server offers
    /// that, unless there is a [`key_dir`](Self::key_dir). [`Mode::Stateless`] opens no folder.
    pub mode: Mode,
    /// A folder, private to its owner, that keeps the secret and the evaluation keys between runs.
    /// Naming one makes [`Mode::Auto`] mean stored keys. By default they are kept in memory alone.
    pub key_dir: Option<PathBuf>,
    /// A folder to use if there is no [`key_dir`](Self::key_dir). It leaves the mode open:
    /// [`Mode::Auto`] touches it only after the server has declined stateless lookups.
    pub fallback_key_dir: Option<PathBuf>,
    /// Each call adds dummy lookups up to a multiple of this, from 1 to 10,000. By default 1.
    pub pad_to: usize,
    /// The size of the largest reply to one lookup. By default, any that gpir itself can build.
    pub max_reply_bytes: Option<u64>,
    /// The most bytes of evaluation keys, queries and replies for one call. By default no limit.
    pub max_call_bytes: Option<u64>,
    /// Whether to keep the connection for the next call, as by default. Otherwise it is closed
    /// before the replies are decoded, as it always is after large ones, so that the server cannot
    /// time the decoding. Turn this off in a program that makes one call and exits.
    pub keep_alive: bool,
    /// The OPRF public key that the database must be encrypted under. With another or none,
    /// connecting and every call fail with [`Error::OprfPin`]. By default any is taken.
    pub oprf_public_key: Option<OprfPublicKey>,
}

impl Default for RemoteOptions {
    fn default() -> Self {
        Self {
            token: None,
            ca_cert: None,
            timeout: Duration::from_secs(60),
            deadline: None,
            mode: Mode::Auto,
            key_dir: None,
            fallback_key_dir: None,
            pad_to: 1,
            max_reply_bytes: None,
            max_call_bytes: None,
            keep_alive: true,
            oprf_public_key: None,
        }
    }
}

impl fmt::Debug for RemoteOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RemoteOptions")
            .field("token", &self.token.as_ref().map(|_| "<redacted>"))
            .field("ca_cert", &self.ca_cert)
            .field("timeout", &self.timeout)
            .field("deadline", &self.deadline)
            .field("mode", &self.mode)
            .field("key_dir", &self.key_dir)
            .field("fallback_key_dir", &self.fallback_key_dir)
            .field("pad_to", &self.pad_to)
            .field("max_reply_bytes", &self.max_reply_bytes)
            .field("max_call_bytes", &self.max_call_bytes)
            .field("keep_alive", &self.keep_alive)
            .field("oprf_public_key", &self.oprf_public_key)
            .finish()
    }
}
