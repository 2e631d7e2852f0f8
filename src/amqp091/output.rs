//! The frames that a connection sends, with those of the message path written by hand.

use super::frame::{BASIC, FRAME_END, FRAME_OVERHEAD, FrameType};
use super::method::{self, Method};
use crate::front::Output;
use crate::message::{Message, Properties, STREAM_OFFSET, Table};

impl Output {
    pub fn method(&mut self, channel: u16, method: impl Into<Method>) {
        self.raw(&method::encode(channel, method));
    }

    /// A method that is encoded already.
    pub fn request(&mut self, channel: u16, payload: &[u8]) {
        self.frame(FrameType::Method, channel, [payload]);
    }

    #[inline]
    pub fn publish(
        &mut self,
        channel: u16,
        (exchange, key): (&[u8], &[u8]),
        mandatory: bool,
        message: &Message,
    ) {
        let (ticket_and_len, key_len) = ([0, 0, exchange.len() as u8], [key.len() as u8]);
        let parts =
            [&basic_method(40)[..], &ticket_and_len, exchange, &key_len, key, &[mandatory.into()]];
        self.frame(FrameType::Method, channel, parts);
        self.content(channel, message);
    }

    pub fn heartbeat(&mut self) {
        self.frame(FrameType::Heartbeat, 0, []);
    }

    /// `basic.ack` or `basic.nack`.
    #[inline]
    pub fn confirm(&mut self, channel: u16, tag: u64, multiple: bool, rejected: bool) {
        let method = basic_method(if rejected { 120 } else { 80 });
        self.frame(FrameType::Method, channel, [&method, &tag.to_be_bytes(), &[multiple.into()]]);
    }

    /// `consumer_tag` comes behind its length.
    #[inline]
    pub fn deliver(
        &mut self,
        channel: u16,
        consumer_tag: &[u8],
        tag: u64,
        redelivered: bool,
        message: &Message,
        offset: Option<u64>,
    ) {
        let (tag, route) = (tag.to_be_bytes(), message.parts().route);
        let parts = [&basic_method(60), consumer_tag, &tag, &[redelivered.into()], route];
        self.frame(FrameType::Method, channel, parts);
        match offset {
            None => self.content(channel, message),
            Some(offset) => self.content_at(channel, message, offset),
        }
    }

    pub fn get_ok(
        &mut self,
        channel: u16,
        tag: u64,
        redelivered: bool,
        left: u32,
        message: &Message,
    ) {
        let (tag, route, left) = (tag.to_be_bytes(), message.parts().route, left.to_be_bytes());
        let parts = [&basic_method(71)[..], &tag, &[redelivered.into()], route, &left];
        self.frame(FrameType::Method, channel, parts);
        self.content(channel, message);
    }

    /// `basic.return`.
    pub fn give_back(&mut self, channel: u16, (code, text): (u16, &str), message: &Message) {
        let (code, route) = (code.to_be_bytes(), message.parts().route);
        let parts = [&basic_method(50)[..], &code, &[text.len() as u8], text.as_bytes(), route];
        self.frame(FrameType::Method, channel, parts);
        self.content(channel, message);
    }

    #[inline]
    fn content(&mut self, channel: u16, message: &Message) {
        if message.traits().has_hidden_parts() {
            return self.content(channel, &message.shown());
        }
        let parts = message.parts();
        let (class_and_weight, size) = (basic_method(0), (parts.body.len() as u64).to_be_bytes());
        self.frame(FrameType::Header, channel, [&class_and_weight, &size, parts.properties]);
        self.body(channel, message);
    }

    /// As `content`, with one more header, for the message's offset in a stream.
    fn content_at(&mut self, channel: u16, message: &Message, offset: u64) {
        if message.traits().is_amqp10 {
            return self.content_at(channel, &message.shown(), offset);
        }
        let (flags, [before, headers, after]) =
            Properties::around_headers(message.parts().properties);
        let mut hidden = ["BCC", STREAM_OFFSET].into_iter();
        if let Some(name) = hidden.find(|name| Table(headers).get(name).is_some()) {
            return self.content_at(channel, &message.without_header(name), offset);
        }
        let (key, offset) = (STREAM_OFFSET.as_bytes(), offset.to_be_bytes());
        let len = ((headers.len() + 2 + key.len() + offset.len()) as u32).to_be_bytes();
        let (class_and_weight, size) =
            (basic_method(0), (message.body().len() as u64).to_be_bytes());
        let parts = [
            &class_and_weight[..],
            &size,
            &flags,
            before,
            &len,
            headers,
            &[key.len() as u8],
            key,
            b"l",
            &offset,
            after,
        ];
        self.frame(FrameType::Header, channel, parts);
        self.body(channel, message);
    }

    #[inline]
    fn body(&mut self, channel: u16, message: &Message) {
        for piece in message.body().chunks(self.frame_max - FRAME_OVERHEAD) {
            if piece.len() < Self::SHARED_MIN {
                self.frame(FrameType::Body, channel, [piece]);
            } else {
                self.raw(&frame_start(FrameType::Body, channel, piece.len()));
                self.share(message.share(piece));
                self.raw(&[FRAME_END]);
            }
        }
    }

    #[inline(always)]
    fn frame<const N: usize>(&mut self, kind: FrameType, channel: u16, parts: [&[u8]; N]) {
        let mut len = 0;
        for part in parts {
            len += part.len();
        }
        let open = self.room(len + FRAME_OVERHEAD);
        open.extend_from_slice(&frame_start(kind, channel, len));
        for part in parts {
            open.extend_from_slice(part);
        }
        open.extend_from_slice(&[FRAME_END]);
    }
}

#[inline]
fn frame_start(kind: FrameType, channel: u16, len: usize) -> [u8; 7] {
    let ([a, b], [c, d, e, f]) = (channel.to_be_bytes(), (len as u32).to_be_bytes());
    [kind as u8, a, b, c, d, e, f]
}

#[inline]
fn basic_method(number: u8) -> [u8; 4] {
    [0, BASIC as u8, 0, number]
}

#[cfg(test)]
mod tests {
    use amq_protocol::frame::{AMQPFrame, parse_frame};
    use amq_protocol::protocol::{AMQPClass, basic};

    use super::*;
    use crate::message::{Parts, Traits};

    #[test]
    fn deliveries_read_back_through_amq_protocol_however_the_socket_takes_them() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..50 {
            let body: Vec<u8> = (0..random.usize(..100_000)).map(|_| random.u8(..)).collect();
            let (traits, route, properties) = (Traits::default(), b"\x01x\x03key", b"\0\0");
            let message = Message::copied(Parts { traits, route, properties, body: &body });
            let mut output = Output::new(random.usize(4096..50_000));
            output.deliver(3, b"\x03tag", 9, true, &message, None);
            let mut wire = Vec::new();
            while !output.is_empty() {
                let len = random.usize(1..=output.len());
                wire.extend(output.slices().flatten().take(len));
                output.advance(len);
            }

            let (rest, method) = parse_frame(&wire[..]).unwrap();
            let (mut rest, header) = parse_frame(rest).unwrap();
            let expected = basic::AMQPMethod::Deliver(basic::Deliver {
                consumer_tag: "tag".into(),
                delivery_tag: 9,
                redelivered: true,
                exchange: "x".into(),
                routing_key: "key".into(),
            });
            assert_eq!(method, AMQPFrame::Method(3, AMQPClass::Basic(expected)));
            assert!(matches!(header, AMQPFrame::Header(3, h) if h.body_size == body.len() as u64));
            let mut received = Vec::new();
            while let Ok((after, AMQPFrame::Body(3, piece))) = parse_frame(rest) {
                assert!(piece.len() + FRAME_OVERHEAD <= output.frame_max);
                received.extend(piece);
                rest = after;
            }
            assert!(rest.is_empty() && received == body);
        }
    }
}
