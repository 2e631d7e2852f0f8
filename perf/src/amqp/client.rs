//! A blocking connection with one channel, for the handshake and for declarations.

use std::io::{ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::str::FromStr;
use std::time::{Duration, Instant};

use amq_protocol::protocol::{AMQPClass, basic, channel, confirm, connection, exchange, queue, tx};
use amq_protocol::types::{AMQPValue, FieldTable};
use amq_protocol::uri::{AMQPScheme, AMQPUri};
use anyhow::{Context, Result, anyhow, bail, ensure};

use super::encode::{self, Property, Publish};
use super::{Decoder, Event, FRAME_BYTES_MAX, Refusal, Socket, Trust, short_string};
use crate::load::parse_table;

const REPLY_TIMEOUT: Duration = Duration::from_secs(60);
const FRAME_BYTES_MIN: u32 = 4096;
const BODY_BYTES: usize = 256;

/// Where a broker listens, and who we are to it.
#[derive(Clone, Debug)]
pub struct Endpoint {
    uri: AMQPUri,
    /// Seconds between heartbeats. By default, whatever the broker proposes.
    pub heartbeat_seconds: Option<u16>,
    /// Present for TLS.
    pub trust: Option<Trust>,
}

impl FromStr for Endpoint {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let uri: AMQPUri = text.parse().map_err(|error| anyhow!("{error}"))?;
        ensure!(!text.contains('?'), "query parameters are not supported");
        let system = || Trust::of(rustls_native_certs::load_native_certs().certs);
        let trust = (uri.scheme == AMQPScheme::AMQPS).then(system);
        Ok(Self { uri, heartbeat_seconds: None, trust })
    }
}

impl From<SocketAddr> for Endpoint {
    fn from(address: SocketAddr) -> Self {
        let mut uri = AMQPUri::default();
        uri.authority.host = address.ip().to_string();
        uri.authority.port = address.port();
        Self { uri, heartbeat_seconds: None, trust: None }
    }
}

#[derive(Clone, Debug, Default)]
pub struct QueueSettings {
    pub durable: bool,
    pub exclusive: bool,
    pub auto_delete: bool,
    pub arguments: FieldTable,
}

impl QueueSettings {
    /// `arguments` are as for the flag `--queue-args`.
    pub fn durable_with(arguments: &str) -> Result<Self> {
        Ok(Self { durable: true, arguments: parse_table(arguments)?, ..Self::default() })
    }
}

/// The fields are public so that a readiness loop can take the connection over.
pub struct Client {
    pub socket: Socket,
    pub decoder: Decoder,
    /// Bytes that were read but not yet decoded.
    pub unread: Vec<u8>,
    pub frame_bytes_max: u32,
    pub heartbeat_seconds: u16,
    /// The reason given, while the broker blocks publishing.
    pub blocked: Option<String>,
    is_transactional: bool,
    /// The product and version that the broker announced.
    pub broker: String,
}

/// Sends a method, and evaluates to the arguments of the reply that it calls for.
macro_rules! call {
    ($client:expr, $class:ident, $module:ident::$method:ident $arguments:tt => $reply:ident) => {{
        let method = $module::AMQPMethod::$method($module::$method $arguments);
        $client.send(AMQPClass::$class(method))?;
        reply!($client, $class, $module::$reply)
    }};
}

macro_rules! reply {
    ($client:expr, $class:ident, $module:ident::$reply:ident) => {
        match $client.receive()? {
            AMQPClass::$class($module::AMQPMethod::$reply(reply)) => reply,
            other => bail!("expected {}, but the broker sent {other:?}", stringify!($reply)),
        }
    };
}

impl Client {
    pub fn connect(endpoint: &Endpoint) -> Result<Self> {
        let (host, port) = (&endpoint.uri.authority.host, endpoint.uri.authority.port);
        let bare_host = host.trim_matches(['[', ']']);
        let socket = TcpStream::connect((bare_host, port))
            .with_context(|| format!("cannot connect to {host}:{port}"))?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(REPLY_TIMEOUT))?;
        socket.set_write_timeout(Some(REPLY_TIMEOUT))?;
        let socket = Socket::new(socket, bare_host, endpoint.trust.as_ref())
            .with_context(|| format!("cannot secure the connection to {host}:{port}"))?;
        let mut client = Self {
            socket,
            decoder: Decoder::default(),
            unread: Vec::new(),
            frame_bytes_max: FRAME_BYTES_MAX,
            heartbeat_seconds: 0,
            blocked: None,
            is_transactional: false,
            broker: String::new(),
        };
        client.handshake(endpoint).with_context(|| format!("cannot log in to {host}:{port}"))?;
        Ok(client)
    }

    pub fn declare_exchange(
        &mut self,
        name: &str,
        kind: &str,
        arguments: FieldTable,
    ) -> Result<()> {
        call!(self, Exchange, exchange::Declare {
            exchange: short_string(name)?,
            kind: short_string(kind)?,
            durable: true,
            arguments,
            ..Default::default()
        } => DeclareOk);
        Ok(())
    }

    /// Returns the queue's name, which the broker chooses if `name` is empty.
    pub fn declare_queue(&mut self, name: &str, settings: &QueueSettings) -> Result<String> {
        let declared = call!(self, Queue, queue::Declare {
            queue: short_string(name)?,
            durable: settings.durable,
            exclusive: settings.exclusive,
            auto_delete: settings.auto_delete,
            arguments: settings.arguments.clone(),
            ..Default::default()
        } => DeclareOk);
        Ok(declared.queue.into())
    }

    /// Returns how many messages were ready in it.
    pub fn delete_queue(&mut self, name: &str) -> Result<u64> {
        let deleted = call!(self, Queue, queue::Delete {
            queue: short_string(name)?,
            ..Default::default()
        } => DeleteOk);
        Ok(deleted.message_count.into())
    }

    pub fn bind(&mut self, queue: &str, exchange: &str, key: &str) -> Result<()> {
        call!(self, Queue, queue::Bind {
            queue: short_string(queue)?,
            exchange: short_string(exchange)?,
            routing_key: short_string(key)?,
            ..Default::default()
        } => BindOk);
        Ok(())
    }

    pub fn set_prefetch(&mut self, prefetch_count: u16) -> Result<()> {
        call!(self, Basic, basic::Qos { prefetch_count, global: false } => QosOk);
        Ok(())
    }

    pub fn enable_confirms(&mut self) -> Result<()> {
        call!(self, Confirm, confirm::Select { nowait: false } => SelectOk);
        Ok(())
    }

    pub fn enable_transactions(&mut self) -> Result<()> {
        if !std::mem::replace(&mut self.is_transactional, true) {
            call!(self, Tx, tx::Select {} => SelectOk);
        }
        Ok(())
    }

    pub fn commit(&mut self) -> Result<()> {
        call!(self, Tx, tx::Commit {} => CommitOk);
        Ok(())
    }

    pub fn purge(&mut self, queue: &str) -> Result<()> {
        call!(self, Queue, queue::Purge { queue: short_string(queue)?, nowait: false } => PurgeOk);
        Ok(())
    }

    /// Sends one small message straight to `queue`.
    pub fn publish(&mut self, queue: &str, persistent: bool) -> Result<()> {
        let (exchange, frame_bytes_max) = ("".into(), self.frame_bytes_max as usize);
        let message = Publish { exchange, persistent, body_bytes: BODY_BYTES, frame_bytes_max };
        let mut frames = Vec::new();
        encode::publish(&mut frames, &message, &short_string(queue)?, Property::None);
        self.write(&frames)
    }

    /// Subscribes without acknowledgements.
    pub fn consume(&mut self, queue: &str) -> Result<()> {
        self.start_consumer(queue, true, FieldTable::default())
    }

    /// Subscribes with acknowledgements.
    pub fn subscribe(&mut self, queue: &str, arguments: FieldTable) -> Result<()> {
        self.start_consumer(queue, false, arguments)
    }

    /// Hands over each event that comes within `span`.
    pub fn listen(
        &mut self,
        span: Duration,
        mut heard: impl FnMut(Event) -> Result<()>,
    ) -> Result<()> {
        let started = Instant::now();
        while let Some(left) = span.checked_sub(started.elapsed()).filter(|it| !it.is_zero()) {
            self.socket.tcp().set_read_timeout(Some(left))?;
            match self.next_event() {
                Ok(event) => heard(event)?,
                Err(error) => match error.downcast_ref().map(std::io::Error::kind) {
                    Some(ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
                    _ => return Err(error),
                },
            }
        }
        Ok(self.socket.tcp().set_read_timeout(Some(REPLY_TIMEOUT))?)
    }

    fn start_consumer(&mut self, queue: &str, no_ack: bool, arguments: FieldTable) -> Result<()> {
        call!(self, Basic, basic::Consume {
            queue: short_string(queue)?,
            consumer_tag: "0".into(),
            no_ack,
            arguments,
            ..Default::default()
        } => ConsumeOk);
        Ok(())
    }

    pub fn await_delivery(&mut self) -> Result<()> {
        match self.next_event()? {
            Event::Delivery(_) => Ok(()),
            other => bail!("expected a delivery, but the broker sent {other:?}"),
        }
    }

    /// Takes the head of `queue`, which must have one.
    pub fn get(&mut self, queue: &str) -> Result<()> {
        call!(self, Basic, basic::Get { queue: short_string(queue)?, no_ack: true } => GetOk);
        Ok(())
    }

    /// Fetches the head of `queue` and leaves it unacknowledged. Returns how many messages the
    /// queue held, counting that one.
    pub fn peek(&mut self, queue: &str) -> Result<u64> {
        let got =
            call!(self, Basic, basic::Get { queue: short_string(queue)?, no_ack: false } => GetOk);
        Ok(u64::from(got.message_count) + 1)
    }

    pub fn close(mut self) -> Result<()> {
        let mut frame = Vec::new();
        encode::connection_close(&mut frame);
        self.write(&frame)?;
        reply!(self, Connection, connection::CloseOk);
        Ok(())
    }

    fn handshake(&mut self, endpoint: &Endpoint) -> Result<()> {
        self.write(b"AMQP\0\0\x09\x01")?;
        let start = reply!(self, Connection, connection::Start);
        self.broker = describe_broker(&start.server_properties);

        let user = &endpoint.uri.authority.userinfo;
        let tune = call!(self, Connection, connection::StartOk {
            client_properties: client_properties(),
            mechanism: "PLAIN".into(),
            response: format!("\0{}\0{}", user.username, user.password).into(),
            locale: "en_US".into(),
        } => Tune);
        if tune.frame_max != 0 {
            self.frame_bytes_max = tune.frame_max.clamp(FRAME_BYTES_MIN, FRAME_BYTES_MAX);
        }
        self.heartbeat_seconds = endpoint.heartbeat_seconds.unwrap_or(tune.heartbeat);
        self.send(AMQPClass::Connection(connection::AMQPMethod::TuneOk(connection::TuneOk {
            channel_max: tune.channel_max,
            frame_max: self.frame_bytes_max,
            heartbeat: self.heartbeat_seconds,
        })))?;

        let virtual_host = short_string(&endpoint.uri.vhost)?;
        call!(self, Connection, connection::Open { virtual_host } => OpenOk);
        call!(self, Channel, channel::Open {} => OpenOk);
        Ok(())
    }

    fn send(&mut self, method: AMQPClass) -> Result<()> {
        let mut frame = Vec::new();
        encode::method(&mut frame, method);
        self.write(&frame)
    }

    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.socket.write_all(bytes)?;
        Ok(self.socket.flush()?)
    }

    fn receive(&mut self) -> Result<AMQPClass> {
        use connection::AMQPMethod::{Blocked, Close, Unblocked};
        loop {
            let Event::Method(method) = self.next_event()? else {
                bail!("the broker sent a message that nobody asked for");
            };
            match *method {
                AMQPClass::Connection(Blocked(why)) => self.blocked = Some(why.reason.into()),
                AMQPClass::Connection(Unblocked(_)) => self.blocked = None,
                AMQPClass::Connection(Close(close)) => {
                    bail!(Refusal::new(close.reply_code, &close.reply_text))
                }
                AMQPClass::Channel(channel::AMQPMethod::Close(close)) => {
                    bail!(Refusal::new(close.reply_code, &close.reply_text))
                }
                reply => return Ok(reply),
            }
        }
    }

    fn next_event(&mut self) -> Result<Event> {
        loop {
            let mut input = self.unread.as_slice();
            let event = self.decoder.next(&mut input)?;
            self.unread.drain(..self.unread.len() - input.len());
            if let Some(event) = event {
                return Ok(event);
            }
            let mut chunk = [0; 4096];
            let length = self.socket.read(&mut chunk).context("no reply from the broker")?;
            ensure!(length > 0, "the broker dropped the connection");
            self.unread.extend(&chunk[..length]);
        }
    }
}

fn client_properties() -> FieldTable {
    let mut capabilities = FieldTable::default();
    for name in [
        "authentication_failure_close",
        "basic.nack",
        "connection.blocked",
        "consumer_cancel_notify",
        "publisher_confirms",
    ] {
        capabilities.insert(name.into(), AMQPValue::Boolean(true));
    }
    let mut properties = FieldTable::default();
    properties.insert("product".into(), AMQPValue::LongString(env!("CARGO_PKG_NAME").into()));
    properties.insert("version".into(), AMQPValue::LongString(env!("CARGO_PKG_VERSION").into()));
    properties.insert("capabilities".into(), AMQPValue::FieldTable(capabilities));
    properties
}

fn describe_broker(properties: &FieldTable) -> String {
    let text = |name: &str| Some(properties.inner().get(name)?.as_long_string()?.to_string());
    // Leveret's `version` is that of the RabbitMQ which it stands in for.
    let version = text("leveret_version").or_else(|| text("version"));
    text("product").into_iter().chain(version).collect::<Vec<_>>().join(" ")
}
