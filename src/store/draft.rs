//! A leader's view of its lanes, ahead of what its group has committed.
//!
//! The queue reads and changes a draft that lies over each lane, and its changes gather into the
//! next proposal. The lanes themselves change when that is committed, as on any replica. So a leader
//! that is deposed has nothing to undo: it drops its drafts.

use std::ops::Range;

use rangemap::RangeSet;
use smallvec::SmallVec;

use super::lane::Lane;
use super::notes::{Heard, Notes, Sender};
use super::replica::{Line, Op};
use super::{Found, LaneKey, Store};
use crate::base::{Numbered, QueueId, Time};
use crate::message::Message;

#[derive(Debug)]
pub struct Draft {
    pub next_seq: u64,
    tail: Numbered<(Time, Message)>,
    settled: RangeSet<u64>,
    pub notes: Notes,
    delivered: u64,
    line: Line,
    ops: Vec<u8>,
    /// These change with almost every message, so a proposal says only where they end up.
    has_delivered: bool,
    has_forgotten: bool,
    heard_from: SmallVec<[Sender; 2]>,
    settling: Option<Range<u64>>,
}

/// How many proposals a leader has made, and how many of them are committed.
#[derive(Debug, Default)]
pub struct Proposals {
    made: u64,
    committed: u64,
}

/// A point in a leader's changes: the number of proposals that must be committed to reach it.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
pub struct Cover(u64);

type Lifted = SmallVec<[(LaneKey, Box<Draft>); 3]>;

impl Draft {
    fn over(lane: &Lane) -> Box<Self> {
        let (tail, settled, ops, heard_from) = Default::default();
        Box::new(Self {
            next_seq: lane.next_seq,
            notes: lane.notes.as_deref().cloned().unwrap_or_default(),
            delivered: lane.lease.delivered_to,
            line: Line::of(lane.id),
            has_delivered: false,
            has_forgotten: false,
            settling: None,
            tail,
            settled,
            ops,
            heard_from,
        })
    }

    pub fn push(&mut self, mut message: Message, at: Time) -> u64 {
        let seq = self.next_seq;
        message.persist();
        self.write(&Op::Push(seq, at, message.parts()));
        self.tail.push(seq, (at, message));
        self.next_seq += 1;
        seq
    }

    pub fn settle(&mut self, range: Range<u64>) {
        let range = range.start..range.end.min(self.next_seq);
        if range.is_empty() {
            return;
        }
        self.notes.settle(range.clone());
        self.settled.insert(range.clone());
        match &mut self.settling {
            Some(run) if run.end == range.start => run.end = range.end,
            _ => {
                self.end_run();
                self.settling = Some(range);
            }
        }
    }

    pub fn deliver(&mut self, seq: u64) {
        self.has_delivered |= seq >= self.delivered;
        self.delivered = self.delivered.max(seq + 1);
    }

    pub fn forget_oldest(&mut self) {
        self.notes.forget_oldest();
        self.has_forgotten = true;
    }

    pub fn hear(&mut self, sender: Sender, heard: Option<Heard>) {
        self.notes.hear(sender, heard);
        if !self.heard_from.contains(&sender) {
            self.heard_from.push(sender);
        }
    }

    pub fn write(&mut self, op: &Op<'_>) {
        op.write(self.line, &mut self.ops);
    }

    /// `None` if it is for the lane to say.
    pub fn get(&self, seq: u64) -> Option<Found> {
        match self.settled.contains(&seq) {
            true => Some(Found::Lost),
            false => self.tail.get(seq).map(|(at, message)| Found::Message(*at, message.clone())),
        }
    }

    pub fn first_unsettled(&self, lane: &Lane, mut from: u64) -> Option<u64> {
        loop {
            let drafted = || Some(from.max(lane.next_seq)).filter(|seq| *seq < self.next_seq);
            let seq = lane.first_unsettled(from).or_else(drafted)?;
            match self.settled.get(&seq) {
                Some(run) => from = run.end,
                None => return Some(seq),
            }
        }
    }

    fn is_changed(&self) -> bool {
        !(self.ops.is_empty() && self.heard_from.is_empty() && self.settling.is_none())
            || self.has_delivered
            || self.has_forgotten
    }

    fn end_run(&mut self) {
        self.settling.take().into_iter().for_each(|run| self.write(&Op::Settle(run)));
    }

    fn take_ops(&mut self) -> Vec<u8> {
        self.end_run();
        if std::mem::take(&mut self.has_delivered) {
            self.write(&Op::Delivered(self.delivered));
        }
        if std::mem::take(&mut self.has_forgotten) {
            self.write(&Op::KeepKeys(self.notes.seen().len()));
        }
        for sender in std::mem::take(&mut self.heard_from) {
            self.write(&Op::Heard(sender, self.notes.heard().get(&sender).copied()));
        }
        std::mem::take(&mut self.ops)
    }
}

impl Store {
    /// The replica leads, and has applied every entry that it did not propose itself.
    pub fn begin_drafts(&mut self, id: QueueId) {
        let replica = self.replicas.entry(id).or_default();
        replica.proposals = Some(Box::default());
        for key in replica.lanes.values() {
            let lane = &mut self.lanes[key.0];
            lane.draft = Some(Draft::over(lane));
        }
    }

    pub fn is_drafting(&self, id: QueueId) -> bool {
        self.replicas[&id].proposals.is_some()
    }

    pub fn drop_drafts(&mut self, id: QueueId) {
        self.lift_drafts(id);
        self.replicas.entry(id).or_default().proposals = None;
    }

    /// Adds an empty lane, or finds the one that a leader has already.
    pub fn open_lane(&mut self, queue: QueueId, line: Line, durable: bool) -> LaneKey {
        if !self.has_replica(queue) {
            return self.add_lane(Lane::new(line.lane(queue), durable));
        }
        let key = self.line(queue, line);
        let lane = &mut self.lanes[key.0];
        lane.draft = lane.draft.take().or_else(|| Some(Draft::over(lane)));
        key
    }

    pub fn has_changes(&self, id: QueueId) -> bool {
        let mut drafts = self.lanes_of(id).filter_map(|(_, key)| self.lanes[key.0].draft.as_ref());
        drafts.any(|draft| draft.is_changed())
    }

    /// The point after all that the leader has done so far.
    pub fn cover(&self, id: QueueId) -> Cover {
        Cover(self.proposals(id).made + u64::from(self.has_changes(id)))
    }

    pub fn is_committed(&self, id: QueueId, cover: Cover) -> bool {
        cover.0 <= self.proposals(id).committed
    }

    pub fn uncommitted_proposals(&self, id: QueueId) -> u64 {
        self.proposals(id).made - self.proposals(id).committed
    }

    /// The data of the next entry. The caller must propose it, or drop the drafts.
    pub fn take_proposal(&mut self, id: QueueId, body_bytes: u64) -> Vec<u8> {
        let (replica, mut data) = (self.replicas.entry(id).or_default(), Vec::new());
        replica.proposals.get_or_insert_default().made += 1;
        for key in replica.lanes.values() {
            let mut ops =
                self.lanes[key.0].draft.as_mut().map(|it| it.take_ops()).unwrap_or_default();
            if data.len() < ops.len() {
                std::mem::swap(&mut data, &mut ops);
            }
            data.append(&mut ops);
        }
        Op::BodyBytes(body_bytes).write(Line::Priority(0), &mut data);
        data
    }

    pub(super) fn lift_drafts(&mut self, id: QueueId) -> Lifted {
        let keys = self.replicas[&id].lanes.values();
        keys.filter_map(|key| Some((*key, self.lanes[key.0].draft.take()?))).collect()
    }

    /// Puts the drafts back, less what a proposal has just given to the lanes.
    pub(super) fn lower_drafts(&mut self, id: QueueId, mut drafts: Lifted) {
        let Some(proposals) = &mut self.replicas.entry(id).or_default().proposals else { return };
        proposals.committed += 1;
        for (key, mut draft) in drafts.drain(..) {
            let lane = &mut self.lanes[key.0];
            while draft.tail.first().is_some_and(|(seq, _)| seq < lane.next_seq) {
                draft.tail.pop_first();
            }
            let spent = draft.settled.iter().map(|run| {
                let first = lane.first_unsettled(run.start).unwrap_or(lane.next_seq);
                run.start..first.min(run.end)
            });
            let spent: SmallVec<[_; 4]> = spent.filter(|run| !run.is_empty()).collect();
            spent.into_iter().for_each(|run| draft.settled.remove(run));
            draft.tail.shrink();
            lane.draft = Some(draft);
        }
    }

    fn proposals(&self, id: QueueId) -> &Proposals {
        self.replicas[&id].proposals.as_deref().expect("only a leader asks")
    }
}
