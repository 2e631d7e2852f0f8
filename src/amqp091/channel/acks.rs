//! What becomes of deliveries that wait for an ack.

use super::{Channel, Mode};
use crate::amqp091::frame::SettleMethod;
use crate::base::{Event, Refusal};
use crate::front::{Context, Held, Peer};
use crate::mail::{Settlement, Verdict};

impl Channel {
    #[inline]
    pub(super) fn settle(&mut self, method: SettleMethod, cx: &mut Context) -> Result<(), Refusal> {
        let SettleMethod { tag, multiple, verdict } = method;
        if let Mode::Transacting(transaction) = &mut self.mode {
            // Someone else may have the message by now, so what was made of it must not commit.
            if self.unacked.has_abandoned(tag, multiple) {
                return Err(Refusal::Precondition(
                    "a delivery in this transaction timed out and was requeued",
                ));
            }
            return self
                .unacked
                .take(tag, multiple, |tag, held| transaction.settle(tag, held, verdict));
        }
        let (mut freed, before) = (0, self.unacked.count());
        let mut run: Option<Settlement> = None;
        self.unacked.take(tag, multiple, |_, held| {
            freed += u32::from(held.consumer.is_some());
            let next = held.settlement(verdict);
            if !run.as_mut().is_some_and(|run| run.absorb(&next)) {
                run.replace(next).into_iter().for_each(|ended| cx.post.settle(ended));
            }
        })?;
        run.into_iter().for_each(|run| cx.post.settle(run));
        if verdict == Verdict::Ack {
            self.count(Event::Ack, (before - self.unacked.count()) as u64, cx);
        }
        self.consumers.free_prefetch(freed, &mut cx.post);
        Ok(())
    }

    /// For a channel that is closing.
    pub fn requeue_all(&mut self, cx: &mut Context) {
        self.roll_back();
        self.requeue(Verdict::Fail, cx);
    }

    pub(super) fn recover(&mut self, cx: &mut Context) {
        self.requeue(Verdict::Return, cx);
    }

    /// Cancels each consumer that has kept a delivery too long, and requeues all that it holds.
    pub fn check_acks(&mut self, peer: &mut Peer, cx: &mut Context) {
        let usual = cx.config.limits.unacked_time;
        let late = self.unacked.overdue(peer, |id| self.consumers.timeout(id).unwrap_or(usual));
        if !late.is_empty() {
            tracing::warn!(
                channel = self.id.number,
                "requeueing deliveries that were not acked in time"
            );
            late.iter().flatten().for_each(|consumer| self.dismiss(*consumer, peer, cx));
            let is_late = |held: &Held| {
                late.contains(&held.consumer) && (held.consumer.is_some() || held.age(peer) > usual)
            };
            let freed = self.unacked.abandon(is_late, &mut cx.post);
            self.consumers.free_prefetch(freed, &mut cx.post);
        }
    }

    fn requeue(&mut self, verdict: Verdict, cx: &mut Context) {
        let freed = self.unacked.requeue(|_, _| Some(verdict), &mut cx.post);
        self.consumers.free_prefetch(freed, &mut cx.post);
    }
}
