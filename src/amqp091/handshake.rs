//! From the protocol header to `connection.open-ok`.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use amq_protocol::protocol::connection::{self, AMQPMethod};
use amq_protocol::types::{AMQPValue, FieldTable};

use super::Context;
use super::link::{Client, Link};
use crate::base::Refusal;
use crate::config::FRAME_SIZE_MIN;
use crate::message::Table;

/// What the broker is waiting for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    StartOk,
    TuneOk,
    Open(Tuning),
}

#[derive(Debug)]
pub enum Progress {
    Next(Step),
    Done(Tuning, Seat),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tuning {
    pub channel_max: u16,
    pub heartbeat: Duration,
}

/// A place within `limits.connections`, held until it is dropped.
#[derive(Debug)]
pub struct Seat(Arc<AtomicUsize>);

/// The RabbitMQ whose behaviour is offered. Clients parse it and change what they declare.
const RABBITMQ_VERSION: &str = "4.2.0";
const CAPABILITIES: [&str; 9] = [
    "authentication_failure_close",
    "basic.nack",
    "connection.blocked",
    "consumer_cancel_notify",
    "consumer_priorities",
    "direct_reply_to",
    "exchange_exchange_bindings",
    "per_consumer_qos",
    "publisher_confirms",
];
const GUEST: &str = "guest";

pub fn start() -> AMQPMethod {
    let text = |text: &str| AMQPValue::LongString(text.into());
    let (mut capabilities, mut server_properties) = (FieldTable::default(), FieldTable::default());
    for name in CAPABILITIES {
        capabilities.insert(name.into(), true.into());
    }
    for (key, value) in [
        ("capabilities", capabilities.into()),
        ("product", text("Leveret")),
        ("version", text(RABBITMQ_VERSION)),
        ("leveret_version", text(env!("CARGO_PKG_VERSION"))),
        ("platform", text("Rust")),
    ] {
        server_properties.insert(key.into(), value);
    }
    AMQPMethod::Start(connection::Start {
        version_major: 0,
        version_minor: 9,
        server_properties,
        mechanisms: "PLAIN AMQPLAIN".into(),
        locales: "en_US".into(),
    })
}

impl Step {
    pub fn advance(
        self,
        method: AMQPMethod,
        is_loopback: bool,
        link: &mut Link,
        cx: &Context,
    ) -> Result<Progress, Refusal> {
        let limits = &cx.config.limits;
        let (channel_max, frame_max) = (limits.channels as u16, limits.frame_size as u32);
        match (self, method) {
            (Self::StartOk, AMQPMethod::StartOk(start)) => {
                link.client = describe(&start.client_properties);
                let credentials = credentials(start.mechanism.as_str(), start.response.as_bytes());
                if credentials != Some((GUEST.as_bytes(), GUEST.as_bytes())) || !is_loopback {
                    return Err(Refusal::LoginRefused(start.mechanism.to_string()));
                }
                link.user = GUEST.into();
                let heartbeat = cx.config.heartbeat.as_secs() as u16;
                let tune = connection::Tune { channel_max, frame_max, heartbeat };
                link.output.method(0, AMQPMethod::Tune(tune));
                Ok(Progress::Next(Self::TuneOk))
            }
            (Self::TuneOk, AMQPMethod::TuneOk(tune)) => {
                let frame_max =
                    agree("frame_max", tune.frame_max, FRAME_SIZE_MIN as u32, frame_max)?;
                let channels =
                    agree("channel_max", tune.channel_max.into(), 1, channel_max.into())?;
                link.output.frame_max = frame_max as usize;
                let heartbeat = Duration::from_secs(tune.heartbeat.into());
                Ok(Progress::Next(Self::Open(Tuning { channel_max: channels as u16, heartbeat })))
            }
            (Self::Open(tuning), AMQPMethod::Open(open)) => {
                if open.virtual_host.as_str() != "/" {
                    return Err(Refusal::UnknownVhost(open.virtual_host.to_string()));
                }
                let seat = Seat::take(&cx.seats_taken, limits.connections.unwrap_or(usize::MAX))?;
                link.output.method(0, AMQPMethod::OpenOk(connection::OpenOk {}));
                Ok(Progress::Done(tuning, seat))
            }
            _ => Err(Refusal::InvalidCommand("unexpected method during the handshake")),
        }
    }
}

impl Seat {
    fn take(taken: &Arc<AtomicUsize>, limit: usize) -> Result<Self, Refusal> {
        let seated = taken.fetch_update(Relaxed, Relaxed, |n| (n < limit).then_some(n + 1));
        let full = |_| Refusal::LimitReached { what: "connection", limit };
        seated.map(|_| Self(taken.clone())).map_err(full)
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

fn describe(properties: &FieldTable) -> Client {
    let capabilities = properties.inner().get("capabilities").and_then(AMQPValue::as_field_table);
    let can = |name| capabilities.and_then(|table| table.inner().get(name)) == Some(&true.into());
    let product = properties.inner().get("product").and_then(AMQPValue::as_long_string);
    Client {
        hears_cancel: can("consumer_cancel_notify"),
        hears_blocked: can("connection.blocked"),
        hears_refused_login: can("authentication_failure_close"),
        changes_running_prefetch: product.is_some_and(|name| name.as_bytes() == b"py-amqp"),
    }
}

/// The user and the password.
fn credentials<'a>(mechanism: &str, response: &'a [u8]) -> Option<(&'a [u8], &'a [u8])> {
    match mechanism {
        "PLAIN" => {
            let mut fields = response.splitn(3, |byte| *byte == 0);
            let (acting_as, user) = (fields.next()?, fields.next()?);
            (acting_as.is_empty() || acting_as == user).then_some((user, fields.next()?))
        }
        "AMQPLAIN" => {
            let fields = Table(response);
            Some((fields.get("LOGIN")?.text()?, fields.get("PASSWORD")?.text()?))
        }
        _ => None,
    }
}

/// A client that says 0 takes the broker's limit.
fn agree(what: &'static str, value: u32, min: u32, max: u32) -> Result<u32, Refusal> {
    match value {
        0 => Ok(max),
        _ if (min..=max).contains(&value) => Ok(value),
        _ => Err(Refusal::BadTuning { what, value, min, max }),
    }
}
