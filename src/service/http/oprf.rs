//! The OPRF's route. Each evaluation lets a client test one key, so each is charged before it is
//! made.

use super::App;
use super::guard::RequestContext;
use super::routes::RequestedDatabase;
use super::tokens::{Charge, Work};
use crate::cores;
use crate::service::refusal::Refusal;
use crate::{Error, OprfKey};
use axum::Extension;
use axum::extract::State;
use std::sync::Arc;
use std::time::Instant;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::spawn_blocking;

/// A request of up to this many elements takes under half a millisecond, so it is evaluated on the
/// thread that read it.
const INLINE_ELEMENTS: usize = 4;
/// The elements of larger requests that may wait for each core: one or two seconds of work.
const BACKLOG_PER_CORE: usize = 16_384;

/// The limit on the elements that wait for a blocking thread, with one permit for each.
pub struct Backlog(Arc<Semaphore>);

impl Backlog {
    pub fn new() -> Self {
        Self(Arc::new(Semaphore::new(cores::count() * BACKLOG_PER_CORE)))
    }

    fn reserve(&self, elements: usize) -> Result<OwnedSemaphorePermit, Refusal> {
        let permit = self.0.clone().try_acquire_many_owned(elements as u32);
        permit.map_err(|_| Refusal::Busy("too many evaluations of the OPRF are waiting"))
    }
}

/// Handles `POST /v1/oprf`: evaluates the body's blinded elements, and proves that it used the key.
pub async fn evaluate(
    State(app): State<Arc<App>>,
    database: RequestedDatabase,
    Extension(context): Extension<Arc<RequestContext>>,
) -> Result<Vec<u8>, Refusal> {
    let body = context.body.lock().await.read(OprfKey::MAX_REQUEST_BYTES).await?;
    if body.len() > OprfKey::MAX_REQUEST_BYTES {
        let limit = OprfKey::MAX_REQUEST_BYTES;
        return Err(Refusal::TooLarge(format!("an OPRF request takes at most {limit} bytes")));
    }
    let version = database.version(&app)?;
    let refusal = |error| Refusal::of_message(error, &version.layout);
    let key = version.oprf_key.clone().ok_or_else(|| refusal(Error::StaleLayout))?;
    let count = key.count_elements(&body).map_err(refusal)?;

    app.oprf_rate.charge(context.lookup_sender(), count, Instant::now())?;
    let permit = (count > INLINE_ELEMENTS).then(|| app.oprf_backlog.reserve(count)).transpose()?;
    let charge = context.charge(Work::Evaluations, count)?;
    let reply = match permit {
        None => key.evaluate(&body),
        // The permit goes with the work, which runs on if the client hangs up.
        Some(permit) => {
            let work = spawn_blocking(move || (key.evaluate(&body), permit).0);
            work.await.map_err(|_| Refusal::FAULT)?
        }
    };
    // A request with a bad point gets no evaluation, not even of its other elements.
    let reply = reply.inspect_err(|_| charge.into_iter().for_each(Charge::refund));
    reply.map_err(refusal).inspect(|_| _ = version.oprf_evaluations.inc_by(count as u64))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_backlog_refuses_more_until_work_ends() {
        let backlog = Backlog::new();
        let mut waiting = Vec::from_iter(std::iter::from_fn(|| backlog.reserve(1024).ok()));
        assert!(waiting.len() >= 16 && matches!(backlog.reserve(5), Err(Refusal::Busy(_))));
        waiting.pop();
        assert!(backlog.reserve(1024).is_ok());
    }
}
