//! A client of AMQP 1.0 that does nothing unasked, so that a story can do what no library would.

use std::collections::VecDeque;
use std::io::{BufReader, Read, Write};
use std::net::TcpStream;

pub use fe2o3_amqp_types::definitions::{Error, Role, SenderSettleMode};
pub use fe2o3_amqp_types::messaging::message::__private::Deserializable;
pub use fe2o3_amqp_types::messaging::{
    Accepted, Body, Data, DeliveryState, Header, Modified, Properties, Rejected, Released, Source,
    Target,
};
pub use fe2o3_amqp_types::performatives::*;
pub use fe2o3_amqp_types::primitives::{Array, Symbol, Value as Field};
use fe2o3_amqp_types::sasl::{SaslCode, SaslInit, SaslOutcome};
use serde::Serialize;
pub use serde_amqp::to_vec;

pub use crate::management::kit::*;

pub type Letter = fe2o3_amqp_types::messaging::Message<Body<Field>>;

pub const ACCEPTED: DeliveryState = DeliveryState::Accepted(Accepted {});
pub const RELEASED: DeliveryState = DeliveryState::Released(Released {});

/// It has one session at a time to speak on.
pub struct Client10 {
    socket: BufReader<TcpStream>,
    pub channel: u16,
    inbox: VecDeque<(u16, Performative, Vec<u8>)>,
    next_handle: u32,
    next_id: u32,
    /// What it has read of this session's transfers, and how many more it tells the broker to send.
    pub frames_read: u32,
    pub window: u32,
}

#[derive(Debug)]
pub struct Received {
    pub id: u32,
    pub settled: bool,
    pub payload: Vec<u8>,
}

impl Endpoint {
    #[track_caller]
    pub fn connect10(&self) -> Client10 {
        self.connect10_as("guest", "guest")
    }

    #[track_caller]
    pub fn connect10_as(&self, user: &str, password: &str) -> Client10 {
        let client = Client10::log_in(self, "PLAIN", &format!("\0{user}\0{password}"));
        client.expect("the user may log in").opened(open(self))
    }
}

impl Client10 {
    pub fn dial(broker: &Endpoint) -> Self {
        let socket = TcpStream::connect(broker.amqp).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.set_nodelay(true).unwrap();
        let (inbox, channel, next_handle, next_id, frames_read) = Default::default();
        let (socket, window) = (BufReader::new(socket), 1 << 30);
        Self { socket, channel, inbox, next_handle, next_id, frames_read, window }
    }

    /// `None` if the login is refused.
    pub fn log_in(broker: &Endpoint, mechanism: &str, response: &str) -> Option<Self> {
        let mut client = Self::dial(broker);
        client.exchange_headers(b"AMQP\x03\x01\0\0");
        client.frame()?;
        let initial_response = Some(response.as_bytes().to_vec().into());
        let init = SaslInit { mechanism: mechanism.into(), initial_response, hostname: None };
        client.send_frame(1, &to_vec(&init).unwrap());
        let outcome: SaslOutcome = serde_amqp::from_slice(&client.frame()?.1).unwrap();
        matches!(outcome.code, SaslCode::Ok).then(|| {
            client.exchange_headers(b"AMQP\0\x01\0\0");
            client
        })
    }

    #[track_caller]
    pub fn opened(mut self, open: Open) -> Self {
        self.send(&open);
        self.begin(0);
        self
    }

    #[track_caller]
    pub fn begin(&mut self, channel: u16) {
        (self.channel, self.next_id, self.frames_read) = (channel, 0, 0);
        let fields = [Field::Null, Field::Uint(0), Field::Uint(self.window), Field::Uint(1 << 30)];
        self.send(&described(0x11, fields));
        self.wait(|it, _| matches!(it, Performative::Begin(_)).then_some(()));
    }

    pub fn send_bytes(&mut self, bytes: &[u8]) {
        self.socket.get_mut().write_all(bytes).unwrap();
    }

    pub fn send_frame(&mut self, kind: u8, body: &[u8]) {
        let (size, channel) = ((8 + body.len() as u32).to_be_bytes(), self.channel.to_be_bytes());
        self.send_bytes(&[&size[..], &[2, kind], &channel, body].concat());
    }

    pub fn send(&mut self, performative: &impl Serialize) {
        self.send_frame(0, &to_vec(performative).unwrap());
    }

    /// The next frame's channel and body, or `None` once the socket is closed.
    pub fn frame(&mut self) -> Option<(u16, Vec<u8>)> {
        let mut header = [0; 8];
        match self.socket.read_exact(&mut header) {
            Err(error) if error.kind() == std::io::ErrorKind::UnexpectedEof => return None,
            other => other.expect("the broker says something"),
        }
        let mut body = vec![0; u32::from_be_bytes(*header.first_chunk()?) as usize - 8];
        self.socket.read_exact(&mut body).unwrap();
        Some((u16::from_be_bytes(*header.last_chunk()?), body))
    }

    pub fn remaining_bytes(mut self) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.socket.read_to_end(&mut bytes).unwrap();
        bytes
    }

    /// Takes the first frame on this channel that `pick` wants, and keeps the others.
    #[track_caller]
    pub fn wait<T>(&mut self, pick: impl Fn(&Performative, &[u8]) -> Option<T>) -> T {
        for at in 0.. {
            while self.inbox.len() <= at {
                let frame = self.frame();
                let (channel, body) = frame.unwrap_or_else(|| panic!("closed: {:?}", self.inbox));
                let mut rest = &body[..];
                let performative = (!body.is_empty()).then(|| read_off(&mut rest));
                self.inbox.extend(performative.map(|it| (channel, it, rest.to_vec())));
            }
            let (channel, performative, payload) = &self.inbox[at];
            let is_own = *channel == self.channel || matches!(performative, Performative::Close(_));
            if let Some(found) = pick(performative, payload).filter(|_| is_own) {
                self.inbox.remove(at);
                return found;
            }
        }
        unreachable!("the loop has no end")
    }

    /// Returns the link's handle and the broker's attach.
    #[track_caller]
    pub fn attach(&mut self, attach: Attach) -> (u32, Attach) {
        let handle = self.next_handle;
        self.next_handle += 1;
        self.send(&Attach { handle: handle.into(), ..attach });
        let reply = self
            .wait(|it, _| if let Performative::Attach(it) = it { Some(it.clone()) } else { None });
        (handle, reply)
    }

    /// The condition with which the broker refuses a link.
    #[track_caller]
    pub fn refusal(&mut self, attach: Attach) -> String {
        let (handle, reply) = self.attach(attach);
        assert!(reply.source.is_none() || reply.target.is_none(), "it was attached: {reply:?}");
        self.detached(handle)
    }

    #[track_caller]
    pub fn publisher(&mut self, address: &str) -> u32 {
        let (handle, _) = self.attach(sending_to(Some(address)));
        self.flow_of(handle);
        handle
    }

    #[track_caller]
    pub fn consume(&mut self, address: &str, credit: u32) -> u32 {
        let (handle, _) = self.attach(receiving_from(address));
        self.grant(handle, 0, credit, false);
        handle
    }

    /// Gives a link credit beyond the deliveries that it is known to have had.
    pub fn grant(&mut self, handle: u32, delivery_count: u32, credit: u32, drain: bool) {
        let (handle, delivery_count) = (Some(handle.into()), Some(delivery_count));
        self.send(&Flow {
            handle,
            delivery_count,
            link_credit: Some(credit),
            drain,
            ..self.flow()
        });
    }

    pub fn flow(&self) -> Flow {
        let fields = [self.frames_read, self.window, self.next_id, 1 << 30].map(Field::Uint);
        serde_amqp::from_slice(&to_vec(&described(0x13, fields)).unwrap()).unwrap()
    }

    #[track_caller]
    pub fn flow_of(&mut self, handle: u32) -> Flow {
        self.wait(|it, _| match it {
            Performative::Flow(flow) if flow.handle == Some(handle.into()) => Some(flow.clone()),
            _ => None,
        })
    }

    /// Waits until the broker has answered all that came before, and says how many transfers it sent
    /// that have not been taken.
    #[track_caller]
    pub fn unread_transfers(&mut self) -> usize {
        self.send(&Flow { echo: true, ..self.flow() });
        self.wait(|it, _| {
            matches!(it, Performative::Flow(flow) if flow.handle.is_none()).then_some(())
        });
        self.inbox.iter().filter(|(_, it, _)| matches!(it, Performative::Transfer(_))).count()
    }

    /// The first transfer of a message, to be edited and passed to `transfer`.
    pub fn head(&mut self, handle: u32) -> Transfer {
        let tag = Field::Binary(self.next_id.to_be_bytes().to_vec().into());
        let fields = [Field::Uint(handle), Field::Uint(self.next_id), tag, Field::Uint(0)];
        self.next_id += 1;
        serde_amqp::from_slice(&to_vec(&described(0x14, fields)).unwrap()).unwrap()
    }

    pub fn transfer(&mut self, transfer: &Transfer, payload: &[u8]) {
        self.send_frame(0, &[&to_vec(transfer).unwrap(), payload].concat());
    }

    /// Sends a message unsettled, and returns its outcome.
    #[track_caller]
    pub fn publish(&mut self, handle: u32, payload: &[u8]) -> DeliveryState {
        self.publish_in(handle, None, payload)
    }

    #[track_caller]
    pub fn publish_in(
        &mut self,
        handle: u32,
        state: Option<DeliveryState>,
        payload: &[u8],
    ) -> DeliveryState {
        let head = Transfer { state, ..self.head(handle) };
        self.transfer(&head, payload);
        self.disposition(Role::Receiver).state.unwrap()
    }

    #[track_caller]
    pub fn disposition(&mut self, role: Role) -> Disposition {
        self.wait(|it, _| match it {
            Performative::Disposition(it) if it.role == role => Some(it.clone()),
            _ => None,
        })
    }

    /// One frame of a delivery, and whether more follow.
    #[track_caller]
    pub fn piece(&mut self, handle: u32) -> (Received, bool) {
        self.frames_read += 1;
        self.wait(|it, payload| match it {
            Performative::Transfer(it) if it.handle.0 == handle => {
                let (id, settled) = (it.delivery_id.unwrap_or(0), it.settled == Some(true));
                Some((Received { id, settled, payload: payload.into() }, it.more))
            }
            _ => None,
        })
    }

    #[track_caller]
    pub fn receive(&mut self, handle: u32) -> Received {
        let (mut whole, mut more) = self.piece(handle);
        while more {
            let piece;
            (piece, more) = self.piece(handle);
            whole.payload.extend(piece.payload);
        }
        whole
    }

    #[track_caller]
    pub fn texts(&mut self, handle: u32, count: usize) -> Vec<String> {
        (0..count).map(|_| self.receive(handle).text()).collect()
    }

    pub fn settle(&mut self, first: u32, last: u32, state: DeliveryState) {
        self.send(&outcome(first, last, state));
    }

    /// Waits for a link's detach, and returns its condition.
    #[track_caller]
    pub fn detached(&mut self, handle: u32) -> String {
        self.wait(|it, _| match it {
            Performative::Detach(it) if it.handle.0 == handle => Some(condition(&it.error)),
            _ => None,
        })
    }

    #[track_caller]
    pub fn detach(&mut self, handle: u32) -> String {
        self.send(&Detach { handle: handle.into(), closed: true, error: None });
        self.detached(handle)
    }

    #[track_caller]
    pub fn ended(&mut self) -> String {
        self.wait(
            |it, _| if let Performative::End(it) = it { Some(condition(&it.error)) } else { None },
        )
    }

    #[track_caller]
    pub fn closed(&mut self) -> String {
        self.wait(
            |it, _| {
                if let Performative::Close(it) = it { Some(condition(&it.error)) } else { None }
            },
        )
    }

    #[track_caller]
    pub fn close(mut self) {
        self.send(&Close { error: None });
        assert_eq!(self.closed(), "");
    }

    fn exchange_headers(&mut self, header: &[u8; 8]) {
        self.send_bytes(header);
        let mut reply = [0; 8];
        self.socket.read_exact(&mut reply).unwrap();
        assert_eq!(&reply, header);
    }
}

impl Received {
    pub fn letter(&self) -> Letter {
        serde_amqp::from_slice::<Deserializable<Letter>>(&self.payload).unwrap().0
    }

    pub fn text(&self) -> String {
        let Body::Data(parts) = self.letter().body else { panic!("{self:?} has no data") };
        parts.iter().map(|Data(part)| str::from_utf8(part).unwrap()).collect()
    }

    /// Whether it is its first delivery, and how often it has failed.
    pub fn history(&self) -> (bool, u32) {
        self.letter().header.map(|it| (it.first_acquirer, it.delivery_count)).unwrap()
    }

    pub fn annotation(&self, key: &str) -> Option<Field> {
        let key = fe2o3_amqp_types::messaging::annotations::OwnedKey::from(Symbol::from(key));
        self.letter().message_annotations?.0.get(&key).cloned()
    }
}

pub fn open(broker: &Endpoint) -> Open {
    let fields = ["a story".into(), format!("vhost:{}", broker.vhost)].map(Field::String);
    serde_amqp::from_slice(&to_vec(&described(0x10, fields)).unwrap()).unwrap()
}

pub fn sending_to(address: Option<&str>) -> Attach {
    let target = Target { address: address.map(Into::into), ..Target::default() };
    Attach { target: Some(Box::new(target.into())), initial_delivery_count: Some(0), ..link(false) }
}

pub fn receiving_from(address: &str) -> Attach {
    receiving(Source { address: Some(address.into()), ..Source::default() })
}

pub fn receiving(source: Source) -> Attach {
    Attach { source: Some(Box::new(source)), ..link(true) }
}

pub fn outcome(first: u32, last: u32, state: DeliveryState) -> Disposition {
    let (role, last, state) = (Role::Receiver, Some(last), Some(state));
    Disposition { role, first, last, settled: true, state, batchable: false }
}

pub fn modified(failed: bool, undeliverable: bool) -> DeliveryState {
    let [delivery_failed, undeliverable_here] = [failed, undeliverable].map(Some);
    DeliveryState::Modified(Modified {
        delivery_failed,
        undeliverable_here,
        message_annotations: None,
    })
}

/// A value under a descriptor, such as a section of a message.
pub fn section(code: u64, value: Field) -> Field {
    let descriptor = serde_amqp::descriptor::Descriptor::Code(code);
    Field::Described(Box::new(serde_amqp::described::Described { descriptor, value }))
}

pub fn described(code: u64, fields: impl Into<Vec<Field>>) -> Field {
    section(code, Field::List(fields.into()))
}

pub fn map(entries: impl IntoIterator<Item = (Field, Field)>) -> Field {
    Field::Map(entries.into_iter().collect())
}

pub fn symbol(name: &str) -> Field {
    Field::Symbol(name.into())
}

pub fn data(body: impl AsRef<[u8]>) -> Field {
    section(0x75, Field::Binary(body.as_ref().to_vec().into()))
}

pub fn encode(sections: impl IntoIterator<Item = Field>) -> Vec<u8> {
    sections.into_iter().flat_map(|section| to_vec(&section).unwrap()).collect()
}

/// A durable message.
pub fn plain(body: impl AsRef<[u8]>) -> Vec<u8> {
    encode([described(0x70, [Field::Bool(true)]), data(body)])
}

/// Empty if there is no error.
pub fn condition(error: &Option<Error>) -> String {
    let encoded = error.iter().map(|error| to_vec(&error.condition).unwrap());
    encoded.map(|bytes| serde_amqp::from_slice::<Symbol>(&bytes).unwrap().0).collect()
}

pub fn rejection(state: DeliveryState) -> String {
    let DeliveryState::Rejected(Rejected { error }) = state else { panic!("it was {state:?}") };
    condition(&error)
}

fn link(is_receiver: bool) -> Attach {
    let name = Field::String(format!("link-{}", fastrand::u64(..)));
    let fields = [name, Field::Uint(0), Field::Bool(is_receiver), Field::Ubyte(2), Field::Ubyte(0)];
    let attach: Attach =
        serde_amqp::from_slice(&to_vec(&described(0x12, fields)).unwrap()).unwrap();
    Attach {
        source: Some(Box::default()),
        target: Some(Box::new(Target::default().into())),
        ..attach
    }
}

fn read_off(body: &mut &[u8]) -> Performative {
    let whole = *body;
    let mut reader = leveret::message::Reader(whole);
    leveret::message::amqp10::Datum::read(&mut reader).unwrap();
    *body = reader.0;
    serde_amqp::from_slice(&whole[..whole.len() - body.len()]).unwrap()
}
