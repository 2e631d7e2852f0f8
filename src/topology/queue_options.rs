//! What a queue's arguments and policies ask of it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::arguments::{Arguments, age};
use super::exchange_options::{delayed_exchange_of, is_waiting_room};
use super::{QueueDeclaration, QueueSpec};
use crate::base::{Kind, Name, Refusal, Subject};
use crate::message::{SELECTOR, Table, TableBuf, Value};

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
    /// How long a delivery may stay unacked, in place of `limits.unacked_time`.
    pub consumer_timeout: Option<Duration>,
    /// Whether it is to live where the connection that declares it does, if a locator says.
    pub is_local: Option<bool>,
    /// How many replicas a quorum queue or a stream asks for.
    pub replicas: Option<u64>,
    /// It takes only the messages that this selects.
    pub selector: Option<Name>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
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

/// The arguments that a redeclaration must repeat, and the types that take each.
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
    (RETRY_TYPE, QUEUES),
    (RETRY_MIN, QUEUES),
    (RETRY_MAX, QUEUES),
    (DEDUPLICATES, QUEUES),
    ("x-cache-ttl", QUEUES),
    ("x-cache-size", QUEUES),
    ("x-message-groups", QUEUES),
    (SELECTOR, &[Classic, Quorum, Stream]),
    ("x-queue-mode", &[Classic]),
    ("x-quorum-initial-group-size", &[Quorum]),
    ("x-initial-cluster-size", &[Stream]),
    ("x-max-age", &[Stream]),
    ("x-stream-max-segment-size-bytes", &[Stream]),
];

pub const CONSUMER_TIMEOUT: &str = "x-consumer-timeout";
/// Gives a queue the priorities and groups that JMS expects. A redeclaration need not repeat it.
pub const JMS: &str = "x-jms";
const JMS_PRIORITY_MAX: u8 = 9;
const LOCATORS: [&str; 2] = ["x-queue-leader-locator", "x-queue-master-locator"];
const TYPES: [(&str, QueueType); 3] =
    [("classic", Classic), ("quorum", Quorum), ("stream", Stream)];
pub const QUEUE_TYPE: &str = "x-queue-type";
const RETRY_TYPE: &str = "x-delayed-retry-type";
const RETRY_MIN: &str = "x-delayed-retry-min";
const RETRY_MAX: &str = "x-delayed-retry-max";
const DEDUPLICATES: &str = "x-message-deduplication";
const QUORUM_DELIVERY_LIMIT: u32 = 20;
const DEDUPLICATION: Deduplication =
    Deduplication { ttl: Duration::from_mins(10), size: 1_000_000 };

impl QueueType {
    pub fn parse(name: &[u8]) -> Option<Self> {
        TYPES.iter().find(|(known, _)| known.as_bytes() == name).map(|(_, kind)| *kind)
    }

    pub fn name(self) -> &'static str {
        TYPES.iter().find(|(_, kind)| *kind == self).map_or("", |(name, _)| name)
    }

    fn takes(self, argument: &str) -> bool {
        KNOWN.iter().all(|(key, types)| *key != argument || types.contains(&self))
    }
}

impl QueueOptions {
    /// Refuses a bad value. An argument that needs another is passed over without it, since a
    /// policy may give the one to a queue that lacks the other.
    fn read(kind: QueueType, arguments: Arguments<'_>) -> Result<Self, Refusal> {
        check_inert(arguments)?;
        let overflows = [
            ("drop-head", Overflow::DropHead),
            ("reject-publish", Overflow::RejectPublish),
            ("reject-publish-dlx", Overflow::RejectPublishDlx),
        ];
        let max_age = arguments.read("x-max-age", "an age such as 7D or 12h", age)?;
        let is_for_jms = arguments.flag(JMS)? && kind != Stream;
        let max_priority = arguments.int("x-max-priority", 0..=255)?.map(|max| max as u8);
        Ok(Self {
            kind,
            message_ttl: arguments.millis("x-message-ttl", 0)?.or(max_age),
            expires: arguments.millis("x-expires", 1)?,
            dead_letter_exchange: arguments.text("x-dead-letter-exchange")?,
            dead_letter_key: arguments.text("x-dead-letter-routing-key")?,
            max_length: arguments.count("x-max-length", 0)?,
            max_bytes: arguments.count("x-max-length-bytes", 0)?,
            slack_bytes: arguments.count("x-stream-max-segment-size-bytes", 0)?.unwrap_or(0),
            overflow: arguments.choice("x-overflow", &overflows)?.unwrap_or_default(),
            max_priority: max_priority.or(is_for_jms.then_some(JMS_PRIORITY_MAX)),
            single_active: arguments.flag("x-single-active-consumer")?,
            delivery_limit: match arguments.int("x-delivery-limit", i64::MIN..=i64::MAX)? {
                Some(limit) => limit.try_into().ok(),
                None => (kind == Quorum).then_some(QUORUM_DELIVERY_LIMIT),
            },
            retry: retry(arguments)?,
            deduplication: deduplication(arguments)?,
            groups: arguments.flag("x-message-groups")? || is_for_jms,
            consumer_timeout: arguments.millis(CONSUMER_TIMEOUT, 1)?,
            is_local: is_client_local(arguments)?,
            replicas: (arguments.count("x-quorum-initial-group-size", 1)?)
                .or(arguments.count("x-initial-cluster-size", 1)?),
            selector: arguments.selector()?.map(|(text, _)| text.into()),
        })
    }

    /// Whether a durable queue logs even transient messages, and delivers only what is synced.
    pub fn keeps_all(&self) -> bool {
        matches!(self.kind, Quorum | Stream) || self.deduplication.is_some()
    }
}

impl QueueSpec {
    pub fn kind(&self) -> QueueType {
        let named = self.arguments.table().get(QUEUE_TYPE).and_then(Value::text);
        let kind = named.and_then(QueueType::parse).unwrap_or_default();
        if is_waiting_room(&self.name) { QueueType::WaitingRoom } else { kind }
    }

    /// Arguments and policies were checked when they were given.
    pub fn options(&self) -> QueueOptions {
        let kind = self.kind();
        let dead_letter_exchange = delayed_exchange_of(&self.name).map(Name::from);
        let plain = QueueOptions { kind, dead_letter_exchange, ..QueueOptions::default() };
        if self.arguments.0.is_empty() && self.policies.are_none() {
            return plain;
        }
        let merged = self.policies.over(self.arguments.table(), |key| kind.takes(key));
        let arguments = Arguments { of: &self.subject(), table: merged.table() };
        QueueOptions::read(kind, arguments).unwrap_or(plain)
    }

    pub(super) fn check_same(&self, new: &QueueDeclaration) -> Result<(), Refusal> {
        let held = Arguments { of: &self.subject(), table: self.arguments.table() };
        if self.owner.is_none() {
            held.same_flag("durable", self.durable, new.durable)?;
        }
        held.same_flag("auto_delete", self.auto_delete, new.auto_delete)?;
        let new = new.arguments.table();
        self.check_same_type(held, new.get(QUEUE_TYPE).unwrap_or(Value::Text(b"classic")))?;
        let same = |table| Arguments { table, ..held }.same_as(new, KNOWN.iter().map(|it| it.0));
        match &self.first_arguments {
            Some(first) if same(first.table()).is_ok() => Ok(()),
            _ => same(held.table),
        }
    }

    /// The queue as it is once an operator has replaced its arguments.
    pub(super) fn with_arguments(&self, mut arguments: TableBuf) -> Result<Self, Refusal> {
        let held = Arguments { of: &self.subject(), table: self.arguments.table() };
        match (arguments.table().get(QUEUE_TYPE), held.table.get(QUEUE_TYPE)) {
            (Some(kind), _) => self.check_same_type(held, kind)?,
            (None, kind) => kind.into_iter().for_each(|kind| arguments.push(QUEUE_TYPE, kind)),
        }
        check(Arguments { table: arguments.table(), ..held })?;
        let first_arguments = self.first_arguments.clone().or_else(|| Some(self.arguments.clone()));
        Ok(Self { arguments, first_arguments, ..self.clone() })
    }

    fn check_same_type(&self, held: Arguments<'_>, new: Value<'_>) -> Result<(), Refusal> {
        held.same(QUEUE_TYPE, Some(Value::Text(self.kind().name().as_bytes())), Some(new))
    }
}

impl QueueDeclaration {
    pub(super) fn check(&self, vhost: &Name) -> Result<(), Refusal> {
        let of = Subject::new(Kind::Queue, vhost, self.name.clone());
        let arguments = Arguments { of: &of, table: self.arguments.table() };
        if check(arguments)? == Classic || self.is_lasting() {
            return Ok(());
        }
        Err(arguments.invalid(
            QUEUE_TYPE,
            "it must be durable and named, and neither exclusive nor auto-delete",
        ))
    }

    /// Gives it its vhost's type of queue, if it names none and could be of any.
    pub(super) fn default_to(&mut self, kind: QueueType) {
        if kind != Classic && self.is_lasting() && self.arguments.table().get(QUEUE_TYPE).is_none()
        {
            self.arguments.push(QUEUE_TYPE, Value::Text(kind.name().as_bytes()));
        }
    }

    fn is_lasting(&self) -> bool {
        self.durable && !self.exclusive && !self.auto_delete && !self.is_generated
    }
}

pub(super) fn is_argument(key: &str) -> bool {
    KNOWN.iter().any(|(known, _)| *known == key)
        || key == CONSUMER_TIMEOUT
        || LOCATORS.contains(&key)
}

/// Checks a policy's definition, given as arguments.
pub(super) fn check_policy(table: Table<'_>) -> Result<(), Refusal> {
    let of = Subject::new(Kind::Queue, &Name::default(), "");
    let arguments = Arguments { of: &of, table };
    let checked = QueueOptions::read(Classic, arguments).and_then(|_| check_retry(arguments));
    checked.map_err(|refusal| match refusal {
        Refusal::InvalidArgument { argument, reason, .. } => {
            Refusal::Invalid(format!("{}: {reason}", &argument[2..]).replace(" x-", " "))
        }
        other => other,
    })
}

/// Checks a queue's own arguments, and returns its type.
fn check(arguments: Arguments<'_>) -> Result<QueueType, Refusal> {
    let kind = arguments.choice(QUEUE_TYPE, &TYPES)?.unwrap_or_default();
    for (key, _) in KNOWN.iter().filter(|(_, types)| !types.contains(&kind)) {
        arguments.forbid(&[key], "this type of queue does not take it")?;
    }
    QueueOptions::read(kind, arguments)?;
    check_retry(arguments)?;
    let needs: [(_, &[_]); 3] = [
        ("x-dead-letter-exchange", &["x-dead-letter-routing-key"]),
        (RETRY_TYPE, &[RETRY_MIN, RETRY_MAX]),
        (DEDUPLICATES, &["x-cache-ttl", "x-cache-size"]),
    ];
    for (needed, by) in needs.iter().filter(|(needed, _)| arguments.table.get(needed).is_none()) {
        arguments.forbid(by, &format!("there is no {needed}"))?;
    }
    Ok(kind)
}

/// Whatever these say, a queue here is lazy and never loses a dead letter.
fn check_inert(arguments: Arguments<'_>) -> Result<(), Refusal> {
    arguments.choice("x-queue-mode", &[("default", ()), ("lazy", ())])?;
    let strategies = [("at-most-once", ()), ("at-least-once", ())];
    arguments.choice("x-dead-letter-strategy", &strategies).map(drop)
}

fn is_client_local(arguments: Arguments<'_>) -> Result<Option<bool>, Refusal> {
    let spread = ["balanced", "random", "least-leaders", "min-masters"].map(|name| (name, false));
    let locators = [&[("client-local", true)], &spread[..]].concat();
    let [leader, master] = LOCATORS.map(|key| arguments.choice(key, &locators));
    Ok(leader?.or(master?))
}

fn retry(arguments: Arguments<'_>) -> Result<Option<Retry>, Refusal> {
    let types = [
        ("disabled", None),
        ("all", Some((true, true))),
        ("failed", Some((true, false))),
        ("returned", Some((false, true))),
    ];
    let when = arguments.choice(RETRY_TYPE, &types)?.flatten();
    let (min, max) = (arguments.millis(RETRY_MIN, 1)?, arguments.millis(RETRY_MAX, 1)?);
    Ok(when.zip(min).map(|((when_failed, when_returned), min)| Retry {
        when_failed,
        when_returned,
        min,
        max: max.unwrap_or(min),
    }))
}

fn check_retry(arguments: Arguments<'_>) -> Result<(), Refusal> {
    let is_on = arguments.table.get(RETRY_TYPE).is_some_and(|it| it != Value::Text(b"disabled"));
    match retry(arguments)? {
        None if is_on => Err(arguments.invalid(RETRY_MIN, "it is needed for x-delayed-retry-type")),
        Some(Retry { min, max, .. }) if max < min => {
            Err(arguments.invalid(RETRY_MAX, "it is below x-delayed-retry-min"))
        }
        _ => Ok(()),
    }
}

fn deduplication(arguments: Arguments<'_>) -> Result<Option<Deduplication>, Refusal> {
    let ttl = arguments.millis("x-cache-ttl", 1)?.unwrap_or(DEDUPLICATION.ttl);
    let size = arguments.count("x-cache-size", 1)?.unwrap_or(DEDUPLICATION.size);
    Ok(arguments.flag(DEDUPLICATES)?.then_some(Deduplication { ttl, size }))
}
