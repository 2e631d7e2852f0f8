//! A lane: one ordered run of unsettled messages, the old ones in segments and the rest in memory.

use std::collections::VecDeque;
use std::ops::Range;

use roaring::RoaringBitmap;

use super::draft::Draft;
use super::file::{LaneId, SegmentFile};
use super::frame::{BLOCK, Place};
use super::lease::Lease;
use super::notes::Notes;
use super::record::{FORMAT_VERSION, LaneState, MoveId, SegmentRecord, SegmentState};
use crate::base::{Numbered, Time};
use crate::message::Message;

#[derive(Debug)]
pub struct Lane {
    pub(super) id: LaneId,
    pub(super) durable: bool,
    pub(super) next_seq: u64,
    /// Segments hold the numbers below this one, and the tail those from it on.
    pub(super) spilled_to: u64,
    pub(super) segments: VecDeque<Segment>,
    pub(super) tail: Numbered<Entry>,
    pub(super) tail_bytes: usize,
    /// The last number that was asked for, which tells a backlog from a queue that keeps up.
    pub(super) read_at: u64,
    /// Entries below this number were there at the last sweep.
    pub(super) swept_to: u64,
    pub(super) awaits_sweep: bool,
    pub(super) lease: Lease,
    pub(super) moves: Vec<MoveId>,
    pub(super) notes: Option<Box<Notes>>,
    pub(super) body_bytes_at_start: u64,
    /// Only on a leader.
    pub(super) draft: Option<Box<Draft>>,
}

#[derive(Clone, Debug)]
pub(super) struct Entry {
    pub message: Message,
    pub at: Time,
    /// The log file that holds the message. Those of earlier epochs count as 0.
    pub log_file: u32,
}

impl Entry {
    pub const UNLOGGED: u32 = u32::MAX;

    pub fn is_logged(&self) -> bool {
        self.log_file != Self::UNLOGGED
    }
}

#[derive(Debug, Default)]
pub(super) struct Segment {
    pub state: SegmentState,
    /// Messages that must not come back after a restart.
    pub transient: RoaringBitmap,
    /// Numbers that are all live, so that reading a backlog need not ask the bitmap about each.
    pub unbroken: Range<u64>,
    /// Only a file made in this epoch takes more messages.
    pub growing: bool,
    /// Holds persistent messages that no checkpoint has synced.
    pub dirty: bool,
    pub listed_as_sparse: bool,
}

impl Lane {
    pub fn new(id: LaneId, durable: bool) -> Self {
        Self {
            id,
            durable,
            next_seq: 0,
            spilled_to: 0,
            segments: VecDeque::new(),
            tail: Numbered::default(),
            tail_bytes: 0,
            read_at: 0,
            swept_to: 0,
            awaits_sweep: false,
            lease: Lease::default(),
            moves: Vec::new(),
            notes: None,
            body_bytes_at_start: 0,
            draft: None,
        }
    }

    /// The number after its last message, drafts aside.
    pub fn end(&self) -> u64 {
        self.next_seq
    }

    /// How many messages are unsettled.
    pub fn count(&self) -> u64 {
        let spilled: u64 = self.segments.iter().map(|segment| segment.state.live.len()).sum();
        spilled + self.tail.len() as u64
    }

    pub fn body_bytes_at_start(&self) -> u64 {
        self.body_bytes_at_start
    }

    /// Ranges of numbers that cover the messages with an expiration of their own, or all.
    pub fn ranges(&self, all: bool) -> impl Iterator<Item = Range<u64>> {
        let spilled = self.segments.iter().filter(move |segment| all || segment.state.expiring);
        let spilled = spilled.filter_map(|segment| {
            let first = segment.state.first_seq;
            Some(first..first + u64::from(segment.state.live.max()?) + 1)
        });
        let in_tail = self.tail.range(0).any(|(_, entry)| all || entry.message.traits().expires);
        spilled.chain(in_tail.then_some(self.spilled_to..self.next_seq))
    }

    #[inline]
    pub(super) fn first_unsettled(&self, from: u64) -> Option<u64> {
        let spilled = self.first_spilled(from).map(|(_, seq)| seq);
        spilled.or_else(|| self.tail.first_from(from).map(|(seq, _)| seq))
    }

    pub(super) fn holds(&self, seq: u64) -> bool {
        self.first_unsettled(seq) == Some(seq)
    }

    pub(super) fn file(&self, segment: &Segment) -> SegmentFile {
        SegmentFile { lane: self.id, salt: segment.state.salt }
    }

    pub(super) fn is_backlogged(&self) -> bool {
        self.read_at < self.spilled_to && !self.segments.is_empty()
    }

    /// The index of the segment that would hold this number.
    pub(super) fn segment_of(&self, seq: u64) -> usize {
        match self.segments.get(1) {
            Some(second) if second.state.first_seq <= seq => {
                self.segments.partition_point(|segment| segment.state.first_seq <= seq) - 1
            }
            _ => 0,
        }
    }

    /// The first unsettled number from `from` on that lies in a segment, and that segment's index.
    #[inline]
    pub(super) fn first_spilled(&self, from: u64) -> Option<(usize, u64)> {
        if from >= self.spilled_to {
            return None;
        }
        if self.segments.front()?.unbroken.contains(&from) {
            return Some((0, from));
        }
        self.search_spilled(from)
    }

    #[inline]
    pub(super) fn push(&mut self, seq: u64, entry: Entry) {
        self.tail_bytes += entry.message.weight();
        self.tail.push(seq, entry);
        self.next_seq = seq + 1;
    }

    #[inline]
    pub(super) fn take(&mut self, seq: u64) -> Option<Entry> {
        let entry = self.tail.remove(seq)?;
        self.tail_bytes -= entry.message.weight();
        Some(entry)
    }

    /// Notes a move as taken. Each source sends its moves in order, so its last one says it all.
    pub(super) fn note_move(&mut self, id: MoveId) {
        match self.moves.iter_mut().find(|known| known.source == id.source) {
            Some(known) => known.number = known.number.max(id.number),
            None => self.moves.push(id),
        }
    }

    pub(super) fn state(&self, checkpoint: u32) -> LaneState {
        let persistent = self.segments.iter().map(|segment| SegmentState {
            live: &segment.state.live - &segment.transient,
            ..segment.state
        });
        LaneState {
            lane: self.id,
            checkpoint,
            next_seq: self.next_seq,
            spilled_to: self.spilled_to,
            delivered: self.lease.granted,
            segments: persistent.filter(|segment| !segment.live.is_empty()).collect(),
            moves: self.moves.clone(),
            dead: self.notes.as_ref().map(|notes| notes.dead().clone()).unwrap_or_default(),
        }
    }

    fn search_spilled(&self, from: u64) -> Option<(usize, u64)> {
        let mut indices = self.segment_of(from)..self.segments.len();
        indices.find_map(|index| Some((index, self.segments[index].first_live(from)?)))
    }
}

impl Segment {
    pub fn new(salt: u64, first_seq: u64) -> Self {
        let state = SegmentState { salt, first_seq, ..Default::default() };
        Self { state, growing: true, ..Default::default() }
    }

    pub fn recovered(state: SegmentState) -> Self {
        let last_run = state.live.iter().next_range_back();
        let seq = |index: &u32| state.first_seq + u64::from(*index);
        let unbroken = last_run.map_or(0..0, |run| seq(run.start())..seq(run.end()) + 1);
        Self { state, unbroken, ..Default::default() }
    }

    pub fn can_take(&self, seq: u64, len_max: usize) -> bool {
        self.growing && self.state.len < len_max && seq - self.state.first_seq < u64::from(u32::MAX)
    }

    /// Begins a write. `add` fills the buffer, which belongs at the returned place.
    pub fn begin(&self, buffer: &mut Vec<u8>) -> Place {
        let len = self.state.len;
        // The last block of a clean segment may be synced, and is never written again.
        let offset = if self.dirty { len } else { len.next_multiple_of(BLOCK) };
        let place = Place { salt: self.state.salt, offset };
        if offset == 0 {
            place.put(buffer, &FORMAT_VERSION.to_le_bytes());
        }
        place
    }

    pub fn add(&mut self, place: Place, buffer: &mut Vec<u8>, record: &SegmentRecord, keep: bool) {
        place.put_with(buffer, |payload| record.encode(payload));
        let index = self.index(record.seq);
        self.state.len = place.offset + buffer.len();
        self.state.messages += 1;
        self.state.expiring |= record.message.traits.expires;
        self.state.body_bytes += record.message.body.len() as u64;
        self.state.live.try_push(index).expect("numbers ascend");
        if self.unbroken.end != record.seq {
            self.unbroken.start = record.seq;
        }
        self.unbroken.end = record.seq + 1;
        if keep {
            self.dirty = true;
        } else {
            self.transient.try_push(index).expect("numbers ascend");
        }
    }

    /// Ends a write: runs of numbers shrink to a few bytes.
    pub fn finish(&mut self) {
        self.state.live.optimize();
        self.transient.optimize();
    }

    /// Returns how many were live.
    pub fn settle(&mut self, range: &Range<u64>) -> u64 {
        if range.start < self.unbroken.end {
            self.unbroken.start = range.end.clamp(self.unbroken.start, self.unbroken.end);
        }
        self.state.live.remove_range(self.index(range.start)..self.index(range.end))
    }

    pub fn is_sparse(&self) -> bool {
        self.state.len > 4 * BLOCK && 2 * self.state.live.len() <= self.state.messages
    }

    pub fn live(&self) -> impl Iterator<Item = u64> {
        self.state.live.iter().map(|index| self.state.first_seq + u64::from(index))
    }

    pub fn index(&self, seq: u64) -> u32 {
        u32::try_from(seq.saturating_sub(self.state.first_seq)).unwrap_or(u32::MAX)
    }

    fn first_live(&self, from: u64) -> Option<u64> {
        if self.unbroken.contains(&from) {
            return Some(from);
        }
        let (live, index) = (&self.state.live, self.index(from));
        let found = if live.contains(index) { index } else { live.range(index..).next()? };
        Some(self.state.first_seq + u64::from(found))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::message::Parts;

    #[test]
    fn the_unbroken_run_agrees_with_the_bitmap() {
        let mut random = fastrand::Rng::with_seed(1);
        let message = Parts { traits: Default::default(), route: b"", properties: b"", body: b"" };
        for _ in 0..100 {
            let (mut segment, mut seq) = (Segment::new(7, 10), 10);
            for _ in 0..100 {
                let probe = random.u64(..seq + 5);
                match random.u8(..10) {
                    0 => segment = Segment::recovered(segment.state),
                    1 => _ = segment.settle(&(probe..probe + random.u64(..9))),
                    2 => seq += 1,
                    _ => {
                        let record = SegmentRecord { seq, at: Time(0), message };
                        segment.add(Place::start_of(7), &mut Vec::new(), &record, true);
                        seq += 1;
                    }
                }
                assert_eq!(segment.first_live(probe), segment.live().find(|seq| *seq >= probe));
            }
        }
    }
}
