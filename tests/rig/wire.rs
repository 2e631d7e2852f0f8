//! A client's frames as bytes. The methods that are spelt out here go on channel 1.

use leveret::amqp091::frame::{FRAME_END, FRAME_OVERHEAD, FrameType, MethodId, PROTOCOL_HEADER};

pub const FRAME_MAX: usize = 128 << 10;

/// Properties.
pub const TRANSIENT: &[u8] = &[0, 0];
pub const PERSISTENT: &[u8] = &[0x10, 0, 2];

const RESERVED: &[u8] = &[0, 0];
const NO_TABLE: &[u8] = &[0; 4];

pub fn short(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    [&[bytes.as_ref().len() as u8], bytes.as_ref()].concat()
}

pub fn long(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_be_bytes(), bytes].concat()
}

pub fn frame(kind: FrameType, channel: u16, payload: &[u8]) -> Vec<u8> {
    [&[kind as u8][..], &channel.to_be_bytes(), &long(payload), &[FRAME_END]].concat()
}

pub fn method(channel: u16, (class, number): MethodId, arguments: &[&[u8]]) -> Vec<u8> {
    let payload = [&class.to_be_bytes()[..], &number.to_be_bytes(), &arguments.concat()].concat();
    frame(FrameType::Method, channel, &payload)
}

/// A content header and its body frames.
pub fn content(channel: u16, properties: &[u8], body: &[u8]) -> Vec<u8> {
    let header = [&[0, 60, 0, 0][..], &(body.len() as u64).to_be_bytes(), properties].concat();
    let pieces = body.chunks(FRAME_MAX - FRAME_OVERHEAD);
    let mut frames = frame(FrameType::Header, channel, &header);
    pieces.for_each(|piece| frames.extend(frame(FrameType::Body, channel, piece)));
    frames
}

/// From the protocol header to an open channel, with no heartbeats.
pub fn handshake() -> [Vec<u8>; 5] {
    let names = ["authentication_failure_close", "connection.blocked", "consumer_cancel_notify"];
    let capabilities = names.map(|name| [&short(name)[..], b"t\x01"].concat()).concat();
    let client = long(&[&short("capabilities")[..], b"F", &long(&capabilities)].concat());
    [
        PROTOCOL_HEADER.to_vec(),
        method(0, (10, 11), &[&client, &short("PLAIN"), &long(b"\0guest\0guest"), &short("en_US")]),
        method(0, (10, 31), &[&[0; 8]]),
        method(0, (10, 40), &[&short("/"), RESERVED]),
        method(1, (20, 10), &[&[0]]),
    ]
}

pub fn durable_queue(name: &str) -> Vec<u8> {
    durable_queue_with(name, &[])
}

pub fn durable_queue_with(name: &str, arguments: &[u8]) -> Vec<u8> {
    method(1, (50, 10), &[RESERVED, &short(name), &[2], &long(arguments)])
}

pub fn bind(exchange: &str, key: &str, queue: &str) -> Vec<u8> {
    method(1, (50, 20), &[RESERVED, &short(queue), &short(exchange), &short(key), &[0], NO_TABLE])
}

pub fn purge(queue: &str) -> Vec<u8> {
    method(1, (50, 30), &[RESERVED, &short(queue), &[0]])
}

pub fn consume(queue: &str, no_ack: bool) -> Vec<u8> {
    method(1, (60, 20), &[RESERVED, &short(queue), &[0, u8::from(no_ack) << 1], NO_TABLE])
}

pub fn publish(exchange: &str, key: &str, properties: &[u8], body: &[u8]) -> Vec<u8> {
    let method = method(1, (60, 40), &[RESERVED, &short(exchange), &short(key), &[0]]);
    [method, content(1, properties, body)].concat()
}

pub fn get(queue: &str) -> Vec<u8> {
    method(1, (60, 70), &[RESERVED, &short(queue), &[0]])
}

/// With `multiple`, tag 0 stands for all.
pub fn ack(tag: u64, multiple: bool) -> Vec<u8> {
    method(1, (60, 80), &[&tag.to_be_bytes(), &[multiple.into()]])
}

pub fn select_confirms() -> Vec<u8> {
    method(1, (85, 10), &[&[0]])
}
