//! Who may be given a message: the rules of prefetch, of groups and of a single active consumer.

use std::collections::BTreeSet;

use leveret::base::Time;

use super::{ChannelId, Ledger};
use crate::features::plan::Kind;
use crate::model::MessageId;
use crate::plan::QueueId;

/// A consumer, or one `basic.get`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ConsumerId(pub(super) usize);

#[derive(Clone, Debug)]
pub struct Consumer {
    pub queue: QueueId,
    pub held: BTreeSet<MessageId>,
    /// When it settled each of its deliveries.
    pub settled_at: Vec<Time>,
    channel: ChannelId,
    /// `None` for `basic.get`.
    prefetch: Option<usize>,
    no_ack: bool,
    since: Time,
    deliveries: usize,
    is_cancelled: bool,
    /// It heeds no more deliveries, and the broker may go on sending them until this time.
    deaf_until: Option<Time>,
}

/// Messages of one group keep their order if they share a queue, a publisher and a priority.
pub type Line = (QueueId, usize, ChannelId, u8);

impl Consumer {
    /// The broker's process has ended.
    pub fn end(&mut self, now: Time) {
        self.held.clear();
        self.deaf_until = Some(self.deaf_until.map_or(now, |until| until.min(now)));
    }

    pub fn may_have_dropped_since(&self, time: Time) -> bool {
        self.deaf_until.is_some_and(|until| until >= time)
    }

    /// The earliest that it can have had credit for its next delivery.
    pub fn credit_since(&self) -> Time {
        let limit = self.prefetch.filter(|limit| *limit > 0);
        let Some(needed) = limit.and_then(|limit| self.deliveries.checked_sub(limit)) else {
            return self.since;
        };
        *self.settled_at.get(needed).expect("a consumer is given no more than its prefetch")
    }

    fn is_subscribed(&self) -> bool {
        self.prefetch.is_some() && !self.is_cancelled && self.deaf_until.is_none()
    }
}

impl Ledger {
    pub fn asking(
        &mut self,
        queue: QueueId,
        channel: ChannelId,
        prefetch: Option<usize>,
        no_ack: bool,
    ) -> ConsumerId {
        self.consumers.push(Consumer {
            queue,
            held: BTreeSet::new(),
            settled_at: Vec::new(),
            channel,
            prefetch,
            no_ack,
            since: self.now,
            deliveries: 0,
            is_cancelled: false,
            deaf_until: None,
        });
        ConsumerId(self.consumers.len() - 1)
    }

    pub fn cancelling(&mut self, consumer: ConsumerId) {
        self.consumers[consumer.0].is_cancelled = true;
    }

    /// The channel heeds no more deliveries. With a `close-ok`, the broker is known to send none.
    pub fn leaving(&mut self, channel: ChannelId, is_closed: bool) {
        for consumer in self.consumers.iter_mut().filter(|consumer| consumer.channel == channel) {
            consumer.deaf_until = Some(if is_closed { self.now } else { Time::NEVER });
        }
    }

    pub(super) fn check_consumer(&mut self, id: MessageId, to: ConsumerId) {
        let consumer = &self.consumers[to.0];
        assert!(
            consumer.prefetch.is_none_or(|limit| limit == 0 || consumer.held.len() < limit),
            "{id:?} exceeds the prefetch of {consumer:?}"
        );
        let queue = *self.plan.queue(consumer.queue);
        // With automatic acks it holds nothing, and the queue may have served others since.
        let is_current = !consumer.no_ack;
        if is_current && queue.has_single_active && consumer.is_subscribed() {
            // On a quorum queue, one that is outranked hands over once it holds nothing.
            let is_active = |other: &&Consumer| match queue.kind {
                Kind::Quorum => !other.held.is_empty(),
                _ => other.deliveries > 0,
            };
            let rival = self.others(to).filter(|other| other.is_subscribed()).find(is_active);
            assert!(rival.is_none(), "{id:?} goes to {consumer:?} while {rival:?} is active");
            self.tally.add("deliveries to a single active consumer", 1);
        }
        if let Some(group) = self.message(id).draft.group.filter(|_| is_current && queue.has_groups)
        {
            let held = || self.others(to).flat_map(|other| &other.held);
            let mate = held().find(|other| self.message(**other).draft.group == Some(group));
            assert!(
                mate.is_none(),
                "{id:?} goes to {to:?} while another has {mate:?} of its group"
            );
            self.check_order(id, group, to);
            self.tally.add("deliveries in a group", 1);
        }
        let consumer = &mut self.consumers[to.0];
        consumer.held.insert(id);
        consumer.deliveries += 1;
    }

    /// Only the consumer that last had this message may have been given later ones since.
    fn check_order(&mut self, id: MessageId, group: usize, to: ConsumerId) {
        let message = self.message(id);
        let draft = message.draft;
        let is_direct = draft.delay.is_none() && draft.queue == message.stay.queue;
        let Some(channel) = message.channel.filter(|_| is_direct) else { return };
        let line = self.lines.entry((draft.queue, group, channel, draft.priority)).or_default();
        let last = line.iter().rposition(|(other, _)| *other == id);
        let holder = last.map(|last| line[last].1);
        let mut since = line[last.unwrap_or(0)..].iter();
        let overtaker = since.find(|(other, consumer)| *other > id && Some(*consumer) != holder);
        assert!(overtaker.is_none(), "{overtaker:?} has overtaken {id:?} in its group");
        line.push((id, to));
    }

    fn others(&self, consumer: ConsumerId) -> impl Iterator<Item = &Consumer> {
        let queue = self.consumers[consumer.0].queue;
        let others = self.consumers.iter().enumerate().filter(move |(at, _)| *at != consumer.0);
        others.map(|(_, other)| other).filter(move |other| other.queue == queue)
    }
}
