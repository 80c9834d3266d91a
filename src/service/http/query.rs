//! The query route: every length and residue is checked here, before a query joins a batch.

use super::App;
use super::guard::RequestContext;
use super::replies::Replies;
use super::routes::RequestedDatabase;
use super::tokens::{Charge, Work};
use crate::Layout;
use crate::engine::query::CheckedQuery;
use crate::protocol::limits::Framing;
use crate::protocol::mode::QueryKind;
use crate::protocol::wire::{Id, MessageType, Reader};
use crate::service::keys::EvaluationKeys;
use crate::service::refusal::Refusal;
use crate::service::version::LoadedVersion;
use axum::Extension;
use axum::body::Bytes;
use axum::extract::State;
use std::sync::Arc;
use std::time::Instant;

/// Handles `POST /v1/query`: queues the body's queries, and returns their replies in order.
pub async fn answer(
    State(app): State<Arc<App>>,
    database: RequestedDatabase,
    Extension(context): Extension<Arc<RequestContext>>,
) -> Result<Replies, Refusal> {
    let body = receive(&app, &context, &*database.version(&app)?).await?;
    // A reload may have changed the version while the body was being read.
    let version = database.version(&app)?;
    let (layout, kind) = (&version.layout, check_header(&body, &version)?);
    let framing = Framing::new(layout, kind);
    let queries = check_queries(&body, &version, framing)?;
    // From here on the queries keep the body, until the device has its own copy.
    drop(body);
    let keys = match queries[0].key_id() {
        Some(key_id) => {
            // The guard logs the key id when the request ends.
            context.key_id.get_or_init(|| key_id);
            Some(find_keys(&app, key_id, layout).await?)
        }
        None => None,
    };

    let own_bytes = framing.reply_bytes - framing.shared_bytes;
    let reservation = app.message_budget.reserve(queries.len() * own_bytes)?;
    let work = if version.oprf_key.is_some() { Work::QueriesAfterOprf } else { Work::Queries };
    let charge = context.charge(work, queries.len())?;
    // A reload closes the old version's queue. The client then needs the new layout, and not to
    // wait and retry.
    let receivers = version.queue.push(queries, keys).map_err(|busy| {
        charge.into_iter().for_each(Charge::refund);
        match database.version(&app) {
            Ok(new) if new.layout != *layout => Refusal::Stale(new.layout.to_bytes()),
            _ => busy,
        }
    })?;
    let mut replies = Vec::with_capacity(receivers.len());
    for receiver in receivers {
        replies.push(receiver.await.map_err(|_| Refusal::FAULT)?);
    }
    Ok(Replies::new(replies, reservation))
}

/// Charges the request to its sender's rate limit, and reads its body.
///
/// Only the body tells its kind of query. So it is admitted within the largest limit, and at the
/// lowest cost, of the kinds that are offered. The rest of its cost is charged once it is read.
async fn receive(
    app: &App,
    context: &RequestContext,
    version: &LoadedVersion,
) -> Result<Bytes, Refusal> {
    let mut incoming = context.body.lock().await;
    let framings = || version.kinds().map(|kind| Framing::new(&version.layout, kind));
    let limit = framings().map(|it| it.max_queries() * it.query_bytes).fold(0, usize::max);
    let length = incoming.length_within(limit);
    let cost = |framing: Framing| (length / framing.query_bytes).clamp(1, framing.max_queries());
    let least_cost = framings().map(cost).fold(usize::MAX, usize::min);
    app.query_rate.charge(context.lookup_sender(), least_cost, Instant::now())?;
    let reservation = app.message_budget.reserve(length)?;
    // A body that is too long comes back cut one byte past `limit`, so that its header can still be
    // checked below.
    let body = incoming.read(limit).await?;

    let framing = Framing::new(&version.layout, QueryKind::of(&body));
    app.query_rate.charge_more(context.lookup_sender(), cost(framing).saturating_sub(least_cost));
    match body.len() > limit {
        // Queries of another layout or kind may be longer, and must not be refused as too large.
        true => Err(match check_header(&body, version) {
            Err(refusal @ (Refusal::Stale(_) | Refusal::NotOffered(_))) => refusal,
            _ => too_many(framing),
        }),
        false => Ok(reservation.attach_to(body)),
    }
}

fn message_type(kind: QueryKind) -> MessageType {
    match kind {
        QueryKind::StoredKeys => MessageType::StoredKeysQuery,
        QueryKind::Stateless => MessageType::StatelessQuery,
    }
}

/// Checks that a body starts with a query for this layout, of a kind that is offered.
fn check_header(body: &[u8], version: &LoadedVersion) -> Result<QueryKind, Refusal> {
    let (layout, kind) = (&version.layout, QueryKind::of(body));
    Reader::open_for(message_type(kind), body, &layout.tables, &version.layout_id)
        .map_err(|error| Refusal::of_message(error, layout))?;
    version.expect_kind(kind).map(|()| kind)
}

/// Checks each query in a body, and returns at least one. They must all name the same evaluation
/// keys, or none.
fn check_queries(
    body: &Bytes,
    version: &LoadedVersion,
    framing: Framing,
) -> Result<Vec<CheckedQuery<Bytes>>, Refusal> {
    let check = |query| {
        CheckedQuery::new(body.slice_ref(query), &version.layout.tables, &version.layout_id)
            .map_err(|error| Refusal::of_message(error, &version.layout))
    };
    let mut queries = body.chunks(framing.query_bytes);
    let mut checked = vec![check(queries.next().unwrap_or_default())?];
    // The first query has been taken, so `queries` holds one fewer than the body.
    if queries.len() >= framing.max_queries() {
        return Err(too_many(framing));
    }
    for query in queries {
        // All queries must be of the first one's kind.
        Reader::open(message_type(QueryKind::of(body)), query).map_err(Refusal::malformed)?;
        let query = check(query)?;
        if query.key_id() != checked[0].key_id() {
            let cause = "a request's queries must name the same evaluation keys";
            return Err(Refusal::Malformed(cause.into()));
        }
        checked.push(query);
    }
    Ok(checked)
}

/// The evaluation keys with this id, which must suit the layout.
async fn find_keys(app: &App, id: Id, layout: &Layout) -> Result<Arc<EvaluationKeys>, Refusal> {
    let keys = app.keys.clone().get(id).await?;
    if keys.preset != layout.preset().key_preset() {
        let (found, used) = (keys.preset, layout.preset());
        let cause =
            format!("the evaluation keys are for preset {found}, but the database uses {used}");
        return Err(Refusal::Malformed(cause));
    }
    Ok(keys)
}

fn too_many(framing: Framing) -> Refusal {
    let (most, bytes) = (framing.max_queries(), framing.query_bytes);
    Refusal::TooLarge(format!("a request takes at most {most} queries of {bytes} bytes"))
}
