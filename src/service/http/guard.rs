//! The middleware around every route. It checks the token, drains the unread body, counts errors
//! and logs the request.

use super::App;
use super::body::LimitedBody;
use super::listener::Peer;
use super::rate::Sender;
use super::status::{HEALTH, LIVENESS, METRICS};
use super::tokens::{Charge, Token, Work};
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

/// What the middleware shares with a route's handler for one request.
pub struct RequestContext {
    pub sender: Sender,
    /// The request's token, if it is a named one.
    pub token: Option<Arc<Token>>,
    pub body: Mutex<LimitedBody>,
    /// The client's key id, for the log. The handler sets it once it has read the body.
    pub key_id: OnceLock<Id>,
}

impl RequestContext {
    /// Whether the request may use this database, or learn that it exists.
    pub fn may_use(&self, database: &str) -> bool {
        self.token.as_ref().is_none_or(|token| token.may_use(database))
    }

    /// The sender, for the limits on an address's lookups. A token's own rate replaces their
    /// default, since one customer may send all its lookups from one address.
    pub fn lookup_sender(&self) -> Sender {
        let has_own_rate = self.token.as_ref().is_some_and(|token| token.has_rate());
        Sender { is_exempt: self.sender.is_exempt || has_own_rate, ..self.sender }
    }

    /// Charges work to the request's named token, if it has one.
    pub fn charge(&self, work: Work, count: usize) -> Result<Option<Charge<'_>>, Refusal> {
        self.token.as_ref().map(|token| token.charge(work, count)).transpose()
    }
}

/// Marks a request for a static file, which needs no token: a browser cannot send one when it opens
/// a page.
#[derive(Clone, Copy)]
pub struct Public;

pub async fn guard(
    State(app): State<Arc<App>>,
    Extension(peer): Extension<Peer>,
    request: Request,
    next: Next,
) -> Response {
    let (mut parts, body) = request.into_parts();
    let (method, uri) = (parts.method.clone(), parts.uri.clone());
    let public =
        [HEALTH, LIVENESS].contains(&uri.path()) || parts.extensions.get::<Public>().is_some();
    let admission =
        if public { Ok(None) } else { app.credentials.admit(parts.headers.get(AUTHORIZATION)) };
    let context = Arc::new(RequestContext {
        sender: Sender::identify(peer.address, &parts.headers, &app.trusted_proxies),
        token: admission.as_ref().ok().cloned().flatten(),
        body: LimitedBody::new(body, &parts.headers, app.timeout).into(),
        key_id: OnceLock::new(),
    });
    // A server that is merely full must not be restarted for it.
    let mut response = if !peer.admitted && uri.path() != LIVENESS {
        Refusal::Busy("the server has too many connections").into_response()
    } else if let Err(refusal) = admission {
        refusal.into_response()
    } else if context.token.is_some() && uri.path() == METRICS {
        // The metrics name the other tokens, and every database.
        Refusal::Forbidden.into_response()
    } else {
        parts.extensions.insert(context.clone());
        next.run(Request::from_parts(parts, Body::empty())).await
    };
    context.body.lock().await.discard().await;

    // A cached layout would outlive a reload.
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    if let Some(code) = response.headers().get(ERROR_HEADER).and_then(|code| code.to_str().ok()) {
        app.catalog.metrics.count_error(code);
        if let Some(token) = &context.token {
            app.catalog.metrics.tokens.count_error(&token.name, code);
        }
    }
    if app.log_clients {
        tracing::info!(
            address = %context.sender.address,
            token = context.token.as_ref().map(|token| token.name.as_str()),
            key_id = context.key_id.get().map(hex::encode),
            status = response.status().as_u16(),
            "{method} {:?}",
            uri.path(),
        );
    }
    response
}
