//! Keeps the log's idea of what was delivered ahead of the truth.
//!
//! After a crash, whatever may have been sent must be marked `redelivered`. A record for each
//! delivery would put a sync before each, so a lane instead logs leave to deliver up to a number,
//! and renews that lease before it runs out.

use super::log::Mark;
use super::record::Record;
use super::{LaneKey, Store};

#[derive(Debug, Default)]
pub struct Lease {
    pub(super) delivered_to: u64,
    /// What the latest record says.
    pub(super) granted: u64,
    /// No crash can bring back a message below this number without a record that covers it.
    safe: u64,
    /// Where `granted` becomes safe.
    pending: Option<Mark>,
    /// Where the present run of deliveries began.
    began: u64,
    /// Before the crash, messages were leaving as they came.
    reached_the_end: bool,
}

/// A lease grows with the run, so that a crash marks few messages that were never sent.
const LENGTH_MIN: u64 = 64;
const LENGTH_MAX: u64 = 1 << 16;

impl Lease {
    pub(super) fn recovered(granted: u64, next_seq: u64) -> Self {
        Self { reached_the_end: granted >= next_seq.max(1), ..Self::spent(granted.min(next_seq)) }
    }

    /// A lease that has run out at `delivered_to`, which the log is known to cover.
    fn spent(delivered_to: u64) -> Self {
        let (granted, safe, began) = (delivered_to, delivered_to, delivered_to);
        Self { delivered_to, granted, safe, began, ..Self::default() }
    }
}

impl Store {
    /// Notes a persistent message as delivered, and returns the mark that it must not leave before.
    #[inline]
    pub fn lease(&mut self, key: LaneKey, seq: u64) -> Mark {
        let lane = &mut self.lanes[key.0];
        lane.draft.iter_mut().for_each(|draft| draft.deliver(seq));
        if !lane.durable || lane.draft.is_some() {
            return Mark::default();
        }
        let lease = &mut lane.lease;
        if lease.pending.take_if(|mark| self.log.is_synced(*mark)).is_some() {
            lease.safe = lease.granted;
        }
        let length = seq.saturating_sub(lease.began).clamp(LENGTH_MIN, LENGTH_MAX);
        if seq + length / 2 >= lease.granted {
            lease.granted = seq + length;
            self.log.append(&Record::Delivered(lane.id, lease.granted));
            if lease.pending.is_none() && lease.safe >= lane.next_seq {
                // Each message that this newly covers will be logged behind it.
                lease.safe = lease.granted;
            } else {
                lease.pending = Some(self.log.hurry());
            }
        }
        lease.delivered_to = lease.delivered_to.max(seq + 1);
        lease.pending.filter(|_| seq >= lease.safe).unwrap_or_default()
    }

    /// Messages below the returned number may have been delivered before the broker started.
    /// Call it once unfinished moves are applied: they may have been applied and delivered before.
    pub fn delivered_before_start(&mut self, key: LaneKey) -> u64 {
        let lane = &mut self.lanes[key.0];
        if lane.draft.is_none()
            && lane.lease.reached_the_end
            && lane.lease.delivered_to < lane.next_seq
        {
            lane.lease = Lease::spent(lane.next_seq);
            self.log.append(&Record::Delivered(lane.id, lane.next_seq));
        }
        lane.lease.delivered_to
    }

    /// Records exactly how far delivery got, for when no more is expected soon.
    pub fn end_lease(&mut self, key: LaneKey) {
        let lease = &self.lanes[key.0].lease;
        if lease.granted > lease.delivered_to {
            self.set_delivered(key, lease.delivered_to);
        }
    }

    pub(super) fn set_delivered(&mut self, key: LaneKey, end: u64) {
        let lane = &mut self.lanes[key.0];
        lane.lease = Lease::spent(end);
        self.log.append(&Record::Delivered(lane.id, end));
    }
}
