//! Background work that keeps memory and disk in step with what is unsettled.
//!
//! A sweep finds the messages that were already there at the previous sweep. Many of them in a lane
//! spill to a segment; a few are copied out of their read buffers and stay. A slower patrol closes
//! idle files and rewrites segments that are mostly settled.

use std::time::Duration;

use super::file::SegmentFile;
use super::frame::BLOCK;
use super::lane::Segment;
use super::record::SegmentRecord;
use super::{Found, LaneKey, Store};
use crate::base::Time;

#[derive(Debug)]
pub struct Upkeep {
    /// Lanes with messages that no sweep has dealt with.
    fresh: Vec<LaneKey>,
    sweeping: Vec<LaneKey>,
    sweep_due: Time,
    bytes_since_sweep: usize,
    bytes_this_turn: usize,
    sparse: Vec<Sparse>,
    patrolling: Vec<Sparse>,
    patrol_due: Time,
    pub compactions: u64,
}

#[derive(Debug)]
struct Sparse {
    lane: LaneKey,
    file: SegmentFile,
    first_seq: u64,
    /// A segment that is still being consumed will soon be gone, and is not worth rewriting.
    live_at_last_patrol: u64,
}

const SWEEP_INTERVAL: Duration = Duration::from_millis(250);
const PATROL_INTERVAL: Duration = Duration::from_secs(1);
const CHUNK_MAX: usize = 256 << 10;
/// What looking at a lane costs, in the bytes that a turn's work is counted in.
pub(super) const VISIT_COST: usize = 256;

impl Default for Upkeep {
    fn default() -> Self {
        Self {
            fresh: Vec::new(),
            sweeping: Vec::new(),
            sweep_due: Time::NEVER,
            bytes_since_sweep: 0,
            bytes_this_turn: 0,
            sparse: Vec::new(),
            patrolling: Vec::new(),
            patrol_due: Time::NEVER,
            compactions: 0,
        }
    }
}

impl Upkeep {
    pub fn deadline(&self) -> Time {
        let idle = self.sweeping.is_empty() && self.patrolling.is_empty();
        if idle { self.sweep_due.min(self.patrol_due) } else { Time(0) }
    }

    pub(super) fn watch_if_sparse(&mut self, lane: LaneKey, file: SegmentFile, of: &mut Segment) {
        if !of.listed_as_sparse && of.is_sparse() {
            of.listed_as_sparse = true;
            let first_seq = of.state.first_seq;
            self.sparse.push(Sparse { lane, file, first_seq, live_at_last_patrol: 0 });
        }
    }
}

impl Store {
    /// Puts a recovered lane under the same care as one that grew here.
    pub(super) fn adopt(&mut self, key: LaneKey) {
        let lane = &mut self.lanes[key.0];
        for segment in &mut lane.segments {
            let file = SegmentFile { lane: lane.id, salt: segment.state.salt };
            self.upkeep.watch_if_sparse(key, file, segment);
        }
        if !lane.tail.is_empty() {
            self.await_sweep(key);
        }
    }

    #[inline]
    pub(super) fn grew(&mut self, key: LaneKey, bytes: usize) {
        self.upkeep.bytes_this_turn += bytes;
        self.await_sweep(key);
        // Behind a backlog a message is sure to linger, so it spills while it is still in cache.
        let (lane, chunk) = (&self.lanes[key.0], self.chunk_size());
        let has_a_chunk = lane.is_backlogged() && (chunk..2 * chunk).contains(&lane.tail_bytes);
        if has_a_chunk || lane.tail_bytes > 3 * self.log_file_size {
            self.spill(key, u64::MAX);
        }
    }

    /// For a lane that keeps what has been read. That is sure to linger too.
    pub fn spill_read(&mut self, key: LaneKey) {
        let lane = &self.lanes[key.0];
        if lane.tail_bytes >= self.chunk_size() && lane.read_at + 1 == lane.next_seq {
            self.spill(key, u64::MAX);
        }
    }

    pub(super) fn do_upkeep(&mut self, now: Time) {
        let arrived = std::mem::take(&mut self.upkeep.bytes_this_turn);
        self.checkpoint.allowance = self.chunk_size() + 2 * arrived;
        self.upkeep.bytes_since_sweep += arrived;
        self.sweep(now, self.checkpoint.allowance);
        self.patrol(now);
    }

    /// The most that a lane may keep in memory for good. Past it, a file is worth its sync.
    pub(super) fn stray_bytes_max(&self) -> usize {
        (self.log_file_size / self.lanes.len().max(1)).clamp(BLOCK, self.chunk_size())
    }

    /// Moves a chunk of the messages numbered below `before` to a segment, and returns its size.
    pub(super) fn spill(&mut self, key: LaneKey, before: u64) -> usize {
        let (chunk_size, len_max) = (self.chunk_size(), self.log_file_size);
        let lane = &mut self.lanes[key.0];
        let Some((first, _)) = lane.tail.first().filter(|(seq, _)| *seq < before) else { return 0 };
        let last = lane.segments.pop_back_if(|last| last.can_take(first, len_max));
        let mut segment = last.unwrap_or_else(|| Segment::new(self.random.u64(..), first));
        let mut chunk = Vec::with_capacity(lane.tail_bytes.min(2 * chunk_size));
        let place = segment.begin(&mut chunk);
        while let Some((seq, _)) = lane.tail.first()
            && (seq == first || (chunk.len() < chunk_size && segment.can_take(seq, len_max)))
            && seq < before
        {
            let entry = lane.take(seq).expect("the first entry");
            let record = SegmentRecord { seq, at: entry.at, message: entry.message.parts() };
            segment.add(place, &mut chunk, &record, entry.is_logged());
            lane.spilled_to = seq + 1;
        }
        segment.finish();
        let (file, len) = (lane.file(&segment), chunk.len());
        lane.segments.push_back(segment);
        self.segments.append(file, place, chunk, &mut self.jobs);
        len
    }

    pub(super) fn chunk_size(&self) -> usize {
        (self.log_file_size / 4).clamp(BLOCK, CHUNK_MAX)
    }

    #[inline]
    fn await_sweep(&mut self, key: LaneKey) {
        if !std::mem::replace(&mut self.lanes[key.0].awaits_sweep, true) {
            self.upkeep.fresh.push(key);
        }
    }

    fn sweep(&mut self, now: Time, mut allowance: usize) {
        let upkeep = &mut self.upkeep;
        let due = upkeep.sweep_due <= now || upkeep.bytes_since_sweep >= 4 * self.log_file_size;
        if due && upkeep.sweeping.is_empty() {
            std::mem::swap(&mut upkeep.fresh, &mut upkeep.sweeping);
            (upkeep.sweep_due, upkeep.bytes_since_sweep) = (Time::NEVER, 0);
        }
        while allowance > 0
            && let Some(key) = self.upkeep.sweeping.pop()
        {
            allowance = allowance.saturating_sub(VISIT_COST + self.sweep_lane(key));
        }
        if !self.upkeep.fresh.is_empty() {
            self.upkeep.sweep_due = self.upkeep.sweep_due.min(now + SWEEP_INTERVAL);
        }
    }

    /// Returns the bytes that it copied.
    fn sweep_lane(&mut self, key: LaneKey) -> usize {
        let stray_bytes_max = self.stray_bytes_max();
        let Some(lane) = self.lanes.get_mut(key.0) else { return 0 };
        let before = if lane.is_backlogged() { lane.next_seq } else { lane.swept_to };
        let mut lingering_bytes = 0;
        let too_many = lane.tail.range(0).take_while(|(seq, _)| *seq < before).any(|(_, entry)| {
            lingering_bytes += entry.message.weight();
            lingering_bytes > stray_bytes_max
        });
        if too_many {
            self.upkeep.sweeping.push(key);
            return self.spill(key, before);
        }
        for (_, entry) in lane.tail.range_mut(0).take_while(|(seq, _)| *seq < before) {
            lane.tail_bytes -= entry.message.weight();
            entry.message.detach();
            lane.tail_bytes += entry.message.weight();
        }
        lane.tail.shrink();
        (lane.swept_to, lane.awaits_sweep) = (lane.next_seq, false);
        if lane.tail.range(before).next().is_some() {
            self.await_sweep(key);
        }
        lingering_bytes
    }

    fn patrol(&mut self, now: Time) {
        let upkeep = &mut self.upkeep;
        if upkeep.patrol_due <= now && upkeep.patrolling.is_empty() {
            std::mem::swap(&mut upkeep.sparse, &mut upkeep.patrolling);
            upkeep.patrol_due = Time::NEVER;
            self.segments.close_idle();
        }
        // A rewrite is a turn's worth of work.
        while let Some(sparse) = self.upkeep.patrolling.pop()
            && !self.compact(sparse)
        {}
        if !self.upkeep.sparse.is_empty() || !self.segments.is_idle() {
            self.upkeep.patrol_due = self.upkeep.patrol_due.min(now + PATROL_INTERVAL);
        }
    }

    /// Rewrites a segment without its settled messages, if the time has come.
    fn compact(&mut self, sparse: Sparse) -> bool {
        let Some(lane) = self.lanes.get_mut(sparse.lane.0) else { return false };
        let index = lane.segment_of(sparse.first_seq);
        let old = lane.segments.get_mut(index).filter(|old| old.state.salt == sparse.file.salt);
        let Some(old) = old else { return false };
        old.listed_as_sparse = old.is_sparse();
        let live = old.state.live.len();
        if !old.listed_as_sparse {
            return false;
        } else if live != sparse.live_at_last_patrol {
            self.segments.read_ahead(sparse.file, old.state.len, &mut self.jobs);
            self.upkeep.sparse.push(Sparse { live_at_last_patrol: live, ..sparse });
            return false;
        }

        let mut new = Segment::new(self.random.u64(..), old.state.first_seq);
        let mut bytes = Vec::new();
        let place = new.begin(&mut bytes);
        for seq in old.live() {
            match self.segments.read(sparse.file, old.state.len, seq, &mut self.jobs) {
                Found::Message(at, message) => {
                    let record = SegmentRecord { seq, at, message: message.parts() };
                    new.add(place, &mut bytes, &record, !old.transient.contains(old.index(seq)));
                }
                Found::Paging => {
                    self.upkeep.sparse.push(sparse);
                    return false;
                }
                // The queue learns of the loss when it gets there.
                Found::Lost => return false,
            }
        }
        new.finish();
        let file = SegmentFile { salt: new.state.salt, ..sparse.file };
        *old = new;
        self.segments.append(file, place, bytes, &mut self.jobs);
        if lane.durable {
            self.checkpoint.retire(sparse.file);
        } else {
            self.segments.remove(sparse.file, &mut self.jobs);
        }
        self.upkeep.compactions += 1;
        true
    }
}
