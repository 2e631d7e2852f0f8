//! Deduplication. The store keeps the keys in order, and logs each in its message's own batch.

use std::collections::HashSet;
use std::time::Duration;

use super::{Queue, Site, death};
use crate::base::Time;
use crate::message::{Message, Value};
use crate::store::Seen;

/// 128 bits of hash, so that two different keys never pass for one.
pub type Key = [u8; 16];

pub type Keys = HashSet<Key, ahash::RandomState>;

/// How long a quiet queue may keep keys that have run out.
const FORGET_INTERVAL: Duration = Duration::from_secs(1);

impl Queue {
    #[inline]
    pub(super) fn key_of(&self, message: &Message) -> Option<Key> {
        // One of the queue's own dead letters that comes back is a retry, and no duplicate.
        self.keys.as_ref().filter(|_| !death::has_died_in(message, &self.spec.name))?;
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
        self.stir(site);
    }

    /// Reads the keys that the store has, or drops them if the queue no longer deduplicates.
    pub(super) fn recall_keys(&mut self, site: &mut Site) {
        let lane = self.backlog.lane(0);
        let seen = site.store.notes(lane).into_iter().flat_map(|notes| notes.seen());
        if self.options.deduplication.is_none() {
            self.keys = None;
            (0..seen.count()).for_each(|_| site.store.forget_oldest(lane));
        } else if self.keys.is_none() {
            self.keys = Some(Box::new(seen.map(|Seen(key, _)| *key).collect()));
        }
    }

    /// Returns when to look again.
    pub(super) fn forget_old_keys(&mut self, site: &mut Site) -> Time {
        let (Some(keys), Some(limits)) = (&mut self.keys, self.options.deduplication) else {
            return Time::NEVER;
        };
        let lane = self.backlog.lane(0);
        while let Some(seen) = site.store.notes(lane).map(|notes| notes.seen())
            && let Some(&Seen(key, at)) = seen.front()
        {
            if at + limits.ttl > site.now && seen.len() as u64 <= limits.size {
                return at + limits.ttl + FORGET_INTERVAL;
            }
            keys.remove(&key);
            site.store.forget_oldest(lane);
        }
        keys.shrink_to_fit();
        Time::NEVER
    }
}
