//! The HTTP client over loopback sockets: against hostile mocks, real servers and nginx.

#![cfg(unix)]

#[cfg(feature = "async")]
mod asynchronous;
mod bench;
mod binary;
mod cli;
mod cli_modes;
mod concurrency;
mod deadlines;
mod encrypted;
mod how_to;
mod key_files;
mod keyed;
mod limits;
mod listing;
mod memory;
mod modes;
mod mutations;
mod nginx;
mod privacy;
mod proxies;
mod session;
mod siblings;
mod support;
mod transport;
mod wgsl;
