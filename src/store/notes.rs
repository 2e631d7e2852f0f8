//! What a queue must remember beside its messages: failures, deaths, deduplication keys, and
//! in a cluster how far it has heard from each sender.
//!
//! Each note is logged when it is made, and again by every checkpoint for as long as it matters.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use roaring::RoaringTreemap;
use serde::{Deserialize, Serialize};

use super::file::LaneId;
use super::log::Log;
use super::record::Record;
use super::replica::Op;
use super::{LaneKey, Store};
use crate::base::{NodeId, QueueId, Time};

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

/// One who numbers what it sends to a queue, and sends it again when in doubt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Sender {
    Node(NodeId),
    Queue(QueueId),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Heard {
    /// A sender's numbers start again when this changes.
    pub era: u32,
    /// The latest number, and the latest that the queue turned away.
    pub last: u64,
    pub refused: u64,
    pub at: Time,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Notes {
    messages: BTreeMap<u64, Note>,
    dead: Dead,
    seen: VecDeque<Seen>,
    heard: BTreeMap<Sender, Heard>,
    /// The number of the oldest key.
    #[serde(skip)]
    first_seen: u64,
    /// The checkpoint that is logging these again, and the message and key that it has reached.
    #[serde(skip)]
    progress: (u32, u64, u64),
    /// Keys from this number on are newer than that checkpoint.
    #[serde(skip)]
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

    pub fn heard(&self) -> &BTreeMap<Sender, Heard> {
        &self.heard
    }

    /// Takes what a log held. Keys may have been logged more than once, and in any order.
    pub(super) fn recovered(
        messages: BTreeMap<u64, Note>,
        dead: Dead,
        mut seen: Vec<(u64, Seen)>,
        heard: BTreeMap<Sender, Heard>,
    ) -> Option<Box<Self>> {
        seen.sort_unstable_by_key(|(number, _)| *number);
        seen.dedup_by_key(|(number, _)| *number);
        let first_seen = seen.last().map_or(0, |(last, _)| last + 1 - seen.len() as u64);
        let seen: VecDeque<_> = seen.into_iter().map(|(_, seen)| seen).collect();
        let is_empty = messages.is_empty() && dead.is_empty() && seen.is_empty();
        (!is_empty || !heard.is_empty())
            .then(|| Box::new(Self { messages, dead, seen, heard, first_seen, ..Self::default() }))
    }

    pub(super) fn settle(&mut self, range: Range<u64>) {
        self.dead.values_mut().for_each(|seqs| _ = seqs.remove_range(range.clone()));
        self.messages.extract_if(range, |_, _| true).for_each(drop);
    }

    pub(super) fn hear(&mut self, sender: Sender, heard: Option<Heard>) {
        match heard {
            Some(heard) => self.heard.insert(sender, heard),
            None => self.heard.remove(&sender),
        };
    }

    pub(super) fn forget_oldest(&mut self) {
        self.first_seen += u64::from(self.seen.pop_front().is_some());
        if self.seen.is_empty() {
            self.seen.shrink_to_fit();
        }
    }

    fn note_death(&mut self, seq: u64, death: Death) {
        self.messages.remove(&seq);
        self.dead.entry(death).or_default().insert(seq);
    }

    /// Logs the next few again, and says whether there may be more.
    pub(super) fn log_again(&mut self, lane: LaneId, checkpoint: u32, log: &mut Log) -> bool {
        if self.progress.0 != checkpoint {
            self.progress = (checkpoint, 0, 0);
            self.seen_at_checkpoint = self.first_seen + self.seen.len() as u64;
            for (sender, heard) in &self.heard {
                log.append(&Record::Heard(lane, *sender, Some(*heard)));
            }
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
        let lane = &self.lanes[key.0];
        lane.draft.as_ref().map_or(lane.notes.as_deref(), |draft| Some(&draft.notes))
    }

    pub fn note(&mut self, key: LaneKey, seq: u64, note: Note) {
        let lane = &mut self.lanes[key.0];
        if let Some(draft) = &mut lane.draft {
            draft.notes.messages.insert(seq, note);
            return draft.write(&Op::Note(seq, note));
        }
        lane.notes.get_or_insert_default().messages.insert(seq, note);
        if lane.durable {
            self.log.append(&Record::Note(lane.id, seq, note));
        }
    }

    pub fn note_death(&mut self, key: LaneKey, seq: u64, death: Death) {
        let lane = &mut self.lanes[key.0];
        if let Some(draft) = &mut lane.draft {
            draft.notes.note_death(seq, death);
            return draft.write(&Op::Died(seq, death));
        }
        lane.notes.get_or_insert_default().note_death(seq, death);
        if lane.durable {
            self.log.append(&Record::Died(lane.id, seq, death));
        }
    }

    pub fn remember(&mut self, key: LaneKey, seen: Seen) {
        let lane = &mut self.lanes[key.0];
        if let Some(draft) = &mut lane.draft {
            draft.notes.seen.push_back(seen);
            return draft.write(&Op::Seen(seen));
        }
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
        let lane = &mut self.lanes[key.0];
        match &mut lane.draft {
            Some(draft) => draft.forget_oldest(),
            None => lane.notes.iter_mut().for_each(|notes| notes.forget_oldest()),
        }
    }

    pub(super) fn keep_keys(&mut self, key: LaneKey, count: usize) {
        let held = self.notes(key).map_or(0, |notes| notes.seen.len());
        (count..held).for_each(|_| self.forget_oldest(key));
    }

    pub fn heard(&self, key: LaneKey, sender: Sender) -> Option<Heard> {
        self.notes(key)?.heard.get(&sender).copied()
    }

    /// `None` forgets the sender.
    pub fn hear(&mut self, key: LaneKey, sender: Sender, heard: Option<Heard>) {
        let lane = &mut self.lanes[key.0];
        if let Some(draft) = &mut lane.draft {
            return draft.hear(sender, heard);
        }
        lane.notes.get_or_insert_default().hear(sender, heard);
        if lane.durable {
            self.log.append(&Record::Heard(lane.id, sender, heard));
        }
    }
}
