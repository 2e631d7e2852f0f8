//! A client's frames, by way of a codec that the broker's message path does not use.

use amq_protocol::frame::WriteContext;
use amq_protocol::protocol::{
    AMQPClass, BasicProperties, basic, channel, connection, gen_class, parse_class,
};
use amq_protocol::types::FieldTable;

use crate::model::{MessageId, Publication, Route};

/// One connection with one channel.
pub struct Wire {
    pub outgoing: Vec<u8>,
    pub incoming: Vec<u8>,
    /// How much of `incoming` has been parsed.
    parsed: usize,
    frame_max: usize,
    /// The method whose content is arriving, the size of its body, and the body so far.
    content: Option<(basic::AMQPMethod, usize, Vec<u8>)>,
    /// Those of the message that was heard last.
    pub headers: FieldTable,
}

#[derive(Debug)]
pub enum Heard {
    Method(AMQPClass),
    /// `consumer` is `None` for `basic.get-ok`. The body has been found intact.
    Message {
        consumer: Option<String>,
        tag: u64,
        redelivered: bool,
        id: MessageId,
    },
}

/// A body is this, the message's id and the body's size, over and over.
const MARKER: &[u8] = b"<msg";
const UNIT_LEN: usize = 12;

const METHOD: u8 = 1;
const HEADER: u8 = 2;
const BODY: u8 = 3;
const END: u8 = 0xCE;
const OVERHEAD: usize = 8;

impl Wire {
    /// The whole handshake goes out at once.
    pub fn open(frame_max: usize) -> Self {
        use connection::AMQPMethod::{Open, StartOk, TuneOk};
        let outgoing = b"AMQP\x00\x00\x09\x01".to_vec();
        let (incoming, parsed, content, headers) = Default::default();
        let mut wire = Self { outgoing, incoming, parsed, frame_max, content, headers };
        let mut start = connection::StartOk {
            mechanism: "PLAIN".into(),
            response: "\0guest\0guest".into(),
            ..Default::default()
        };
        let mut capabilities = FieldTable::default();
        capabilities.insert("consumer_cancel_notify".into(), true.into());
        start.client_properties.insert("capabilities".into(), capabilities.into());
        let tune = connection::TuneOk { channel_max: 1, frame_max: frame_max as u32, heartbeat: 0 };
        let open = connection::Open { virtual_host: "/".into() };
        for method in [StartOk(start), TuneOk(tune), Open(open)] {
            wire.send(AMQPClass::Connection(method));
        }
        wire.send(AMQPClass::Channel(channel::AMQPMethod::Open(channel::Open {})));
        wire
    }

    pub fn send(&mut self, method: AMQPClass) {
        let channel = u16::from(!matches!(method, AMQPClass::Connection(_)));
        let payload = gen_class(&method)(WriteContext::from(Vec::new())).unwrap().write;
        self.frame(METHOD, channel, &payload);
    }

    pub fn basic(&mut self, method: basic::AMQPMethod) {
        self.send(AMQPClass::Basic(method));
    }

    pub fn publish(&mut self, message: &Publication) {
        let (exchange, routing_key) = match &message.route {
            Route::Queue(queue) => ("", queue.name()),
            Route::FanOut => (Route::FAN_OUT_EXCHANGE, String::new()),
        };
        let properties =
            BasicProperties::default().with_delivery_mode(1 + u8::from(message.persistent));
        self.publish_with((exchange, &routing_key), message.id, message.size, &properties);
    }

    pub fn publish_with(
        &mut self,
        (exchange, routing_key): (&str, &str),
        id: MessageId,
        size: usize,
        properties: &BasicProperties,
    ) {
        let (exchange, routing_key) = (exchange.into(), routing_key.into());
        let publish = basic::Publish { exchange, routing_key, mandatory: false, immediate: false };
        self.basic(basic::AMQPMethod::Publish(publish));

        let body = body(id, size.max(UNIT_LEN));
        let header = [&[0, 60, 0, 0][..], &(body.len() as u64).to_be_bytes()].concat();
        let header = basic::gen_properties(properties)(WriteContext::from(header)).unwrap().write;
        self.frame(HEADER, 1, &header);
        body.chunks(self.frame_max - OVERHEAD).for_each(|piece| self.frame(BODY, 1, piece));
    }

    /// The next method or message that has come whole.
    pub fn hear(&mut self) -> Option<Heard> {
        while let Some((kind, payload)) = frame_at(&self.incoming[self.parsed..]) {
            self.parsed += payload.len() + OVERHEAD;
            match (kind, &mut self.content) {
                (METHOD, None) => match parse_class(payload).expect("a method").1 {
                    AMQPClass::Basic(
                        method @ (basic::AMQPMethod::Deliver(_) | basic::AMQPMethod::GetOk(_)),
                    ) => self.content = Some((method, 0, Vec::new())),
                    method => return Some(Heard::Method(method)),
                },
                (HEADER, Some((_, size @ 0, _))) => {
                    *size = u64::from_be_bytes(payload[4..12].try_into().unwrap()) as usize;
                    let properties = basic::parse_properties(&payload[12..]).expect("properties").1;
                    self.headers = properties.headers().clone().unwrap_or_default();
                }
                (BODY, Some((_, 1.., body))) => body.extend_from_slice(payload),
                _ => panic!("a frame of type {kind} is out of place"),
            }
            let is_whole = |(_, size, body): &mut (_, usize, Vec<u8>)| body.len() >= 1.max(*size);
            if let Some((method, _, body)) = self.content.take_if(is_whole) {
                return Some(message(method, &body));
            }
        }
        self.incoming.drain(..std::mem::take(&mut self.parsed));
        None
    }

    fn frame(&mut self, kind: u8, channel: u16, payload: &[u8]) {
        let len = (payload.len() as u32).to_be_bytes();
        for part in [&[kind][..], &channel.to_be_bytes(), &len, payload, &[END]] {
            self.outgoing.extend_from_slice(part);
        }
    }
}

/// The id of the message whose body these bytes begin, if they begin one.
pub fn id_at(bytes: &[u8]) -> Option<MessageId> {
    Some(MessageId(u32::from_le_bytes(*bytes.strip_prefix(MARKER)?.first_chunk()?)))
}

fn body(id: MessageId, size: usize) -> Vec<u8> {
    let unit = [MARKER, &id.0.to_le_bytes(), &(size as u32).to_le_bytes()].concat();
    let mut body = unit.repeat(size.div_ceil(UNIT_LEN));
    body.truncate(size);
    body
}

fn message(method: basic::AMQPMethod, received: &[u8]) -> Heard {
    let id = id_at(received).filter(|id| received == body(*id, received.len()));
    let id = id.expect("a damaged body is never delivered");
    match method {
        basic::AMQPMethod::Deliver(deliver) => Heard::Message {
            consumer: Some(deliver.consumer_tag.to_string()),
            tag: deliver.delivery_tag,
            redelivered: deliver.redelivered,
            id,
        },
        basic::AMQPMethod::GetOk(basic::GetOk { delivery_tag: tag, redelivered, .. }) => {
            Heard::Message { consumer: None, tag, redelivered, id }
        }
        _ => unreachable!("no other method is given content"),
    }
}

fn frame_at(bytes: &[u8]) -> Option<(u8, &[u8])> {
    let (&[kind, _, _, len @ ..], rest) = bytes.split_first_chunk::<7>()?;
    let (end, payload) = rest.get(..=u32::from_be_bytes(len) as usize)?.split_last()?;
    assert_eq!(*end, END);
    Some((kind, payload))
}
