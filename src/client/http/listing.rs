//! The list of the databases that a server has.

use super::driver::Deadline;
use super::transport::Transport;
use super::{Remote, RemoteOptions};
use crate::{Error, Request, Result};
use serde_json::Value;

/// One database in a server's list. All of it comes from the server, and is untrusted.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ListedDatabase {
    /// What follows the server's URL and a slash in the database's URL, before percent-encoding.
    pub name: String,
    /// `serving`, `loading` or `unavailable`. A later release may add others.
    pub state: String,
    /// The hash of its content in hex, if it is loaded.
    pub version: Option<String>,
    /// How many records or keys it has, if it is loaded.
    pub records: Option<u64>,
    /// Whether it is looked up by key, if it is loaded.
    pub keyed: Option<bool>,
}

impl Remote {
    /// Asks the server at `url` which databases it has, with no retry. Release 0.1.0 has no such
    /// list, and answers with status 404.
    pub fn databases(url: &str, options: &RemoteOptions) -> Result<Vec<ListedDatabase>> {
        let transport = Transport::new(url, options)?;
        let origin = &transport.endpoint.origin;
        let deadline = Deadline::after(options.deadline, origin);
        let outcome = transport.connection().send(Request::databases(), &deadline, None)?;
        let response = outcome.map_err(|failure| failure.into_error(origin))?;
        if response.status != 200 {
            return Err(response.refusal());
        }
        let list: Value = serde_json::from_slice(&response.body).unwrap_or_default();
        let entries = list["databases"].as_array();
        entries.and_then(|entries| entries.iter().map(read_entry).collect()).ok_or_else(|| {
            let problem = "it is too long, or is not such a list; check the URL".into();
            Error::Malformed { message: "list of databases", problem }
        })
    }
}

fn read_entry(entry: &Value) -> Option<ListedDatabase> {
    let text = |field: &str| entry[field].as_str().map(String::from);
    Some(ListedDatabase {
        name: text("name")?,
        state: text("state")?,
        version: text("version"),
        records: entry["records"].as_u64(),
        keyed: entry["keyed"].as_bool(),
    })
}
