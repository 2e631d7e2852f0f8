//! A dead letter must have come down its chain, and have had cause for each death on the way.

use amq_protocol::types::{AMQPValue, FieldTable};
use leveret::base::Time;

use super::deliveries::Stay;
use super::{Answer, Ledger, Message, Verdict, number_in};
use crate::features::plan::Overflow;
use crate::model::MessageId;
use crate::plan::QueueId;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Reason {
    Rejected,
    Expired,
    MaxLength,
    DeliveryLimit,
}

/// Each with its name in `x-death`, and in the tally.
const REASONS: [(Reason, &str, &str); 4] = [
    (Reason::Rejected, "rejected", "dead letters: rejected"),
    (Reason::Expired, "expired", "dead letters: expired"),
    (Reason::MaxLength, "maxlen", "dead letters: over a length limit"),
    (Reason::DeliveryLimit, "delivery_limit", "dead letters: over a delivery limit"),
];

impl Ledger {
    /// Moves the message on to the queue that has delivered it.
    pub(super) fn follow_deaths(&mut self, id: MessageId, queue: QueueId, headers: &FieldTable) {
        let (message, deaths) = (self.message(id), deaths_in(headers));
        let path = deaths.iter().map(|(queue, _)| *queue).chain([queue]);
        let is_on_chain = path.eq(self.plan.chain(message.draft.queue).take(deaths.len() + 1));
        assert!(is_on_chain, "{id:?} has come to {queue:?} by {deaths:?}: {message:?}");
        assert!(queue >= message.stay.queue, "{id:?} is in {queue:?} and beyond it: {message:?}");
        self.tally.add("dead letters that died again", (deaths.len() > 1).into());
        for (place, reason) in deaths {
            let message = self.message(id);
            if place == message.stay.queue {
                let Some(died) = self.earliest_death(message, &message.stay, reason) else {
                    panic!(
                        "{id:?} had no cause to die of {reason:?} by {:?}: {message:?}",
                        self.now
                    );
                };
                let next = self.plan.queue(place).dead_letters_to.expect("it is on the chain");
                self.message_mut(id).stay = Stay::new(next, died);
                REASONS
                    .iter()
                    .for_each(|(it, _, what)| self.tally.add(what, (*it == reason).into()));
            }
        }
    }

    /// Whether it had cause to die in every queue to the end of its chain.
    pub(super) fn may_be_dropped(&self, message: &Message) -> bool {
        let mut stay = message.stay.clone();
        loop {
            let deaths = REASONS.map(|(reason, ..)| self.earliest_death(message, &stay, reason));
            let Some(died) = deaths.into_iter().flatten().min() else { return false };
            let Some(next) = self.plan.queue(stay.queue).dead_letters_to else { return true };
            stay = Stay::new(next, died);
        }
    }

    /// A consumer that leaves may fail a delivery that it never heard.
    pub(super) fn failures_max(&self, message: &Message, stay: &Stay) -> usize {
        let consumers = self.consumers.iter().filter(|consumer| consumer.queue == stay.queue);
        stay.deliveries + consumers.filter(|it| it.may_have_dropped_since(message.sent)).count()
    }

    /// `None` if it cannot have died of this by now.
    fn earliest_death(&self, message: &Message, stay: &Stay, reason: Reason) -> Option<Time> {
        let (queue, draft) = (self.plan.queue(stay.queue), &message.draft);
        let is_first = stay.queue == draft.queue;
        let (mut earliest, verdict) = (stay.earliest, stay.settlement.map(|it| it.verdict));
        let has_cause = match reason {
            _ if is_first && message.answer == Some(Answer::TurnedAway) => {
                reason == Reason::MaxLength
            }
            Reason::Rejected => verdict == Some(Verdict::Reject),
            _ if stay.binding_verdict() == Some(Verdict::Reject) => false,
            Reason::Expired => {
                earliest = earliest + self.plan.ttl(draft, stay.queue)?;
                earliest <= self.now
            }
            Reason::MaxLength if !queue.is_limited() => false,
            Reason::MaxLength => match queue.overflow {
                Overflow::DropHead => true,
                Overflow::Reject => false,
                Overflow::RejectToDeadLetters => {
                    is_first && message.answer.is_none() && !stay.is_seen()
                }
            },
            Reason::DeliveryLimit => self.failures_max(message, stay) > queue.delivery_limit?,
        };
        has_cause.then_some(earliest)
    }
}

/// Earliest first.
fn deaths_in(headers: &FieldTable) -> Vec<(QueueId, Reason)> {
    let entries = headers.inner().get("x-death").and_then(AMQPValue::as_array);
    let death = |entry: &AMQPValue| {
        let entry = entry.as_field_table().expect("a table");
        let text = |key: &str| entry.inner()[key].as_long_string().expect("a text").to_string();
        assert_eq!(number_in(entry, "count"), Some(1), "no chain has a cycle");
        let reason = REASONS.iter().find(|(_, name, _)| *name == text("reason")).expect("a reason");
        (QueueId::named(&text("queue")), reason.0)
    };
    entries.iter().flat_map(|entries| entries.as_slice()).rev().map(death).collect()
}
