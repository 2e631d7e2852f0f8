//! Transactions. A commit is one move, so it is all or nothing across queues, shards and crashes.

use super::{Context, Held, Shortage};
use crate::base::{ChannelId, Refusal};
use crate::mail::{Move, Origin, Post, Request, Verdict};
use crate::message::Message;

#[derive(Debug, Default)]
pub struct Transaction {
    changes: Move,
    /// The mandatory messages that no queue would take.
    pub returns: Vec<Message>,
    pub settled: Vec<(u64, Held, Verdict)>,
    weight: usize,
}

/// A transaction below this size is blocked by a shortage of memory, like any publisher.
const HOARD_MIN: usize = 1 << 20;

impl Transaction {
    /// Blocking it could keep the shortage from ever ending, so its next publish is refused.
    pub fn is_hoarding(&self, cx: &Context) -> bool {
        self.weight >= HOARD_MIN && cx.shortage == Some(Shortage::Memory)
    }

    /// The message has just been routed.
    pub fn publish(
        &mut self,
        mut message: Message,
        mandatory: bool,
        cx: &Context,
    ) -> Result<(), Refusal> {
        if self.is_hoarding(cx) {
            return Err(Refusal::Precondition(
                "the broker is short of memory for this transaction",
            ));
        }
        message.detach();
        self.weight += message.weight() + size_of_val(&cx.route[..]);
        if self.weight > cx.config.limits.transaction_size {
            return Err(Refusal::TransactionTooLarge(cx.config.limits.transaction_size));
        }
        if !cx.route.is_empty() {
            self.changes.publishes.push((message, cx.route[..].into()));
        } else if mandatory {
            self.returns.push(message);
        }
        Ok(())
    }

    pub fn drop_publishes(&mut self) {
        (self.changes, self.weight) = Default::default();
    }

    pub fn settle(&mut self, tag: u64, held: Held, verdict: Verdict) {
        self.settled.push((tag, held, verdict));
    }

    /// How many publishes and acks it holds.
    pub fn size(&self) -> [usize; 2] {
        [self.changes.publishes.len() + self.returns.len(), self.settled.len()]
    }

    /// Consumers' deliveries that hold their prefetch until the commit.
    pub fn settled_for_consumers(&self) -> u32 {
        self.settled.iter().filter(|(_, held, _)| held.consumer.is_some()).count() as u32
    }

    /// `from` gets one answer. Returns how many deliveries it acks.
    pub fn commit(mut self, from: ChannelId, post: &mut Post) -> u64 {
        for (_, held, verdict) in &self.settled {
            self.changes.settle(held.settlement(*verdict));
        }
        post.requests.push(from.shard(), Request::Move(Origin::Channel(from), self.changes));
        self.settled.iter().filter(|(.., verdict)| *verdict == Verdict::Ack).count() as u64
    }
}
