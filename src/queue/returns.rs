//! What consumers make of their deliveries: acks, rejects, delivery counts and delayed retries.

use super::consumers::Seat;
use super::{Queue, SHARE, Site};
use crate::base::{Event, Time};
use crate::mail::{Delivery, MessageId, Settlement, Verdict};
use crate::message::{DELIVERY_COUNT, Value};
use crate::store::{Death, Note};
use crate::topology::QueueType;

/// Each failed message, and each run of dead letters, takes memory. With this many of either, a
/// queue hands out no new messages.
const FAILURES_MAX: usize = 1 << 20;

impl Queue {
    #[inline]
    pub(super) fn settle(&mut self, settlement: &Settlement, site: &mut Site) {
        self.stir(site);
        settlement.consumer.inspect(|consumer| self.consumers.settled(*consumer, settlement.count));
        if settlement.verdict == Verdict::Ack {
            self.traffic[Event::Ack] += u64::from(settlement.count);
        }
        if self.stream.is_some() {
            return;
        }
        self.unacked.messages -= u64::from(settlement.count);
        self.unacked.bytes -= settlement.body_bytes;
        let (lane, seqs) = (settlement.first.lane(), settlement.seqs());
        let ids = seqs.clone().map(|seq| MessageId::new(lane, seq));
        let counts_failures = self.options.kind == QueueType::Quorum
            || self.options.delivery_limit.is_some()
            || self.options.retry.is_some()
            || settlement.verdict == Verdict::Count;
        match settlement.verdict {
            Verdict::Reject if self.makes_dead_letters() && !self.is_being_deleted() => {
                ids.clone().for_each(|id| self.bury(id, Death::Rejected, site));
            }
            Verdict::Ack | Verdict::Reject => self.backlog.settle(lane, seqs, &mut site.store),
            verdict @ (Verdict::Fail | Verdict::Return | Verdict::Count) if counts_failures => {
                let body_bytes = settlement.body_bytes / u64::from(settlement.count);
                ids.clone().for_each(|id| self.fail(id, verdict, body_bytes, site));
                // A count that a client has seen must not be lost in a crash.
                if self.reference.durable {
                    self.hold = site.store.hurry();
                }
            }
            Verdict::Fail | Verdict::Return | Verdict::Count | Verdict::Unsent => {
                self.backlog.bytes += settlement.body_bytes;
                self.backlog.restore(lane, seqs.clone());
                self.watch_again(lane, seqs);
            }
        }
        if self.groups.is_some() {
            ids.for_each(|id| self.release_group(id));
        }
    }

    #[inline]
    pub(super) fn may_hand_out(&self, id: MessageId, site: &Site) -> bool {
        let Some(notes) = site.store.notes(self.backlog.lane(id.lane())) else { return true };
        let runs = self.dead_letters.as_ref().map_or(0, |letters| letters.runs());
        notes.messages().len().max(runs) < FAILURES_MAX || self.backlog.is_redelivery(id)
    }

    /// A consumer in AMQP 1.0 is told on any queue. What a crash may have cut short counts as one.
    #[cold]
    pub(super) fn show_failures(&self, delivery: &mut Delivery, to: Option<Seat>, site: &Site) {
        let mut failures = self.note_of(delivery.id, site).failures;
        if to.is_some_and(|seat| self.consumers[seat].terms.link.is_some()) {
            failures = failures.max(self.backlog.was_out_before_start(delivery.id).into());
        } else if self.options.kind != QueueType::Quorum || failures == 0 {
            return;
        }
        delivery.message =
            delivery.message.with_header(DELIVERY_COUNT, Value::Int(failures.into()));
    }

    /// Puts back the messages whose wait is over, and returns when to look again.
    pub(super) fn end_retries(&mut self, site: &mut Site) -> Time {
        (0..SHARE).all(|_| self.end_retry(site.now, site));
        self.retries.first().map_or(Time::NEVER, |(due, _)| *due)
    }

    pub(super) fn end_all_retries(&mut self, site: &mut Site) {
        while self.end_retry(Time::NEVER, site) {}
    }

    /// Takes the messages that were waiting before the restart out of the running again.
    pub(super) fn recall_notes(&mut self, site: &mut Site) {
        for index in 0..=self.last_lane {
            let Some(notes) = site.store.notes(self.backlog.lane(index)) else { continue };
            for (seq, (due, group)) in
                notes.messages().filter_map(|(seq, note)| Some((seq, note.retry?)))
            {
                self.backlog.take(MessageId::new(index, seq), &site.store);
                self.retry_at(MessageId::new(index, seq), due, group);
            }
            for (death, seqs) in notes.dead().clone() {
                for id in seqs.iter().map(|seq| MessageId::new(index, seq)) {
                    self.backlog.take(id, &site.store);
                    self.queue_letter(id, death, site);
                }
            }
        }
    }

    fn fail(&mut self, id: MessageId, verdict: Verdict, body_bytes: u64, site: &mut Site) {
        let failures = self.note_of(id, site).failures.saturating_add(1);
        if self.options.delivery_limit.is_some_and(|limit| failures > limit) {
            return self.bury(id, Death::DeliveryLimit, site);
        }
        self.backlog.bytes += body_bytes;
        let retry = self.options.retry.filter(|retry| match verdict {
            Verdict::Return => retry.when_returned,
            _ => retry.when_failed,
        });
        let retry = match retry {
            Some(retry) => {
                let due = site.now + retry.min.saturating_mul(failures).min(retry.max);
                let group = self.group_holding(id);
                self.retry_at(id, due, group);
                Some((due, group))
            }
            None => {
                self.put_back(id);
                None
            }
        };
        site.store.note(self.backlog.lane(id.lane()), id.seq(), Note { failures, retry });
    }

    fn retry_at(&mut self, id: MessageId, due: Time, group: Option<u64>) {
        self.retries.insert((due, id));
        group.inspect(|group| self.block_group(*group));
    }

    /// Says whether one was due.
    fn end_retry(&mut self, now: Time, site: &Site) -> bool {
        let Some(&(_, id)) = self.retries.first().filter(|(due, _)| *due <= now) else {
            return false;
        };
        self.retries.pop_first();
        self.put_back(id);
        if let Some((_, Some(group))) = self.note_of(id, site).retry {
            self.unblock_group(group);
        }
        true
    }

    fn put_back(&mut self, id: MessageId) {
        self.backlog.restore(id.lane(), id.seq()..id.seq() + 1);
        self.watch_again(id.lane(), id.seq()..id.seq() + 1);
    }

    fn note_of(&self, id: MessageId, site: &Site) -> Note {
        let notes = site.store.notes(self.backlog.lane(id.lane()));
        notes.map(|notes| notes.of(id.seq())).unwrap_or_default()
    }
}
