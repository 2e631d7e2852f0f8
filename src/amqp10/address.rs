//! Addresses: RabbitMQ's paths, and JMS's plain names.

use super::fault::{Fault, INVALID_FIELD};
use crate::base::Name;
use crate::message::amqp10::{QUEUES, escape, unescape};
use crate::topology::DEFAULT_EXCHANGE;

/// A queue is reached through the default exchange, under its name.
#[derive(Clone, Debug, PartialEq)]
pub struct Address {
    pub exchange: Name,
    pub key: Name,
    /// It was given as a plain name, so a queue is created on first use.
    pub is_plain: bool,
    /// JMS gave it. To publish to no subscriber is then a success, and to no queue an error.
    pub is_jms: bool,
}

/// What a JMS client says that a destination is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Destination {
    Queue,
    Topic,
    TemporaryQueue,
    TemporaryTopic,
}

pub const MANAGEMENT: &str = "/management";
const EXCHANGES: &str = "/exchanges/";
const TOPICS: &str = "amq.topic";

/// Whether AMQP 0-9-1 could name it too.
pub fn is_name(name: &str) -> bool {
    name.len() <= 255 && !name.contains(['\r', '\n', '\0'])
}

impl Destination {
    /// With their capabilities, in the order of their numbers in `x-opt-jms-dest`.
    pub const ALL: [(Self, &str); 4] = [
        (Self::Queue, "queue"),
        (Self::Topic, "topic"),
        (Self::TemporaryQueue, "temporary-queue"),
        (Self::TemporaryTopic, "temporary-topic"),
    ];

    pub fn is_topic(self) -> bool {
        matches!(self, Self::Topic | Self::TemporaryTopic)
    }
}

impl Address {
    pub fn parse(text: &str, kind: Option<Destination>) -> Result<Self, Fault> {
        let invalid = |reason| Fault::new(INVALID_FIELD, format!("address '{text}' {reason}"));
        let name = |name: &str| match is_name(name) {
            true => Ok(Name::from(name)),
            false => Err(invalid("has a name of more than 255 bytes, or with a line break")),
        };
        let segment = |segment: &str| match unescape(segment.as_bytes()) {
            Some(decoded) if !segment.contains('/') => name(&decoded),
            _ => Err(invalid("is not properly percent-encoded")),
        };
        let (mut is_plain, mut is_jms) = (false, kind.is_some());
        let (exchange, key) = if let Some(queue) = text.strip_prefix(QUEUES) {
            (Name::default(), segment(queue)?)
        } else if let Some(path) = text.strip_prefix(EXCHANGES) {
            let (exchange, key) = path.split_once('/').unwrap_or((path, ""));
            if exchange.is_empty() || exchange == DEFAULT_EXCHANGE {
                return Err(invalid("names the default exchange: use /queues/NAME"));
            }
            (segment(exchange)?, segment(key)?)
        } else if text.starts_with('/') {
            return Err(invalid("is not /queues/NAME, /exchanges/NAME/KEY or a plain name"));
        } else {
            let (is_topic, plain) = match text.split_once("://") {
                Some((scheme @ ("queue" | "topic"), plain)) => (scheme == "topic", plain),
                _ => (kind.is_some_and(Destination::is_topic), text),
            };
            is_plain = kind != Some(Destination::TemporaryQueue);
            is_jms |= is_topic;
            (if is_topic { TOPICS.into() } else { Name::default() }, name(plain)?)
        };
        match exchange.is_empty() && key.is_empty() {
            true => Err(invalid("names no queue")),
            false => Ok(Self { exchange, key, is_plain, is_jms }),
        }
    }

    pub fn of_queue(name: &str) -> String {
        format!("{QUEUES}{}", escape(name))
    }

    pub fn of_exchange(name: &str) -> String {
        format!("{EXCHANGES}{}", escape(name))
    }

    pub fn queue(&self) -> Option<&Name> {
        self.exchange.is_empty().then_some(&self.key)
    }

    /// ActiveMQ writes the wildcard for the rest of a topic's name as `>`.
    pub fn binding_key(&self) -> Name {
        match self.key.strip_suffix('>') {
            Some(start) if self.is_plain && (start.is_empty() || start.ends_with('.')) => {
                format!("{start}#").as_str().into()
            }
            _ => self.key.clone(),
        }
    }
}
