//! The crate's one error type.

use crate::plural::counted;
use crate::{FieldType, Mode, OprfPublicKey};
use bytesize::ByteSize;
use std::path::PathBuf;

/// The result of a gpir operation.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Everything that can go wrong. Each message names its cause.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file could not be read or written.
    #[error("cannot {action} {path:?}: {cause}")]
    #[non_exhaustive]
    File {
        /// What was tried.
        action: &'static str,
        /// The file.
        path: PathBuf,
        /// The operating system's answer.
        cause: std::io::Error,
    },
    /// The input cannot be made into a database.
    #[error("{0}")]
    Input(String),
    /// A file is not a whole, unaltered database.
    #[error("{path:?} {problem}")]
    #[non_exhaustive]
    Database {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        problem: String,
    },
    /// An option or a call is outside the stated limits.
    #[error("{0}")]
    Usage(String),
    /// A message does not follow the wire format.
    #[error("malformed {message}: {problem}")]
    #[non_exhaustive]
    Malformed {
        /// The kind of message.
        message: &'static str,
        /// What is wrong with it.
        problem: String,
    },
    /// The message was made for another version or layout of the database.
    #[error("the message was made for another version of the database; fetch the layout again")]
    StaleLayout,
    /// The server does not hold the evaluation keys that the query names.
    #[error("the server does not hold the evaluation keys that this query names; upload them")]
    UnknownKeys,
    /// The server does not answer this kind of query for this database.
    #[error("the server does not offer {mode} lookups of this database; use {}", other_modes(*mode))]
    #[non_exhaustive]
    ModeNotOffered {
        /// The mode that was asked for.
        mode: Mode,
    },
    /// The database has no record with the index that was asked for.
    #[error("the index is out of range: the database has {}, numbered from 0", counted(*records, "record"))]
    #[non_exhaustive]
    OutOfRange {
        /// How many records there are.
        records: u64,
    },
    /// A key is not of the type that the database's keys have, so it is neither found nor absent.
    #[error("a key is not {}", valid_key(*expected))]
    #[non_exhaustive]
    InvalidKey {
        /// The key's place among those of its call, counted from 0.
        position: usize,
        /// The type of the database's keys.
        expected: FieldType,
    },
    /// A reply decrypted to something that the server's database does not hold.
    #[error(
        "the reply failed its checksum (damage, a server fault or wrong evaluation keys); \
         the client has discarded any secret that it keeps between lookups"
    )]
    Checksum,
    /// A client with stored keys was used after a failed checksum.
    #[error("this client discarded its secret after a failed checksum; make a new client")]
    SecretDiscarded,
    /// The server's OPRF reply does not prove that it used the key that its layout names.
    #[error(
        "the server's OPRF proof is not valid: it used another key than its layout names, or its \
         reply is damaged"
    )]
    OprfProof,
    /// The layout does not have the OPRF public key that the client pinned.
    #[error("the client pinned the OPRF public key {pinned}, but {}", found_public_key(*found))]
    #[non_exhaustive]
    OprfPin {
        /// The key that the client requires.
        pinned: OprfPublicKey,
        /// The layout's key. `None` if the database is not encrypted.
        found: Option<OprfPublicKey>,
    },
    /// A server answered with an error, or asked for more retries than a client makes.
    #[error("the server answered with status {status}: {text}")]
    #[non_exhaustive]
    Refused {
        /// The HTTP status.
        status: u16,
        /// The start of the server's text, escaped.
        text: String,
    },
    /// A reply or a whole call would take more traffic than the client allows. The request that
    /// would have passed the limit was not sent.
    #[error("{0}")]
    OverLimit(String),
    /// A request got no complete response.
    #[error("no answer from {server}: {cause}")]
    #[non_exhaustive]
    Connection {
        /// The server's scheme, host and port.
        server: String,
        /// What went wrong.
        cause: String,
    },
    /// A call's deadline passed before it had all its replies.
    #[error(
        "the deadline passed before {server} had answered{}",
        last_failure.as_ref().map(|cause| format!("; the last try failed: {cause}")).unwrap_or_default()
    )]
    #[non_exhaustive]
    Deadline {
        /// The server's scheme, host and port.
        server: String,
        /// What went wrong with the last request that ended, if anything did.
        last_failure: Option<String>,
    },
    /// The caller cancelled the call.
    #[error("the call was cancelled")]
    Cancelled,
    /// The file that keeps a client's secret and evaluation keys, or its folder, is damaged or
    /// unsafe. Also a file that holds no valid OPRF key, or that a new one would replace.
    #[error("{path:?} {problem}")]
    #[non_exhaustive]
    KeyFile {
        /// The file or folder.
        path: PathBuf,
        /// What is wrong with it, and what to do.
        problem: String,
    },
    /// The operating system gave no randomness.
    #[error("the operating system gave no randomness: {0}")]
    Randomness(String),
    /// A backend cannot run on this machine.
    #[error("the {backend} backend is unavailable: {reason}")]
    #[non_exhaustive]
    Unavailable {
        /// The backend's name.
        backend: &'static str,
        /// What is missing, and what to install.
        reason: String,
    },
    /// The database and batch need more memory than the device has.
    #[error(
        "this database with batch {batch} needs {} ({needed} bytes) but {device} has {} \
         ({free} bytes) free; use a smaller batch or database",
        ByteSize(*needed), ByteSize(*free)
    )]
    #[non_exhaustive]
    DoesNotFit {
        /// The device's name.
        device: String,
        /// The largest batch that was asked for.
        batch: usize,
        /// Bytes needed.
        needed: u64,
        /// Bytes free.
        free: u64,
    },
    /// The device, or the vendor's driver for it, failed.
    #[error("device fault: {0}")]
    Device(String),
}

/// The modes that work where a server has declined this one.
fn other_modes(declined: Mode) -> &'static str {
    match declined {
        Mode::Stateless => "mode auto or stored-keys, which upload evaluation keys",
        _ => "mode stateless, or mode auto with no key store and no restored keys",
    }
}

/// What a layout has in place of the pinned OPRF public key.
fn found_public_key(found: Option<OprfPublicKey>) -> String {
    match found {
        Some(key) => {
            format!("the server's database has {key}; ask its owner if the key has changed")
        }
        None => "the server's database is not encrypted".into(),
    }
}

/// What a key of this type must look like.
fn valid_key(key_type: FieldType) -> &'static str {
    match key_type {
        FieldType::Hex => "an even number of hex digits, as this database's keys are",
        FieldType::Base64 => "valid base64, as this database's keys are",
        _ => "valid UTF-8, as this database's keys are",
    }
}

impl Error {
    /// A stable name for each kind of error that a client's caller must tell apart, for other
    /// languages and for logs. `docs/clients.md` lists the names.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Usage(_) | Self::InvalidKey { .. } | Self::OverLimit(_) => "usage",
            Self::Connection { .. } => "connection",
            Self::Deadline { .. } => "deadline",
            Self::Cancelled => "cancelled",
            Self::Refused { .. } | Self::ModeNotOffered { .. } => "refused",
            Self::Malformed { .. } | Self::StaleLayout | Self::OprfProof => "malformed",
            Self::OprfPin { .. } => "pin-mismatch",
            Self::OutOfRange { .. } => "out-of-range",
            Self::Checksum => "checksum",
            Self::SecretDiscarded => "secret-discarded",
            Self::File { .. } | Self::KeyFile { .. } => "storage",
            _ => "other",
        }
    }

    /// The HTTP status of [`Refused`](Self::Refused). [`ModeNotOffered`](Self::ModeNotOffered) has
    /// 422, which is what a server answers such a query with.
    pub fn status(&self) -> Option<u16> {
        match self {
            Self::Refused { status, .. } => Some(*status),
            Self::ModeNotOffered { .. } => Some(422),
            _ => None,
        }
    }

    /// The text for a later [`Device`](Self::Device) error that repeats this one.
    #[cfg(any(feature = "service", feature = "cuda"))]
    pub(crate) fn into_cause(self) -> String {
        match self {
            Self::Device(cause) => cause,
            other => other.to_string(),
        }
    }

    /// An adapter for `map_err` that names the file and what was tried on it.
    #[cfg(any(feature = "server", feature = "http"))]
    pub(crate) fn file(
        action: &'static str,
        path: &std::path::Path,
    ) -> impl Fn(std::io::Error) -> Self {
        move |cause| Self::File { action, path: path.to_owned(), cause }
    }
}
