//! Frames as bytes. Nothing here checks the protocol's rules, so that tests can break them.

use std::io::{self, Read};

use amq_protocol::frame::WriteContext;
use amq_protocol::protocol::{BasicProperties, basic, gen_class};
use amq_protocol::types::FieldTable;
use amq_protocol::types::generation::gen_field_table;

use super::Method;

pub const PROTOCOL_HEADER: &[u8] = b"AMQP\x00\x00\x09\x01";

pub const METHOD: u8 = 1;
pub const HEADER: u8 = 2;
pub const BODY: u8 = 3;
pub const HEARTBEAT: u8 = 8;

/// The bytes that a frame adds to its payload.
pub const OVERHEAD: usize = 8;
const END: u8 = 0xCE;

/// Property flags that announce no properties.
pub const NO_PROPERTIES: &[u8] = &[0, 0];

pub struct Frame {
    pub kind: u8,
    pub channel: u16,
    pub payload: Vec<u8>,
}

pub fn read_frame(socket: &mut impl Read, frame_max: usize) -> io::Result<Frame> {
    let mut head = [0; 7];
    socket.read_exact(&mut head)?;
    let [kind, channel_high, channel_low, size @ ..] = head;
    let size = u32::from_be_bytes(size) as usize;
    assert!(size + OVERHEAD <= frame_max, "a payload of {size} bytes breaks frame_max");

    let mut payload = vec![0; size + 1];
    socket.read_exact(&mut payload)?;
    assert_eq!(payload.pop(), Some(END));
    Ok(Frame { kind, channel: u16::from_be_bytes([channel_high, channel_low]), payload })
}

pub fn frame(kind: u8, channel: u16, payload: &[u8]) -> Vec<u8> {
    [&[kind][..], &channel.to_be_bytes(), &sized(payload), &[END]].concat()
}

pub fn method(channel: u16, method: impl Method) -> Vec<u8> {
    frame(METHOD, channel, &method_payload(method))
}

pub fn method_payload(method: impl Method) -> Vec<u8> {
    gen_class(&method.into_class())(WriteContext::from(Vec::new())).unwrap().write
}

pub fn header(channel: u16, body_size: usize, properties: &[u8]) -> Vec<u8> {
    let class_and_weight = [0, 60, 0, 0];
    let payload = [&class_and_weight[..], &(body_size as u64).to_be_bytes(), properties].concat();
    frame(HEADER, channel, &payload)
}

pub fn properties(properties: &BasicProperties) -> Vec<u8> {
    basic::gen_properties(properties)(WriteContext::from(Vec::new())).unwrap().write
}

/// Properties that hold only a headers table with these encoded fields.
pub fn headers_property(fields: &[u8]) -> Vec<u8> {
    [&[0x20, 0][..], &sized(fields)].concat()
}

/// A table's fields, without the length that usually precedes them.
pub fn fields(table: &FieldTable) -> Vec<u8> {
    gen_field_table(table)(WriteContext::from(Vec::new())).unwrap().write.split_off(4)
}

/// `bytes` behind their 32-bit length.
pub fn sized(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_be_bytes(), bytes].concat()
}
