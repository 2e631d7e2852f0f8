//! A message's way into a queue.

use super::{Queue, Site};
use crate::base::{Event, Time};
use crate::mail::Post;
use crate::message::Message;
use crate::store::{Copies, Death};
use crate::topology::{Overflow, QueueType};

/// One message's visit to its queues on one shard.
#[derive(Debug, Default)]
pub struct Intake {
    /// Room was reserved for it, so only a queue that it could never fit in turns it away.
    pub has_room: bool,
    /// An operator is moving it.
    pub is_moved: bool,
    /// The lanes that took it and need it logged.
    pub copies: Copies,
    pub rejected: bool,
    /// Its confirm must wait for a sync.
    pub needs_sync: bool,
    /// A delivery waits for that sync too.
    pub is_urgent: bool,
    /// Some queue's disk is behind.
    pub throttled: bool,
}

/// On a quorum queue, higher priorities are served two to one against the rest.
const QUORUM_NORMAL_PRIORITY: u8 = 4;

impl Queue {
    #[inline]
    pub(super) fn enqueue(
        &mut self,
        mut message: Message,
        intake: &mut Intake,
        site: &mut Site,
        post: &mut Post,
    ) {
        if self.filter.as_ref().is_some_and(|filter| !filter.matches(&message)) && !intake.is_moved
        {
            return;
        }
        let key = self.key_of(&message).filter(|_| !intake.is_moved);
        if key.is_some_and(|key| self.has_seen(key, site)) {
            // The original may not be synced yet.
            intake.needs_sync |= self.reference.durable;
            return;
        }
        let size = message.body().len();
        let is_refused = self.options.overflow != Overflow::DropHead
            && match intake.has_room {
                true => self.could_never_take(size as u64),
                false => !self.can_take(1, size as u64, site, post),
            };
        site.counts.dead_letters_dropped += u64::from(is_refused && intake.has_room);
        intake.rejected |= is_refused;
        if is_refused && self.options.overflow == Overflow::RejectPublish {
            return;
        }
        self.traffic[Event::Publish] += 1;
        site.counts.routed += 1;
        if self.reference.keeps_all {
            message.persist();
            (self.hold, intake.is_urgent) = (site.store.mark_of_next_record(), true);
        }
        if let Some(key) = key.filter(|_| !is_refused) {
            self.remember(key, site);
        }
        if !is_refused
            && self.is_express(&message)
            && let Some(seat) = self.express_consumer(site)
        {
            return self.deliver_express(seat, message, site, post);
        }

        let lane = self.lane_for(message.traits().priority);
        let deadline = self.own_deadline(site.now, &message);
        let id = self.backlog.push(lane, message, site.now, &mut site.store, &mut intake.copies);
        intake.throttled |= site.store.is_behind(self.backlog.lane(lane));
        if is_refused {
            self.take_out(id, size, site);
            return self.bury(id, Death::MaxLength, site);
        }
        if self.stream.is_some() {
            self.stir(site);
        } else {
            self.dispatch(site, post);
        }
        if deadline != Time::NEVER || self.options.message_ttl.is_some() {
            self.watch(id, deadline, site);
        }
        self.trim(site);
    }

    #[inline]
    fn lane_for(&self, priority: u8) -> u8 {
        match (self.options.max_priority, self.options.kind) {
            (Some(max), _) => priority.min(max),
            (None, QueueType::Quorum) => u8::from(priority > QUORUM_NORMAL_PRIORITY),
            (None, _) => 0,
        }
    }

    /// Whether a message could pass through without touching the store.
    #[inline]
    fn is_express(&self, message: &Message) -> bool {
        self.backlog.ready() == 0
            && !self.is_paused
            && self.groups.is_none()
            && self.selections.is_none()
            && !self.reference.logs(message.traits().persistent)
    }
}
