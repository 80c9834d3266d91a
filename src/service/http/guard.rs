//! What happens around every route: the token, the unread body, the count of errors and the log.

use super::App;
use super::listener::Peer;
use super::rate::Sender;
use super::upload::Upload;
use crate::protocol::wire::Id;
use crate::service::refusal::{ERROR_HEADER, Refusal};
use axum::Extension;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::HeaderValue;
use axum::http::header::{AUTHORIZATION, CACHE_CONTROL};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use std::sync::{Arc, OnceLock};
use tokio::sync::Mutex;

/// A request, as the routes see it.
pub struct Call {
    pub sender: Sender,
    pub upload: Mutex<Upload>,
    /// For the log, once the body has named its keys.
    pub key_id: OnceLock<Id>,
}

/// Marks a request for a static file. A browser cannot send a token when it opens a page.
#[derive(Clone, Copy)]
pub struct Public;

pub async fn guard(
    State(app): State<Arc<App>>,
    Extension(peer): Extension<Peer>,
    request: Request,
    next: Next,
) -> Response {
    let (mut parts, body) = request.into_parts();
    let call = Arc::new(Call {
        sender: Sender::identify(peer.address, &parts.headers, &app.trusted_proxies),
        upload: Upload::new(body, &parts.headers, app.timeout).into(),
        key_id: OnceLock::new(),
    });
    let (method, uri) = (parts.method.clone(), parts.uri.clone());
    let public = uri.path() == "/healthz" || parts.extensions.get::<Public>().is_some();
    let authorized = public || app.credentials.admit(parts.headers.get(AUTHORIZATION));
    let mut response = if !peer.admitted {
        Refusal::Busy("the server has too many connections").into_response()
    } else if !authorized {
        Refusal::Unauthorized.into_response()
    } else {
        parts.extensions.insert(call.clone());
        next.run(Request::from_parts(parts, Body::empty())).await
    };
    call.upload.lock().await.discard().await;

    // A cached layout would outlive a reload.
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    if let Some(code) = response.headers().get(ERROR_HEADER).and_then(|code| code.to_str().ok()) {
        app.metrics.count_error(code);
    }
    if app.log_clients {
        tracing::info!(
            address = %call.sender.address,
            key_id = call.key_id.get().map(hex::encode),
            status = response.status().as_u16(),
            "{method} {:?}",
            uri.path(),
        );
    }
    response
}
