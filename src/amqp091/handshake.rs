//! From the protocol header to `connection.open-ok`.

use std::sync::Arc;
use std::time::Duration;

use amq_protocol::protocol::connection::{self, AMQPMethod};
use amq_protocol::types::{AMQPValue, FieldTable};

use super::link::{Client, Link};
use super::{Context, Profile, method};
use crate::base::{Name, Refusal, Seat};
use crate::config::FRAME_SIZE_MIN;
use crate::message::Table;
use crate::topology::{GUEST, Limit, Proof};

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
    /// The client is to hear the verdict after the delay.
    Judged {
        is_admitted: bool,
        delay: Duration,
    },
    Done(Seats),
}

/// Its places within the limits on connections: the broker's, its vhost's and its user's.
pub type Seats = [Seat; 3];

/// The RabbitMQ whose behaviour is offered. Clients parse it and change what they declare.
pub const RABBITMQ_VERSION: &str = "4.2.0";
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
/// Each connection keeps what its client said of itself, for operators to see.
const CLIENT_PROPERTIES_MAX: usize = 16 << 10;

pub fn start(profile: &Profile) -> AMQPMethod {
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
        mechanisms: match certified_user(profile) {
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
        link: &mut Link,
        cx: &Context,
    ) -> Result<Progress, Refusal> {
        let (profile, limits) = (Arc::make_mut(&mut link.profile), &cx.config.limits);
        match (self, method) {
            (Self::StartOk, AMQPMethod::StartOk(start)) => {
                link.client = describe(&start.client_properties);
                let properties = method::table(&start.client_properties, limits.table_depth).ok();
                let properties = properties.filter(|table| table.0.len() <= CLIENT_PROPERTIES_MAX);
                profile.client_properties = properties.unwrap_or_default();
                profile.mechanism = start.mechanism.as_str().into();
                log_in(profile, start.response.as_bytes(), cx)
            }
            (Self::TuneOk, AMQPMethod::TuneOk(tune)) => {
                let (frame_max, channel_max) = (limits.frame_size as u32, limits.channels as u32);
                profile.frame_max =
                    agree("frame_max", tune.frame_max, FRAME_SIZE_MIN as u32, frame_max)?;
                profile.channel_max =
                    agree("channel_max", tune.channel_max.into(), 1, channel_max)? as u16;
                profile.heartbeat = Duration::from_secs(tune.heartbeat.into());
                link.output.frame_max = profile.frame_max as usize;
                Ok(Progress::Next(Self::Open))
            }
            (Self::Open, AMQPMethod::Open(open)) => {
                link.vhost = cx.topology.vhost_key(open.virtual_host.as_str())?;
                profile.vhost = cx.topology[link.vhost].name.clone();
                let seats = take_seats(link, cx)?;
                link.review(&cx.topology);
                link.output.method(0, AMQPMethod::OpenOk(connection::OpenOk {}));
                Ok(Progress::Done(seats))
            }
            _ => Err(Refusal::InvalidCommand("unexpected method during the handshake")),
        }
    }
}

fn log_in(profile: &mut Profile, response: &[u8], cx: &Context) -> Result<Progress, Refusal> {
    let claim = match &*profile.mechanism {
        "EXTERNAL" => certified_user(profile).map(|user| (user.clone(), Proof::Certificate)),
        other => credentials(other, response).map(|(user, it)| (user.into(), Proof::Password(it))),
    };
    let (user, proof) = claim.ok_or_else(|| Refusal::LoginRefused(profile.mechanism.clone()))?;
    let peer = profile.ends.peer.ip().to_canonical();
    let login =
        cx.door.logins.check(&cx.topology, (&user, proof), (peer, peer.is_loopback()), cx.now);
    profile.user = user;
    Ok(Progress::Judged { is_admitted: login.user.is_some(), delay: login.delay })
}

fn certified_user(profile: &Profile) -> Option<&Name> {
    profile.security.as_ref()?.certificate.as_ref()?.user.as_ref()
}

fn take_seats(link: &Link, cx: &Context) -> Result<Seats, Refusal> {
    let (user, vhost) = (&link.profile.user, &cx.topology[link.vhost]);
    let refused =
        |reason| Refusal::VhostRefused { vhost: vhost.name.clone(), user: user.clone(), reason };
    let account = cx.topology.accounts.get(user).filter(|_| vhost.permissions.contains_key(user));
    let account = account.ok_or_else(|| refused(String::new()))?;
    let own = [
        ("", &vhost.spec.connections, &vhost.limits),
        ("user ", &account.user.connections, &account.limits),
    ];
    let [in_vhost, of_user] = own.map(|(whose, tally, limits)| {
        let seat = tally.take_seat(limits.get(&Limit::Connections).copied());
        seat.map_err(|limit| refused(format!(": {whose}connection limit ({limit}) is reached")))
    });
    let in_broker = cx.door.connections.take_seat(cx.config.limits.connections);
    let in_broker = in_broker.map_err(|limit| Refusal::LimitReached { what: "connection", limit });
    Ok([in_vhost?, of_user?, in_broker?])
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
        // It admits only those who could have typed this.
        "ANONYMOUS" => Some((GUEST.as_bytes(), GUEST.as_bytes())),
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
