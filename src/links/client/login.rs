//! A client's half of the handshake.

use std::time::Duration;

use super::{Client, Failure, MAIN, MALFORMED, Phase, Request};
use crate::base::{Name, Time};
use crate::config::FRAME_SIZE_MIN;
use crate::front::{DIRECT, FUNNEL, Heartbeat, Output};
use crate::links::uri::Mechanism;
use crate::message::{Reader, Table, TableBuf, Value};
use crate::topology::GUEST;

const CAPABILITIES: [&str; 6] = [
    "authentication_failure_close",
    "basic.nack",
    "connection.blocked",
    "consumer_cancel_notify",
    "exchange_exchange_bindings",
    "publisher_confirms",
];

impl Client {
    pub(super) fn started(
        &mut self,
        mut start: Reader<'_>,
        output: &mut Output,
    ) -> Result<(), Failure> {
        let properties = start.u16().and_then(|_version| start.long()).ok_or(MALFORMED)?;
        let cluster = Table(properties).get("cluster_name").and_then(Value::text);
        self.cluster = cluster.map(Name::from).unwrap_or_default();

        let capabilities = TableBuf::from_iter(CAPABILITIES.map(|name| (name, Value::Bool(true))));
        let mut properties = TableBuf::from_iter([
            ("product", Value::Text(b"Leveret")),
            ("version", Value::Text(env!("CARGO_PKG_VERSION").as_bytes())),
            ("connection_name", Value::Text(self.title.as_bytes())),
            ("capabilities", Value::Table(capabilities.table())),
        ]);
        self.funnel.iter().for_each(|queue| properties.push(FUNNEL, Value::Text(queue.as_bytes())));
        let (mechanism, response) = self.credentials();
        let start_ok = Request::new((10, 11)).table(properties.table()).short(mechanism);
        output.request(0, &start_ok.long(&response).short("en_US").payload);
        Ok(())
    }

    pub(super) fn tuned(
        &mut self,
        mut tune: Reader<'_>,
        output: &mut Output,
        now: Time,
    ) -> Result<(), Failure> {
        let (channel_max, frame_max, heartbeat) = (tune.u16(), tune.u32(), tune.u16());
        let ((channel_max, frame_max), heartbeat) =
            channel_max.zip(frame_max).zip(heartbeat).ok_or(MALFORMED)?;
        let frame_max = lesser(frame_max, self.uri.frame_max);
        if (frame_max as usize) < FRAME_SIZE_MIN {
            return Err("the server's frame_max is below what AMQP allows".into());
        }
        let heartbeat =
            if self.uri.heartbeat == 0 { 0 } else { lesser(heartbeat, self.uri.heartbeat) };
        output.frame_max = frame_max as usize;
        self.heartbeat = Heartbeat::new(Duration::from_secs(heartbeat.into()), now);

        let tune_ok = Request::new((10, 31)).u16(lesser(channel_max, self.uri.channel_max));
        output.request(0, &tune_ok.u32(frame_max).u16(heartbeat).payload);
        output
            .request(0, &Request::new((10, 40)).short(&self.uri.vhost).short("").bits([]).payload);
        Ok(())
    }

    pub(super) fn opened(&mut self) {
        (self.phase, self.expires) = (Phase::Open, Time::NEVER);
        self.script.push_front(Request::open_channel(MAIN));
    }

    fn credentials(&self) -> (&'static str, Vec<u8>) {
        let [user, password] = [&self.uri.user, &self.uri.password].map(|it| it.as_deref());
        if self.uri.server.is_none() && password.is_none() {
            return (DIRECT, user.unwrap_or_default().into());
        }
        let [user, password] = [user, password].map(|it| it.unwrap_or(GUEST));
        match self.uri.mechanism {
            Mechanism::Plain => ("PLAIN", format!("\0{user}\0{password}").into()),
            Mechanism::AmqPlain => {
                let fields = [("LOGIN", user), ("PASSWORD", password)];
                let fields = fields.map(|(key, text)| (key, Value::Text(text.as_bytes())));
                ("AMQPLAIN", TableBuf::from_iter(fields).0)
            }
            Mechanism::External => ("EXTERNAL", Vec::new()),
        }
    }
}

/// Of two limits, where zero means none.
fn lesser<T: Copy + Default + Ord>(a: T, b: T) -> T {
    if a.min(b) == T::default() { a.max(b) } else { a.min(b) }
}
