//! Where a database is and how to reach it: the rules on URLs, headers, certificates and proxies
//! that the blocking and the async transport both follow.

use super::{RemoteOptions, proxy};
use crate::client::exchange::printable;
use crate::{Error, Request, Response, Result};
use rustls::crypto::CryptoProvider;
use std::io::ErrorKind;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use ureq::Proxy;
use ureq::http::{self, HeaderValue, Method, Uri};
use ureq::tls::{Certificate, PemItem};

/// The size limit for a response's status line and headers.
pub const HEADER_BYTES: usize = 16 << 10;
/// A timeout much longer would overflow the clock.
const LONGEST_TIMEOUT: Duration = Duration::from_secs(365 * 24 * 3600);

pub struct Endpoint {
    /// The scheme, host and port, in one spelling. It names the server.
    pub origin: String,
    /// The database's URL, with no slash at its end.
    base: String,
    authorization: Option<HeaderValue>,
    /// The longest that one request and its response may take.
    pub timeout: Duration,
    /// The certificate authorities to trust. `None` for Mozilla's.
    pub roots: Option<Vec<Certificate<'static>>>,
    /// The proxy in use, if there is one, and the environment variable that names it.
    pub proxy: Option<(&'static str, Proxy)>,
}

/// A request that got no whole response.
pub struct Failure {
    /// Whether the same request may succeed a moment later.
    pub transient: bool,
    pub cause: String,
}

impl Failure {
    /// The error for a failure that is not retried.
    pub fn into_error(self, origin: &str) -> Error {
        Error::Connection { server: origin.into(), cause: printable(&self.cause) }
    }
}

impl Endpoint {
    pub fn new(url: &str, options: &RemoteOptions) -> Result<Self> {
        let (origin, uri) = parse_url(url)?;
        let roots = options.ca_cert.as_deref().map(read_roots).transpose()?;
        if roots.is_some() && !origin.starts_with("https:") {
            return Err(Error::Usage("a CA certificate needs an https:// URL".into()));
        }
        Ok(Self {
            origin,
            base: url.trim_end_matches('/').into(),
            timeout: options.timeout.min(LONGEST_TIMEOUT),
            roots,
            proxy: proxy::from_env(&uri)?,
            authorization: options.token.as_deref().map(bearer).transpose()?,
        })
    }

    /// A request's method, URL and headers.
    pub fn head(&self, request: &Request) -> http::request::Builder {
        let mut head = http::Request::builder()
            .uri(format!("{}{}", self.base, request.path))
            .header("user-agent", "gpir");
        if request.body.is_some() {
            head = head.method(Method::POST).header("content-type", "application/octet-stream");
        }
        if !request.key_id.is_empty() {
            head = head.header("gpir-key-id", &request.key_id);
        }
        match &self.authorization {
            Some(value) => head.header("authorization", value),
            None => head,
        }
    }

    /// A failure whose cause names the proxy, if there is one.
    pub fn failure(&self, transient: bool, cause: &str) -> Failure {
        let route = self.proxy.as_ref().map(|(name, _)| format!("through the proxy in {name}: "));
        Failure { transient, cause: route.unwrap_or_default() + cause }
    }

    pub fn timed_out(&self) -> Failure {
        self.failure(false, &format!("timed out after {:?}", self.timeout))
    }
}

/// Whether a request that met this kind of I/O error may succeed a moment later. The two kinds that
/// may not are a bad certificate, and a password that a proxy refuses.
pub fn is_transient(kind: ErrorKind) -> bool {
    !matches!(kind, ErrorKind::InvalidData | ErrorKind::PermissionDenied)
}

pub fn response(head: &http::response::Parts, body: Vec<u8>) -> Response {
    let headers = head
        .headers
        .iter()
        .filter_map(|(name, value)| Some((name.to_string(), value.to_str().ok()?.to_owned())));
    Response { status: head.status.as_u16(), headers: headers.collect(), body }
}

pub fn crypto_provider() -> Arc<CryptoProvider> {
    #[allow(deprecated, reason = "ring has no post-quantum key exchange, but builds anywhere")]
    Arc::new(rustls::crypto::ring::default_provider())
}

/// Checks a URL, and returns its origin and its parts. Errors leave the URL out, since it might
/// hold a password.
fn parse_url(url: &str) -> Result<(String, Uri)> {
    let refuse = |problem: &str| Error::Usage(format!("the URL {problem}"));
    let uri: Uri = url.parse().map_err(|cause| refuse(&format!("is not valid: {cause}")))?;
    let (scheme, default_port, authority) = match (uri.scheme_str(), uri.authority()) {
        (Some(scheme @ "http"), Some(authority)) => (scheme, 80, authority),
        (Some(scheme @ "https"), Some(authority)) => (scheme, 443, authority),
        _ => return Err(refuse("must start with http:// or https://")),
    };
    if authority.as_str().contains('@') || url.contains(['?', '#']) {
        return Err(refuse("may not hold a user name, a query or a fragment"));
    }
    let port = match authority.port_u16() {
        _ if authority.host().is_empty() => return Err(refuse("has no host")),
        Some(port) => port,
        None if authority.as_str() == authority.host() => default_port,
        None => return Err(refuse("has a port that is not a number up to 65535")),
    };
    Ok((format!("{scheme}://{}:{port}", authority.host().to_ascii_lowercase()), uri))
}

fn bearer(token: &str) -> Result<HeaderValue> {
    let value = HeaderValue::try_from(format!("Bearer {token}")).ok().filter(|_| !token.is_empty());
    let mut value =
        value.ok_or_else(|| Error::Usage("the token must be one line of text".into()))?;
    value.set_sensitive(true);
    Ok(value)
}

fn read_roots(path: &Path) -> Result<Vec<Certificate<'static>>> {
    let pem = std::fs::read(path).map_err(Error::file("read", path))?;
    let certificates =
        ureq::tls::parse_pem(&pem).map_while(Result::ok).filter_map(|item| match item {
            PemItem::Certificate(certificate) => Some(certificate),
            _ => None,
        });
    match certificates.collect::<Vec<_>>() {
        none if none.is_empty() => Err(Error::Usage(format!("{path:?} holds no PEM certificate"))),
        certificates => Ok(certificates),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_has_one_name_however_its_url_is_spelt() {
        let origin = |url| parse_url(url).unwrap().0;
        assert_eq!(origin("HTTPS://Pir.Example/words/"), "https://pir.example:443");
        assert_eq!(origin("http://pir.example"), "http://pir.example:80");
        assert_eq!(origin("http://[::1]:8477"), "http://[::1]:8477");
    }

    #[test]
    fn a_url_with_more_or_less_than_a_place_is_refused() {
        let urls = ["", "a:80", "ftp://a", "http://", "http://:80", "http://a:65536", "http://a b"];
        for url in urls.into_iter().chain(["http://me:secret@a", "http://a/?b", "http://a/#b"]) {
            assert!(!parse_url(url).unwrap_err().to_string().contains("secret"), "{url}");
        }
    }
}
