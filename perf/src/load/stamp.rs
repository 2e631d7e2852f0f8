//! The 16 bytes at the start of each body: who sent it, in what order, and when it was due.

use super::clock::Nanos;
use crate::amqp::HEAD_BYTES;

/// Tells our bodies from those of other publishers.
const MAGIC: u64 = 0xA7;
const SEQUENCE_MASK: u64 = (1 << 40) - 1;
/// The time wraps every 78 hours.
const TIME_MASK: u64 = (1 << 48) - 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Origin {
    pub run: u16,
    pub producer: u16,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Stamp {
    pub origin: Origin,
    pub sequence: u64,
    pub due: Nanos,
}

impl Stamp {
    #[inline]
    pub fn encode(self) -> [u8; HEAD_BYTES] {
        let high = MAGIC << 56 | u64::from(self.origin.run) << 40 | self.sequence & SEQUENCE_MASK;
        let low = u64::from(self.origin.producer) << 48 | self.due & TIME_MASK;
        (u128::from(high) << 64 | u128::from(low)).to_be_bytes()
    }

    #[inline]
    pub fn decode(head: [u8; HEAD_BYTES]) -> Option<Self> {
        let bits = u128::from_be_bytes(head);
        let (high, low) = ((bits >> 64) as u64, bits as u64);
        (high >> 56 == MAGIC).then_some(Self {
            origin: Origin { run: (high >> 40) as u16, producer: (low >> 48) as u16 },
            sequence: high & SEQUENCE_MASK,
            due: low & TIME_MASK,
        })
    }

    /// The time since the message was due, or zero if its sender's clock is ahead of ours.
    #[inline]
    pub fn age(self, now: Nanos) -> Nanos {
        let age = now.wrapping_sub(self.due) & TIME_MASK;
        if age > TIME_MASK / 2 { 0 } else { age }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stamp_survives_the_wire_and_the_wrap_of_its_clock() {
        let due = (6_000 << 48) - 10;
        let sent = Stamp { origin: Origin { run: 0xffff, producer: 7 }, sequence: 1 << 39, due };
        let received = Stamp::decode(sent.encode()).unwrap();

        assert_eq!((received.origin, received.sequence), (sent.origin, sent.sequence));
        assert_eq!(received.age(due + 45_000), 45_000);
        assert_eq!(received.age(due - 1), 0);
    }

    #[test]
    fn other_bodies_are_not_stamps() {
        assert_eq!(Stamp::decode([0; HEAD_BYTES]), None);
        assert_eq!(Stamp::decode(*br#"{"order":123456}"#), None);
    }
}
