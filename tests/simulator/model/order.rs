//! The order in which a queue may give out messages.

use std::collections::BTreeMap;

use super::queue::Copy;
use super::{CopyId, Tick};

/// Watches a run of deliveries from one queue.
#[derive(Debug, Default)]
pub struct Order {
    /// When the youngest message so far was sent: of each channel, and of all.
    youngest_of: BTreeMap<Tick, Tick>,
    youngest: Tick,
}

impl Order {
    /// A message comes before its channel's later ones, and before any sent after its confirm.
    /// A commit promises only the first: recovery finishes moves one source after another.
    pub(super) fn admit(&mut self, id: CopyId, copy: &Copy) {
        let previous = self.youngest_of.insert(copy.channel, copy.sent_at);
        assert!(previous < Some(copy.sent_at), "{id:?} was overtaken on its channel: {copy:?}");
        let confirmed_at = copy.confirmed_at.filter(|_| copy.sent_in.is_none());
        let is_in_order = confirmed_at.is_none_or(|confirmed_at| confirmed_at >= self.youngest);
        assert!(is_in_order, "{id:?} was overtaken after its confirm: {copy:?}");
        self.youngest = self.youngest.max(copy.sent_at);
    }
}
