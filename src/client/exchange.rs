//! A client's HTTP requests and their responses, as values.

use super::lookup::{Client, Lookup};
use super::oprf::OprfRound;
use crate::protocol::layout::Layout;
use crate::protocol::limits::Framing;
use crate::protocol::mode::Mode;
use crate::protocol::oprf;
use crate::protocol::wire::{self, MessageType};
use crate::{Error, Result};
use std::time::Duration;

/// The size limit for a response that holds no replies: the info, a layout or an error's text.
const SMALL_BODY_BYTES: usize = 16 << 10;
/// The characters of a server's text that an error repeats.
const QUOTED_CHARS: usize = 200;
/// The same for status 404, whose text lists the server's databases.
const QUOTED_LIST_CHARS: usize = 2000;

/// An HTTP request for a database's server.
#[non_exhaustive]
pub struct Request {
    /// What follows the database's URL, such as `/v1/query`.
    pub path: &'static str,
    /// The value of the header `Gpir-Key-Id`, by which a load balancer picks a replica. If it is
    /// empty, as it is for stateless lookups, leave the header out.
    pub key_id: String,
    /// The `application/octet-stream` body of a POST. Without one, the request is a GET.
    pub body: Option<Vec<u8>>,
    /// Stop reading the response's body after this many bytes. A valid body is shorter.
    pub response_limit: usize,
}

impl Request {
    fn new(path: &'static str, key_id: Option<&wire::Id>, body: Option<Vec<u8>>) -> Self {
        let key_id = key_id.map(hex::encode).unwrap_or_default();
        Self { path, key_id, body, response_limit: SMALL_BODY_BYTES }
    }

    pub(crate) fn info(key_id: Option<&wire::Id>) -> Self {
        Self::new("/v1/info", key_id, None)
    }

    /// The request for the list of databases, which may have some thousands of entries.
    #[cfg(feature = "http")]
    pub(crate) fn databases() -> Self {
        Self { response_limit: 1 << 20, ..Self::new("/v1/databases", None, None) }
    }

    /// The upload of a client's evaluation keys. A stateless client has none to upload.
    pub fn keys(client: &Client) -> Self {
        Self::new("/v1/keys", client.key_id(), Some(client.keys().to_vec()))
    }

    /// The OPRF request that comes before a client's queries to an encrypted database.
    pub fn oprf(client: &Client, round: &OprfRound) -> Self {
        let mut request = Self::new("/v1/oprf", client.key_id(), Some(round.request().to_vec()));
        request.response_limit += oprf::messages::reply_bytes(round.elements());
        request
    }

    /// The queries of some of a client's lookups.
    pub fn query(client: &Client, lookups: &[Lookup]) -> Self {
        let body = lookups.iter().map(Lookup::query).collect::<Vec<_>>().concat();
        let mut request = Self::new("/v1/query", client.key_id(), Some(body));
        request.response_limit += client.framing().response_bytes(lookups.len());
        request
    }
}

impl std::fmt::Debug for Request {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Request").field("path", &self.path).finish_non_exhaustive()
    }
}

/// What came back for a [`Request`].
#[derive(Clone, Debug, Default)]
pub struct Response {
    /// The HTTP status.
    pub status: u16,
    /// The headers' names, in any case, and their values. Only `Retry-After` is read.
    pub headers: Vec<(String, String)>,
    /// The body, cut at [`Request::response_limit`].
    pub body: Vec<u8>,
}

impl Response {
    /// This response as an error, with the server's text cut short and made safe to print.
    pub fn refusal(&self) -> Error {
        // The body of a 409 is a layout, not text.
        let text = match self.status {
            409 => "the database has changed".into(),
            404 => printable_start(&String::from_utf8_lossy(&self.body), QUOTED_LIST_CHARS),
            _ => printable(&String::from_utf8_lossy(&self.body)),
        };
        Error::Refused { status: self.status, text }
    }

    pub(crate) fn retry_after(&self) -> Option<Duration> {
        let mut headers = self.headers.iter();
        let (_, seconds) = headers.find(|(name, _)| name.eq_ignore_ascii_case("retry-after"))?;
        seconds.trim().parse().ok().map(Duration::from_secs)
    }

    /// The replies in the response to `count` of a client's queries. For `gpir bench`, which sends
    /// requests without a session.
    #[doc(hidden)]
    pub fn replies(&self, client: &Client, count: usize) -> Result<Vec<Vec<u8>>> {
        self.split(client.framing(), count)
    }

    pub(crate) fn split(&self, framing: Framing, count: usize) -> Result<Vec<Vec<u8>>> {
        let replies = framing.split(&self.body, count);
        replies.ok_or_else(|| {
            MessageType::StoredKeysReply.malformed("the response has the wrong length")
        })
    }

    /// The layout and the offered mode in a response from `/v1/info`, which are the only fields
    /// that a client reads.
    pub(crate) fn info(&self) -> Result<(Layout, Mode)> {
        let info: serde_json::Value = serde_json::from_slice(&self.body).unwrap_or_default();
        let message = info["layout"].as_str().and_then(|layout| hex::decode(layout).ok());
        let absent =
            || MessageType::Layout.malformed("the server's info holds none; check the URL");
        let layout = Layout::from_bytes(&message.ok_or_else(absent)?)?;
        // Release 0.1.0 names no mode, and a later one may name a mode that this build lacks.
        let offered = info["mode"].as_str().and_then(|name| name.parse().ok());
        Ok((layout, offered.unwrap_or(Mode::StoredKeys)))
    }
}

/// Text that a server chose, as one short line of ASCII that cannot steer a terminal.
pub fn printable(text: &str) -> String {
    printable_start(text, QUOTED_CHARS)
}

fn printable_start(text: &str, most_chars: usize) -> String {
    let (mut chars, mut line) = (text.trim().chars(), String::new());
    for c in chars.by_ref().take(most_chars) {
        match c {
            ' '..='~' => line.push(c),
            _ => line.extend(c.escape_default()),
        }
    }
    line + chars.next().map_or("", |_| "...")
}
