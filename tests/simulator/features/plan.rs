//! Which features each queue has, and what a message asks of them.

use std::iter;
use std::time::Duration;

use amq_protocol::protocol::BasicProperties;
use amq_protocol::types::{AMQPValue, FieldTable};

use crate::dice::Dice;
use crate::model::MessageId;
use crate::plan::QueueId;
use crate::world::Wire;

/// Work queues, then the morgue, then a stream. Dead letters only go further down the list.
#[derive(Debug)]
pub struct Plan {
    queues: Vec<QueuePlan>,
    /// With bodies of one size, a count of messages says how many bytes a queue holds.
    pub body_size_min: usize,
    /// One message in this many is transient, has a TTL of its own, or is delayed.
    transient_odds: usize,
    ttl_odds: usize,
    delay_odds: usize,
}

/// Every queue is durable.
#[derive(Clone, Copy, Debug, Default)]
pub struct QueuePlan {
    pub kind: Kind,
    pub max_priority: Option<usize>,
    pub ttl: Option<Duration>,
    pub dead_letters_to: Option<QueueId>,
    pub max_length: Option<usize>,
    pub max_bytes: Option<usize>,
    pub overflow: Overflow,
    pub delivery_limit: Option<usize>,
    pub retry: Option<Retry>,
    pub deduplicates: bool,
    pub has_groups: bool,
    pub has_single_active: bool,
    /// It is purged, and has consumers with automatic acks.
    pub is_leaky: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Kind {
    #[default]
    Classic,
    Quorum,
    Stream,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Overflow {
    #[default]
    DropHead,
    Reject,
    RejectToDeadLetters,
}

#[derive(Clone, Copy, Debug)]
pub struct Retry {
    pub when_failed: bool,
    pub when_returned: bool,
    pub min: Duration,
    pub max: Duration,
}

/// A message as it is published. Its id is its deduplication key too.
#[derive(Clone, Copy, Debug)]
pub struct Draft {
    pub queue: QueueId,
    pub size: usize,
    pub persistent: bool,
    pub priority: u8,
    pub group: Option<usize>,
    pub ttl: Option<Duration>,
    pub delay: Option<Duration>,
}

pub const DELAYED_EXCHANGE: &str = "later";
/// No byte limit is lower, since a letter that can never fit would wait for ever.
const BODY_SIZE_MAX: usize = 1000;
/// Longer than any story, so no key is forgotten.
const KEY_TTL: Duration = Duration::from_hours(1000);

impl Plan {
    pub fn new(dice: &mut Dice) -> Self {
        let morgue = dice.within(1..=3);
        let mut queues: Vec<_> = (0..morgue).map(|at| QueuePlan::new(at, morgue, dice)).collect();
        queues.push(QueuePlan {
            kind: dice.pick(&[Kind::Classic, Kind::Quorum]),
            max_length: dice.one_in(3).then(|| dice.scale(20)),
            overflow: Overflow::Reject,
            ..QueuePlan::default()
        });
        if dice.one_in(2) {
            let max_bytes = dice.one_in(4).then(|| BODY_SIZE_MAX * dice.scale(50));
            queues.push(QueuePlan { kind: Kind::Stream, max_bytes, ..QueuePlan::default() });
        }
        Self {
            queues,
            body_size_min: dice.pick(&[20, BODY_SIZE_MAX]),
            transient_odds: dice.pick(&[3, 1000]),
            ttl_odds: dice.pick(&[2, 8, 1000]),
            delay_odds: dice.pick(&[3, 10, 1000]),
        }
    }

    pub fn queue_ids(&self) -> impl Iterator<Item = QueueId> + use<> {
        (0..self.queues.len()).map(QueueId)
    }

    pub fn any_queue(&self, dice: &mut Dice) -> QueueId {
        QueueId(dice.within(..self.queues.len()).min(dice.within(..=self.queues.len())))
    }

    pub fn queue(&self, queue: QueueId) -> &QueuePlan {
        &self.queues[queue.0]
    }

    /// The queue, and those that its dead letters can pass through.
    pub fn chain(&self, from: QueueId) -> impl Iterator<Item = QueueId> {
        iter::successors(Some(from), |queue| self.queue(*queue).dead_letters_to)
    }

    pub fn draft(&self, queue: QueueId, dice: &mut Dice) -> Draft {
        Draft {
            queue,
            size: dice.within(self.body_size_min..=BODY_SIZE_MAX),
            persistent: !dice.one_in(self.transient_odds),
            priority: dice.pick(&[0, 0, 1, 9]),
            group: (!dice.one_in(5)).then(|| dice.scale(6)),
            ttl: dice.one_in(self.ttl_odds).then(|| any_ttl(dice)),
            delay: dice.one_in(self.delay_odds).then(|| millis(dice.scale(4000))),
        }
    }

    /// Whether a restart must keep the message, wherever it has got to.
    pub fn is_lasting(&self, draft: &Draft) -> bool {
        let is_kept = self.chain(draft.queue).all(|queue| self.queue(queue).keeps_all());
        draft.persistent || (draft.delay.is_none() && is_kept)
    }

    /// A message loses its own TTL when it dies.
    pub fn ttl(&self, draft: &Draft, queue: QueueId) -> Option<Duration> {
        let own = draft.ttl.filter(|_| queue == draft.queue);
        own.into_iter().chain(self.queue(queue).ttl).min()
    }
}

impl QueuePlan {
    fn new(at: usize, morgue: usize, dice: &mut Dice) -> Self {
        use Overflow::{DropHead, Reject, RejectToDeadLetters};
        let overflow = dice.pick(&[DropHead, DropHead, Reject, RejectToDeadLetters]);
        let length_min = usize::from(overflow != DropHead);
        Self {
            kind: dice.pick(&[Kind::Classic, Kind::Quorum]),
            max_priority: dice.one_in(3).then(|| dice.within(..4)),
            ttl: dice.one_in(3).then(|| any_ttl(dice)),
            dead_letters_to: (!dice.one_in(8)).then(|| QueueId(dice.within(at + 1..=morgue))),
            max_length: dice.one_in(3).then(|| dice.scale(60) - 1 + length_min),
            max_bytes: dice.one_in(4).then(|| BODY_SIZE_MAX * dice.scale(40)),
            overflow,
            delivery_limit: dice.one_in(2).then(|| dice.within(..4)),
            retry: dice.one_in(2).then(|| Retry::new(dice)),
            deduplicates: dice.one_in(3),
            has_groups: dice.one_in(2),
            has_single_active: dice.one_in(4),
            is_leaky: dice.one_in(4),
        }
    }

    /// Whether it logs transient messages too, and delivers only what is synced.
    pub fn keeps_all(&self) -> bool {
        self.kind != Kind::Classic || self.deduplicates
    }

    pub fn is_limited(&self) -> bool {
        self.max_length.is_some() || self.max_bytes.is_some()
    }

    pub fn refuses(&self) -> bool {
        self.is_limited() && self.overflow != Overflow::DropHead
    }

    pub fn arguments(&self) -> FieldTable {
        let mut table = FieldTable::default();
        let mut set = |key: &str, value: Option<AMQPValue>| {
            value.into_iter().for_each(|value| _ = table.insert(key.into(), value));
        };
        let kind = match self.kind {
            Kind::Classic => "classic",
            Kind::Quorum => "quorum",
            Kind::Stream => "stream",
        };
        let overflow = match self.overflow {
            Overflow::DropHead => None,
            Overflow::Reject => Some("reject-publish"),
            Overflow::RejectToDeadLetters => Some("reject-publish-dlx"),
        };
        let no_limit = (self.kind == Kind::Quorum).then_some(AMQPValue::LongLongInt(-1));
        set("x-queue-type", Some(text(kind)));
        set("x-max-priority", self.max_priority.map(number));
        set("x-message-ttl", self.ttl.map(span));
        set("x-dead-letter-exchange", self.dead_letters_to.map(|_| text("")));
        set("x-dead-letter-routing-key", self.dead_letters_to.map(|queue| text(&queue.name())));
        set("x-max-length", self.max_length.map(number));
        set("x-max-length-bytes", self.max_bytes.map(number));
        set("x-overflow", overflow.map(text));
        set("x-delivery-limit", self.delivery_limit.map(number).or(no_limit));
        set("x-delayed-retry-type", self.retry.map(|retry| text(retry.name())));
        set("x-delayed-retry-min", self.retry.map(|retry| span(retry.min)));
        set("x-delayed-retry-max", self.retry.map(|retry| span(retry.max)));
        set("x-message-deduplication", self.deduplicates.then_some(true.into()));
        set("x-cache-ttl", self.deduplicates.then_some(span(KEY_TTL)));
        set("x-message-groups", self.has_groups.then_some(true.into()));
        set("x-single-active-consumer", self.has_single_active.then_some(true.into()));
        table
    }
}

impl Retry {
    fn new(dice: &mut Dice) -> Self {
        let (when_failed, when_returned) = dice.pick(&[(true, true), (true, false), (false, true)]);
        let min = millis(dice.pick(&[1, 30, 500, 20_000]));
        Self { when_failed, when_returned, min, max: min * dice.pick(&[1, 3]) }
    }

    fn name(self) -> &'static str {
        match (self.when_failed, self.when_returned) {
            (true, true) => "all",
            (true, false) => "failed",
            (false, _) => "returned",
        }
    }
}

impl Draft {
    pub fn publish(&self, id: MessageId, wire: &mut Wire) {
        let mut headers = FieldTable::default();
        self.group.inspect(|group| _ = headers.insert("x-group-id".into(), number(*group)));
        self.delay.inspect(|delay| _ = headers.insert("x-delay".into(), span(*delay)));
        let mut properties = BasicProperties::default()
            .with_delivery_mode(1 + u8::from(self.persistent))
            .with_priority(self.priority)
            .with_message_id(id.0.to_string().into())
            .with_headers(headers);
        if let Some(ttl) = self.ttl {
            properties = properties.with_expiration(ttl.as_millis().to_string().into());
        }
        let exchange = if self.delay.is_some() { DELAYED_EXCHANGE } else { "" };
        wire.publish_with((exchange, &self.queue.name()), id, self.size, &properties);
    }
}

pub fn text(text: &str) -> AMQPValue {
    AMQPValue::LongString(text.into())
}

pub fn number(number: usize) -> AMQPValue {
    AMQPValue::LongLongInt(number as i64)
}

fn span(span: Duration) -> AMQPValue {
    number(span.as_millis() as usize)
}

fn millis(count: usize) -> Duration {
    Duration::from_millis(count as u64)
}

fn any_ttl(dice: &mut Dice) -> Duration {
    millis(dice.pick(&[0, 5, 50, 300, 2000, 30_000]))
}
