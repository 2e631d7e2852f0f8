//! A replica of a queue: lanes that change only as committed entries say.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::draft::Proposals;
use super::file::LaneId;
use super::journal::{Entry, Journal, JournalRecord, Pen, Standing};
use super::lane::{self, Lane};
use super::notes::{Death, Heard, Note, Seen, Sender};
use super::record::{Record, SEQ_END};
use super::{LaneKey, Store};
use crate::base::{QueueId, Time};
use crate::message::{Message, Parts};
use crate::topology::ReplicaId;

#[derive(Debug, Default)]
pub struct Replica {
    pub(super) journal: Journal,
    pub(super) lanes: BTreeMap<Line, LaneKey>,
    /// Only while it leads.
    pub(super) proposals: Option<Box<Proposals>>,
    /// A message that it should hold could not be read.
    pub(super) is_damaged: bool,
}

/// A lane, by a name that all replicas share.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Line {
    Priority(u8),
    Outbox,
}

/// An entry's data is a run of these.
#[derive(Debug, Serialize, Deserialize)]
pub enum Op<'a> {
    Push(u64, Time, #[serde(borrow)] Parts<'a>),
    Settle(Range<u64>),
    /// No message from this number on has been sent to a consumer.
    Delivered(u64),
    Note(u64, Note),
    Died(u64, Death),
    Seen(Seen),
    /// Only this many of the latest deduplication keys are left.
    KeepKeys(usize),
    Heard(Sender, Option<Heard>),
    /// The bodies of the queue's messages come to this.
    BodyBytes(u64),
}

impl Line {
    pub fn of(lane: LaneId) -> Self {
        if lane.is_outbox() { Self::Outbox } else { Self::Priority(lane.index) }
    }

    pub fn lane(self, queue: QueueId) -> LaneId {
        match self {
            Self::Priority(index) => LaneId { queue, index },
            Self::Outbox => LaneId::outbox(queue),
        }
    }
}

impl<'a> Op<'a> {
    /// Stops at anything that no broker would have written.
    pub(super) fn all(mut data: &'a [u8]) -> impl Iterator<Item = (Line, Self)> {
        std::iter::from_fn(move || {
            let ((line, op), rest): ((Line, Self), _) = postcard::take_from_bytes(data).ok()?;
            data = rest;
            let (start, end) = match &op {
                Self::Push(seq, ..) | Self::Note(seq, _) | Self::Died(seq, _) => (0, *seq),
                Self::Delivered(seq) => (0, *seq),
                Self::Settle(range) => (range.start, range.end),
                _ => (0, 0),
            };
            (start <= end && end < SEQ_END / 2).then_some((line, op))
        })
    }

    pub(super) fn write(&self, line: Line, data: &mut Vec<u8>) {
        postcard::to_io(&(line, self), data).expect("records serialize, and a Vec has room");
    }
}

impl Store {
    /// Makes a replica of lanes that are in the store, and of what was recovered of its journal.
    pub fn add_replica(&mut self, id: QueueId, journal: Journal, lanes: Vec<LaneKey>) {
        lanes.iter().for_each(|key| self.keep_all(*key));
        let lanes = lanes.into_iter().map(|key| (Line::of(self.lanes[key.0].id), key)).collect();
        self.replicas.insert(id, Replica { journal, lanes, ..Replica::default() });
    }

    /// Records that a replica's log is damaged, before a checkpoint leaves no sign of it.
    pub fn suspect(&mut self, id: QueueId, replica: ReplicaId) {
        self.apply_the_rest(id);
        let standing = self.replicas[&id].journal.standing.clone();
        let (commit, is_suspect) = (standing.applied.index, true);
        self.pen(id).write(JournalRecord::Restart(Standing {
            replica,
            commit,
            is_suspect,
            ..standing
        }));
    }

    pub fn has_replica(&self, id: QueueId) -> bool {
        self.replicas.contains_key(&id)
    }

    /// For one whose removal is already durable.
    pub fn remove_replica(&mut self, id: QueueId) {
        let lanes = self.replicas.remove(&id).map(|replica| replica.lanes).unwrap_or_default();
        lanes.into_values().for_each(|key| self.remove_lane(key));
    }

    pub fn pen(&mut self, id: QueueId) -> Pen<'_> {
        let replica = self.replicas.get_mut(&id).expect("the replica has been added");
        Pen { journal: &mut replica.journal, log: &mut self.log, queue: Some(id) }
    }

    pub fn lanes_of(&self, id: QueueId) -> impl Iterator<Item = (Line, LaneKey)> {
        self.replicas[&id].lanes.iter().map(|(line, key)| (*line, *key))
    }

    /// The bodies of a replica's messages, as its last leader counted them.
    pub fn body_bytes(&self, id: QueueId) -> u64 {
        postcard::from_bytes(&self.replicas[&id].journal.standing.summary).unwrap_or(0)
    }

    pub fn is_damaged(&self, id: QueueId) -> bool {
        self.replicas[&id].is_damaged
    }

    /// Carries out an entry of the journal. The caller then writes that it has been applied, which
    /// is what makes the messages in it count, so they are logged only once.
    pub fn apply(&mut self, id: QueueId, entry: &Entry, summary: &mut Vec<u8>) {
        let logged = &self.replicas[&id].journal.entries;
        let place = logged.partition_point(|(earlier, _)| earlier.at.index < entry.at.index);
        let log_file = logged[place].1;
        // Set aside meanwhile, the drafts leave the lanes to be changed as on any other replica.
        let drafts = self.lift_drafts(id);
        let mut last = None;
        for (line, op) in Op::all(&entry.data) {
            let known = last.filter(|(known, _)| *known == line);
            let (_, key) = *last.insert(known.unwrap_or_else(|| (line, self.line(id, line))));
            match op {
                Op::Push(seq, at, parts) => {
                    _ = self.place(key, seq, at, &entry.data, parts, log_file)
                }
                Op::Settle(range) => self.settle_for_good(key, range),
                Op::Delivered(end) => self.set_delivered(key, end),
                Op::Note(seq, note) => self.note(key, seq, note),
                Op::Died(seq, death) => self.note_death(key, seq, death),
                Op::Seen(seen) => self.remember(key, seen),
                Op::KeepKeys(count) => self.keep_keys(key, count),
                Op::Heard(sender, heard) => self.hear(key, sender, heard),
                Op::BodyBytes(bytes) => *summary = Self::summarise(bytes),
            }
        }
        self.lower_drafts(id, drafts);
    }

    /// For a group that is founded anew: whatever may have been committed is kept.
    pub fn apply_the_rest(&mut self, id: QueueId) {
        let journal = &self.replicas[&id].journal;
        let (mut standing, entries) = (journal.standing.clone(), journal.entries.clone());
        for (entry, _) in entries.iter().filter(|(entry, _)| !entry.is_for_group) {
            self.apply(id, entry, &mut standing.summary);
            standing.applied = entry.at;
        }
        self.pen(id).write(JournalRecord::Standing(standing));
    }

    pub fn summarise(body_bytes: u64) -> Vec<u8> {
        postcard::to_stdvec(&body_bytes).expect("a number serializes")
    }

    /// One of a replica's lanes, which is made if need be.
    pub(super) fn line(&mut self, id: QueueId, line: Line) -> LaneKey {
        if let Some(key) = self.replicas[&id].lanes.get(&line) {
            return *key;
        }
        let key = self.add_lane(Lane::new(line.lane(id), true));
        self.replicas.entry(id).or_default().lanes.insert(line, key);
        key
    }

    /// Says whether the message was new. One that came ahead of its entry is not.
    pub(super) fn place(
        &mut self,
        key: LaneKey,
        seq: u64,
        at: Time,
        data: &Bytes,
        parts: Parts<'_>,
        log_file: u32,
    ) -> bool {
        let is_new = seq >= self.lanes[key.0].next_seq;
        if is_new {
            let message = Message::within(data, parts);
            let weight = message.weight();
            self.lanes[key.0].push(seq, lane::Entry { message, at, log_file });
            self.grew(key, weight);
        }
        is_new
    }

    /// Logs the range even if the lane has none of it, since an entry in the log may.
    pub(super) fn settle_for_good(&mut self, key: LaneKey, range: Range<u64>) {
        if self.settle(key, range.clone()) < range.end - range.start {
            let end = range.end.min(self.lanes[key.0].next_seq);
            self.log.append(&Record::Settle(self.lanes[key.0].id, range.start.min(end)..end));
        }
    }

    /// Has the transient messages of a lane that is to be replicated outlive a restart too.
    fn keep_all(&mut self, key: LaneKey) {
        self.end_lease(key);
        let lane = &mut self.lanes[key.0];
        lane.durable = true;
        for segment in lane.segments.iter_mut().filter(|it| !it.transient.is_empty()) {
            (segment.transient, segment.dirty) = (Default::default(), true);
            self.checkpoint.request();
        }
        for (seq, entry) in lane.tail.range_mut(0).filter(|(_, entry)| !entry.is_logged()) {
            entry.log_file = self.log.file();
            entry.message.persist();
            let (copies, message) = ([(lane.id, seq)].into_iter().collect(), entry.message.parts());
            self.log.append(&Record::Enqueue { at: entry.at, copies, message });
        }
    }
}
