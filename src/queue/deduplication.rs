//! Deduplication. The store keeps the keys in order, and logs each in its message's own batch.

use std::collections::HashSet;

use super::{Queue, Site};
use crate::message::{Message, Value};
use crate::store::Seen;

/// 128 bits of hash, so that two different keys never pass for one.
pub type Key = [u8; 16];

pub type Keys = HashSet<Key, ahash::RandomState>;

impl Queue {
    #[inline]
    pub(super) fn key_of(&self, message: &Message) -> Option<Key> {
        self.keys.as_ref()?;
        let properties = message.properties();
        let header = properties.headers().get("x-deduplication-header");
        Some(
            header
                .or_else(|| properties.message_id().map(Value::Text))?
                .fingerprint()
                .to_le_bytes(),
        )
    }

    pub(super) fn has_seen(&mut self, key: Key, site: &mut Site) -> bool {
        self.forget_old_keys(site);
        self.keys.as_ref().is_some_and(|keys| keys.contains(&key))
    }

    pub(super) fn remember(&mut self, key: Key, site: &mut Site) {
        self.keys.get_or_insert_default().insert(key);
        site.store.remember(self.backlog.lane(0), Seen(key, site.now));
    }

    pub(super) fn recall_keys(&mut self, site: &mut Site) {
        self.forget_old_keys(site);
        if let (Some(keys), Some(notes)) = (&mut self.keys, site.store.notes(self.backlog.lane(0)))
        {
            keys.extend(notes.seen().iter().map(|Seen(key, _)| *key));
        }
    }

    fn forget_old_keys(&mut self, site: &mut Site) {
        let (Some(keys), Some(limits)) = (&mut self.keys, self.options.deduplication) else {
            return;
        };
        let lane = self.backlog.lane(0);
        while let Some(seen) = site.store.notes(lane).map(|notes| notes.seen())
            && seen.front().is_some_and(|Seen(_, at)| {
                *at + limits.ttl <= site.now || seen.len() as u64 > limits.size
            })
            && let Some(Seen(key, _)) = site.store.forget_oldest(lane)
        {
            keys.remove(&key);
        }
    }
}
