//! The handshake, from the protocol header to the first open channel.

use super::{Client, Closed, Endpoint, connection, table, wire};

/// What a client says in the handshake. A limit of `None` takes the offer in `connection.tune`.
#[derive(Clone, Copy)]
pub struct Login<'a> {
    pub mechanism: &'a str,
    pub response: &'a [u8],
    pub capabilities: &'a [&'a str],
    pub channel_max: Option<u16>,
    pub frame_max: Option<u32>,
    pub heartbeat_seconds: u16,
}

impl Default for Login<'_> {
    fn default() -> Self {
        Self {
            mechanism: "PLAIN",
            response: b"\0guest\0guest",
            capabilities: &[
                "authentication_failure_close",
                "basic.nack",
                "connection.blocked",
                "consumer_cancel_notify",
                "publisher_confirms",
            ],
            channel_max: None,
            frame_max: None,
            heartbeat_seconds: 0,
        }
    }
}

impl Endpoint {
    #[track_caller]
    pub fn log_in(&self, login: Login) -> Result<Client, Closed> {
        let (mut client, _) = self.greet();
        client.send(login.start_ok());
        let offer: connection::Tune = client.outcome()?;

        let frame_max = login.frame_max.unwrap_or(offer.frame_max);
        let channel_max = login.channel_max.unwrap_or(offer.channel_max);
        client.send(connection::TuneOk {
            channel_max,
            frame_max,
            heartbeat: login.heartbeat_seconds,
        });
        client.send(connection::Open { virtual_host: self.vhost.as_str().into() });
        client.outcome::<connection::OpenOk>()?;

        client.frame_max = if frame_max == 0 { offer.frame_max } else { frame_max } as usize;
        client.open_channel(1);
        Ok(client)
    }

    #[track_caller]
    pub fn log_in_as(&self, user: &str, password: &str) -> Result<Client, Closed> {
        let response = format!("\0{user}\0{password}");
        self.log_in(Login { response: response.as_bytes(), ..Login::default() })
    }

    /// Goes only as far as `connection.start`.
    #[track_caller]
    pub fn greet(&self) -> (Client, connection::Start) {
        let mut client = Client::dial(self.amqp);
        client.send_bytes(wire::PROTOCOL_HEADER);
        let start = client.expect();
        (client, start)
    }

    /// The `connection.tune` that a client is offered.
    #[track_caller]
    pub fn offer(&self) -> connection::Tune {
        self.greet().0.call(Login::default().start_ok())
    }
}

impl Login<'_> {
    fn start_ok(&self) -> connection::StartOk {
        let capabilities = table(self.capabilities.iter().map(|&name| (name, true.into())));
        connection::StartOk {
            client_properties: table([("capabilities", capabilities.into())]),
            mechanism: self.mechanism.into(),
            response: self.response.into(),
            locale: "en_US".into(),
        }
    }
}
