//! A shovel's definition, in a parameter or in the configuration file.

use serde::Deserialize;
use serde_json::Value as Json;

use super::Uri;
use super::client::{Request, Shape};
use super::fields::{self, AckMode, Arguments, Delay, Prefetch, Short, Uris};
use crate::base::Name;
use crate::message::Properties;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub struct Shovel {
    #[serde(default)]
    pub(super) ack_mode: AckMode,
    #[serde(default)]
    pub(super) reconnect_delay: Delay,

    src_protocol: Option<Protocol>,
    pub(super) src_uri: Uris,
    src_queue: Option<Short>,
    #[serde(default)]
    src_queue_args: Arguments,
    #[serde(default)]
    src_predeclared: bool,
    src_exchange: Option<Short>,
    src_exchange_key: Option<Short>,
    #[serde(default)]
    src_declarations: Vec<Declaration>,
    #[serde(default)]
    pub(super) src_prefetch_count: Prefetch,
    #[serde(default)]
    pub(super) src_consumer_name: Short,
    #[serde(default)]
    pub(super) src_consumer_args: Arguments,
    #[serde(default)]
    pub(super) src_delete_after: Quota,
    /// As `src-delete-after`, but the shovel stays, with its count.
    #[serde(default)]
    src_stop_after: Quota,

    dest_protocol: Option<Protocol>,
    pub(super) dest_uri: Uris,
    pub(super) dest_queue: Option<Short>,
    #[serde(default)]
    dest_queue_args: Arguments,
    #[serde(default)]
    dest_predeclared: bool,
    #[serde(default)]
    pub(super) dest_keep_route: bool,
    pub(super) dest_exchange: Option<Short>,
    pub(super) dest_exchange_key: Option<Short>,
    #[serde(default)]
    dest_declarations: Vec<Declaration>,
    #[serde(default)]
    pub(super) dest_publish_properties: Overrides,
    #[serde(default)]
    pub(super) dest_add_forward_headers: bool,
    #[serde(default)]
    pub(super) dest_add_timestamp_header: bool,
}

/// How many messages a shovel moves before it ends.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(try_from = "Json")]
pub(super) enum Quota {
    #[default]
    Never,
    QueueLength,
    Count(u64),
}

/// Encoded properties, which take the place of a message's own.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(try_from = "Arguments")]
pub(super) struct Overrides(pub Option<Vec<u8>>);

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Protocol {
    Amqp091,
    Local,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
enum Declaration {
    #[serde(rename = "exchange.declare")]
    Exchange {
        exchange: Short,
        #[serde(rename = "type")]
        kind: Option<Short>,
        #[serde(default)]
        durable: bool,
        #[serde(default)]
        auto_delete: bool,
        #[serde(default)]
        internal: bool,
        #[serde(default)]
        arguments: Arguments,
    },
    #[serde(rename = "queue.declare")]
    Queue {
        #[serde(default)]
        queue: Short,
        #[serde(default)]
        durable: bool,
        #[serde(default)]
        exclusive: bool,
        #[serde(default)]
        auto_delete: bool,
        #[serde(default)]
        arguments: Arguments,
    },
    #[serde(rename = "queue.bind")]
    BindQueue {
        #[serde(default)]
        queue: Short,
        exchange: Short,
        #[serde(default)]
        routing_key: Short,
        #[serde(default)]
        arguments: Arguments,
    },
    #[serde(rename = "exchange.bind")]
    BindExchange {
        destination: Short,
        source: Short,
        #[serde(default)]
        routing_key: Short,
        #[serde(default)]
        arguments: Arguments,
    },
}

/// Fields that RabbitMQ also takes without their prefix.
const ONCE_UNPREFIXED: [(&str, &str); 5] = [
    ("src-", "prefetch-count"),
    ("src-", "delete-after"),
    ("dest-", "publish-properties"),
    ("dest-", "add-forward-headers"),
    ("dest-", "add-timestamp-header"),
];

impl Shovel {
    pub fn read(value: Json) -> Result<Self, String> {
        let mut given = fields::object(value)?;
        for (prefix, key) in ONCE_UNPREFIXED {
            if let Some(value) = given.remove(key) {
                given.entry(format!("{prefix}{key}")).or_insert(value);
            }
        }
        let shovel: Self = fields::read(given)?;
        shovel.fault().map_or(Ok(shovel), |fault| Err(fault.into()))
    }

    /// The queues, exchanges and keys that it names, by their fields.
    pub fn ends(&self) -> impl Iterator<Item = (&'static str, &Name)> {
        let fields = [
            ("src-queue", &self.src_queue),
            ("src-exchange", &self.src_exchange),
            ("src-exchange-key", &self.src_exchange_key),
            ("dest-queue", &self.dest_queue),
            ("dest-exchange", &self.dest_exchange),
            ("dest-exchange-key", &self.dest_exchange_key),
        ];
        fields.into_iter().filter_map(|(field, name)| Some((field, &name.as_ref()?.0)))
    }

    pub(super) fn quota(&self) -> Quota {
        if self.src_stop_after == Quota::Never {
            self.src_delete_after
        } else {
            self.src_stop_after
        }
    }

    /// An empty name stands for the queue that was declared last.
    fn queue(&self) -> &str {
        self.src_queue.as_ref().map_or("", |queue| &queue.0)
    }

    /// The queue to consume from is the last that this declares.
    pub(super) fn source_setup(&self) -> Vec<Request> {
        let mut setup: Vec<_> = self.src_declarations.iter().map(Declaration::request).collect();
        if let Some(Short(exchange)) = &self.src_exchange {
            let key = self.src_exchange_key.clone().unwrap_or_default();
            setup.push(Request::declare_queue("", Shape { is_private: true, ..Shape::default() }));
            setup.push(Request::bind_queue("", exchange, &key.0, Default::default()));
        } else if !self.queue().is_empty() {
            setup.push(ensure(self.queue(), self.src_predeclared, &self.src_queue_args));
        }
        setup
    }

    pub(super) fn target_setup(&self) -> Vec<Request> {
        let queue = self.dest_queue.as_ref();
        let queue = queue.map(|it| ensure(&it.0, self.dest_predeclared, &self.dest_queue_args));
        self.dest_declarations.iter().map(Declaration::request).chain(queue).collect()
    }

    fn fault(&self) -> Option<&'static str> {
        let is_blank = |name: &Option<Short>| name.as_ref().is_some_and(|it| it.0.is_empty());
        let is_misplaced = |protocol, uris: &Uris| {
            protocol == Some(Protocol::Local) && uris.0.iter().any(|uri| uri.server.is_some())
        };
        let is_as_broker =
            |uri: &Uri| uri.server.is_none() && uri.user.is_none() && uri.password.is_none();
        let faults = [
            (
                self.src_queue.is_some() == self.src_exchange.is_some(),
                "give either src-queue or src-exchange",
            ),
            (
                self.dest_queue.is_some() && self.dest_exchange.is_some(),
                "give dest-queue or dest-exchange, not both",
            ),
            (is_blank(&self.src_queue) && self.src_declarations.is_empty(), "src-queue is empty"),
            (is_blank(&self.dest_queue), "dest-queue is empty"),
            (
                self.src_delete_after != Quota::Never && self.src_stop_after != Quota::Never,
                "give src-delete-after or src-stop-after, not both",
            ),
            (
                self.ack_mode == AckMode::NoAck && self.quota() != Quota::Never,
                "src-delete-after and src-stop-after would lose messages with ack-mode no-ack",
            ),
            (
                self.dest_keep_route
                    && !(self.dest_queue.is_some() && self.dest_uri.0.iter().all(is_as_broker)),
                "dest-keep-route needs dest-queue, and a dest-uri with no host or user",
            ),
            (is_misplaced(self.src_protocol, &self.src_uri), "a local src-uri has no host"),
            (is_misplaced(self.dest_protocol, &self.dest_uri), "a local dest-uri has no host"),
        ];
        faults.into_iter().find_map(|(is_there, fault)| is_there.then_some(fault))
    }
}

/// A queue that exists is left as it is.
fn ensure(queue: &str, is_predeclared: bool, arguments: &Arguments) -> Request {
    let shape = Shape { durable: true, arguments: arguments.0.table(), ..Shape::default() };
    match is_predeclared {
        true => Request::find_queue(queue),
        false => Request::find_queue(queue).if_missing([Request::declare_queue(queue, shape)]),
    }
}

impl Declaration {
    fn request(&self) -> Request {
        match *self {
            Self::Exchange {
                ref exchange,
                ref kind,
                durable,
                auto_delete,
                internal,
                ref arguments,
            } => {
                let shape = Shape {
                    durable,
                    auto_delete,
                    is_private: internal,
                    arguments: arguments.0.table(),
                };
                Request::declare_exchange(
                    &exchange.0,
                    kind.as_ref().map_or("direct", |it| &it.0),
                    shape,
                )
            }
            Self::Queue { ref queue, durable, exclusive, auto_delete, ref arguments } => {
                let shape = Shape {
                    durable,
                    auto_delete,
                    is_private: exclusive,
                    arguments: arguments.0.table(),
                };
                Request::declare_queue(&queue.0, shape)
            }
            Self::BindQueue { ref queue, ref exchange, ref routing_key, ref arguments } => {
                Request::bind_queue(&queue.0, &exchange.0, &routing_key.0, arguments.0.table())
            }
            Self::BindExchange { ref destination, ref source, ref routing_key, ref arguments } => {
                let route = (&*destination.0, &*source.0, &*routing_key.0);
                Request::bind_exchange(true, route, arguments.0.table(), false)
            }
        }
    }
}

impl TryFrom<Json> for Quota {
    type Error = &'static str;

    fn try_from(value: Json) -> Result<Self, Self::Error> {
        match value.as_str() {
            Some("never") => Ok(Self::Never),
            Some("queue-length") => Ok(Self::QueueLength),
            _ => value.as_u64().map(Self::Count).ok_or("expected never, queue-length or a count"),
        }
    }
}

impl TryFrom<Arguments> for Overrides {
    type Error = String;

    fn try_from(Arguments(named): Arguments) -> Result<Self, String> {
        let encoded = Properties::encode_named(named.table());
        let encoded =
            encoded.map_err(|name| format!("{name} has a value that does not suit it"))?;
        let known = Properties::parse(&encoded).unwrap_or_default();
        let is_settable =
            |key: &[u8]| known.named().any(|(name, _)| name.as_bytes() == key && name != "headers");
        if let Some((key, _)) = named.table().iter().find(|(key, _)| !is_settable(key)) {
            return Err(format!("{} is no property that can be set", String::from_utf8_lossy(key)));
        } else if known.expiration().is_some() && known.ttl().is_none() {
            return Err("expiration must be a number of milliseconds, as a string".into());
        }
        Ok(Self((!named.0.is_empty()).then_some(encoded)))
    }
}
