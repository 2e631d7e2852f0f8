//! Queues. A queue knows its publishers and consumers only as addresses with credit.

mod backlog;
mod consumers;
mod dispatch;
mod host;
mod mover;
mod outlets;
mod receipts;

use std::collections::VecDeque;
use std::sync::Arc;

use crate::base::{ChannelId, IndexSet, Kind, QueueId, Refusal, Time};
use crate::mail::{Answer, Ask, ConsumerId, Notice, Post, Settlement, Verdict};
use crate::store::{Lane, LaneId, Store};
use crate::topology::{Command, QueueSpec};
use backlog::Backlog;
use consumers::Consumers;
use outlets::Outlets;
use receipts::Receipts;

pub use host::{Host, QueueCounts};
pub use outlets::DELIVERY_WINDOW;

#[derive(Debug)]
struct Queue {
    spec: Arc<QueueSpec>,
    backlog: Backlog,
    consumers: Consumers,
    /// `basic.get`s that wait for the disk, with whether each is no-ack.
    getters: VecDeque<(ChannelId, bool)>,
    /// Being deleted. Until that is durable, a crash brings it back, so it still takes publishes.
    retired: bool,
}

/// What the queues of a shard share.
#[derive(Debug)]
struct Site {
    now: Time,
    store: Store,
    outlets: Outlets,
    receipts: Receipts,
    /// Queues that stopped at the end of their share of a turn.
    runnable: IndexSet<QueueId>,
}

impl Queue {
    fn new(
        spec: Arc<QueueSpec>,
        mut recovered: impl FnMut(LaneId) -> Option<Lane>,
        store: &mut Store,
    ) -> Self {
        let mut backlog = Backlog::default();
        let id = LaneId { queue: spec.id, index: 0 };
        backlog.add_lane(recovered(id).unwrap_or_else(|| Lane::new(id, spec.is_stored())), store);
        let (consumers, getters) = Default::default();
        Self { spec, backlog, consumers, getters, retired: false }
    }

    fn settle(&mut self, settlement: &Settlement, site: &mut Site) {
        if let Some(consumer) = settlement.consumer {
            self.consumers.refresh(consumer, |consumer| consumer.unacked -= settlement.count);
        }
        let (lane, seqs) = (settlement.first.lane(), settlement.seqs());
        match settlement.verdict {
            Verdict::Ack | Verdict::Reject => self.backlog.settle(lane, seqs, &mut site.store),
            Verdict::Requeue => self.backlog.restore(lane, seqs),
        }
    }

    fn ask(&mut self, from: Option<ChannelId>, ask: Ask, site: &mut Site, post: &mut Post) {
        let name = || self.spec.name.clone();
        let answer = match ask {
            _ if self.retired => Ok(Answer::Gone),
            Ask::Inspect => Ok(Answer::Counts {
                messages: self.count(),
                consumers: self.consumers.len() as u32,
            }),
            Ask::Get { no_ack } => return self.getters.extend(from.map(|from| (from, no_ack))),
            Ask::Purge => return self.purge(from, site),
            Ask::Delete { if_unused: true, .. } if !self.consumers.is_empty() => {
                Err(Refusal::InUse(Kind::Queue, name()))
            }
            Ask::Delete { if_empty: true, .. } if self.count() > 0 => {
                Err(Refusal::NotEmpty(name()))
            }
            Ask::Delete { .. } => return self.delete(from, post),
            Ask::Consume(subscription) => {
                match self.consumers.add(*subscription, &mut site.outlets) {
                    true => Ok(Answer::Done),
                    false => Err(Refusal::ExclusiveUse(name())),
                }
            }
            Ask::Tune(consumer, terms) => {
                self.consumers.refresh(consumer, |consumer| consumer.terms = terms);
                Ok(Answer::Done)
            }
            Ask::Cancel { consumer, keep_queue } => {
                if self.cancel(consumer, site) && self.spec.auto_delete && !keep_queue {
                    return self.delete(from, post);
                }
                Ok(Answer::Done)
            }
        };
        post.answer(from, answer);
    }

    /// The ready messages, as AMQP counts them.
    fn count(&self) -> u32 {
        self.backlog.ready().try_into().unwrap_or(u32::MAX)
    }

    fn purge(&mut self, from: Option<ChannelId>, site: &mut Site) {
        let answer = Box::new(Ok(Answer::Removed(self.count())));
        self.backlog.purge(&mut site.store);
        if let Some(from) = from {
            let mark = self.spec.is_stored().then(|| site.store.hurry());
            site.receipts.add(Notice::Answer(from, answer), mark, false);
        }
    }

    /// Says whether this was the last consumer.
    fn cancel(&mut self, consumer: ConsumerId, site: &mut Site) -> bool {
        let was_last = self.consumers.remove(consumer) && self.consumers.is_empty();
        if was_last {
            self.end_leases(&mut site.store);
        }
        was_last
    }

    fn end_leases(&self, store: &mut Store) {
        self.backlog.lanes().for_each(|lane| store.end_lease(lane));
    }

    /// The writer answers, once the deletion is durable and every shard knows of it.
    fn delete(&mut self, from: Option<ChannelId>, post: &mut Post) {
        self.retire(post);
        post.command(
            from,
            Command::DeleteQueue { queue: self.spec.clone(), messages: self.count() },
        );
    }

    fn retire(&mut self, post: &mut Post) {
        self.retired = true;
        for consumer in self.consumers.drain() {
            let channel = consumer.channel;
            post.notices.push(channel.shard(), Notice::Cancelled(channel, consumer.id));
        }
        for (getter, _) in self.getters.drain(..) {
            post.answer(Some(getter), Ok(Answer::Gone));
        }
    }
}
