//! Length limits. They count ready messages, those that wait for a retry, and body bytes.

use super::{Queue, SHARE, Site};
use crate::mail::{Cargo, MessageId, Post, Room};
use crate::store::Death;
use crate::topology::Overflow;

/// Room that is promised to moves.
#[derive(Clone, Copy, Debug, Default)]
pub struct Reserved {
    messages: u64,
    bytes: u64,
}

impl Queue {
    /// Whether a queue that rejects publishes has room for these.
    pub(super) fn can_take(
        &mut self,
        messages: u64,
        bytes: u64,
        site: &mut Site,
        post: &mut Post,
    ) -> bool {
        let (messages, bytes) = (self.reserved.messages + messages, self.reserved.bytes + bytes);
        if self.options.overflow == Overflow::DropHead || self.fits(messages, bytes) {
            return true;
        }
        self.catch_up(site, post);
        self.fits(messages, bytes)
    }

    pub(super) fn has_room_for(
        &mut self,
        room: &Room,
        cargo: Cargo,
        site: &mut Site,
        post: &mut Post,
    ) -> bool {
        let Room { messages, body_bytes, .. } = *room;
        match cargo {
            Cargo::DeadLetters if messages == 1 && self.could_never_take(body_bytes) => true,
            // An operator who moves messages means to keep them, so no head is dropped for them.
            Cargo::Chosen if self.stream.is_none() => {
                self.fits(self.reserved.messages + messages, self.reserved.bytes + body_bytes)
            }
            _ => self.can_take(messages, body_bytes, site, post),
        }
    }

    /// A dead letter would wait for ever for this much room, and hold up all the others.
    pub(super) fn could_never_take(&self, bytes: u64) -> bool {
        self.options.max_length == Some(0) || self.options.max_bytes.is_some_and(|max| bytes > max)
    }

    pub(super) fn reserve(&mut self, room: &Room) {
        self.reserved.messages += room.messages;
        self.reserved.bytes += room.body_bytes;
    }

    pub(super) fn unreserve(&mut self, room: &Room) {
        self.reserved.messages -= room.messages;
        self.reserved.bytes -= room.body_bytes;
    }

    /// Drops heads until the queue is within its limits.
    #[inline]
    pub(super) fn trim(&mut self, site: &mut Site) {
        let is_limited = self.options.max_length.is_some() || self.options.max_bytes.is_some();
        if is_limited && self.options.overflow == Overflow::DropHead {
            self.drop_heads(site);
        }
    }

    fn drop_heads(&mut self, site: &mut Site) {
        let outgrown = |max: u64| self.backlog.bytes > max.saturating_add(self.options.slack_bytes);
        if let Some(stream) = &mut self.stream {
            stream.is_shrinking |= self.options.max_bytes.is_some_and(outgrown);
            if !stream.is_shrinking {
                return;
            }
        }
        for _ in 0..SHARE {
            let Some(id) = self.oldest_if_over(site) else {
                return self.stream.iter_mut().for_each(|stream| stream.is_shrinking = false);
            };
            match self.read_ready(id, site) {
                Ok(Some(item)) => self.discard(&item, Death::MaxLength, site),
                Ok(None) => {}
                Err(_paging) => return,
            }
        }
        site.runnable.insert(self.reference.id);
    }

    fn oldest_if_over(&self, site: &Site) -> Option<MessageId> {
        let mut lanes = self.backlog.lanes().filter(|_| !self.fits(0, 0));
        lanes.find_map(|(lane, _)| self.backlog.first_ready(MessageId::new(lane, 0), &site.store))
    }

    fn fits(&self, messages: u64, bytes: u64) -> bool {
        let length = self.backlog.ready() + self.retries.len() as u64 + messages;
        self.options.max_length.is_none_or(|max| length <= max)
            && self.options.max_bytes.is_none_or(|max| self.backlog.bytes + bytes <= max)
    }
}
