//! The PIR protocol. It takes and returns values: no files, sockets or clocks.

#[cfg(feature = "server")]
pub mod backend;
pub mod bucket;
#[cfg(feature = "server")]
pub mod choice;
pub mod client;
#[cfg(feature = "server")]
pub mod copy;
#[cfg(feature = "server")]
pub mod driver;
pub mod exchange;
#[cfg(feature = "server")]
pub mod grid;
pub mod keypair;
pub mod keyword;
pub mod layout;
#[cfg(feature = "server")]
pub mod plan;
#[cfg(feature = "server")]
pub mod profile;
pub mod seal;
pub mod session;
pub mod shape;
mod sought;
pub mod wire;
