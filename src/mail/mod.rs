//! What channels, queues and the topology's writer say to each other, on one shard or across two.
//!
//! Mail from one shard to another arrives in the order in which it was sent, and a shard posts its
//! mail before it writes to its sockets. So whatever a client does after hearing from the broker
//! reaches a queue behind the mail that the broker had sent by then.

mod notice;
mod request;

use std::sync::Arc;

use crate::base::{ChannelId, NodeId, Outbox, QueueRef, Refusal, ShardId};
use crate::topology::{Change, Command};

pub use notice::{Accepted, Answer, Delivery, Notice, Page, Sighting};
pub use request::{
    Ask, Browse, Cargo, ConsumerId, Errand, LinkCredit, MessageId, Move, MoveKey, Origin, Publish,
    Request, Room, Settlement, Share, SharedPrefetch, Subscription, Terms, Verdict,
};

/// The shard that the topology's writer lives on.
pub const WRITER_SHARD: ShardId = ShardId(0);

/// A shard's outgoing mail. What it sends to itself is read in the same turn.
#[derive(Debug)]
pub struct Post {
    pub node: NodeId,
    pub home: ShardId,
    pub changes: Outbox<Arc<[Change]>>,
    pub requests: Outbox<Request>,
    pub notices: Outbox<Notice>,
    /// The requests and notices that have gone to other shards.
    pub letters_sent: u64,
}

/// All that one shard sends to another in one turn.
#[derive(Debug, Default)]
pub struct Parcel {
    /// Each batch advances the topology's version by one.
    pub changes: Vec<Arc<[Change]>>,
    /// The sender's version. The rest waits until the receiver knows as much.
    pub version: u64,
    pub requests: Vec<Request>,
    pub notices: Vec<Notice>,
}

impl Post {
    pub fn new(home: ShardId, shards: usize) -> Self {
        let (changes, requests) = (Outbox::new(shards), Outbox::new(shards));
        Self {
            node: NodeId::default(),
            home,
            changes,
            requests,
            notices: Outbox::new(shards),
            letters_sent: 0,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.changes.is_empty() && self.requests.is_empty() && self.notices.is_empty()
    }

    pub fn command(&mut self, from: Option<ChannelId>, command: Command) {
        self.requests.push(WRITER_SHARD, Request::Command { from, command: Box::new(command) });
    }

    pub fn ask(&mut self, from: Option<ChannelId>, queue: QueueRef, ask: Ask) {
        self.requests.push(queue.shard, Request::Ask { from, queue: queue.id, ask });
    }

    pub fn answer(&mut self, to: Option<ChannelId>, answer: Result<Answer, Refusal>) {
        if let Some(to) = to {
            self.notices.push(to.shard(), Notice::Answer(to, Box::new(answer)));
        }
    }

    #[inline]
    pub fn settle(&mut self, settlement: Settlement) {
        let shard = settlement.queue.shard;
        if let Some(Request::Settle(last)) = self.requests.last_mut(shard)
            && last.absorb(&settlement)
        {
            return;
        }
        self.requests.push(shard, Request::Settle(settlement));
    }

    /// For a move that is refused, whose channel no longer knows of the deliveries that it settled.
    pub fn requeue(&mut self, from: ChannelId, settlements: Vec<Settlement>) {
        let verdict = if from.ticket().is_some() { Verdict::Unsent } else { Verdict::Fail };
        settlements.into_iter().for_each(|it| self.settle(Settlement { verdict, ..it }));
    }

    /// Packs what is for other shards.
    pub fn pack(&mut self, version: u64, parcels: &mut Vec<(ShardId, Parcel)>) {
        let home = self.home;
        while let Some(to) = (self.changes.next_other(home))
            .or_else(|| self.requests.next_other(home))
            .or_else(|| self.notices.next_other(home))
        {
            let (changes, requests) = (self.changes.take(to), self.requests.take(to));
            let notices = self.notices.take(to);
            self.letters_sent += (requests.len() + notices.len()) as u64;
            parcels.push((to, Parcel { changes, version, requests, notices }));
        }
    }
}
