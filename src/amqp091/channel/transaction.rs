//! Transactions. A commit is one move, so it is all or nothing across queues, shards and crashes.

use amq_protocol::protocol::tx::{self, AMQPMethod};

use super::acks::Held;
use super::publish::NO_ROUTE;
use super::{Channel, Mode, NOT_FOR_BROKERS};
use crate::amqp091::frame::PublishFlags;
use crate::base::{Event, Refusal};
use crate::front::{Context, Peer, Shortage};
use crate::mail::{Move, Origin, Request, Verdict};
use crate::message::Message;

#[derive(Debug, Default)]
pub struct Transaction {
    changes: Move,
    returns: Vec<Message>,
    settled: Vec<(u64, Held, Verdict)>,
    weight: usize,
}

/// A transaction below this size is blocked by a shortage of memory, like any publisher.
const HOARD_MIN: usize = 1 << 20;

impl Transaction {
    /// Blocking it could keep the shortage from ever ending, so its next publish is refused.
    fn is_hoarding(&self, cx: &Context) -> bool {
        self.weight >= HOARD_MIN && cx.shortage == Some(Shortage::Memory)
    }

    /// The message has just been routed.
    pub fn publish(
        &mut self,
        mut message: Message,
        flags: PublishFlags,
        cx: &Context,
    ) -> Result<(), Refusal> {
        if flags.immediate {
            return Err(Refusal::NotImplemented("immediate=true in a transaction"));
        }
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
        } else if flags.mandatory {
            self.returns.push(message);
        }
        Ok(())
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
}

impl Channel {
    pub fn is_hoarding(&self, cx: &Context) -> bool {
        matches!(&self.mode, Mode::Transacting(transaction) if transaction.is_hoarding(cx))
    }

    pub(super) fn transact(
        &mut self,
        method: AMQPMethod,
        peer: &mut Peer,
        cx: &mut Context,
    ) -> Result<(), Refusal> {
        let (answers, reply) = match (method, &mut self.mode) {
            (AMQPMethod::Select(_), Mode::Confirming(_)) => {
                return Err(Refusal::Precondition("cannot switch from confirm to tx mode"));
            }
            (AMQPMethod::Select(_), mode) => {
                if matches!(mode, Mode::Plain) {
                    *mode = Mode::Transacting(Box::default());
                }
                (0, AMQPMethod::SelectOk(tx::SelectOk {}))
            }
            (AMQPMethod::Commit(_), Mode::Transacting(transaction)) => {
                let transaction = std::mem::take(&mut **transaction);
                self.commit(transaction, peer, cx);
                (1, AMQPMethod::CommitOk(tx::CommitOk {}))
            }
            (AMQPMethod::Rollback(_), Mode::Transacting(_)) => {
                self.roll_back();
                peer.has_unacked = true;
                (0, AMQPMethod::RollbackOk(tx::RollbackOk {}))
            }
            (AMQPMethod::Commit(_) | AMQPMethod::Rollback(_), _) => {
                return Err(Refusal::Precondition("channel is not transactional"));
            }
            _ => return Err(NOT_FOR_BROKERS),
        };
        self.reply_after(answers, false, reply, peer);
        Ok(())
    }

    pub(super) fn roll_back(&mut self) {
        if let Mode::Transacting(transaction) = &mut self.mode {
            let settled = std::mem::take(&mut **transaction).settled;
            self.unacked.restore(settled.into_iter().map(|(tag, held, _)| (tag, held)));
        }
    }

    fn commit(&mut self, transaction: Transaction, peer: &mut Peer, cx: &mut Context) {
        let freed = transaction.settled_for_consumers();
        let Transaction { mut changes, returns, settled, .. } = transaction;
        self.count(Event::ReturnUnroutable, returns.len() as u64, cx);
        let acks = settled.iter().filter(|(.., verdict)| *verdict == Verdict::Ack);
        self.count(Event::Ack, acks.count() as u64, cx);
        returns.iter().for_each(|message| peer.output.give_back(self.id.number, NO_ROUTE, message));
        settled.iter().for_each(|(_, held, verdict)| changes.settle(held.settlement(*verdict)));
        cx.post.requests.push(self.id.shard(), Request::Move(Origin::Channel(self.id), changes));
        self.consumers.free_prefetch(freed, &mut cx.post);
    }
}
