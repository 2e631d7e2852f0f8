//! What a queue's arguments ask of it.

use std::time::Duration;

use super::arguments::{Arguments, age};
use super::exchange_options::delayed_exchange_of;
use super::{QueueDeclaration, QueueSpec};
use crate::base::{Kind, Name, Refusal};
use crate::message::{Table, Value};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct QueueOptions {
    pub kind: QueueType,
    /// For a stream, the age at which messages are dropped.
    pub message_ttl: Option<Duration>,
    pub expires: Option<Duration>,
    pub dead_letter_exchange: Option<Name>,
    pub dead_letter_key: Option<Name>,
    pub max_length: Option<u64>,
    pub max_bytes: Option<u64>,
    /// How far a stream outgrows `max_bytes` before it is cut back.
    pub slack_bytes: u64,
    pub overflow: Overflow,
    pub max_priority: Option<u8>,
    pub single_active: bool,
    pub delivery_limit: Option<u32>,
    pub retry: Option<Retry>,
    pub deduplication: Option<Deduplication>,
    pub groups: bool,
    /// It is to live on the shard of the connection that declares it.
    pub client_local: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum QueueType {
    #[default]
    Classic,
    Quorum,
    Stream,
    /// Where a delayed exchange's messages wait. Its dead letters go to that exchange.
    WaitingRoom,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Overflow {
    #[default]
    DropHead,
    RejectPublish,
    RejectPublishDlx,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Retry {
    /// Whether `basic.reject` and a lost channel delay a message, and whether `basic.nack` does.
    pub when_failed: bool,
    pub when_returned: bool,
    pub min: Duration,
    pub max: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Deduplication {
    pub ttl: Duration,
    pub size: u64,
}

use QueueType::{Classic, Quorum, Stream};

const QUEUES: &[QueueType] = &[Classic, Quorum];

/// The arguments that cannot change once a queue exists, and the types that take each.
const KNOWN: &[(&str, &[QueueType])] = &[
    ("x-message-ttl", QUEUES),
    ("x-expires", QUEUES),
    ("x-dead-letter-exchange", QUEUES),
    ("x-dead-letter-routing-key", QUEUES),
    ("x-dead-letter-strategy", &[Quorum]),
    ("x-max-length", QUEUES),
    ("x-max-length-bytes", &[Classic, Quorum, Stream]),
    ("x-overflow", QUEUES),
    ("x-max-priority", QUEUES),
    ("x-single-active-consumer", QUEUES),
    ("x-delivery-limit", QUEUES),
    ("x-delayed-retry-type", QUEUES),
    ("x-delayed-retry-min", QUEUES),
    ("x-delayed-retry-max", QUEUES),
    ("x-message-deduplication", QUEUES),
    ("x-cache-ttl", QUEUES),
    ("x-cache-size", QUEUES),
    ("x-message-groups", QUEUES),
    ("x-queue-mode", &[Classic]),
    ("x-quorum-initial-group-size", &[Quorum]),
    ("x-initial-cluster-size", &[Stream]),
    ("x-max-age", &[Stream]),
    ("x-stream-max-segment-size-bytes", &[Stream]),
];

const TYPE: &str = "x-queue-type";
const QUORUM_DELIVERY_LIMIT: u32 = 20;
const DEDUPLICATION: Deduplication =
    Deduplication { ttl: Duration::from_mins(10), size: 1_000_000 };

impl QueueOptions {
    pub fn parse(name: &Name, table: Table<'_>) -> Result<Self, Refusal> {
        if let Some(exchange) = delayed_exchange_of(name) {
            let (kind, dead_letter_exchange) = (QueueType::WaitingRoom, Some(exchange.into()));
            return Ok(Self { kind, dead_letter_exchange, ..Self::default() });
        } else if table.0.is_empty() {
            return Ok(Self::default());
        }
        let arguments = Arguments { kind: Kind::Queue, name, table };
        let kinds = [("classic", Classic), ("quorum", Quorum), ("stream", Stream)];
        let kind = arguments.choice(TYPE, &kinds)?.unwrap_or_default();
        for (key, _) in KNOWN.iter().filter(|(_, types)| !types.contains(&kind)) {
            arguments.forbid(&[key], "this type of queue does not take it")?;
        }
        check_inert(arguments)?;
        let dead_letter_exchange = arguments.text("x-dead-letter-exchange")?;
        if dead_letter_exchange.is_none() {
            arguments
                .forbid(&["x-dead-letter-routing-key"], "there is no x-dead-letter-exchange")?;
        }
        let overflows = [
            ("drop-head", Overflow::DropHead),
            ("reject-publish", Overflow::RejectPublish),
            ("reject-publish-dlx", Overflow::RejectPublishDlx),
        ];
        let max_age = arguments.read("x-max-age", "an age such as 7D or 12h", age)?;
        Ok(Self {
            kind,
            message_ttl: arguments.millis("x-message-ttl", 0)?.or(max_age),
            expires: arguments.millis("x-expires", 1)?,
            dead_letter_exchange,
            dead_letter_key: arguments.text("x-dead-letter-routing-key")?,
            max_length: arguments.count("x-max-length", 0)?,
            max_bytes: arguments.count("x-max-length-bytes", 0)?,
            slack_bytes: arguments.count("x-stream-max-segment-size-bytes", 0)?.unwrap_or(0),
            overflow: arguments.choice("x-overflow", &overflows)?.unwrap_or_default(),
            max_priority: arguments.int("x-max-priority", 0..=255)?.map(|max| max as u8),
            single_active: arguments.flag("x-single-active-consumer")?,
            delivery_limit: match arguments.int("x-delivery-limit", i64::MIN..=i64::MAX)? {
                Some(limit) => limit.try_into().ok(),
                None => (kind == Quorum).then_some(QUORUM_DELIVERY_LIMIT),
            },
            retry: retry(arguments)?,
            deduplication: deduplication(arguments)?,
            groups: arguments.flag("x-message-groups")?,
            client_local: is_client_local(arguments)?,
        })
    }

    /// Whether a durable queue logs even transient messages, and delivers only what is synced.
    pub fn keeps_all(&self) -> bool {
        matches!(self.kind, Quorum | Stream) || self.deduplication.is_some()
    }
}

impl QueueSpec {
    /// The arguments were checked when the queue was declared.
    pub fn options(&self) -> QueueOptions {
        QueueOptions::parse(&self.name, self.arguments.table()).unwrap_or_default()
    }

    pub(super) fn check_same(&self, new: &QueueDeclaration) -> Result<(), Refusal> {
        let held = Arguments { kind: Kind::Queue, name: &new.name, table: self.arguments.table() };
        if self.owner.is_none() {
            held.same_flag("durable", self.durable, new.durable)?;
        }
        held.same_flag("auto_delete", self.auto_delete, new.auto_delete)?;
        let [current, received] = [held.table, new.arguments.table()]
            .map(|table| table.get(TYPE).or(Some(Value::Text(b"classic"))));
        held.same(TYPE, current, received)?;
        held.same_as(new.arguments.table(), KNOWN.iter().map(|(key, _)| *key))
    }
}

impl QueueDeclaration {
    pub(super) fn check(&self) -> Result<QueueOptions, Refusal> {
        let options = QueueOptions::parse(&self.name, self.arguments.table())?;
        let is_lasting =
            self.durable && !self.exclusive && !self.auto_delete && !self.name.is_empty();
        if options.kind == Classic || is_lasting {
            return Ok(options);
        }
        let arguments = Arguments { kind: Kind::Queue, name: &self.name, table: Table::default() };
        Err(arguments
            .invalid(TYPE, "it must be durable and named, and neither exclusive nor auto-delete"))
    }
}

/// Whatever these say, a queue here is lazy, has one replica and never loses a dead letter.
fn check_inert(arguments: Arguments<'_>) -> Result<(), Refusal> {
    arguments.choice("x-queue-mode", &[("default", ()), ("lazy", ())])?;
    arguments.choice("x-dead-letter-strategy", &[("at-most-once", ()), ("at-least-once", ())])?;
    arguments.count("x-quorum-initial-group-size", 1)?;
    arguments.count("x-initial-cluster-size", 1).map(drop)
}

fn is_client_local(arguments: Arguments<'_>) -> Result<bool, Refusal> {
    let spread = ["balanced", "random", "least-leaders", "min-masters"].map(|name| (name, false));
    let locators = [&[("client-local", true)], &spread[..]].concat();
    let leader = arguments.choice("x-queue-leader-locator", &locators)?;
    Ok(leader.or(arguments.choice("x-queue-master-locator", &locators)?).unwrap_or(false))
}

fn retry(arguments: Arguments<'_>) -> Result<Option<Retry>, Refusal> {
    const MIN: &str = "x-delayed-retry-min";
    const MAX: &str = "x-delayed-retry-max";
    let types = [
        ("disabled", (false, false)),
        ("all", (true, true)),
        ("failed", (true, false)),
        ("returned", (false, true)),
    ];
    let when = arguments.choice("x-delayed-retry-type", &types)?;
    let (min, max) = (arguments.millis(MIN, 1)?, arguments.millis(MAX, 1)?);
    match (when, min, max.or(min)) {
        (None, ..) => {
            arguments.forbid(&[MIN, MAX], "there is no x-delayed-retry-type").map(|()| None)
        }
        (Some((false, false)), ..) => Ok(None),
        (Some((when_failed, when_returned)), Some(min), Some(max)) if min <= max => {
            Ok(Some(Retry { when_failed, when_returned, min, max }))
        }
        (_, Some(_), _) => Err(arguments.invalid(MAX, "it is below x-delayed-retry-min")),
        (_, None, _) => Err(arguments.invalid(MIN, "x-delayed-retry-type needs it")),
    }
}

fn deduplication(arguments: Arguments<'_>) -> Result<Option<Deduplication>, Refusal> {
    const SWITCH: &str = "x-message-deduplication";
    if arguments.table.get(SWITCH).is_none() {
        arguments
            .forbid(&["x-cache-ttl", "x-cache-size"], "there is no x-message-deduplication")?;
    }
    let ttl = arguments.millis("x-cache-ttl", 1)?.unwrap_or(DEDUPLICATION.ttl);
    let size = arguments.count("x-cache-size", 1)?.unwrap_or(DEDUPLICATION.size);
    Ok(arguments.flag(SWITCH)?.then_some(Deduplication { ttl, size }))
}
