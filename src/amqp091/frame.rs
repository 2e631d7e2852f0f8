//! Reads frames, and the methods of the message path, in place.

use crate::base::Refusal;
use crate::mail::Verdict;
use crate::message::Reader;

pub const PROTOCOL_HEADER: &[u8; 8] = b"AMQP\x00\x00\x09\x01";
pub const FRAME_END: u8 = 0xCE;
/// A frame's type, channel and length, and its end.
pub const FRAME_OVERHEAD: usize = 8;
pub const BASIC: u16 = 60;

/// A method's class and its number in that class.
pub type MethodId = (u16, u16);

pub const BASIC_QOS: MethodId = (BASIC, 10);
pub const BASIC_PUBLISH: MethodId = (BASIC, 40);
pub const BASIC_ACK: MethodId = (BASIC, 80);
pub const BASIC_REJECT: MethodId = (BASIC, 90);
pub const BASIC_NACK: MethodId = (BASIC, 120);
pub const CHANNEL_CLOSE: MethodId = (20, 40);
pub const CHANNEL_CLOSE_OK: MethodId = (20, 41);
pub const CONNECTION_CLOSE: MethodId = (10, 50);
pub const CONNECTION_CLOSE_OK: MethodId = (10, 51);

pub const TRUNCATED: Refusal = Refusal::MalformedFrame("malformed method arguments");

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FrameType {
    Method = 1,
    Header = 2,
    Body = 3,
    Heartbeat = 8,
}

#[derive(Clone, Copy, Debug)]
pub struct Frame<'a> {
    pub kind: FrameType,
    pub channel: u16,
    pub payload: &'a [u8],
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PublishMethod<'a> {
    /// The exchange and the routing key, each behind its length.
    pub route: &'a [u8],
    pub flags: PublishFlags,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PublishFlags {
    pub mandatory: bool,
    pub immediate: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ContentHeader<'a> {
    pub body_size: u64,
    pub properties: &'a [u8],
}

/// `basic.ack`, `basic.reject` or `basic.nack`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SettleMethod {
    pub tag: u64,
    pub multiple: bool,
    pub verdict: Verdict,
}

impl<'a> Frame<'a> {
    /// Takes a frame off the front, if all of it is there.
    #[inline]
    pub fn read(input: &mut &'a [u8], frame_max: usize) -> Result<Option<Self>, Refusal> {
        let Some(size) = Self::size(input) else { return Ok(None) };
        let kind = match input[0] {
            1 => FrameType::Method,
            2 => FrameType::Header,
            3 => FrameType::Body,
            8 => FrameType::Heartbeat,
            _ => return Err(Refusal::MalformedFrame("unknown frame type")),
        };
        if size > frame_max {
            return Err(Refusal::FrameTooLarge { size, max: frame_max });
        }
        let Some((frame, rest)) = input.split_at_checked(size) else { return Ok(None) };
        if frame[size - 1] != FRAME_END {
            return Err(Refusal::MalformedFrame("invalid frame end marker"));
        }
        *input = rest;
        let channel = u16::from_be_bytes([frame[1], frame[2]]);
        Ok(Some(Self { kind, channel, payload: &frame[7..size - 1] }))
    }

    /// The whole size of the frame that begins here, once its length has come.
    #[inline]
    pub fn size(input: &[u8]) -> Option<usize> {
        let [_, _, _, len @ ..] = *input.first_chunk::<7>()?;
        Some(u32::from_be_bytes(len) as usize + FRAME_OVERHEAD)
    }

    /// `(0, 0)` for anything but a method.
    #[inline]
    pub fn method(&self) -> MethodId {
        match (self.kind, self.payload.first_chunk()) {
            (FrameType::Method, Some(&[a, b, c, d])) => {
                (u16::from_be_bytes([a, b]), u16::from_be_bytes([c, d]))
            }
            _ => (0, 0),
        }
    }

    #[inline]
    pub fn arguments(&self) -> Reader<'a> {
        Reader(self.payload.get(4..).unwrap_or_default())
    }
}

impl<'a> PublishMethod<'a> {
    #[inline]
    pub fn parse(mut arguments: Reader<'a>) -> Option<Self> {
        arguments.u16()?;
        let start = arguments;
        arguments.short()?;
        arguments.short()?;
        let route = arguments.since(start);
        let bits = arguments.u8()?;
        let flags = PublishFlags { mandatory: bits & 1 != 0, immediate: bits & 2 != 0 };
        Some(Self { route, flags })
    }
}

impl<'a> ContentHeader<'a> {
    #[inline]
    pub fn parse(payload: &'a [u8]) -> Result<Self, Refusal> {
        let mut reader = Reader(payload);
        match (reader.u16(), reader.u16(), reader.u64()) {
            (Some(BASIC), _, Some(body_size)) => Ok(Self { body_size, properties: reader.0 }),
            (.., None) => Err(Refusal::MalformedFrame("malformed content header")),
            _ => Err(Refusal::UnexpectedFrame("expected a content header of class 60")),
        }
    }
}

impl SettleMethod {
    #[inline]
    pub fn parse(method: MethodId, mut arguments: Reader<'_>) -> Option<Self> {
        let (tag, bits) = (arguments.u64()?, arguments.u8()?);
        let (multiple, verdict) = match method {
            BASIC_REJECT => (false, if bits & 1 != 0 { Verdict::Fail } else { Verdict::Reject }),
            BASIC_NACK => {
                (bits & 1 != 0, if bits & 2 != 0 { Verdict::Return } else { Verdict::Reject })
            }
            _ => (bits & 1 != 0, Verdict::Ack),
        };
        Some(Self { tag, multiple, verdict })
    }
}

/// Takes a header and its whole body off the front, if they are there and the body is one frame.
#[inline]
pub fn whole_content<'a>(
    rest: &mut &'a [u8],
    channel: u16,
    frame_max: usize,
) -> Option<(ContentHeader<'a>, &'a [u8])> {
    let mut after = *rest;
    let mut next = |kind| {
        let frame = Frame::read(&mut after, frame_max).ok()??;
        (frame.kind == kind && frame.channel == channel).then_some(frame.payload)
    };
    let header = ContentHeader::parse(next(FrameType::Header)?).ok()?;
    let body = match header.body_size {
        0 => &header.properties[header.properties.len()..],
        size => next(FrameType::Body).filter(|body| body.len() as u64 == size)?,
    };
    *rest = after;
    Some((header, body))
}

#[cfg(test)]
mod tests {
    use amq_protocol::protocol::basic::{self, AMQPMethod};

    use super::*;
    use crate::amqp091::method::encode;

    fn with_frame(method: AMQPMethod, check: impl FnOnce(Frame<'_>)) {
        let bytes = encode(7, method);
        for len in 0..bytes.len() {
            assert!(Frame::read(&mut &bytes[..len], 4096).unwrap().is_none());
        }
        let frame = Frame::read(&mut &bytes[..], 4096).unwrap().unwrap();
        assert_eq!(frame.channel, 7);
        check(frame);
    }

    #[test]
    fn the_message_path_reads_what_amq_protocol_writes() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let [exchange, key] = [(); 2].map(|()| "k".repeat(random.usize(..256)));
            let (first, second, tag) = (random.bool(), random.bool(), random.u64(..));
            let publish = basic::Publish {
                exchange: exchange.as_str().into(),
                routing_key: key.as_str().into(),
                mandatory: first,
                immediate: second,
            };
            with_frame(AMQPMethod::Publish(publish), |frame| {
                let PublishMethod { route, flags } =
                    PublishMethod::parse(frame.arguments()).unwrap();
                let mut route = Reader(route);
                assert_eq!(frame.method(), BASIC_PUBLISH);
                assert_eq!(route.short(), Some(exchange.as_bytes()));
                assert_eq!(route.short(), Some(key.as_bytes()));
                assert_eq!(flags, PublishFlags { mandatory: first, immediate: second });
            });

            let (delivery_tag, multiple, requeue) = (tag, first, second);
            let or_rejected = |requeued| if requeue { requeued } else { Verdict::Reject };
            for (method, multiple, verdict) in [
                (AMQPMethod::Ack(basic::Ack { delivery_tag, multiple }), multiple, Verdict::Ack),
                (
                    AMQPMethod::Reject(basic::Reject { delivery_tag, requeue }),
                    false,
                    or_rejected(Verdict::Fail),
                ),
                (
                    AMQPMethod::Nack(basic::Nack { delivery_tag, multiple, requeue }),
                    multiple,
                    or_rejected(Verdict::Return),
                ),
            ] {
                with_frame(method, |frame| {
                    let read = SettleMethod::parse(frame.method(), frame.arguments());
                    assert_eq!(read, Some(SettleMethod { tag, multiple, verdict }));
                });
            }
        }
    }
}
