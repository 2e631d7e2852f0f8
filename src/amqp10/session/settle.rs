//! What the client's outcomes mean to a queue.

use std::ops::RangeInclusive;

use super::sender::Sender;
use super::{Parting, Session, frames};
use crate::amqp10::Remote;
use crate::amqp10::fault::{Fault, NOT_IMPLEMENTED};
use crate::amqp10::frame::{Disposition, Outcome};
use crate::base::Event;
use crate::front::{Context, Held};
use crate::mail::{ConsumerId, Verdict};
use crate::topology::QueueType;

impl Session {
    #[inline]
    pub(super) fn settle(
        &mut self,
        disposition: Disposition<'_>,
        remote: &mut Remote,
        cx: &mut Context,
    ) -> Result<(), Fault> {
        let Disposition { first, last, settled, outcome, transaction, .. } = disposition;
        if !disposition.is_from_receiver || (outcome.is_none() && !settled) {
            return Ok(());
        }
        let number = transaction.map(|id| self.transactions.find(id)).transpose()?;
        let (mut tags, mut acks) = (self.tags(first, last), 0);
        while let Some((tag, held)) = self.unacked.take_first(tags.clone()) {
            tags = tag + 1..=*tags.end();
            let verdict = match outcome {
                Some(Outcome::Accepted) => Verdict::Ack,
                Some(Outcome::Modified { annotates: true, .. })
                    if self.refuse_annotations(&held, remote, cx) =>
                {
                    Verdict::Count
                }
                _ => self.verdict(outcome, held.consumer),
            };
            match number {
                Some(number) => self.transactions.settle(number, (tag, held, verdict), settled),
                None => {
                    acks += u64::from(verdict == Verdict::Ack);
                    cx.post.settle(held.settlement(verdict));
                }
            }
        }
        self.count(Event::Ack, acks, cx);
        if !settled && number.is_none() {
            frames(self.id, &mut remote.peer).settle_own(first, last);
        }
        Ok(())
    }

    /// Gives back what one consumer holds, or what all do.
    pub(super) fn requeue(&mut self, only: Option<ConsumerId>, parting: Parting, cx: &mut Context) {
        let mut unacked = std::mem::take(&mut self.unacked);
        let judge = |_, held: &Held| match held.consumer {
            other if only.is_some() && other != only => None,
            // A JMS client gives an outcome to all that its application has seen before it leaves.
            consumer if parting == Parting::Orderly && self.is_jms(consumer) => {
                Some(Verdict::Unsent)
            }
            consumer => Some(self.verdict(None, consumer)),
        };
        unacked.requeue(judge, &mut cx.post);
        self.unacked = unacked;
    }

    /// Without an outcome, the link's default applies, and without that the delivery has failed.
    pub(super) fn verdict(&self, outcome: Option<Outcome>, of: Option<ConsumerId>) -> Verdict {
        match outcome.or_else(|| self.sender_of(of)?.default_outcome) {
            Some(Outcome::Accepted) => Verdict::Ack,
            Some(Outcome::Rejected | Outcome::Modified { undeliverable: true, .. }) => {
                Verdict::Reject
            }
            Some(Outcome::Modified { failed: true, .. }) | None => Verdict::Count,
            // JMS releases only what was prefetched, which must not count towards a limit.
            Some(_) if self.is_jms(of) => Verdict::Unsent,
            Some(_) => Verdict::Return,
        }
    }

    /// RabbitMQ keeps them on a quorum queue, and on others drops them too. Says whether it refused.
    #[cold]
    fn refuse_annotations(&mut self, held: &Held, remote: &mut Remote, cx: &mut Context) -> bool {
        let queue = self.sender_of(held.consumer).and_then(|sender| sender.queue());
        let handle = held.consumer.and_then(|consumer| self.handles.get(&consumer).copied());
        let handle =
            handle.filter(|_| queue.is_some_and(|queue| queue.kind() == QueueType::Quorum));
        let fault =
            Fault::new(NOT_IMPLEMENTED, "the modified outcome cannot change message annotations");
        handle.inspect(|handle| self.fail_link(*handle, &fault, remote, cx)).is_some()
    }

    fn is_jms(&self, consumer: Option<ConsumerId>) -> bool {
        self.sender_of(consumer).is_some_and(|sender| sender.is_jms)
    }

    fn sender_of(&self, consumer: Option<ConsumerId>) -> Option<&Sender> {
        self.senders.get(self.handles.get(&consumer?)?)
    }

    /// Ids wrap, so each stands for the tag that is nearest to the latest.
    #[inline]
    fn tags(&self, first: u32, last: u32) -> RangeInclusive<u64> {
        let latest = self.unacked.last_tag();
        let ahead = first.wrapping_add(1).wrapping_sub(latest as u32).cast_signed();
        let start = latest.cast_signed() + i64::from(ahead);
        let end = start + i64::from(last.wrapping_sub(first));
        start.max(0).cast_unsigned()..=end.max(0).cast_unsigned()
    }
}
