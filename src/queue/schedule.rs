//! Finds messages in the order of their own deadlines, wherever they stand, in bounded memory.
//!
//! Only the soonest deadlines are kept one by one. For the rest, each block of consecutive messages
//! has its earliest, and is read again when that draws near.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;
use std::time::Duration;

use crate::base::Time;
use crate::mail::MessageId;

/// Sorts by deadline, and among equals by arrival.
pub type Entry = (Time, MessageId);

/// Entries can outlive their messages, so the queue checks each before it acts.
#[derive(Debug, Default)]
pub struct Schedule {
    near: BTreeSet<Entry>,
    /// By block: a message that is not in `near` comes no sooner than this.
    floors: BTreeMap<u64, Entry>,
    floors_in_order: BTreeSet<Entry>,
    /// Messages whose deadlines have yet to be read.
    pub unknown: VecDeque<Range<MessageId>>,
}

#[derive(Debug, PartialEq)]
pub enum Step {
    Due(MessageId),
    /// Read the deadlines of this block, and pass them to `refill`.
    Read(Range<MessageId>),
    Wait(Time),
}

const BLOCK: u64 = 1024;
const NEAR_MAX: usize = 1 << 17;
/// A block is read this far ahead, so that the disk makes no message late.
const LEAD: Duration = Duration::from_millis(500);

impl Schedule {
    /// Says whether this began a block.
    pub fn insert(&mut self, entry: Entry, now: Time) -> bool {
        if self.is_near(entry, now) {
            self.near.insert(entry);
            return false;
        }
        let floor = self.floors.get(&block_of(entry.1)).copied();
        if floor.is_none_or(|floor| entry < floor) {
            self.set_floor(block_of(entry.1), Some(entry));
        }
        floor.is_none()
    }

    /// Forgets the blocks of a lane that lie before its first ready message.
    pub fn forget_before(&mut self, first: MessageId) {
        let spent = block_of(MessageId::new(first.lane(), 0))..block_of(first);
        for (_, floor) in self.floors.extract_if(spent, |_, _| true) {
            self.floors_in_order.remove(&floor);
        }
    }

    pub fn next(&mut self, now: Time) -> Step {
        let (near, floor) = (self.near.first().copied(), self.floors_in_order.first().copied());
        let comes_first = |entry: Entry| floor.is_none_or(|floor| entry <= floor);
        if let Some((_, id)) = near.filter(|near| near.0 <= now && comes_first(*near)) {
            self.near.pop_first();
            return Step::Due(id);
        }
        let mut due = near.map_or(Time::NEVER, |(due, _)| due);
        if let Some((floor, id)) = floor {
            let lead = if self.near.len() < NEAR_MAX { LEAD } else { Duration::ZERO };
            if floor <= now + lead {
                let start = block_of(id) * BLOCK;
                return Step::Read(MessageId(start)..MessageId(start + BLOCK));
            }
            due = due.min(floor - lead);
        }
        Step::Wait(due)
    }

    pub fn refill(&mut self, block: &Range<MessageId>, mut entries: Vec<Entry>, now: Time) {
        entries.sort_unstable();
        // Each block gets its share, so that reading it again is seldom however the deadlines fall.
        let share = (NEAR_MAX / self.floors.len().max(1)).max(1);
        let mut added = 0;
        let floor = entries.into_iter().find(|entry| {
            let is_left = added >= share && !self.is_near(*entry, now);
            added += usize::from(!is_left && self.near.insert(*entry));
            is_left
        });
        self.set_floor(block_of(block.start), floor);
    }

    fn is_near(&self, (due, _): Entry, now: Time) -> bool {
        due <= now + 2 * LEAD && self.near.len() < NEAR_MAX
    }

    fn set_floor(&mut self, block: u64, floor: Option<Entry>) {
        let old = match floor {
            Some(floor) => self.floors.insert(block, floor),
            None => self.floors.remove(&block),
        };
        old.inspect(|old| _ = self.floors_in_order.remove(old));
        self.floors_in_order.extend(floor);
    }
}

fn block_of(id: MessageId) -> u64 {
    id.0 / BLOCK
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_come_due_in_order_and_on_time_from_bounded_memory() {
        let mut random = fastrand::Rng::with_seed(1);
        let deadlines = (0..3 * NEAR_MAX).map(|_| Time(random.u64(..20_000_000)));
        let mut waiting: Vec<_> = deadlines.map(Some).collect();
        let mut schedule = Schedule::default();
        for (due, id) in waiting.iter().flatten().zip(0..) {
            schedule.insert((*due, MessageId(id)), Time(0));
        }
        let mut now = Time(0);
        while now != Time::NEVER {
            match schedule.next(now) {
                Step::Due(id) => assert_eq!(waiting[id.0 as usize].take(), Some(now)),
                Step::Read(block) => {
                    let entry = |id: u64| Some((waiting[id as usize]?, MessageId(id)));
                    let entries = (block.start.0..block.end.0).filter_map(entry).collect();
                    schedule.refill(&block, entries, now);
                }
                Step::Wait(due) => now = due,
            }
            assert!(schedule.near.len() <= 2 * NEAR_MAX);
        }
        assert!(waiting.iter().all(Option::is_none));
    }
}
