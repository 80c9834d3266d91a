//! Named tokens, each with its own rate, daily quota and databases.

mod account;
mod file;

pub use account::{Charge, Work};

use crate::Result;
use crate::service::lock;
use crate::service::metrics::TokenFamilies;
use crate::service::refusal::Refusal;
use account::{Account, Moment};
use file::{Entry, Limits};
use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Mutex};

/// One line of the token file.
pub struct Token {
    pub name: String,
    limits: Limits,
    account: Arc<Account>,
}

impl Token {
    pub fn may_use(&self, database: &str) -> bool {
        self.limits.databases.as_ref().is_none_or(|names| names.contains(database))
    }

    pub fn has_rate(&self) -> bool {
        self.limits.rate.is_some()
    }

    /// Charges `count` units of work to the token's rate and quota, or refuses them all.
    pub fn charge(&self, work: Work, count: usize) -> Result<Charge<'_>, Refusal> {
        self.account.charge(&self.limits, work, count, Moment::now())
    }
}

/// Tokens by the hashes of their secrets. The time of a search can tell something of a hash, but
/// nothing of a secret.
type ByHash = HashMap<blake3::Hash, Arc<Token>>;

/// The tokens that are valid now, and what all tokens have used since the start.
pub struct Tokens {
    valid: Mutex<Arc<ByHash>>,
    /// Held for the whole of a reload.
    history: Mutex<History>,
    metrics: TokenFamilies,
}

/// The accounts of every name and secret that has been valid. So a quota survives a token's
/// revocation and return, a new secret, and a new name.
#[derive(Default)]
struct History {
    by_name: HashMap<String, Arc<Account>>,
    by_hash: HashMap<blake3::Hash, Arc<Account>>,
}

impl Tokens {
    pub fn new(metrics: TokenFamilies) -> Self {
        Self { valid: Mutex::default(), history: Mutex::default(), metrics }
    }

    /// Makes the file's tokens the valid ones. After an error, the old ones still are.
    pub fn read(&self, path: &Path) -> Result<()> {
        let history = &mut *lock(&self.history);
        let entries = file::read(path).inspect_err(|_| self.metrics.note_failed_reload())?;
        let token = |entry: Entry| (entry.hash, Arc::new(self.token(entry, history)));
        let valid = ByHash::from_iter(entries.into_iter().map(token));
        self.metrics.note_reload(valid.len());
        let count = valid.len();
        *lock(&self.valid) = Arc::new(valid);
        tracing::info!(tokens = count, "the token file is in force");
        Ok(())
    }

    fn token(&self, Entry { name, hash, limits, .. }: Entry, history: &mut History) -> Token {
        let open = || Arc::new(Account::new(self.metrics.of(&name)));
        let account = history.by_name.entry(name.clone()).or_insert_with(open).clone();
        let former = history.by_hash.insert(hash, account.clone());
        if let Some(former) = former.filter(|former| !Arc::ptr_eq(former, &account)) {
            account.inherit(&former, Moment::now());
        }
        Token { name, limits, account }
    }

    pub fn find(&self, hash: &blake3::Hash) -> Option<Arc<Token>> {
        lock(&self.valid).get(hash).cloned()
    }

    /// Warns of tokens that name a database which is not served, since that may be a typo.
    pub fn warn_of_unknown_databases(&self, is_served: impl Fn(&str) -> bool) {
        let valid = lock(&self.valid).clone();
        let names_unknown = |token: &&Arc<Token>| {
            token.limits.databases.iter().flatten().any(|name| !is_served(name))
        };
        let mut names = Vec::from_iter(valid.values().filter(names_unknown).map(|it| &it.name));
        names.sort();
        names.dedup();
        if !names.is_empty() {
            let names = crate::input::list_names(names);
            tracing::warn!("these tokens name a database that is not served: {names}");
        }
    }

    /// Brings the gauges of the quotas up to date. A new day changes them without any request.
    pub fn show_quotas(&self) {
        let (valid, now) = (lock(&self.valid).clone(), Moment::now());
        self.metrics.show_quotas(valid.values().filter_map(|token| {
            let quota = token.limits.daily_quota?;
            Some((&token.name[..], quota, token.account.lookups_today(now)))
        }));
    }
}
