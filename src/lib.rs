//! Private information retrieval on GPUs: a client fetches a record, and the server never
//! learns which.
//!
//! ```
//! # #[cfg(feature = "server")] {
//! use gpir::{Client, Database, Format, Layout, Options, Server};
//!
//! let database = Database::from_reader(&b"ash\nbirch\ncedar\n"[..], Format::Lines)?;
//! let mut server = Server::load(&database, &Options::default())?;
//!
//! let mut client = Client::new(&Layout::from_bytes(&server.layout().to_bytes())?)?;
//! server.add_keys(client.keys())?;
//!
//! let lookup = client.lookup(1)?;
//! let reply = server.answer(&[lookup.query()])?.replies.remove(0)?;
//! assert_eq!(client.decode(&lookup, &reply)?, b"birch");
//! # }
//! # Ok::<(), gpir::Error>(())
//! ```
//!
//! For a keyed database, use [`Client::lookup_key`] and [`Client::decode_rows`] instead. If it is
//! encrypted, start with an [`OprfRound`].
//!
//! Layouts, evaluation keys, queries and replies are opaque bytes, and any transport can carry
//! them. Over HTTP, [`Session`] is a client with no I/O, `Remote` and `SharedRemote` (feature
//! `http`) are blocking clients, and `AsyncRemote` (feature `async`) is one for Tokio.
//!
//! The crate hides the index or key from the server. It hides a database from its clients only if
//! that is encrypted, and it does not prove that a server tells the truth about its data. It has
//! not been audited.
//!
//! With `default-features = false` the crate is the client alone. The feature `server` adds
//! databases and the CPU backend, and `cuda` and `wgpu` add theirs. `service` adds the HTTP server.

#![warn(missing_docs)]
// A client alone uses only its half of the arithmetic and of the wire format.
#![cfg_attr(not(feature = "server"), allow(dead_code))]

mod client;
mod error;
mod math;
mod plural;
mod protocol;
mod rlwe;
mod scan;
mod select;

#[cfg(feature = "server")]
mod backend;
#[cfg(any(feature = "service", feature = "async"))]
mod cores;
#[cfg(feature = "server")]
mod database;
#[cfg(feature = "server")]
mod engine;
#[cfg(feature = "server")]
mod input;
#[cfg(all(test, feature = "server"))]
mod release_tests;
#[cfg(feature = "server")]
mod server;
#[cfg(feature = "service")]
mod service;
#[cfg(any(feature = "server", feature = "http"))]
mod whole_file;

#[cfg(feature = "cuda")]
pub use backend::{Cluster, ClusterOptions};
pub use client::exchange::{Request, Response};
#[cfg(feature = "async")]
pub use client::http::AsyncRemote;
#[cfg(feature = "http")]
#[doc(hidden)]
pub use client::http::bindings;
#[cfg(feature = "http")]
pub use client::http::{CancelToken, ListedDatabase, Remote, RemoteOptions, SharedRemote};
pub use client::lookup::{Client, Lookup};
pub use client::oprf::OprfRound;
pub use client::session::{MAX_PADDING, Session, Step};
pub use error::{Error, Result};
pub use protocol::keyword::{Field, FieldType, Key, Row};
pub use protocol::layout::{Layout, MAX_RECORD_BYTES};
pub use protocol::mode::Mode;
pub use protocol::oprf::{MAX_OPRF_ELEMENTS, OprfOutput, OprfPublicKey};
pub use rlwe::Preset;
#[cfg(feature = "service")]
pub use service::{Service, ServiceOptions};

#[cfg(feature = "server")]
pub use {
    backend::grid::Sharding,
    backend::{BackendKind, DeviceInfo, devices},
    database::{Changes, Database, Encryption, Format, LongValue, Probe, RecordSizes, Summary},
    engine::backend::Ceilings,
    engine::driver::Answers,
    engine::grid::{Expansion, GridReport, LinkReport, ShardReport},
    engine::phases::Phases,
    engine::plan::{MAX_BATCH, RowSelKernel, TreeKernels},
    engine::profile::Profile,
    input::{Keying, MAX_KEY_BYTES, Syntax, read_key_lines, read_keys},
    protocol::oprf::OprfKey,
    server::{CardFit, Options, PlanReport, Progress, Server, TreeLevel, Tuning, fit_cards, tune},
};
