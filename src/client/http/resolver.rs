//! A short-lived cache for the addresses of a host name.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};
use ureq::config::Config;
use ureq::http::Uri;
use ureq::http::uri::Authority;
use ureq::unversioned::resolver::{DefaultResolver, ResolvedSocketAddrs, Resolver};
use ureq::unversioned::transport::NextTimeout;

const LIFETIME: Duration = Duration::from_secs(10);

/// A resolver that keeps its last answer for `LIFETIME`. ureq resolves before every request, even
/// on an open connection, and its own resolver starts a thread each time. Clones share the answer.
#[derive(Clone, Debug, Default)]
pub struct CachingResolver(Arc<Mutex<Option<Answer>>>);

#[derive(Debug)]
struct Answer {
    authority: Option<Authority>,
    addresses: ResolvedSocketAddrs,
    time: Instant,
}

impl Resolver for CachingResolver {
    fn resolve(
        &self,
        uri: &Uri,
        config: &Config,
        timeout: NextTimeout,
    ) -> Result<ResolvedSocketAddrs, ureq::Error> {
        // The lock is not held while resolving, or one slow answer would hold up every call.
        let last = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let authority = uri.authority().cloned();
        let is_fresh =
            |last: &&Answer| last.authority == authority && last.time.elapsed() < LIFETIME;
        if let Some(answer) = last().as_ref().filter(is_fresh) {
            return Ok(answer.addresses.clone());
        }
        let addresses = DefaultResolver::default().resolve(uri, config, timeout)?;
        *last() = Some(Answer { authority, addresses: addresses.clone(), time: Instant::now() });
        Ok(addresses)
    }
}
