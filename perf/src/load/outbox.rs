//! A producer's messages, encoded once. Sending one rewrites only its stamp, and a batch goes to
//! the socket straight from here.

use std::ops::Range;

use anyhow::{Result, ensure};

use super::clock::Nanos;
use super::stamp::{Origin, Stamp};
use super::topology::Route;
use crate::amqp::encode::{self, Property, Publish};
use crate::amqp::{HEAD_BYTES, short_string};

const OUTBOX_BYTES_MAX: usize = 1 << 30;

/// Holds the cycle of routes, repeated until a full batch can start at any point in it.
pub struct Outbox {
    bytes: Vec<u8>,
    slots: Vec<Slot>,
    route_count: usize,
    next_route: usize,
    unsent: Range<usize>,
    /// Absent if the bodies are too short for a stamp.
    origin: Option<Origin>,
    next_sequences: Vec<u64>,
}

struct Slot {
    frames: Range<usize>,
    body_start: usize,
    lane: usize,
}

impl Outbox {
    pub fn new(
        message: &Publish,
        property: Property,
        routes: &[Route],
        origin: Origin,
        batch_bytes: usize,
    ) -> Result<Self> {
        ensure!(
            routes.len() * message.body_bytes <= OUTBOX_BYTES_MAX,
            "a message for each of a producer's {} routing keys would take over 1 GiB",
            routes.len()
        );
        let (mut bytes, mut slots) = (Vec::new(), Vec::<Slot>::new());
        for route in routes.iter().cycle() {
            let start = bytes.len();
            let last_route = slots.get(routes.len() - 1);
            if last_route.is_some_and(|slot| start - slot.frames.start >= batch_bytes) {
                break;
            }
            let key = short_string(&route.key)?;
            let body_start = encode::publish(&mut bytes, message, &key, property);
            slots.push(Slot { frames: start..bytes.len(), body_start, lane: route.lane });
        }
        let lanes = routes.iter().map(|route| route.lane + 1).max().unwrap_or(0);
        Ok(Self {
            bytes,
            slots,
            route_count: routes.len(),
            next_route: 0,
            unsent: 0..0,
            origin: (message.body_bytes >= HEAD_BYTES).then_some(origin),
            next_sequences: vec![0; lanes],
        })
    }

    /// Stamps a batch with the times at which its messages were due. Takes from `dues` only as
    /// many as fit, and returns that count.
    #[inline]
    pub fn stage(&mut self, dues: impl Iterator<Item = Nanos>) -> u64 {
        assert!(self.unsent.is_empty(), "the batch before is still being written");
        let batch = &self.slots[self.next_route..][..=self.slots.len() - self.route_count];
        let mut count = 0;
        for (slot, due) in batch.iter().zip(dues) {
            if let Some(origin) = self.origin {
                let sequence = &mut self.next_sequences[slot.lane];
                let stamp = Stamp { origin, sequence: *sequence, due };
                self.bytes[slot.body_start..][..HEAD_BYTES].copy_from_slice(&stamp.encode());
                *sequence += 1;
            }
            count += 1;
        }
        if let Some(last) = batch[..count].last() {
            self.unsent = batch[0].frames.start..last.frames.end;
            self.next_route = (self.next_route + count) % self.route_count;
        }
        count as u64
    }

    pub fn unsent(&self) -> &[u8] {
        &self.bytes[self.unsent.clone()]
    }

    pub fn mark_sent(&mut self, bytes: usize) {
        self.unsent.start += bytes;
    }
}

#[cfg(test)]
mod tests {
    use std::iter;

    use amq_protocol::frame::{AMQPFrame, parse_frame};
    use amq_protocol::protocol::{AMQPClass, basic};

    use super::*;

    fn outbox(body_bytes: usize, batch_bytes: usize) -> Outbox {
        let message =
            Publish { exchange: "x".into(), persistent: false, body_bytes, frame_bytes_max: 4096 };
        let routes = [("a", 0), ("bb", 1), ("ccc", 0)];
        let routes = routes.map(|(key, lane)| Route { key: key.into(), lane });
        Outbox::new(&message, Property::None, &routes, Origin { run: 1, producer: 2 }, batch_bytes)
            .unwrap()
    }

    /// Describes each message as `key sequence due`.
    fn send(outbox: &mut Outbox) -> Vec<String> {
        let (mut input, mut messages) = (outbox.unsent(), Vec::new());
        while let Ok((rest, frame)) = parse_frame(input) {
            match frame {
                AMQPFrame::Method(_, AMQPClass::Basic(basic::AMQPMethod::Publish(publish))) => {
                    messages.push(publish.routing_key.to_string());
                }
                AMQPFrame::Body(_, body) => {
                    if let Some(stamp) = body.first_chunk().copied().and_then(Stamp::decode) {
                        let text = format!(" {} {}", stamp.sequence, stamp.due);
                        messages.last_mut().unwrap().push_str(&text);
                    }
                }
                _ => {}
            }
            input = rest;
        }
        assert!(input.is_empty());
        outbox.mark_sent(outbox.unsent().len());
        messages
    }

    #[test]
    fn batches_continue_the_cycle_of_routes_and_number_each_lane() {
        let mut outbox = outbox(16, 1000);

        assert_eq!(outbox.stage(10..12), 2);
        assert_eq!(send(&mut outbox), ["a 0 10", "bb 0 11"]);
        assert_eq!(outbox.stage(20..24), 4);
        assert_eq!(send(&mut outbox), ["ccc 1 20", "a 2 21", "bb 1 22", "ccc 3 23"]);
    }

    #[test]
    fn a_message_larger_than_a_batch_goes_alone() {
        let mut outbox = outbox(10_000, 1000);

        for expected in ["a 0 5", "bb 0 5", "ccc 1 5", "a 2 5"] {
            assert_eq!(outbox.stage(iter::repeat(5)), 1);
            assert_eq!(send(&mut outbox), [expected]);
        }
    }

    #[test]
    fn a_body_too_short_for_a_stamp_is_left_alone() {
        for body_bytes in [0, 15] {
            let mut outbox = outbox(body_bytes, 1000);
            outbox.stage(0..2);
            assert_eq!(send(&mut outbox), ["a", "bb"]);
        }
    }
}
