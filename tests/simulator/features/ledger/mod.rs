//! What the clients have seen of each message, and the rules that every sighting must obey.
//!
//! The ledger predicts nothing. A message is in one queue at a time and only moves down its chain,
//! so it is enough to keep what is known of its stay in the last queue in which it was seen.

mod consumers;
mod deaths;
mod deliveries;
mod leaks;
mod settlements;
mod stream;

use std::collections::BTreeMap;
use std::rc::Rc;

use amq_protocol::types::{AMQPValue, FieldTable};
use leveret::base::Time;
use tracing::debug;

use super::plan::{Draft, Kind, Overflow, Plan};
use crate::campaign::Tally;
use crate::model::MessageId;
use crate::plan::QueueId;
use crate::world::Witness;
use consumers::{Consumer, Line};
use deliveries::Stay;
use settlements::Transaction;

pub use consumers::ConsumerId;
pub use settlements::{TransactionId, Verdict};

#[derive(Clone)]
pub struct Ledger {
    pub plan: Rc<Plan>,
    pub tally: Tally,
    now: Time,
    is_stopping: bool,
    channels: usize,
    /// By id.
    messages: Vec<Message>,
    consumers: Vec<Consumer>,
    transactions: Vec<Transaction>,
    /// Since the last start: who was given what, of each run of messages that must keep its order.
    lines: BTreeMap<Line, Vec<(MessageId, ConsumerId)>>,
    offsets: BTreeMap<usize, MessageId>,
    /// A queue for each purge, or consumer with automatic acks, that is under way.
    leaks: Vec<QueueId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ChannelId(usize);

#[derive(Clone, Debug)]
struct Message {
    draft: Draft,
    sent: Time,
    /// `None` once it has been sent again, which may change its place in the order.
    channel: Option<ChannelId>,
    transaction: Option<TransactionId>,
    /// The sendings that the broker has not refused.
    chances: usize,
    answer: Option<Answer>,
    /// It was transient at a restart, or within reach of a leak.
    is_excused: bool,
    stay: Stay,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Answer {
    /// By a confirm, at this time.
    Confirmed(Time),
    Committed,
    /// It was refused, and is a dead letter for that.
    TurnedAway,
}

impl Witness for Ledger {
    fn stop(&mut self) {
        self.is_stopping = true;
    }

    fn is_stopping(&self) -> bool {
        self.is_stopping
    }

    fn set_time(&mut self, now: Time) {
        self.now = now;
    }
}

impl Ledger {
    pub fn new(plan: Rc<Plan>) -> Self {
        let (tally, now, messages, consumers, transactions, lines, offsets) = Default::default();
        let (is_stopping, channels) = (false, 0);
        Self {
            plan,
            tally,
            now,
            is_stopping,
            channels,
            messages,
            consumers,
            transactions,
            lines,
            offsets,
            leaks: Vec::new(),
        }
    }

    pub fn restarted(mut self) -> Self {
        self.leaks.clone().into_iter().for_each(|queue| self.end_leak(queue));
        self.is_stopping = false;
        self.lines.clear();
        self.consumers.iter_mut().for_each(|consumer| consumer.end(self.now));
        for message in &mut self.messages {
            message.is_excused |= !self.plan.is_lasting(&message.draft);
            message.stay.restart();
        }
        self
    }

    pub fn open_channel(&mut self) -> ChannelId {
        self.channels += 1;
        ChannelId(self.channels)
    }

    pub fn sending(&mut self, draft: Draft, channel: ChannelId) -> MessageId {
        let id = MessageId(self.messages.len() as u32);
        debug!(now = self.now.0, ?id, ?draft, "publish");
        self.tally.add("messages", 1);
        self.messages.push(Message {
            draft,
            sent: self.now,
            channel: Some(channel),
            transaction: None,
            chances: 1,
            answer: None,
            is_excused: false,
            stay: Stay::new(draft.queue, self.now + draft.delay.unwrap_or_default()),
        });
        id
    }

    /// What a queue would know again, with whether it has been confirmed. A queue that makes dead
    /// letters of refusals would rightly make one of each.
    pub fn repeatable(&self) -> impl Iterator<Item = (MessageId, bool)> {
        let all = (0..).map(MessageId).zip(&self.messages);
        all.filter_map(|(id, Message { draft, transaction, answer, .. })| {
            let queue = self.plan.queue(draft.queue);
            let is_plain = transaction.is_none() && draft.delay.is_none();
            let is_known = queue.deduplicates && queue.overflow != Overflow::RejectToDeadLetters;
            (is_plain && is_known).then_some((id, answer.is_some()))
        })
    }

    pub fn sending_again(&mut self, id: MessageId) -> Draft {
        debug!(now = self.now.0, ?id, "publish again");
        self.tally.add("messages sent again", 1);
        let message = self.message_mut(id);
        (message.channel, message.chances) = (None, message.chances + 1);
        message.draft
    }

    pub fn confirmed(&mut self, id: MessageId) {
        debug!(now = self.now.0, ?id, "confirmed");
        let answer = Answer::Confirmed(self.now);
        self.message_mut(id).answer.get_or_insert(answer);
    }

    pub fn refused(&mut self, id: MessageId) {
        debug!(now = self.now.0, ?id, "refused");
        self.tally.add("publishes refused", 1);
        let draft = self.message(id).draft;
        let queue = *self.plan.queue(draft.queue);
        assert!(queue.refuses() && draft.delay.is_none(), "{id:?} is refused without a limit");
        match queue.overflow {
            Overflow::RejectToDeadLetters => self.message_mut(id).answer = Some(Answer::TurnedAway),
            _ => self.withdraw(id),
        }
    }

    /// The queue has said how many ready messages it has, while the broker was idle.
    pub fn counted_at_rest(&mut self, id: QueueId, count: usize) {
        let queue = *self.plan.queue(id);
        assert!(
            queue.ttl.is_none() || count == 0,
            "{count} messages have outlived the TTL of {id:?}"
        );
        // A requeue is never refused.
        let may_be_over = queue.refuses() && self.consumers.iter().any(|it| it.queue == id);
        if queue.is_limited() && !may_be_over {
            let fits = queue.max_length.is_none_or(|max| count <= max)
                && queue.max_bytes.is_none_or(|max| count * self.plan.body_size_min <= max);
            assert!(fits, "{id:?} is over its limit with {count} messages: {queue:?}");
            self.tally.add("limits checked at rest", 1);
        }
    }

    /// Every queue has a consumer that acks all it gets, and the broker is idle.
    pub fn assert_drained(&self) {
        for (id, message) in (0..).map(MessageId).zip(&self.messages) {
            if !self.is_owed(message) {
                continue;
            }
            let queue = self.plan.queue(message.stay.queue);
            let is_accounted_for = match queue.kind {
                Kind::Stream => message.stay.seen_at.is_some() || queue.is_limited(),
                _ => message.stay.may_be_acked() || self.may_be_dropped(message),
            };
            assert!(is_accounted_for, "{id:?} is lost or stuck: {message:?} in {queue:?}");
        }
    }

    /// A delivery promises as much as a confirm, if it had to wait for a sync.
    fn is_owed(&self, message: &Message) -> bool {
        let Message { draft, stay, .. } = message;
        let has_moved = draft.delay.is_some() || stay.queue != draft.queue;
        let is_synced = stay.is_seen() && (has_moved || self.plan.queue(stay.queue).keeps_all());
        !message.is_excused && (message.answer.is_some() || is_synced)
    }

    /// One sending is known to have come to nothing.
    fn withdraw(&mut self, id: MessageId) {
        let message = self.message_mut(id);
        message.chances -= 1;
        assert!(
            message.chances > 0 || !message.stay.is_seen(),
            "{id:?} was delivered, yet refused"
        );
    }

    /// The rules for a message that turns up anywhere.
    fn sighted(&mut self, id: MessageId) {
        let message = self.message(id);
        assert!(message.chances > 0, "{id:?} was refused, yet is delivered: {message:?}");
        let due = message.sent + message.draft.delay.unwrap_or_default();
        assert!(self.now >= due, "{id:?} is delivered before its delay is over: {message:?}");
        let (is_delayed, transaction) = (message.draft.delay.is_some(), message.transaction);
        self.tally.add("deliveries", 1);
        self.tally.add("deliveries after a delay", is_delayed.into());
        transaction.into_iter().for_each(|transaction| self.committed(transaction));
    }

    fn message(&self, id: MessageId) -> &Message {
        &self.messages[id.0 as usize]
    }

    fn message_mut(&mut self, id: MessageId) -> &mut Message {
        &mut self.messages[id.0 as usize]
    }
}

impl Message {
    /// Whether it is known to have died in the queue in which it was last seen.
    fn is_dead(&self) -> bool {
        let is_turned_away =
            self.answer == Some(Answer::TurnedAway) && self.stay.queue == self.draft.queue;
        is_turned_away || self.stay.binding_verdict() == Some(Verdict::Reject)
    }
}

fn number_in(headers: &FieldTable, key: &str) -> Option<usize> {
    headers.inner().get(key).map(|value| match value {
        AMQPValue::LongLongInt(number) => *number as usize,
        _ => panic!("{key} is {value:?}"),
    })
}
