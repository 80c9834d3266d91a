//! Opens a stream to the server: TCP, then any proxy's handshake, then TLS.

use crate::client::http::endpoint::{self, Endpoint};
use crate::{Error, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::Uri;
use hyper::header::HeaderValue;
use hyper::rt::{Read, Write};
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy::connect::proxy::{SocksV4, SocksV5, Tunnel};
use hyper_util::client::legacy::connect::{Connection, HttpConnector};
use rustls::pki_types::CertificateDer;
use rustls::{ClientConfig, RootCertStore};
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};
use tower_service::Service;
use ureq::{Proxy, ProxyProtocol};

pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

pub trait Stream: Read + Write + Unpin + Send {}

impl<T: Read + Write + Unpin + Send> Stream for T {}

pub struct Connector {
    tls: Arc<ClientConfig>,
}

impl Connector {
    pub fn new(endpoint: &Endpoint) -> Result<Self> {
        let mut roots = RootCertStore::empty();
        match &endpoint.roots {
            Some(certificates) => {
                let certificates = certificates.iter().map(|one| CertificateDer::from(one.der()));
                roots.add_parsable_certificates(certificates);
            }
            None => roots.extend(webpki_roots::TLS_SERVER_ROOTS.iter().cloned()),
        }
        let tls = ClientConfig::builder_with_provider(endpoint::crypto_provider())
            .with_safe_default_protocol_versions()
            .map_err(|cause| Error::Usage(format!("TLS cannot be set up: {cause}")))?
            .with_root_certificates(roots)
            .with_no_client_auth();
        Ok(Self { tls: tls.into() })
    }

    pub async fn open(&self, endpoint: &Endpoint) -> Result<Box<dyn Stream>, BoxError> {
        let server: Uri = endpoint.origin.parse()?;
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        let Some((_, proxy)) = &endpoint.proxy else { return self.open_over(tcp, server).await };

        let scheme = if proxy.protocol() == ProxyProtocol::Https { "https" } else { "http" };
        let address = format!("{scheme}://{}:{}", proxy.host(), proxy.port()).parse()?;
        match proxy.protocol() {
            ProxyProtocol::Http | ProxyProtocol::Https => {
                let mut tunnel =
                    Tunnel::new(address, HttpsConnector::from((tcp, self.tls.clone())));
                if let Some((user, password)) = credentials(proxy) {
                    let encoded = BASE64_STANDARD.encode(format!("{user}:{password}"));
                    tunnel = tunnel.with_auth(HeaderValue::try_from(format!("Basic {encoded}"))?);
                }
                self.open_over(tunnel, server).await
            }
            ProxyProtocol::Socks4 | ProxyProtocol::Socks4A => {
                let target = socks_target(proxy, &server).await?;
                self.open_over(Socks { handshake: SocksV4::new(address, tcp), target }, server)
                    .await
            }
            ProxyProtocol::Socks5 | ProxyProtocol::Socks5h => {
                let target = socks_target(proxy, &server).await?;
                let mut handshake = SocksV5::new(address, tcp);
                if let Some((user, password)) = credentials(proxy) {
                    handshake = handshake.with_auth(user.into(), password.into());
                }
                self.open_over(Socks { handshake, target }, server).await
            }
            other => Err(format!("the async client cannot use a {other} proxy").into()),
        }
    }

    /// Opens a stream by this route, and starts TLS on it if the server's scheme is `https`.
    async fn open_over<Route>(&self, route: Route, server: Uri) -> Result<Box<dyn Stream>, BoxError>
    where
        Route: Service<Uri, Response: Stream + Connection + 'static, Error: Into<BoxError>>,
        Route::Future: Send + 'static,
    {
        let mut connector = HttpsConnector::from((route, self.tls.clone()));
        poll_fn(|context| connector.poll_ready(context)).await?;
        Ok(Box::new(connector.call(server).await?))
    }
}

fn credentials(proxy: &Proxy) -> Option<(&str, &str)> {
    let (user, password) = (proxy.username(), proxy.password());
    user.or(password).map(|_| (user.unwrap_or_default(), password.unwrap_or_default()))
}

/// What a SOCKS proxy is asked for: the server's name, or its address if names are resolved here.
/// hyper's own resolving would block the runtime's thread.
async fn socks_target(proxy: &Proxy, server: &Uri) -> Result<Uri, BoxError> {
    if !proxy.resolve_target() {
        return Ok(server.clone());
    }
    let name = server.authority().ok_or("the URL has no host")?.as_str();
    // SOCKS4 takes no IPv6 address.
    let address = tokio::net::lookup_host(name).await?.min_by_key(|address| address.is_ipv6());
    Ok(format!("http://{}", address.ok_or("the host has no address")?).parse()?)
}

/// A SOCKS route to a fixed target, so that TLS still checks the server's name.
struct Socks<Handshake> {
    handshake: Handshake,
    target: Uri,
}

impl<Handshake: Service<Uri>> Service<Uri> for Socks<Handshake> {
    type Response = Handshake::Response;
    type Error = Handshake::Error;
    type Future = Handshake::Future;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        self.handshake.poll_ready(context)
    }

    fn call(&mut self, _server: Uri) -> Self::Future {
        self.handshake.call(self.target.clone())
    }
}
