//! What the broker counts: events in a message's life, how long messages wait, and their sizes.

use serde::{Deserialize, Serialize};

use std::ops::{AddAssign, Index, IndexMut};
use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    Publish,
    Confirm,
    ReturnUnroutable,
    DropUnroutable,
    Deliver,
    DeliverNoAck,
    Get,
    GetNoAck,
    GetEmpty,
    Redeliver,
    Ack,
}

/// How often each event has happened.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Traffic(pub [u64; Event::Ack as usize + 1]);

/// A histogram of time in queue. The last bucket has no bound.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Waits {
    pub buckets: [u64; Waits::BOUNDS_MS.len() + 1],
    pub sum_micros: u128,
}

/// A histogram of the sizes of bodies. The last bucket has no bound.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sizes {
    pub buckets: [u64; Self::BOUNDS.len() + 1],
    pub sum: u64,
}

impl Traffic {
    #[inline]
    pub fn count_delivery(&mut self, to_consumer: bool, needs_ack: bool, redelivered: bool) {
        let event = match (to_consumer, needs_ack) {
            (true, true) => Event::Deliver,
            (true, false) => Event::DeliverNoAck,
            (false, true) => Event::Get,
            (false, false) => Event::GetNoAck,
        };
        self[event] += 1;
        if redelivered {
            self[Event::Redeliver] += 1;
        }
    }

    pub fn deliveries(&self) -> u64 {
        self[Event::Deliver] + self[Event::DeliverNoAck] + self[Event::Get] + self[Event::GetNoAck]
    }
}

impl Index<Event> for Traffic {
    type Output = u64;

    fn index(&self, event: Event) -> &u64 {
        &self.0[event as usize]
    }
}

impl IndexMut<Event> for Traffic {
    #[inline]
    fn index_mut(&mut self, event: Event) -> &mut u64 {
        &mut self.0[event as usize]
    }
}

impl AddAssign for Traffic {
    fn add_assign(&mut self, other: Self) {
        self.0.iter_mut().zip(other.0).for_each(|(sum, count)| *sum += count);
    }
}

impl Waits {
    pub const BOUNDS_MS: [u64; 9] =
        [1, 10, 100, 1000, 10_000, 60_000, 600_000, 3_600_000, 86_400_000];

    #[inline]
    pub fn record(&mut self, micros: u64) {
        let bucket = Self::BOUNDS_MS.iter().position(|bound| micros <= bound * 1000);
        self.buckets[bucket.unwrap_or(Self::BOUNDS_MS.len())] += 1;
        self.sum_micros += u128::from(micros);
    }

    pub fn count(&self) -> u64 {
        self.buckets.iter().sum()
    }

    pub fn sum(&self) -> Duration {
        Duration::from_secs_f64(self.sum_micros as f64 / 1e6)
    }
}

impl AddAssign for Waits {
    fn add_assign(&mut self, other: Self) {
        self.buckets.iter_mut().zip(other.buckets).for_each(|(sum, count)| *sum += count);
        self.sum_micros += other.sum_micros;
    }
}

impl Sizes {
    /// RabbitMQ's, which its dashboard asks for by value.
    pub const BOUNDS: [u64; 8] =
        [100, 1000, 10_000, 100_000, 1_000_000, 10_000_000, 50_000_000, 100_000_000];

    #[inline]
    pub fn record(&mut self, bytes: u64) {
        let bucket = Self::BOUNDS.iter().position(|bound| bytes <= *bound);
        self.buckets[bucket.unwrap_or(Self::BOUNDS.len())] += 1;
        self.sum += bytes;
    }
}
