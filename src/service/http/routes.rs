//! The routes. `docs/http.md` specifies them.

use super::guard::{Public, RequestContext, guard};
use super::{App, oprf, query, status, web};
use crate::protocol::limits::Framing;
use crate::protocol::mode::QueryKind;
use crate::protocol::wire::{MessageType, Reader};
use crate::service::ServiceOptions;
use crate::service::hosted::HostedDatabase;
use crate::service::refusal::Refusal;
use crate::service::version::LoadedVersion;
use axum::extract::{FromRequestParts, Path, State};
use axum::http::header::CONTENT_TYPE;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Extension, Router, middleware};
use serde_json::{Value, json};
use std::sync::Arc;
use std::time::Instant;

/// The router of the clients' port.
pub fn router(app: Arc<App>, options: &ServiceOptions) -> crate::Result<Router> {
    let mut router = status::monitoring().route("/v1/databases", get(status::databases));
    for prefix in ["", "/{name}"] {
        router = router
            .route(&format!("{prefix}/v1/info"), get(info))
            .route(&format!("{prefix}/v1/keys"), post(keys))
            .route(&format!("{prefix}/v1/oprf"), post(oprf::evaluate))
            .route(&format!("{prefix}/v1/query"), post(query::answer));
    }
    let guard = middleware::from_fn_with_state(app.clone(), guard);
    let mut router = router
        .fallback(async || Refusal::NotFound("there is no such route".into()))
        .method_not_allowed_fallback(async || Refusal::WrongMethod)
        .layer(guard.clone())
        .with_state(app);
    if let Some(folder) = &options.web {
        let files = web::files(folder, options)?;
        router = router.fallback_service(files.layer(guard).layer(Extension(Public)));
    }
    // CORS goes outside the guard: a preflight carries no token, and a page must be able to read a
    // refusal.
    Ok(web::cors(&options.allowed_origins)?.into_iter().fold(router, Router::layer))
}

/// The router of the metrics port.
pub fn monitoring_router(app: Arc<App>) -> Router {
    let absent = async || Refusal::NotFound("this port has /metrics, /healthz and /livez".into());
    let router = status::monitoring().fallback(absent);
    router.method_not_allowed_fallback(async || Refusal::WrongMethod).with_state(app)
}

/// The database that a path names.
pub struct RequestedDatabase(Arc<HostedDatabase>);

impl FromRequestParts<Arc<App>> for RequestedDatabase {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Self, Refusal> {
        let name = Option::<Path<String>>::from_request_parts(parts, app).await;
        let name =
            name.map_err(|_| Refusal::NotFound("there is no database of this name".into()))?;
        let context = parts.extensions.get::<Arc<RequestContext>>().expect("the guard has run");
        let name = name.as_ref().map(|name| name.as_str());
        app.catalog.find(name, |name| context.may_use(name)).map(Self)
    }
}

impl RequestedDatabase {
    /// The database's current version, unless the service has failed or has none to serve.
    pub fn version(&self, app: &App) -> Result<Arc<LoadedVersion>, Refusal> {
        app.catalog.version(&self.0)
    }
}

async fn info(
    State(app): State<Arc<App>>,
    database: RequestedDatabase,
) -> Result<Response, Refusal> {
    let version = database.version(&app)?;
    let layout = &version.layout;
    let stateless = version.offers(QueryKind::Stateless).then(|| {
        let framing = Framing::new(layout, QueryKind::Stateless);
        json!({
            "max_queries": framing.max_queries(),
            "query_bytes": framing.query_bytes,
            "reply_bytes": framing.reply_bytes,
            "shared_bytes": framing.shared_bytes,
        })
    });
    let shape = |[rows, columns, planes]: [usize; 3]| json!({ "rows": rows, "columns": columns, "planes": planes });
    Ok(json_line(&json!({
        "layout": hex::encode(layout.to_bytes()),
        "mode": version.mode.to_string(),
        "max_queries": Framing::new(layout, QueryKind::StoredKeys).max_queries(),
        "name": database.0.name,
        "version": hex::encode(layout.version()),
        "preset": layout.preset().to_string(),
        "records": layout.records(),
        "keyed": layout.is_keyed(),
        "oprf_public_key": layout.oprf_public_key().map(|key| key.to_string()),
        "shape": shape(layout.dimensions()),
        "tables": layout.tables().into_iter().map(shape).collect::<Value>(),
        "key_bytes": layout.key_bytes(),
        "query_bytes": layout.query_bytes(),
        "reply_bytes": layout.reply_bytes(),
        "stateless": stateless,
    })))
}

/// Handles `POST /v1/keys`: checks and caches a client's evaluation keys.
async fn keys(
    State(app): State<Arc<App>>,
    database: RequestedDatabase,
    Extension(context): Extension<Arc<RequestContext>>,
) -> Result<Response, Refusal> {
    let version = database.version(&app)?;
    version.expect_kind(QueryKind::StoredKeys)?;
    let layout = &version.layout;
    app.key_rate.charge(context.sender, 1, Instant::now())?;
    let permit = app.keys.permit().await?;
    let message = context.body.lock().await.read(layout.key_bytes()).await?;
    // Evaluation keys of another preset mean that the preset has changed since the client fetched
    // its layout.
    let wanted = layout.preset().key_preset();
    if Reader::open(MessageType::EvaluationKeys, &message).is_ok_and(|(_, preset)| preset != wanted)
    {
        return Err(Refusal::Stale(layout.to_bytes()));
    }
    if message.len() > layout.key_bytes() {
        return Err(Refusal::TooLarge(format!(
            "evaluation keys take {} bytes",
            layout.key_bytes()
        )));
    }
    let id = app.keys.clone().add(message.into(), layout.preset(), permit).await?;
    context.key_id.get_or_init(|| id);
    app.catalog.metrics.key_uploads.inc();
    Ok(json_line(&json!({ "key_id": hex::encode(id) })))
}

pub fn json_line(value: &Value) -> Response {
    ([(CONTENT_TYPE, "application/json")], format!("{value}\n")).into_response()
}
