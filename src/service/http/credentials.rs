//! The bearer tokens and the TLS certificate, which a reload replaces.

use super::tokens::{Token, Tokens};
use crate::service::metrics::Metrics;
use crate::service::refusal::Refusal;
use crate::service::{ServiceOptions, lock};
use crate::{Error, Result};
use axum::http::HeaderValue;
use std::fs;
use std::path::Path;
use std::sync::{Arc, Mutex};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{ServerConfig, crypto};
use zeroize::Zeroizing;

pub struct Credentials {
    /// The single token's hash. Hashes compare in constant time, and hide the token's length too.
    token: Mutex<Option<blake3::Hash>>,
    pub named: Option<Tokens>,
    tls: Mutex<Option<TlsAcceptor>>,
}

impl Credentials {
    pub fn read(options: &ServiceOptions, metrics: &Metrics) -> Result<Self> {
        let named = options.tokens.as_ref().map(|_| Tokens::new(metrics.tokens.clone()));
        let credentials = Self { token: Mutex::default(), named, tls: Mutex::default() };
        credentials.read_token(options)?;
        credentials.read_named_tokens(options)?;
        credentials.read_certificate(options)?;
        Ok(credentials)
    }

    pub fn read_token(&self, options: &ServiceOptions) -> Result<()> {
        let hash = match (&options.token_file, &options.token) {
            (Some(path), _) => {
                let bytes = read(path)?;
                let text = encoding_rs::UTF_8.decode(&bytes).0;
                hash_token(text.as_bytes(), &format!("the token in {path:?}"))?
            }
            (None, Some(token)) => hash_token(token.as_bytes(), "the token")?,
            (None, None) => return Ok(()),
        };
        *lock(&self.token) = Some(hash);
        Ok(())
    }

    pub fn read_named_tokens(&self, options: &ServiceOptions) -> Result<()> {
        self.named.iter().zip(&options.tokens).try_for_each(|(named, path)| named.read(path))
    }

    pub fn read_certificate(&self, options: &ServiceOptions) -> Result<()> {
        let Some((chain_path, key_path)) = &options.tls else { return Ok(()) };
        let chain =
            CertificateDer::pem_slice_iter(&read(chain_path)?).collect::<Result<Vec<_>, _>>();
        let chain = chain.ok().filter(|chain| !chain.is_empty());
        let chain = chain
            .ok_or_else(|| Error::Usage(format!("{chain_path:?} holds no PEM certificate")))?;
        // The parser's error is dropped, since it could quote the private key.
        let key = PrivateKeyDer::from_pem_slice(&read(key_path)?).map_err(|_| {
            Error::Usage(format!("{key_path:?} holds no unencrypted PEM private key"))
        })?;
        #[allow(deprecated, reason = "ring has no post-quantum key exchange, but builds anywhere")]
        let provider = crypto::ring::default_provider();
        let mut config = ServerConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()
            .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key))
            .map_err(|cause| {
                Error::Usage(format!("cannot use {chain_path:?} with {key_path:?}: {cause}"))
            })?;
        config.alpn_protocols = vec![b"http/1.1".into()];
        *lock(&self.tls) = Some(Arc::new(config).into());
        Ok(())
    }

    pub(super) fn tls(&self) -> Option<TlsAcceptor> {
        lock(&self.tls).clone()
    }

    /// Refuses a request with this `Authorization` header, or returns its token if that is a named
    /// one.
    pub(super) fn admit(
        &self,
        authorization: Option<&HeaderValue>,
    ) -> Result<Option<Arc<Token>>, Refusal> {
        let single = *lock(&self.token);
        if single.is_none() && self.named.is_none() {
            return Ok(None);
        }
        let parts = authorization.and_then(|value| value.as_bytes().split_at_checked(7));
        let parts = parts.filter(|(scheme, _)| scheme.eq_ignore_ascii_case(b"Bearer "));
        let hash = blake3::hash(parts.ok_or(Refusal::Unauthorized)?.1.trim_ascii());
        // A secret that is in both places keeps its limits.
        match self.named.as_ref().and_then(|named| named.find(&hash)) {
            None if single != Some(hash) => Err(Refusal::Unauthorized),
            token => Ok(token),
        }
    }
}

/// A file's text, without the byte-order mark that some editors add.
fn read(path: &Path) -> Result<Zeroizing<Vec<u8>>> {
    let text = Zeroizing::new(fs::read(path).map_err(Error::file("read", path))?);
    Ok(text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text).to_vec().into())
}

fn hash_token(text: &[u8], origin: &str) -> Result<blake3::Hash> {
    match text.trim_ascii() {
        [] => Err(Error::Usage(format!("{origin} is empty"))),
        token if token.iter().all(|byte| matches!(byte, b' '..=b'~')) => Ok(blake3::hash(token)),
        _ => Err(Error::Usage(format!("{origin} must be one line of printable ASCII"))),
    }
}
