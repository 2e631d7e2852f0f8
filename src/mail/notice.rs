//! Mail for channels, and for the shard that began a move.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Browse, ConsumerId, MessageId, MoveKey, Post, Settlement, Verdict};
use crate::base::{ChannelId, QueueRef, Refusal, ShardId};
use crate::message::Message;
use crate::topology::{Outcome, QueueSpec};

#[derive(Debug)]
pub enum Notice {
    Deliver(ChannelId, Delivery),
    Accepted(Accepted),
    Answer(ChannelId, Box<Result<Answer, Refusal>>),
    /// The consumer's queue is gone.
    Cancelled(ChannelId, ConsumerId),
    /// Says why, if some queue has no room.
    Prepared {
        key: MoveKey,
        by: ShardId,
        full: Option<Box<Refusal>>,
    },
    /// A shard has synced its share of a move.
    Landed(MoveKey),
    /// With the `until` of the credit that the consumer has used or given up.
    Drained(ChannelId, ConsumerId, u64),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Delivery {
    pub queue: QueueRef,
    /// `None` for `basic.get`.
    pub consumer: Option<ConsumerId>,
    pub id: MessageId,
    /// The body's size as the queue counts it, to be told back when the delivery is settled.
    pub body_bytes: u32,
    pub needs_ack: bool,
    pub redelivered: bool,
    /// Already counted against the channel's shared prefetch.
    pub counted: bool,
    /// The consumer is to be told its number, as its offset in a stream.
    pub shows_offset: bool,
    pub message: Message,
}

/// Confirms a run of publishes, and returns their credit.
#[derive(Clone, Copy, Debug)]
pub struct Accepted {
    pub channel: ChannelId,
    /// 0 if the publisher wants no confirms.
    pub first: u64,
    pub count: u32,
    pub weight: usize,
    /// Some queue turned the messages away.
    pub rejected: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Answer {
    Done,
    /// The queue has been deleted.
    Gone,
    /// Says whether the name had a value before.
    Written {
        existed: bool,
    },
    Declared {
        queue: Arc<QueueSpec>,
        existed: bool,
    },
    Counts {
        messages: u32,
        consumers: u32,
    },
    Got {
        delivery: Delivery,
        remaining: u32,
    },
    Empty,
    /// A stream's consumer begins at this offset.
    Reading(u64),
    /// How many messages a purge or a delete took.
    Removed(u32),
    Taken(bool),
    Page(Page),
    Withdrawn(Vec<Delivery>),
    /// The age of the oldest ready message.
    Oldest(Option<Duration>),
    /// The id that each lane will give its next message.
    Ends(Vec<MessageId>),
    /// The queue is reading its disk. Ask again shortly.
    Paging,
}

/// One step of a browse. It is over when `rest` has a count of 0.
#[derive(Debug, Serialize, Deserialize)]
pub struct Page {
    pub found: Vec<Sighting>,
    pub rest: Browse,
    pub ready: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sighting {
    pub id: MessageId,
    pub age: Duration,
    pub redelivered: bool,
    pub message: Message,
}

impl Notice {
    /// Sends back any message in an answer that has nobody to go to.
    pub fn bounce(&self, post: &mut Post) {
        self.deliveries().iter().for_each(|delivery| delivery.bounce(post));
    }

    pub fn deliveries(&self) -> &[Delivery] {
        match self {
            Self::Deliver(_, delivery) => std::slice::from_ref(delivery),
            Self::Answer(_, answer) => match &**answer {
                Ok(Answer::Got { delivery, .. }) => std::slice::from_ref(delivery),
                Ok(Answer::Withdrawn(all)) => all,
                _ => &[],
            },
            _ => &[],
        }
    }

    pub fn channel(&self) -> Option<ChannelId> {
        match self {
            Self::Deliver(to, _) | Self::Answer(to, _) | Self::Cancelled(to, _) => Some(*to),
            Self::Drained(to, ..) => Some(*to),
            Self::Accepted(accepted) => Some(accepted.channel),
            Self::Prepared { .. } | Self::Landed(_) => None,
        }
    }

    #[inline]
    pub fn shard(&self) -> ShardId {
        match self {
            Self::Deliver(to, _) | Self::Answer(to, _) | Self::Cancelled(to, _) => to.shard(),
            Self::Drained(to, ..) => to.shard(),
            Self::Accepted(accepted) => accepted.channel.shard(),
            Self::Prepared { key, .. } | Self::Landed(key) => key.shard,
        }
    }
}

impl Delivery {
    #[inline]
    pub fn new(queue: QueueRef, id: MessageId, message: Message) -> Self {
        let (body_bytes, [needs_ack, redelivered, counted, shows_offset]) =
            (message.body().len() as u32, [false; 4]);
        Self {
            queue,
            consumer: None,
            id,
            body_bytes,
            needs_ack,
            redelivered,
            counted,
            shows_offset,
            message,
        }
    }

    /// Sends the message back, for a delivery whose channel or consumer has gone.
    pub fn bounce(&self, post: &mut Post) {
        if self.needs_ack {
            post.settle(self.settlement(Verdict::Unsent));
        }
    }

    pub fn settlement(&self, verdict: Verdict) -> Settlement {
        Settlement {
            queue: self.queue,
            consumer: self.consumer,
            first: self.id,
            count: 1,
            body_bytes: self.body_bytes.into(),
            verdict,
        }
    }
}

impl Accepted {
    /// Extends this run by the next, if that follows it.
    #[inline]
    pub fn absorb(&mut self, next: &Self) -> bool {
        let end = if self.first == 0 { 0 } else { self.first + u64::from(self.count) };
        let follows =
            (end, self.channel, self.rejected) == (next.first, next.channel, next.rejected);
        if follows {
            self.count += next.count;
            self.weight += next.weight;
        }
        follows
    }
}

impl From<Outcome> for Answer {
    fn from(outcome: Outcome) -> Self {
        match outcome {
            Outcome::Done { existed } => Self::Written { existed },
            Outcome::Declared { queue, existed } => Self::Declared { queue, existed },
            Outcome::Deleted { messages } => Self::Removed(messages),
        }
    }
}
