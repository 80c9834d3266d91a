//! The HTTP clients: sessions, driven over sockets. With stored keys, they can keep their secret and
//! evaluation keys in files.

#[cfg(feature = "async")]
mod asynchronous;
mod cancel;
#[doc(hidden)]
mod driver;
#[doc(hidden)]
mod endpoint;
mod key_files;
mod listing;
mod options;
mod pool;
mod proxy;
mod remote;
mod resolver;
mod shared;
mod transport;

#[cfg(feature = "async")]
pub use asynchronous::AsyncRemote;
pub use cancel::CancelToken;
pub use listing::ListedDatabase;
pub use options::RemoteOptions;
pub use remote::Remote;
pub use shared::SharedRemote;

/// The parts of a client that the C library's session shares. They are not a stable API.
#[doc(hidden)]
pub mod bindings {
    pub use super::driver::{Deadline, DrivenCall, Driver, Next};
    pub use super::endpoint::{Endpoint, Failure};
}
