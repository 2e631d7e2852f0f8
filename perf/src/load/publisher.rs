//! A publisher on a thread of its own, which tells what became of each message.

use std::time::Duration;

use amq_protocol::types::ShortString;
use anyhow::{Result, bail};

use super::confirms::Confirms;
use super::stamp::{Origin, Stamp};
use crate::amqp::encode::{self, Property, Publish};
use crate::amqp::{Client, Event, HEAD_BYTES, short_string};

pub struct Publisher {
    client: Client,
    message: Publish,
    queue: ShortString,
    origin: Origin,
    /// Holds sequence numbers in place of times.
    confirms: Confirms,
    window: u64,
    sent: u64,
}

impl Publisher {
    /// At most `window` persistent messages are unconfirmed at a time.
    pub fn new(
        mut client: Client,
        queue: &str,
        origin: Origin,
        body_bytes: usize,
        window: u64,
    ) -> Result<Self> {
        client.enable_confirms()?;
        let (exchange, frame_bytes_max) = ("".into(), client.frame_bytes_max as usize);
        let message = Publish { exchange, persistent: true, body_bytes, frame_bytes_max };
        let (queue, confirms) = (short_string(queue)?, Confirms::new(window));
        Ok(Self { client, message, queue, origin, confirms, window, sent: 0 })
    }

    /// Also the sequence number of the next message.
    pub fn sent(&self) -> u64 {
        self.sent
    }

    pub fn room(&self) -> u64 {
        self.confirms.room()
    }

    pub fn unanswered(&self) -> u64 {
        self.window - self.room()
    }

    pub fn send(&mut self, count: u64) -> Result<()> {
        let mut frames = Vec::new();
        for sequence in self.sent..self.sent + count {
            let body = encode::publish(&mut frames, &self.message, &self.queue, Property::None);
            let stamp = Stamp { origin: self.origin, sequence, due: 0 };
            frames[body..][..HEAD_BYTES].copy_from_slice(&stamp.encode());
            self.confirms.expect(sequence);
        }
        self.sent += count;
        self.client.write(&frames)
    }

    /// Listens for `span`, and tells of each message answered whether it was accepted.
    pub fn listen(&mut self, span: Duration, mut answered: impl FnMut(u64, bool)) -> Result<()> {
        self.client.listen(span, |event| match event {
            Event::Confirm(it) => self.confirms.settle(it, |number| answered(number, it.accepted)),
            other => bail!("a publisher was sent {other:?}"),
        })
    }
}
