//! Which kind of query a session sends, from what its caller wants and what its server offers.

use crate::protocol::layout::Layout;
use crate::protocol::mode::{Mode, QueryKind};

/// What decides the kind of a session's queries, besides the layout.
#[derive(Clone, Default)]
pub struct ModeChoice {
    /// The mode that the caller set.
    pub wanted: Mode,
    /// Whether the caller has restored evaluation keys, which makes `Auto` mean stored keys.
    pub has_restored_keys: bool,
    /// The kinds of query that the server's last info named.
    pub offered: Mode,
}

impl ModeChoice {
    /// The one kind that the caller accepts. `None` if the server's offer decides.
    pub fn required(&self) -> Option<QueryKind> {
        match self.wanted {
            Mode::Stateless => Some(QueryKind::Stateless),
            Mode::StoredKeys => Some(QueryKind::StoredKeys),
            Mode::Auto => self.has_restored_keys.then_some(QueryKind::StoredKeys),
        }
    }

    /// The kind of query to send under this layout.
    pub fn kind(&self, layout: &Layout) -> QueryKind {
        self.required().unwrap_or(match self.is_offered(QueryKind::Stateless, layout) {
            true => QueryKind::Stateless,
            false => QueryKind::StoredKeys,
        })
    }

    /// Whether the server answers this kind of query, as far as its info and its layout tell.
    pub fn is_offered(&self, kind: QueryKind, layout: &Layout) -> bool {
        match kind {
            QueryKind::Stateless => self.offered != Mode::StoredKeys && layout.allows_stateless(),
            QueryKind::StoredKeys => self.offered != Mode::Stateless,
        }
    }

    /// Whether a new info could turn stored keys into stateless lookups. The last offer may have
    /// been for a layout that allowed none, and a new layout comes without an offer.
    pub fn could_become_stateless(&self, layout: &Layout) -> bool {
        self.required().is_none() && self.offered == Mode::StoredKeys && layout.allows_stateless()
    }
}
