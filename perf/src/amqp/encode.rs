//! Appends outgoing frames to a buffer.

use std::io::Write;

use amq_protocol::frame::{AMQPFrame, WriteContext, gen_frame};
use amq_protocol::protocol::{AMQPClass, connection};
use amq_protocol::types::ShortString;

use super::{
    BASIC_ACK, BASIC_NACK, BASIC_PUBLISH, CHANNEL, FRAME_BODY, FRAME_END, FRAME_HEADER,
    FRAME_HEARTBEAT, FRAME_METHOD, FRAME_PREFIX_BYTES,
};

/// What all the messages of one producer have in common.
pub struct Publish {
    pub exchange: ShortString,
    pub persistent: bool,
    pub body_bytes: usize,
    pub frame_bytes_max: usize,
}

/// What one message has besides its delivery mode.
#[derive(Clone, Copy)]
pub enum Property {
    None,
    Header(&'static str, u64),
    /// So many headers of text, as tracing and frameworks add.
    Headers(u16),
    Priority(u8),
    ExpirationMillis(u64),
}

/// Appends a whole message with a body of zeros, and returns where in `out` that body starts.
pub fn publish(
    out: &mut Vec<u8>,
    message: &Publish,
    routing_key: &ShortString,
    property: Property,
) -> usize {
    frame(out, FRAME_METHOD, |out| {
        out.extend(BASIC_PUBLISH);
        out.extend([0, 0]); // Reserved.
        for text in [message.exchange.as_str(), routing_key.as_str()] {
            out.push(text.len() as u8);
            out.extend(text.as_bytes());
        }
        out.push(0); // Neither mandatory nor immediate.
    });
    frame(out, FRAME_HEADER, |out| {
        out.extend([0, 60, 0, 0]); // Class and weight.
        out.extend((message.body_bytes as u64).to_be_bytes());
        properties(out, message.persistent, property);
    });
    let body_start = out.len() + FRAME_PREFIX_BYTES;
    let payload_max = message.frame_bytes_max - FRAME_PREFIX_BYTES - 1;
    for written in (0..message.body_bytes).step_by(payload_max) {
        let payload = payload_max.min(message.body_bytes - written);
        frame(out, FRAME_BODY, |out| out.resize(out.len() + payload, 0));
    }
    body_start
}

#[inline]
pub fn ack(out: &mut Vec<u8>, tag: u64, multiple: bool) {
    // Built on the stack, so that the buffer's capacity is checked once.
    let mut frame = [0; 21];
    frame[0] = FRAME_METHOD;
    frame[1..3].copy_from_slice(&CHANNEL.to_be_bytes());
    frame[3..7].copy_from_slice(&13_u32.to_be_bytes());
    frame[7..11].copy_from_slice(&BASIC_ACK);
    frame[11..19].copy_from_slice(&tag.to_be_bytes());
    frame[19] = multiple.into();
    frame[20] = FRAME_END;
    out.extend_from_slice(&frame);
}

/// Gives up every unsettled delivery up to `tag`.
pub fn nack(out: &mut Vec<u8>, tag: u64, requeue: bool) {
    frame(out, FRAME_METHOD, |out| {
        out.extend(BASIC_NACK);
        out.extend(tag.to_be_bytes());
        out.push(1 | u8::from(requeue) << 1);
    });
}

/// The length of the frame that `frames` begins with.
pub fn first_frame_bytes(frames: &[u8]) -> Option<usize> {
    let [_, _, _, size @ ..] = *frames.first_chunk::<FRAME_PREFIX_BYTES>()?;
    Some(FRAME_PREFIX_BYTES + u32::from_be_bytes(size) as usize + 1)
}

pub fn heartbeat(out: &mut Vec<u8>) {
    out.extend([FRAME_HEARTBEAT, 0, 0, 0, 0, 0, 0, FRAME_END]);
}

pub fn method(out: &mut Vec<u8>, method: AMQPClass) {
    let channel = if matches!(method, AMQPClass::Connection(_)) { 0 } else { CHANNEL };
    out.extend(serialize(&AMQPFrame::Method(channel, method)));
}

pub fn connection_close(out: &mut Vec<u8>) {
    let close =
        connection::Close { reply_code: 200, reply_text: "OK".into(), class_id: 0, method_id: 0 };
    method(out, AMQPClass::Connection(connection::AMQPMethod::Close(close)));
}

pub(super) fn serialize(frame: &AMQPFrame) -> Vec<u8> {
    gen_frame(frame)(WriteContext::from(Vec::new())).expect("a Vec has room for any frame").write
}

fn properties(out: &mut Vec<u8>, persistent: bool, property: Property) {
    let flag = match property {
        Property::None => 0,
        Property::Header(..) | Property::Headers(_) => 0x20,
        Property::Priority(_) => 0x08,
        Property::ExpirationMillis(_) => 0x01,
    };
    out.extend([flag | if persistent { 0x10 } else { 0 }, 0]);
    if let Property::Header(name, value) = property {
        out.extend((name.len() as u32 + 10).to_be_bytes());
        out.push(name.len() as u8);
        out.extend(name.as_bytes());
        out.push(b'l');
        out.extend(value.to_be_bytes());
    }
    if let Property::Headers(count) = property {
        let header = |number| format!("\x0cheader-{number:05}S\0\0\0\x10{number:016}");
        let table: String = (0..count).map(header).collect();
        out.extend((table.len() as u32).to_be_bytes());
        out.extend(table.as_bytes());
    }
    out.extend(persistent.then_some(2));
    match property {
        Property::None | Property::Header(..) | Property::Headers(_) => {}
        Property::Priority(priority) => out.push(priority),
        Property::ExpirationMillis(millis) => {
            out.push(millis.max(1).ilog10() as u8 + 1);
            write!(out, "{millis}").expect("a Vec has room for any number");
        }
    }
}

fn frame(out: &mut Vec<u8>, kind: u8, write_payload: impl FnOnce(&mut Vec<u8>)) {
    out.push(kind);
    out.extend(CHANNEL.to_be_bytes());
    out.extend([0; 4]);
    let start = out.len();
    write_payload(out);
    let size = (out.len() - start) as u32;
    out[start - 4..start].copy_from_slice(&size.to_be_bytes());
    out.push(FRAME_END);
}

#[cfg(test)]
mod tests {
    use amq_protocol::frame::AMQPContentHeader;
    use amq_protocol::protocol::basic;
    use amq_protocol::types::{AMQPValue, FieldTable};

    use super::*;

    fn basic_frame(method: basic::AMQPMethod) -> AMQPFrame {
        AMQPFrame::Method(CHANNEL, AMQPClass::Basic(method))
    }

    #[test]
    fn publish_matches_the_library_and_splits_its_body_at_the_frame_limit() {
        let message = Publish {
            exchange: "orders".into(),
            persistent: true,
            body_bytes: 5000,
            frame_bytes_max: 4096,
        };
        let mut out = Vec::new();
        let body_start = publish(&mut out, &message, &"eu".into(), Property::None);

        let method = basic_frame(basic::AMQPMethod::Publish(basic::Publish {
            exchange: "orders".into(),
            routing_key: "eu".into(),
            mandatory: false,
            immediate: false,
        }));
        let properties = basic::AMQPProperties::default().with_delivery_mode(2);
        let header = AMQPContentHeader { class_id: 60, body_size: 5000, properties };
        let expected = [
            method,
            AMQPFrame::Header(CHANNEL, header),
            AMQPFrame::Body(CHANNEL, vec![0; 4088]),
            AMQPFrame::Body(CHANNEL, vec![0; 912]),
        ]
        .map(|frame| serialize(&frame));
        assert_eq!(out, expected.concat());
        assert_eq!(body_start, expected[0].len() + expected[1].len() + FRAME_PREFIX_BYTES);
    }

    #[test]
    fn each_property_matches_the_library() {
        let persistent = || basic::AMQPProperties::default().with_delivery_mode(2);
        let mut headers = FieldTable::default();
        headers.insert("x-delay".into(), AMQPValue::LongLongInt(70));
        let mut texts = FieldTable::default();
        texts.insert("header-00000".into(), AMQPValue::LongString("0".repeat(16).into()));
        for (property, expected) in [
            (Property::Headers(1), persistent().with_headers(texts)),
            (Property::Header("x-delay", 70), persistent().with_headers(headers)),
            (Property::Priority(3), persistent().with_priority(3)),
            (Property::ExpirationMillis(1000), persistent().with_expiration("1000".into())),
        ] {
            let mut out = Vec::new();
            properties(&mut out, true, property);

            let header = AMQPContentHeader { class_id: 60, body_size: 0, properties: expected };
            let frame = serialize(&AMQPFrame::Header(CHANNEL, header));
            assert_eq!(out, frame[FRAME_PREFIX_BYTES + 12..frame.len() - 1]);
        }
    }

    #[test]
    fn ack_matches_the_library() {
        let mut out = Vec::new();
        ack(&mut out, 1 << 40, true);

        let expected = basic::Ack { delivery_tag: 1 << 40, multiple: true };
        assert_eq!(out, serialize(&basic_frame(basic::AMQPMethod::Ack(expected))));
    }
}
