//! A message's stay in one queue, and the rules for delivering it: once at a time, in time, and
//! with a count that only rises.

use amq_protocol::types::FieldTable;
use leveret::base::Time;
use tracing::debug;

use super::settlements::{Settlement, Verdict};
use super::{Answer, ConsumerId, Ledger, number_in};
use crate::features::plan::Kind;
use crate::model::MessageId;
use crate::plan::QueueId;

#[derive(Clone, Debug)]
pub struct Stay {
    pub queue: QueueId,
    /// It cannot have arrived before this.
    pub earliest: Time,
    /// When it was first delivered since the last start.
    pub seen_at: Option<Time>,
    /// Those that a client heard.
    pub deliveries: usize,
    pub failures_min: usize,
    pub holder: Option<ConsumerId>,
    /// What became of its latest delivery.
    pub settlement: Option<Settlement>,
}

impl Stay {
    pub fn new(queue: QueueId, earliest: Time) -> Self {
        let (seen_at, deliveries, failures_min, holder, settlement) = Default::default();
        Self { queue, earliest, seen_at, deliveries, failures_min, holder, settlement }
    }

    pub fn restart(&mut self) {
        (self.seen_at, self.holder) = (None, None);
        self.settlement.iter_mut().for_each(Settlement::doubt);
    }

    pub fn is_seen(&self) -> bool {
        self.deliveries > 0
    }

    pub fn may_be_acked(&self) -> bool {
        self.settlement.is_some_and(|settlement| settlement.verdict == Verdict::Ack)
    }

    /// The verdict on its latest delivery, if the broker must have heeded it.
    pub fn binding_verdict(&self) -> Option<Verdict> {
        self.settlement.filter(Settlement::is_binding).map(|settlement| settlement.verdict)
    }
}

impl Ledger {
    pub fn delivered(&mut self, id: MessageId, to: ConsumerId, headers: &FieldTable) {
        let queue = self.consumers[to.0].queue;
        debug!(now = self.now.0, ?id, ?queue, ?to, "delivered");
        self.sighted(id);
        let message = self.message(id);
        let is_free = message.stay.holder.is_none();
        assert!(is_free, "{id:?} is unacked, and {queue:?} delivers it: {message:?}");
        let is_acked = message.stay.binding_verdict() == Some(Verdict::Ack);
        assert!(!is_acked, "{id:?} was acked, and {queue:?} delivers it: {message:?}");
        self.follow_deaths(id, queue, headers);
        self.check_return(id);
        self.check_deadline(id, to);
        self.check_count(id, headers);
        self.check_consumer(id, to);
        let now = self.now;
        let stay = &mut self.message_mut(id).stay;
        (stay.holder, stay.settlement, stay.deliveries) = (Some(to), None, stay.deliveries + 1);
        stay.seen_at.get_or_insert(now);
    }

    /// It is still in its queue, whatever was said of its last delivery.
    fn check_return(&mut self, id: MessageId) {
        let message = self.message(id);
        let stay = &message.stay;
        assert!(!message.is_dead(), "{id:?} is dead, and its queue delivers it: {message:?}");
        let Some(settlement) = stay.settlement else { return };
        let retry = self.plan.queue(stay.queue).retry;
        let retry = retry.filter(|retry| match stay.binding_verdict() {
            Some(Verdict::Fail) => retry.when_failed,
            Some(Verdict::Return) => retry.when_returned,
            _ => false,
        });
        if let Some(retry) = retry {
            let due = settlement.at + retry.max.min(retry.min * (stay.failures_min as u32 + 1));
            assert!(self.now >= due, "{id:?} is retried before {due:?}: {message:?}");
            self.tally.add("retries after a wait", 1);
        }
        if let (Verdict::Ack | Verdict::Reject, Some(it)) =
            (settlement.verdict, settlement.transaction)
        {
            self.aborted(it);
        }
    }

    /// A delivery can be long on its way, so what counts is the earliest that it can have left.
    fn check_deadline(&mut self, id: MessageId, to: ConsumerId) {
        let message = self.message(id);
        let (stay, draft) = (&message.stay, &message.draft);
        let Some(ttl) = self.plan.ttl(draft, stay.queue) else { return };
        let confirmed = match message.answer {
            Some(Answer::Confirmed(at)) if stay.queue == draft.queue && draft.delay.is_none() => {
                Some(at)
            }
            _ => None,
        };
        let Some(arrived_by) = confirmed.into_iter().chain(stay.seen_at).min() else { return };
        let returned = stay.settlement.map(|settlement| settlement.at).unwrap_or_default();
        let left = self.consumers[to.0].credit_since().max(returned);
        assert!(
            left <= arrived_by + ttl,
            "{id:?} has expired, and left after {left:?}: {message:?}"
        );
        self.tally.add("deliveries before a deadline", 1);
    }

    fn check_count(&mut self, id: MessageId, headers: &FieldTable) {
        let message = self.message(id);
        let (stay, queue) = (&message.stay, self.plan.queue(message.stay.queue));
        // A delivery that a crash cuts short is no failure.
        let has_failed = stay.seen_at.is_some() || stay.binding_verdict().is_some();
        let mut failures = stay.failures_min + usize::from(has_failed);
        if queue.kind == Kind::Quorum {
            let shown = number_in(headers, "x-delivery-count").unwrap_or(0);
            let possible = failures..=self.failures_max(message, stay);
            assert!(
                possible.contains(&shown),
                "{id:?} counts {shown}, not {possible:?}: {message:?}"
            );
            failures = shown;
        }
        let is_allowed = queue.delivery_limit.is_none_or(|limit| failures <= limit);
        assert!(is_allowed, "{id:?} is delivered beyond its limit: {message:?}");
        self.message_mut(id).stay.failures_min = failures;
        self.tally.add("deliveries after a failure", (failures > 0).into());
    }
}
