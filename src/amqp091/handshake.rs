//! From the protocol header to `connection.open-ok`.

use std::sync::Arc;
use std::time::Duration;

use amq_protocol::protocol::connection::{self, AMQPMethod};
use amq_protocol::types::{AMQPValue, FieldTable};

use super::method;
use crate::base::Refusal;
use crate::config::FRAME_SIZE_MIN;
use crate::front::{Client, Context, Judgement, Peer, Profile, RABBITMQ_VERSION, Seats};

/// What the broker is waiting for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    StartOk,
    TuneOk,
    Open,
}

#[derive(Debug)]
pub enum Progress {
    Next(Step),
    Judged(Judgement),
    Done(Seats),
}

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

pub fn start(profile: &Profile, cx: &Context) -> AMQPMethod {
    let text = |text: &str| AMQPValue::LongString(text.into());
    let (mut capabilities, mut server_properties) = (FieldTable::default(), FieldTable::default());
    for name in CAPABILITIES {
        capabilities.insert(name.into(), true.into());
    }
    for (key, value) in [
        ("capabilities", capabilities.into()),
        ("cluster_name", text(&cx.topology.cluster_name())),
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
        mechanisms: match profile.certified_user() {
            Some(_) => "PLAIN AMQPLAIN EXTERNAL ANONYMOUS".into(),
            None => "PLAIN AMQPLAIN ANONYMOUS".into(),
        },
        locales: "en_US".into(),
    })
}

pub fn tune(cx: &Context) -> AMQPMethod {
    let limits = &cx.config.limits;
    AMQPMethod::Tune(connection::Tune {
        channel_max: limits.channels as u16,
        frame_max: limits.frame_size as u32,
        heartbeat: cx.config.heartbeat.as_secs() as u16,
    })
}

impl Step {
    pub fn advance(
        self,
        method: AMQPMethod,
        peer: &mut Peer,
        cx: &Context,
    ) -> Result<Progress, Refusal> {
        let (profile, limits) = (Arc::make_mut(&mut peer.profile), &cx.config.limits);
        match (self, method) {
            (Self::StartOk, AMQPMethod::StartOk(start)) => {
                peer.client = describe(&start.client_properties);
                let properties = method::table(&start.client_properties, limits.table_depth).ok();
                profile.describe_client(properties.unwrap_or_default());
                profile.mechanism = start.mechanism.as_str().into();
                profile.log_in(start.response.as_bytes(), cx).map(Progress::Judged)
            }
            (Self::TuneOk, AMQPMethod::TuneOk(tune)) => {
                let (frame_max, channel_max) = (limits.frame_size as u32, limits.channels as u32);
                profile.frame_max =
                    agree("frame_max", tune.frame_max, FRAME_SIZE_MIN as u32, frame_max)?;
                profile.channel_max =
                    agree("channel_max", tune.channel_max.into(), 1, channel_max)? as u16;
                profile.heartbeat = Duration::from_secs(tune.heartbeat.into());
                peer.output.frame_max = profile.frame_max as usize;
                Ok(Progress::Next(Self::Open))
            }
            (Self::Open, AMQPMethod::Open(open)) => {
                let seats = peer.enter(open.virtual_host.as_str(), cx)?;
                peer.output.method(0, AMQPMethod::OpenOk(connection::OpenOk {}));
                Ok(Progress::Done(seats))
            }
            _ => Err(Refusal::InvalidCommand("unexpected method during the handshake")),
        }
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

/// A client that says 0 takes the broker's limit.
fn agree(what: &'static str, value: u32, min: u32, max: u32) -> Result<u32, Refusal> {
    match value {
        0 => Ok(max),
        _ if (min..=max).contains(&value) => Ok(value),
        _ => Err(Refusal::BadTuning { what, value, min, max }),
    }
}
