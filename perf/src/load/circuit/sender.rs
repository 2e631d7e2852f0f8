//! The publishing end of a circuit. Its messages are persistent, and confirmed or committed.

use amq_protocol::protocol::{AMQPClass, tx};
use amq_protocol::types::ShortString;
use anyhow::{Result, bail, ensure};

use super::{RUN, WINDOW};
use crate::amqp::encode::{self, Property, Publish};
use crate::amqp::{Client, Event, HEAD_BYTES, short_string};
use crate::load::clock::Nanos;
use crate::load::confirms::Confirms;
use crate::load::link::Link;
use crate::load::stamp::{Origin, Stamp};

const BODY_BYTES: usize = 64;
const MILLISECOND: Nanos = 1_000_000;
const HOUR_MILLIS: u64 = 3_600_000;

pub struct Sending {
    pub exchange: &'static str,
    /// Routing keys, used in turn.
    pub keys: Vec<String>,
    pub label: Label,
    pub transactional: bool,
}

/// The property that sets each message apart.
#[derive(Clone, Copy)]
pub enum Label {
    None,
    /// An expiration of one to two hours.
    LongLife,
    /// A priority from 0 to 9.
    Priority,
    /// A key for deduplication that no other message has.
    Unique,
    /// One of 1,000 groups.
    Group,
    /// An expiration that ends with the circuit's hold, or else in 1 ms.
    ExpiresOnRelease,
    /// A delay that ends likewise.
    DelayedUntilRelease,
    /// A random delay of up to this many milliseconds.
    DelayedWithin(u64),
}

pub struct Sender {
    pub link: Link,
    pub label: Label,
    pub release: Nanos,
    pub sent: u64,
    pub confirmed: u64,
    message: Publish,
    keys: Vec<ShortString>,
    /// Absent with transactions.
    confirms: Option<Confirms>,
}

impl Label {
    pub fn reorders(self) -> bool {
        !matches!(self, Self::None | Self::LongLife | Self::Unique)
    }

    pub fn awaits_release(self) -> bool {
        matches!(self, Self::ExpiresOnRelease | Self::DelayedUntilRelease)
    }

    fn property(self, number: u64, millis_to_release: u64) -> Property {
        match self {
            Self::None => Property::None,
            Self::LongLife => Property::ExpirationMillis(HOUR_MILLIS + draw(number, HOUR_MILLIS)),
            Self::Priority => Property::Priority(draw(number, 10) as u8),
            Self::Unique => Property::Header("x-deduplication-header", number),
            Self::Group => Property::Header("x-group-id", draw(number, 1000)),
            Self::ExpiresOnRelease => Property::ExpirationMillis(millis_to_release),
            Self::DelayedUntilRelease => Property::Header("x-delay", millis_to_release),
            Self::DelayedWithin(millis) => Property::Header("x-delay", 1 + draw(number, millis)),
        }
    }
}

impl Sender {
    pub fn new(mut client: Client, sending: Sending) -> Result<Self> {
        let Sending { exchange, keys, label, transactional } = sending;
        if transactional { client.enable_transactions() } else { client.enable_confirms() }?;
        let message = Publish {
            exchange: short_string(exchange)?,
            persistent: true,
            body_bytes: BODY_BYTES,
            frame_bytes_max: client.frame_bytes_max as usize,
        };
        Ok(Self {
            link: Link::new(client)?,
            label,
            release: 0,
            sent: 0,
            confirmed: 0,
            message,
            keys: keys.iter().map(|key| short_string(key)).collect::<Result<_>>()?,
            confirms: (!transactional).then(|| Confirms::new(WINDOW.into())),
        })
    }

    /// Sends what it has room for, up to message number `limit`.
    pub fn publish(&mut self, limit: u64, now: Nanos) {
        let room = match &self.confirms {
            Some(confirms) => confirms.room(),
            None if self.confirmed == self.sent => WINDOW.into(),
            None => 0,
        };
        let numbers = self.sent..limit.clamp(self.sent, self.sent + room);
        let (out, origin) = (&mut self.link.outgoing, Origin { run: RUN, producer: 0 });
        let millis_to_release = self.release.saturating_sub(now).div_ceil(MILLISECOND).max(1);
        for sequence in numbers.clone() {
            let property = self.label.property(sequence, millis_to_release);
            let due = match property {
                Property::Header("x-delay", millis) => now + millis * MILLISECOND,
                _ => now,
            };
            let key = &self.keys[sequence as usize % self.keys.len()];
            let body = encode::publish(out, &self.message, key, property);
            out[body..][..HEAD_BYTES].copy_from_slice(&Stamp { origin, sequence, due }.encode());
            self.confirms.iter_mut().for_each(|confirms| confirms.expect(now));
        }
        if self.confirms.is_none() && !numbers.is_empty() {
            encode::method(out, AMQPClass::Tx(tx::AMQPMethod::Commit(tx::Commit {})));
        }
        self.sent = numbers.end;
        self.link.flush();
    }

    pub fn handle(&mut self, mut input: &[u8]) -> Result<()> {
        while let Some(event) = self.link.next_event(&mut input)? {
            match (&event, &mut self.confirms) {
                (Event::Confirm(confirm), Some(confirms)) => {
                    ensure!(confirm.accepted, "a publish was nacked");
                    confirms.settle(*confirm, |_| self.confirmed += 1)?;
                }
                (Event::Method(method), None) if matches!(**method, AMQPClass::Tx(_)) => {
                    self.confirmed = self.sent;
                }
                _ => bail!("the broker sent a producer {event:?}"),
            }
        }
        Ok(())
    }
}

/// A number below `bound` that looks random, and is the same in every run.
fn draw(number: u64, bound: u64) -> u64 {
    let mix = |bits: u64| (bits ^ bits >> 32).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    (mix(mix(mix(number))) >> 16) % bound
}
