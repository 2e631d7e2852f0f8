//! Frees old log files, so that recovery replays a bounded log whatever the backlog.
//!
//! A checkpoint visits each lane in turn, over many turns. It moves what the old files still hold
//! into a segment, or logs it again if it is little, and then logs the lane's state. Once the
//! segments are synced, the log's batch headers declare the checkpoint complete.

use smallvec::smallvec;

use super::disk::Job;
use super::file::SegmentFile;
use super::journal::Pen;
use super::log::Mark;
use super::record::Record;
use super::replica::Replica;
use super::upkeep::VISIT_COST;
use super::{LaneKey, Store};

#[derive(Debug, Default)]
pub struct Checkpoint {
    phase: Phase,
    /// Wanted even though the log has not grown.
    wanted: bool,
    first_file: u32,
    /// The log bytes that the latest one took, which decide how often one is worth it.
    cost: u64,
    dirty: Vec<SegmentFile>,
    /// Rewritten segments, which an earlier checkpoint names until the next one is complete.
    retired: Vec<SegmentFile>,
    retiring: Vec<SegmentFile>,
    completed: u32,
    /// The bytes of work that this turn may do.
    pub allowance: usize,
    /// The log is growing faster than checkpoints free it.
    pub is_overdue: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Phase {
    #[default]
    Idle,
    /// The lanes below this key have yet to be visited.
    Visiting(usize),
    /// Waiting for this many appends.
    Writing(u64),
    Syncing,
    Recording(Mark),
}

impl Checkpoint {
    pub fn can_advance(&self) -> bool {
        matches!(self.phase, Phase::Visiting(_)) || (self.phase == Phase::Idle && self.wanted)
    }

    pub fn request(&mut self) {
        self.wanted = true;
    }

    pub fn retire(&mut self, file: SegmentFile) {
        self.retired.push(file);
        self.wanted = true;
    }
}

impl Store {
    pub fn request_checkpoint(&mut self) {
        self.checkpoint.request();
    }

    /// Whether nothing that this store holds depends on an earlier epoch's logs.
    pub fn has_checkpoint(&self) -> bool {
        self.checkpoint.completed > 0
    }

    pub(super) fn advance_checkpoint(&mut self) {
        if matches!(self.checkpoint.phase, Phase::Recording(mark) if self.log.is_synced(mark)) {
            self.checkpoint.phase = Phase::Idle;
            self.checkpoint.completed += 1;
            for file in self.checkpoint.retiring.drain(..) {
                self.segments.remove(file, &mut self.jobs);
            }
        }
        self.begin_if_due();
        if let Phase::Visiting(remaining) = self.checkpoint.phase {
            self.visit_lanes(remaining);
        }
        if matches!(self.checkpoint.phase, Phase::Writing(count) if self.segments.has_written(count))
        {
            if self.checkpoint.dirty.is_empty() {
                return self.segments_synced();
            }
            self.jobs.push(Job::SyncSegments(std::mem::take(&mut self.checkpoint.dirty)));
            self.checkpoint.phase = Phase::Syncing;
        }
    }

    pub(super) fn segments_synced(&mut self) {
        let mark = self.log.complete_checkpoint(self.checkpoint.first_file);
        self.checkpoint.phase = Phase::Recording(mark);
    }

    fn begin_if_due(&mut self) {
        // Sparing the previous file gives every message time to be consumed before it is copied.
        let recent = self.log.file().saturating_sub(1).max(1);
        let first_file = self.open_moves.values().next().map_or(recent, |file| recent.min(*file));
        let freed = self.log.bytes_before(first_file);
        let checkpoint = &mut self.checkpoint;
        checkpoint.is_overdue = freed > 4 * (self.log_file_size as u64 + checkpoint.cost);
        if checkpoint.phase == Phase::Idle && (checkpoint.wanted || freed > 3 * checkpoint.cost) {
            let keys = self.lanes.iter().next_back().map_or(0, |(key, _)| key + 1);
            (checkpoint.phase, checkpoint.first_file) = (Phase::Visiting(keys), first_file);
            (checkpoint.wanted, checkpoint.cost) = (false, 0);
            checkpoint.retiring = std::mem::take(&mut checkpoint.retired);
            // Before any lane, so that a message which is applied later lies in a file that stays.
            let before = self.log.appended();
            for (id, Replica { journal, .. }) in &mut self.replicas {
                Pen { journal, log: &mut self.log, queue: Some(*id) }.write_again(first_file);
            }
            checkpoint.cost = self.log.appended() - before;
        }
    }

    fn visit_lanes(&mut self, mut remaining: usize) {
        let (mut worked, appended) = (0, self.log.appended());
        while remaining > 0 && worked < self.checkpoint.allowance {
            let before = self.log.appended();
            let spilled = self.visit(LaneKey(remaining - 1));
            remaining -= usize::from(spilled == 0);
            worked += VISIT_COST + spilled + (self.log.appended() - before) as usize;
        }
        self.checkpoint.cost += self.log.appended() - appended;
        self.checkpoint.phase = match remaining {
            0 => Phase::Writing(self.segments.appends()),
            _ => Phase::Visiting(remaining),
        };
    }

    /// Returns the work that it did outside the log. If there was any, the lane needs another visit.
    fn visit(&mut self, key: LaneKey) -> usize {
        let (stray_bytes_max, first_file) = (self.stray_bytes_max(), self.checkpoint.first_file);
        let Some(lane) = self.lanes.get_mut(key.0).filter(|lane| lane.durable) else { return 0 };
        let (checkpoint, log) = (self.log.checkpoints() + 1, &mut self.log);
        if lane.notes.as_mut().is_some_and(|notes| notes.log_again(lane.id, checkpoint, log)) {
            return VISIT_COST;
        }
        let mut stale_bytes = 0;
        let mut stale = lane.tail.range(0).filter(|(_, entry)| entry.log_file < first_file);
        if let Some((seq, _)) = stale.find(|(_, entry)| {
            stale_bytes += entry.message.weight();
            stale_bytes > stray_bytes_max
        }) {
            drop(stale);
            return self.spill(key, seq + 1);
        }
        drop(stale);
        for (seq, entry) in lane.tail.range_mut(0).filter(|(_, entry)| entry.log_file < first_file)
        {
            entry.log_file = self.log.file();
            let (copies, message) = (smallvec![(lane.id, seq)], entry.message.parts());
            self.log.append(&Record::Enqueue { at: entry.at, copies, message });
        }
        for segment in lane.segments.iter_mut().filter(|segment| segment.dirty) {
            segment.dirty = false;
            self.checkpoint.dirty.push(SegmentFile { lane: lane.id, salt: segment.state.salt });
        }
        if lane.next_seq > 0 || !lane.moves.is_empty() {
            self.log.append(&Record::Lane(lane.state(checkpoint)));
        }
        0
    }
}
