//! The routes that describe the service itself: its health, its metrics and its databases.

use super::App;
use super::guard::RequestContext;
use super::routes::json_line;
use crate::service::hosted::{self, HostedDatabase};
use crate::service::refusal::Refusal;
use crate::service::version::unix_seconds;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Extension, Router};
use serde_json::{Value, json};
use std::sync::Arc;

pub const HEALTH: &str = "/healthz";
pub const LIVENESS: &str = "/livez";
pub const METRICS: &str = "/metrics";

/// The routes for probes and scrapers. They are on the clients' port, and on the metrics port.
pub fn monitoring() -> Router<Arc<App>> {
    Router::new()
        .route(HEALTH, get(health))
        .route(LIVENESS, get(liveness))
        .route(METRICS, get(metrics))
}

async fn health(State(app): State<Arc<App>>) -> Result<&'static str, Refusal> {
    app.catalog.readiness().map(|()| "ok\n")
}

/// Fails only where a restart would help, so never during a load or a drain.
async fn liveness(State(app): State<Arc<App>>) -> Result<&'static str, Refusal> {
    app.catalog.loader.fault.check().map(|()| "ok\n").map_err(|_| Refusal::FAULT)
}

async fn metrics(State(app): State<Arc<App>>) -> impl IntoResponse {
    app.credentials.named.iter().for_each(|tokens| tokens.show_quotas());
    let format = "application/openmetrics-text; version=1.0.0; charset=utf-8";
    ([(CONTENT_TYPE, format)], app.catalog.metrics.text())
}

/// Handles `GET /v1/databases`.
pub async fn databases(
    State(app): State<Arc<App>>,
    Extension(context): Extension<Arc<RequestContext>>,
) -> Response {
    let mut databases = app.catalog.all();
    databases.retain(|hosted| context.may_use(&hosted.name));
    let root = app.catalog.root().filter(|hosted| context.may_use(&hosted.name));
    databases.sort_by(|one, other| one.name.cmp(&other.name));
    json_line(&json!({
        "databases": databases.iter().map(|hosted| describe(hosted)).collect::<Value>(),
        "root": root.map(|hosted| hosted.name.clone()),
    }))
}

/// One entry of the list. The cause of a failure is left to the log, since it names the server's
/// paths.
fn describe(database: &HostedDatabase) -> Value {
    let (state, version) = match database.state() {
        hosted::State::Serving(version) => ("serving", Some(version)),
        hosted::State::Loading | hosted::State::Swapping => ("loading", None),
        hosted::State::Unavailable { .. } | hosted::State::Removed => ("unavailable", None),
    };
    let (layout, times) = version.as_ref().map(|it| (&it.layout, it.times)).unzip();
    json!({
        "name": database.name,
        "state": state,
        "version": layout.map(|layout| hex::encode(layout.version())),
        "records": layout.map(|layout| layout.records()),
        "keyed": layout.map(|layout| layout.is_keyed()),
        "loaded": times.map(|times| unix_seconds(times.loaded) as u64),
        "modified": times.and_then(|times| times.modified).map(|time| unix_seconds(time) as u64),
    })
}
