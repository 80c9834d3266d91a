//! [`gpir::AsyncRemote`] for UniFFI. The classes in `../kotlin` wrap the Kotlin that it generates.
//!
//! Numbers are signed, since Java has no others. They are checked here, so that a bad one is a
//! `usage` error in every language.

mod options;
mod results;
mod runtime;

use gpir::{AsyncRemote, Key, RemoteOptions};
use options::Options;
use results::{Failure, Info, Rows, Value, usage};
use runtime::spawn;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

uniffi::setup_scaffolding!("gpir");

/// Fetches the layout of the database at an http or https URL.
#[uniffi::export]
async fn connect(url: String, options: Options) -> Result<Arc<Client>, Failure> {
    let options = RemoteOptions::try_from(options)?;
    let remote = spawn(async move { AsyncRemote::connect(&url, &options).await }).await?;
    Ok(Arc::new(Client { remote: Mutex::new(Some(remote)) }))
}

/// A client of one database. Its calls run side by side.
#[derive(uniffi::Object)]
struct Client {
    /// The Rust client, or `None` once it is disconnected.
    remote: Mutex<Option<AsyncRemote>>,
}

impl Client {
    fn lock(&self) -> MutexGuard<'_, Option<AsyncRemote>> {
        self.remote.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn remote(&self) -> gpir::Result<AsyncRemote> {
        self.lock().clone().ok_or_else(|| usage("the client is closed"))
    }
}

#[uniffi::export]
impl Client {
    /// What the server last said of its database. Do not use it to decide whether to ask.
    fn info(&self) -> Result<Info, Failure> {
        Ok(Info::of(&self.remote()?))
    }

    /// A handle on the same client, which stays open when this one is disconnected.
    fn share(&self) -> Result<Arc<Self>, Failure> {
        Ok(Arc::new(Self { remote: Mutex::new(Some(self.remote()?)) }))
    }

    /// The records at some indices, in that order, and all from one version of the database.
    async fn get(&self, indices: Vec<i64>) -> Result<Vec<Vec<u8>>, Failure> {
        let indices = indices.into_iter().map(u64::try_from).collect::<Result<Vec<_>, _>>();
        let indices = indices.map_err(|_| usage("an index must not be negative"))?;
        let remote = self.remote()?;
        spawn(async move { remote.get_many(&indices).await }).await
    }

    /// The rows of each key, in that order, and all from one version of the database.
    async fn lookup(&self, keys: Vec<Value>) -> Result<Vec<Rows>, Failure> {
        let remote = self.remote()?;
        let call = async move {
            let keys: Vec<Key> = keys.iter().map(Value::as_key).collect();
            remote.lookup_by(&keys).await
        };
        // The rows are converted off the I/O thread. There, many rows would delay the requests of
        // other calls, and the server could tell that this call had found them.
        Ok(spawn(call).await?.iter().map(|rows| Rows::of(rows)).collect())
    }

    /// Refuses new calls. When those under way have ended, the connections close and any secret in
    /// memory is wiped.
    fn disconnect(&self) {
        *self.lock() = None;
    }
}
