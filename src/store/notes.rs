//! What a queue must remember beside its messages: failures, deaths and deduplication keys.
//!
//! Each note is logged when it is made, and again by every checkpoint for as long as it matters.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use roaring::RoaringTreemap;
use serde::{Deserialize, Serialize};

use super::file::LaneId;
use super::log::Log;
use super::record::Record;
use super::{LaneKey, Store};
use crate::base::Time;

/// How a message that is not settled has fared. The latest note replaces the others.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Note {
    pub failures: u32,
    /// When it may be tried again, and the message group that it holds back until then.
    pub retry: Option<(Time, Option<u64>)>,
}

/// The messages that are to become dead letters, by cause.
pub type Dead = BTreeMap<Death, RoaringTreemap>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Death {
    Rejected,
    Expired,
    MaxLength,
    DeliveryLimit,
}

/// A deduplication key's hash, and when it was first seen.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Seen(pub [u8; 16], pub Time);

#[derive(Debug, Default)]
pub struct Notes {
    messages: BTreeMap<u64, Note>,
    dead: Dead,
    seen: VecDeque<Seen>,
    /// The number of the oldest key.
    first_seen: u64,
    /// The checkpoint that is logging these again, and the message and key that it has reached.
    progress: (u32, u64, u64),
    /// Keys from this number on are newer than that checkpoint.
    seen_at_checkpoint: u64,
}

/// A checkpoint's share of one visit.
const NOTES_AT_ONCE: usize = 2048;

impl Notes {
    pub fn of(&self, seq: u64) -> Note {
        self.messages.get(&seq).copied().unwrap_or_default()
    }

    pub fn messages(&self) -> impl ExactSizeIterator<Item = (u64, Note)> {
        self.messages.iter().map(|(seq, note)| (*seq, *note))
    }

    pub fn dead(&self) -> &Dead {
        &self.dead
    }

    /// Oldest first.
    pub fn seen(&self) -> &VecDeque<Seen> {
        &self.seen
    }

    /// Takes what a log held. Keys may have been logged more than once, and in any order.
    pub(super) fn recovered(
        messages: BTreeMap<u64, Note>,
        dead: Dead,
        mut seen: Vec<(u64, Seen)>,
    ) -> Option<Box<Self>> {
        seen.sort_unstable_by_key(|(number, _)| *number);
        seen.dedup_by_key(|(number, _)| *number);
        let first_seen = seen.last().map_or(0, |(last, _)| last + 1 - seen.len() as u64);
        let seen: VecDeque<_> = seen.into_iter().map(|(_, seen)| seen).collect();
        let is_empty = messages.is_empty() && dead.is_empty() && seen.is_empty();
        (!is_empty).then(|| Box::new(Self { messages, dead, seen, first_seen, ..Self::default() }))
    }

    pub(super) fn settle(&mut self, range: Range<u64>) {
        self.dead.values_mut().for_each(|seqs| _ = seqs.remove_range(range.clone()));
        self.messages.extract_if(range, |_, _| true).for_each(drop);
    }

    /// Logs the next few again, and says whether there may be more.
    pub(super) fn log_again(&mut self, lane: LaneId, checkpoint: u32, log: &mut Log) -> bool {
        if self.progress.0 != checkpoint {
            self.progress = (checkpoint, 0, 0);
            self.seen_at_checkpoint = self.first_seen + self.seen.len() as u64;
        }
        let mut logged = 0;
        for (seq, note) in self.messages.range(self.progress.1..).take(NOTES_AT_ONCE) {
            log.append(&Record::Note(lane, *seq, *note));
            (self.progress.1, logged) = (seq + 1, logged + 1);
        }
        let from = self.progress.2.max(self.first_seen);
        let keys = (from..self.seen_at_checkpoint)
            .zip(self.seen.iter().skip((from - self.first_seen) as usize));
        for (number, seen) in keys.take(NOTES_AT_ONCE) {
            log.append(&Record::Seen(lane, number, *seen));
            (self.progress.2, logged) = (number + 1, logged + 1);
        }
        logged >= NOTES_AT_ONCE
    }
}

impl Store {
    #[inline]
    pub fn notes(&self, key: LaneKey) -> Option<&Notes> {
        self.lanes[key.0].notes.as_deref()
    }

    pub fn note(&mut self, key: LaneKey, seq: u64, note: Note) {
        let lane = &mut self.lanes[key.0];
        lane.notes.get_or_insert_default().messages.insert(seq, note);
        if lane.durable {
            self.log.append(&Record::Note(lane.id, seq, note));
        }
    }

    pub fn note_death(&mut self, key: LaneKey, seq: u64, death: Death) {
        let lane = &mut self.lanes[key.0];
        let notes = lane.notes.get_or_insert_default();
        notes.messages.remove(&seq);
        notes.dead.entry(death).or_default().insert(seq);
        if lane.durable {
            self.log.append(&Record::Died(lane.id, seq, death));
        }
    }

    pub fn remember(&mut self, key: LaneKey, seen: Seen) {
        let lane = &mut self.lanes[key.0];
        let notes = lane.notes.get_or_insert_default();
        if lane.durable {
            self.log.append(&Record::Seen(
                lane.id,
                notes.first_seen + notes.seen.len() as u64,
                seen,
            ));
        }
        notes.seen.push_back(seen);
    }

    /// This needs no record: after a restart, the queue finds the same keys too old or too many.
    pub fn forget_oldest(&mut self, key: LaneKey) {
        let Some(notes) = &mut self.lanes[key.0].notes else { return };
        notes.first_seen += u64::from(notes.seen.pop_front().is_some());
        if notes.seen.is_empty() {
            notes.seen.shrink_to_fit();
        }
    }
}
