//! The client: its secret and evaluation keys, its lookups, and the rules for talking to a server.
//! Only `http` does I/O.

mod call;
mod cell;
pub mod exchange;
#[cfg(feature = "http")]
pub mod http;
pub mod keys;
pub mod lookup;
mod mode_choice;
pub mod oprf;
mod oprf_outputs;
mod scheme;
pub mod session;
mod siblings;
mod stateless;
mod stored_keys;
mod targets;
mod traffic_limits;
