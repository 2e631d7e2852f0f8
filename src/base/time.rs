//! The broker's clock reading, and a set of deadlines.

use std::collections::BTreeSet;
use std::ops::{Add, Sub};
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// Microseconds since 1970. The runtime reads the wall clock once and counts on from there with
/// the monotonic clock, so setting the system's clock fires no timeout.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Time(pub u64);

impl Time {
    pub const NEVER: Self = Self(u64::MAX);

    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_micros(self.0.saturating_sub(earlier.0))
    }
}

impl Add<Duration> for Time {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        Self(self.0.saturating_add(micros(span)))
    }
}

impl Sub<Duration> for Time {
    type Output = Self;

    fn sub(self, span: Duration) -> Self {
        Self(self.0.saturating_sub(micros(span)))
    }
}

fn micros(span: Duration) -> u64 {
    span.as_micros().try_into().unwrap_or(u64::MAX)
}

/// One deadline for each key. The owner of a key remembers what it set, so that it can move it.
#[derive(Debug)]
pub struct Timers<K>(BTreeSet<(Time, K)>);

impl<K> Default for Timers<K> {
    fn default() -> Self {
        Self(BTreeSet::new())
    }
}

impl<K: Ord + Copy> Timers<K> {
    /// Moves the key's deadline, kept in `armed`, to `due`. `Time::NEVER` means none.
    pub fn set(&mut self, key: K, armed: &mut Time, due: Time) {
        if *armed == due {
            return;
        }
        self.0.remove(&(*armed, key));
        if due != Time::NEVER {
            self.0.insert((due, key));
        }
        *armed = due;
    }

    pub fn next(&self) -> Time {
        self.0.first().map_or(Time::NEVER, |(due, _)| *due)
    }

    /// A key whose deadline has come. It stays until the caller sets another.
    pub fn due(&self, now: Time) -> Option<K> {
        self.0.first().filter(|(due, _)| *due <= now).map(|(_, key)| *key)
    }
}
