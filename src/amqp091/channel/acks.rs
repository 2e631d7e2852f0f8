//! Deliveries that wait for an ack, and what becomes of them.

use roaring::RoaringTreemap;

use super::{Channel, Mode};
use crate::amqp091::frame::SettleMethod;
use crate::base::{Event, IndexSet, Numbered, QueueRef, Refusal};
use crate::front::{ACK_CHECKS, Context, Peer};
use crate::mail::{ConsumerId, Delivery, MessageId, Settlement, Verdict};

#[derive(Debug, Default)]
pub struct Unacked {
    last_tag: u64,
    held: Numbered<Held>,
    /// Tags that timed out. A late ack for one is ignored.
    abandoned: RoaringTreemap,
}

#[derive(Clone, Copy, Debug)]
pub struct Held {
    queue: QueueRef,
    pub consumer: Option<ConsumerId>,
    id: MessageId,
    body_bytes: u32,
    /// The connection's ack clock when it was sent.
    since: u32,
}

impl Unacked {
    /// Gives a delivery its tag.
    #[inline]
    pub fn issue(&mut self, delivery: &Delivery, peer: &mut Peer) -> u64 {
        self.last_tag += 1;
        if delivery.needs_ack {
            let Delivery { queue, consumer, id, body_bytes, .. } = *delivery;
            self.held.push(
                self.last_tag,
                Held { queue, consumer, id, body_bytes, since: peer.ack_clock },
            );
            peer.has_unacked = true;
        }
        self.last_tag
    }

    pub fn len(&self) -> usize {
        self.held.len()
    }

    pub fn of_consumers(&self) -> u32 {
        self.held.range(0).filter(|(_, held)| held.consumer.is_some()).count() as u32
    }

    fn has_abandoned(&self, tag: u64, multiple: bool) -> bool {
        self.abandoned.contains(tag)
            || (multiple && self.abandoned.min().is_some_and(|first| tag == 0 || first < tag))
    }

    /// Takes back what a transaction had settled.
    pub fn restore(&mut self, taken: impl Iterator<Item = (u64, Held)>) {
        let mut all: Vec<_> = taken.collect();
        if !all.is_empty() {
            all.extend(std::iter::from_fn(|| self.held.pop_first()));
            all.sort_by_key(|(tag, _)| *tag);
            all.into_iter().for_each(|(tag, held)| self.held.push(tag, held));
        }
    }

    #[inline]
    fn take(
        &mut self,
        tag: u64,
        multiple: bool,
        mut each: impl FnMut(u64, Held),
    ) -> Result<(), Refusal> {
        if !multiple {
            match self.held.remove(tag) {
                Some(held) => each(tag, held),
                None if self.abandoned.remove(tag) => {}
                None => return Err(Refusal::UnknownTag(tag)),
            }
            return Ok(());
        }
        if tag != 0 && self.held.get(tag).is_none() && !self.abandoned.contains(tag) {
            return Err(Refusal::UnknownTag(tag));
        }
        let last = if tag == 0 { self.last_tag } else { tag };
        while self.held.first().is_some_and(|(first, _)| first <= last) {
            let (tag, held) = self.held.pop_first().expect("there is a first");
            each(tag, held);
        }
        if !self.abandoned.is_empty() {
            self.abandoned.remove_range(..=last);
        }
        Ok(())
    }
}

impl Held {
    #[inline]
    pub fn settlement(&self, verdict: Verdict) -> Settlement {
        let Self { queue, consumer, id, body_bytes, .. } = *self;
        Settlement { queue, consumer, first: id, count: 1, body_bytes: body_bytes.into(), verdict }
    }
}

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
        let (mut freed, before) = (0, self.unacked.len());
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
            self.count(Event::Ack, (before - self.unacked.len()) as u64, cx);
        }
        self.consumers.free_prefetch(freed, &mut cx.post);
        Ok(())
    }

    /// For a channel that is closing.
    pub fn requeue_all(&mut self, cx: &mut Context) {
        self.roll_back();
        self.requeue(Verdict::Fail, |_| true, |_, _| {}, cx);
    }

    pub(super) fn recover(&mut self, cx: &mut Context) {
        self.requeue(Verdict::Return, |_| true, |_, _| {}, cx);
    }

    /// Cancels each consumer that has kept a delivery too long, and requeues all that it holds.
    pub fn check_acks(&mut self, peer: &mut Peer, cx: &mut Context) {
        let (clock, step, usual) = (peer.ack_clock, peer.ack_step, cx.config.limits.unacked_time);
        let outlasts = |held: &Held, timeout| step * (clock - held.since) > timeout;
        let oldest = self.unacked.held.range(0).map(|(_, held)| held);
        let overdue = (oldest.take_while(|held| clock - held.since > ACK_CHECKS))
            .filter(|held| outlasts(held, self.consumers.timeout(held.consumer).unwrap_or(usual)));
        let late: IndexSet<_> = overdue.map(|held| held.consumer).collect();
        if !late.is_empty() {
            tracing::warn!(
                channel = self.id.number,
                "requeueing deliveries that were not acked in time"
            );
            late.iter().flatten().for_each(|consumer| self.dismiss(*consumer, peer, cx));
            let is_late = |held: &Held| {
                late.contains(&held.consumer) && (held.consumer.is_some() || outlasts(held, usual))
            };
            let abandon = |unacked: &mut Unacked, tag| _ = unacked.abandoned.insert(tag);
            self.requeue(Verdict::Fail, is_late, abandon, cx);
        }
        self.unacked.held.shrink();
        peer.has_unacked |= !self.unacked.held.is_empty();
    }

    fn requeue(
        &mut self,
        verdict: Verdict,
        is_chosen: impl Fn(&Held) -> bool,
        then: impl Fn(&mut Unacked, u64),
        cx: &mut Context,
    ) {
        let mut freed = 0;
        let mut all = std::mem::take(&mut self.unacked.held);
        while let Some((tag, held)) = all.pop_first() {
            if is_chosen(&held) {
                freed += u32::from(held.consumer.is_some());
                cx.post.settle(held.settlement(verdict));
                then(&mut self.unacked, tag);
            } else {
                self.unacked.held.push(tag, held);
            }
        }
        self.consumers.free_prefetch(freed, &mut cx.post);
    }
}
