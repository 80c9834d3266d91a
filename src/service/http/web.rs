//! What browsers need: permission to call from other origins, and a folder of static files.

use crate::service::ServiceOptions;
use crate::service::refusal::{ERROR_HEADER, Refusal};
use crate::{Error, Result};
use axum::Router;
use axum::handler::HandlerWithoutStateExt;
use axum::http::header::{AUTHORIZATION, CONTENT_TYPE, RETRY_AFTER};
use axum::http::{HeaderName, HeaderValue, Method, Uri};
use std::path::Path;
use std::time::Duration;
use tower_http::cors::{AllowOrigin, CorsLayer};
use tower_http::services::ServeDir;

/// The longest that Chromium remembers a preflight.
const PREFLIGHT_LIFE: Duration = Duration::from_secs(7200);

/// The CORS layer for these origins, where `*` allows all. `None` if the list is empty.
pub fn cors(origins: &[String]) -> Result<Option<CorsLayer>> {
    let named = origins.iter().filter(|text| *text != "*").map(|text| origin(text));
    let allowed = match named.collect::<Result<Vec<_>>>()? {
        _ if origins.is_empty() => return Ok(None),
        named if named.len() < origins.len() => AllowOrigin::any(),
        named => AllowOrigin::list(named),
    };
    let layer = CorsLayer::new()
        .allow_origin(allowed)
        .allow_methods([Method::GET, Method::POST])
        .allow_headers([AUTHORIZATION, CONTENT_TYPE, HeaderName::from_static("gpir-key-id")])
        .expose_headers([RETRY_AFTER, HeaderName::from_static(ERROR_HEADER)])
        .max_age(PREFLIGHT_LIFE);
    Ok(Some(layer))
}

/// Normalises an origin to the form that a browser sends, since the two are compared byte for byte.
fn origin(text: &str) -> Result<HeaderValue> {
    let normalise = || {
        let uri: Uri = text.to_ascii_lowercase().parse().ok()?;
        let (scheme, authority) = (uri.scheme_str()?, uri.authority()?);
        let port = match (scheme, authority.port_u16()) {
            ("http", Some(80)) | ("https", Some(443)) => String::new(),
            (_, Some(port)) => format!(":{port}"),
            (_, None) => (authority.as_str() == authority.host()).then(String::new)?,
        };
        let bare = uri.path() == "/" && !text.contains(['*', '@', '?', '#']);
        let origin = bare.then(|| format!("{scheme}://{}{port}", authority.host()))?;
        origin.parse().ok().filter(|_| !authority.host().is_empty())
    };
    normalise().ok_or_else(|| {
        Error::Usage(format!(
            "{text:?} is not an origin; give a scheme, one host and no path, as in \
             https://app.example, or * for every origin"
        ))
    })
}

/// Serves the static files in `folder`. Anyone may read them, so the folder may hold none of the
/// service's secrets.
pub fn files(folder: &Path, options: &ServiceOptions) -> Result<Router> {
    let root = folder.read_dir().and_then(|_| folder.canonicalize());
    let root = root.map_err(Error::file("serve files from", folder))?;
    let tls_key = options.tls.as_ref().map(|(_, key)| key);
    let mut secrets = options
        .token_file
        .iter()
        .chain(&options.tokens)
        .chain(tls_key)
        .chain(&options.key_dir)
        .chain(&options.oprf_keys);
    let inside = |path: &Path| path.canonicalize().is_ok_and(|path| path.starts_with(&root));
    if let Some(secret) = secrets.find(|secret| inside(secret)) {
        return Err(Error::Usage(format!(
            "anyone could read {secret:?}, since it is in the web folder {folder:?}; move it"
        )));
    }
    let absent = async || Refusal::NotFound("there is no such route or file".into());
    let files = ServeDir::new(folder).call_fallback_on_method_not_allowed(true);
    Ok(Router::new().fallback_service(files.fallback(absent.into_service())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_origin_is_spelt_as_a_browser_sends_it() {
        assert_eq!(origin("HTTPS://App.Example:443/").unwrap(), "https://app.example");
        assert_eq!(origin("http://localhost:8000").unwrap(), "http://localhost:8000");
        assert_eq!(origin("http://[::1]:443").unwrap(), "http://[::1]:443");
    }

    #[test]
    fn more_or_less_than_an_origin_is_refused() {
        let short = ["", "null", "app.example", "localhost:8000", "http://", "http://:80"];
        let long = ["http://a/b", "http://*.a", "http://me@a", "http://a?b", "http://a:65536"];
        for text in short.into_iter().chain(long).chain(["http://a,http://b"]) {
            assert!(origin(text).is_err(), "{text}");
        }
    }
}
