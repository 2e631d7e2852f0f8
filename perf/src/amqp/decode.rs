//! Turns the bytes from a broker into events.
//!
//! Only the first bytes of a body are kept. The rest is skipped as it streams past, so a large
//! message is never buffered or copied.

use amq_protocol::frame::{AMQPFrame, parse_frame};
use amq_protocol::protocol::AMQPClass;
use anyhow::{Context, Result, bail, ensure};

use super::{
    BASIC_ACK, BASIC_DELIVER, BASIC_NACK, FRAME_BODY, FRAME_BYTES_MAX, FRAME_END, FRAME_HEADER,
    FRAME_HEARTBEAT, FRAME_METHOD, FRAME_PREFIX_BYTES,
};

/// How much of each body is kept.
pub const HEAD_BYTES: usize = 16;

#[derive(Debug, PartialEq)]
pub enum Event {
    Delivery(Delivery),
    Confirm(Confirm),
    Method(Box<AMQPClass>),
}

/// A message whose last byte has arrived.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Delivery {
    /// The consumer tag, which we always choose to be a decimal number.
    pub subscription: usize,
    pub tag: u64,
    pub redelivered: bool,
    /// The start of the body, unless the body is shorter than that.
    pub head: Option<[u8; HEAD_BYTES]>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Confirm {
    pub tag: u64,
    pub multiple: bool,
    pub accepted: bool,
}

/// The state between reads of a connection with one channel.
#[derive(Default)]
pub struct Decoder {
    /// Absent while the content of some other method, such as `basic.get-ok`, goes by.
    delivery: Option<Delivery>,
    header_due: bool,
    body_bytes: u64,
    /// Bytes of the body that belong to frames not yet begun.
    body_bytes_left: u64,
    /// Bytes left of the current body frame, counting its end marker.
    frame_bytes_left: usize,
}

impl Decoder {
    /// Takes the next event off the front of `input`. After `None`, whatever remains in `input`
    /// is less than a frame, and must be offered again ahead of the bytes that follow it.
    #[inline]
    pub fn next(&mut self, input: &mut &[u8]) -> Result<Option<Event>> {
        loop {
            if self.frame_bytes_left > 0 {
                if !self.skip_body_frame(input)? {
                    return Ok(None);
                }
                if let Some(event) = self.take_if_complete() {
                    return Ok(Some(event));
                }
            }
            let Some((prefix, rest)) = input.split_first_chunk::<FRAME_PREFIX_BYTES>() else {
                return Ok(None);
            };
            let [kind, _, _, size @ ..] = *prefix;
            let size = u32::from_be_bytes(size) as usize;
            ensure!(size < FRAME_BYTES_MAX as usize, "the broker sent a frame of {size} bytes");

            if kind == FRAME_BODY {
                if rest.len() < size.min(HEAD_BYTES) {
                    return Ok(None);
                }
                self.begin_body_frame(size, rest)?;
                *input = rest;
                continue;
            }
            let Some(&end) = rest.get(size) else { return Ok(None) };
            ensure!(end == FRAME_END, "the broker sent a frame without an end marker");
            let (frame, payload) = (&input[..FRAME_PREFIX_BYTES + size + 1], &rest[..size]);
            *input = &rest[size + 1..];

            let event = match kind {
                FRAME_METHOD => self.method(frame, payload)?,
                FRAME_HEADER => self.header(payload)?,
                FRAME_HEARTBEAT => None,
                _ => bail!("the broker sent a frame of unknown type {kind}"),
            };
            if event.is_some() {
                return Ok(event);
            }
        }
    }

    #[inline]
    fn method(&mut self, frame: &[u8], payload: &[u8]) -> Result<Option<Event>> {
        match payload.split_first_chunk() {
            Some((&BASIC_DELIVER, arguments)) => {
                ensure!(self.delivery.is_none(), "the broker cut a delivery short");
                self.delivery = Some(parse_deliver(arguments).context("malformed basic.deliver")?);
                self.header_due = true;
                Ok(None)
            }
            Some((&id @ (BASIC_ACK | BASIC_NACK), arguments)) => {
                let (tag, multiple) = parse_tag_and_bit(arguments).context("malformed confirm")?;
                Ok(Some(Event::Confirm(Confirm { tag, multiple, accepted: id == BASIC_ACK })))
            }
            _ => parse_control(frame).map(|method| Some(Event::Method(method))),
        }
    }

    #[inline]
    fn header(&mut self, payload: &[u8]) -> Result<Option<Event>> {
        let size = payload.get(4..).and_then(|rest| rest.first_chunk());
        self.body_bytes = u64::from_be_bytes(*size.context("malformed content header")?);
        self.body_bytes_left = self.body_bytes;
        self.header_due = false;
        Ok(self.take_if_complete())
    }

    #[inline]
    fn begin_body_frame(&mut self, size: usize, payload: &[u8]) -> Result<()> {
        ensure!(
            !self.header_due && size as u64 <= self.body_bytes_left,
            "the broker sent more of a body than it announced"
        );
        if let Some(delivery) = &mut self.delivery
            && self.body_bytes_left == self.body_bytes
            && size >= HEAD_BYTES
        {
            delivery.head = payload.first_chunk().copied();
        }
        self.body_bytes_left -= size as u64;
        self.frame_bytes_left = size + 1;
        Ok(())
    }

    /// Returns whether the end of the frame was reached.
    #[inline]
    fn skip_body_frame(&mut self, input: &mut &[u8]) -> Result<bool> {
        let (skipped, rest) = input.split_at(self.frame_bytes_left.min(input.len()));
        *input = rest;
        self.frame_bytes_left -= skipped.len();
        if self.frame_bytes_left > 0 {
            return Ok(false);
        }
        ensure!(skipped.last() == Some(&FRAME_END), "the broker sent a body without an end marker");
        Ok(true)
    }

    #[inline]
    fn take_if_complete(&mut self) -> Option<Event> {
        self.delivery.take_if(|_| self.body_bytes_left == 0).map(Event::Delivery)
    }
}

#[inline]
fn parse_deliver(arguments: &[u8]) -> Option<Delivery> {
    let (&length, rest) = arguments.split_first()?;
    let (consumer_tag, rest) = rest.split_at_checked(length.into())?;
    let subscription = consumer_tag.iter().try_fold(0_usize, |number, &digit| {
        number.checked_mul(10)?.checked_add(char::from(digit).to_digit(10)? as usize)
    })?;
    let (tag, redelivered) = parse_tag_and_bit(rest)?;
    Some(Delivery { subscription, tag, redelivered, head: None })
}

#[inline]
fn parse_tag_and_bit(arguments: &[u8]) -> Option<(u64, bool)> {
    let (tag, rest) = arguments.split_first_chunk()?;
    Some((u64::from_be_bytes(*tag), rest.first()? & 1 == 1))
}

#[cold]
fn parse_control(frame: &[u8]) -> Result<Box<AMQPClass>> {
    match parse_frame(frame) {
        Ok((_, AMQPFrame::Method(_, method))) => Ok(Box::new(method)),
        _ => bail!("the broker sent a malformed method: {:02x?}", &frame[..frame.len().min(32)]),
    }
}

#[cfg(test)]
mod tests {
    use amq_protocol::frame::AMQPContentHeader;
    use amq_protocol::protocol::basic;

    use super::super::encode::serialize;
    use super::*;

    fn method(method: basic::AMQPMethod) -> Vec<u8> {
        serialize(&AMQPFrame::Method(1, AMQPClass::Basic(method)))
    }

    fn content(body: &[u8]) -> Vec<u8> {
        let properties = basic::AMQPProperties::default();
        let header = AMQPContentHeader { class_id: 60, body_size: body.len() as u64, properties };
        let bodies = body.chunks(40).map(|chunk| AMQPFrame::Body(1, chunk.to_vec()));
        [AMQPFrame::Header(1, header)]
            .into_iter()
            .chain(bodies)
            .flat_map(|f| serialize(&f))
            .collect()
    }

    fn deliver(tag: u64, body: &[u8]) -> Vec<u8> {
        let deliver = basic::Deliver {
            consumer_tag: "12".into(),
            delivery_tag: tag,
            redelivered: true,
            exchange: "direct".into(),
            routing_key: "key".into(),
        };
        [method(basic::AMQPMethod::Deliver(deliver)), content(body)].concat()
    }

    fn delivery(tag: u64, head: Option<[u8; HEAD_BYTES]>) -> Event {
        Event::Delivery(Delivery { subscription: 12, tag, redelivered: true, head })
    }

    fn decode(stream: &[u8], read_bytes: usize) -> Result<Vec<Event>> {
        let (mut decoder, mut buffer, mut events) = (Decoder::default(), Vec::new(), Vec::new());
        for read in stream.chunks(read_bytes) {
            buffer.extend(read);
            let mut input = buffer.as_slice();
            while let Some(event) = decoder.next(&mut input)? {
                events.push(event);
            }
            buffer = input.to_vec();
        }
        Ok(events)
    }

    #[test]
    fn events_are_the_same_wherever_reads_end() {
        let long: Vec<u8> = (0..100).collect();
        let nack = basic::Nack { delivery_tag: 9, multiple: true, requeue: false };
        let stream = [
            deliver(1, &long),
            serialize(&AMQPFrame::Heartbeat),
            deliver(2, b""),
            deliver(3, b"short"),
            method(basic::AMQPMethod::Nack(nack)),
        ]
        .concat();
        let expected = [
            delivery(1, long.first_chunk().copied()),
            delivery(2, None),
            delivery(3, None),
            Event::Confirm(Confirm { tag: 9, multiple: true, accepted: false }),
        ];

        for read_bytes in 1..=stream.len() {
            assert_eq!(decode(&stream, read_bytes).unwrap(), expected, "reads of {read_bytes}");
        }
    }

    #[test]
    fn content_of_other_methods_is_skipped() {
        let get_ok = basic::AMQPMethod::GetOk(basic::GetOk::default());
        let stream = [method(get_ok.clone()), content(&[7; 50]), deliver(2, b"")].concat();

        let expected = [Event::Method(Box::new(AMQPClass::Basic(get_ok))), delivery(2, None)];
        assert_eq!(decode(&stream, 64).unwrap(), expected);
    }

    #[test]
    fn broken_framing_is_an_error() {
        let whole = deliver(1, &[7; 50]);
        let unterminated = [&whole[..whole.len() - 1], &[0]].concat();
        let overlong = [whole.clone(), serialize(&AMQPFrame::Body(1, vec![7]))].concat();
        let cut_short = [&whole[..whole.len() - 18], &whole].concat();

        for stream in [unterminated, overlong, cut_short, b"HTTP/1.1 400 Bad Request".to_vec()] {
            assert!(decode(&stream, 64).is_err());
        }
    }
}
