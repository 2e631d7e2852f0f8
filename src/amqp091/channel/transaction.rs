//! The tx class.

use amq_protocol::protocol::tx::{self, AMQPMethod};

use super::publish::NO_ROUTE;
use super::{Channel, Mode, NOT_FOR_BROKERS};
use crate::base::{Event, Refusal};
use crate::front::{Context, Peer, Transaction};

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
        self.count(Event::ReturnUnroutable, transaction.returns.len() as u64, cx);
        for message in &transaction.returns {
            peer.output.give_back(self.id.number, NO_ROUTE, message);
        }
        let acks = transaction.commit(self.id, &mut cx.post);
        self.count(Event::Ack, acks, cx);
        self.consumers.free_prefetch(freed, &mut cx.post);
    }
}
