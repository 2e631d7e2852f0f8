//! Where messages live: one log for each shard, and segments for what outlasts the log.
//!
//! The store does no I/O. It hands out `Job`s and is told when they are done.

mod check;
mod checkpoint;
mod definitions;
mod disk;
mod draft;
mod file;
mod frame;
mod journal;
mod lane;
mod lease;
mod log;
mod notes;
mod record;
mod recovery;
mod replay;
mod replica;
mod segments;
mod transfer;
mod upkeep;
mod weigh;

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use slab::Slab;
use smallvec::SmallVec;

use crate::base::{QueueId, ShardId, Time};
use crate::message::{Message, Parts};
use checkpoint::Checkpoint;
use log::Log;
use record::Record;
use replica::Replica;
use segments::Segments;
use upkeep::Upkeep;

pub use check::{Report, check};
pub use definitions::{Definitions, Inheritance};
pub use disk::{Disk, Done, Job};
pub use draft::Cover;
pub use file::{File, LOG_DIR, LaneId, LogFile, LogId, SEGMENT_DIR, SegmentFile};
pub use journal::{Entry, Journal, JournalRecord, Pen, Point, Standing};
pub use lane::Lane;
pub use log::{Mark, Writes};
pub use notes::{Death, Heard, Note, Seen, Sender};
pub use record::{FORMAT_VERSION, MoveId, SEQ_END};
pub use recovery::{Recovered, UnfinishedMove, recover};
pub use replay::{Damage, RecoveryError};
pub use replica::Line;
pub use transfer::{Chunk, Ends, Reading};

#[derive(Debug)]
pub struct Store {
    lanes: Slab<Lane>,
    replicas: BTreeMap<QueueId, Replica>,
    log: Log,
    segments: Segments,
    upkeep: Upkeep,
    checkpoint: Checkpoint,
    /// Every other size is a share of this one, so that a small value exercises them all.
    log_file_size: usize,
    /// Settles that are not in the log yet, since the next may extend them.
    settling: Option<(LaneId, Range<u64>)>,
    /// Spent segments, which go once the settles that spent them are synced.
    spent: VecDeque<(Mark, SegmentFile)>,
    /// The log file of each move that some target has yet to sync.
    open_moves: BTreeMap<u64, u32>,
    moves: u64,
    random: fastrand::Rng,
    jobs: Vec<Job>,
    woken: Vec<QueueId>,
}

/// A lane's place in its store.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LaneKey(usize);

#[derive(Debug)]
pub enum Found {
    /// With the time when it came.
    Message(Time, Message),
    /// The queue is woken once the message is in memory.
    Paging,
    /// It is damaged, or was settled. The caller settles it.
    Lost,
}

/// A message's copies that `log_enqueue` has yet to log.
pub type Copies = SmallVec<[(LaneId, u64); 2]>;

#[derive(Clone, Copy, Debug, Default)]
pub struct StoreCounts {
    pub writes: Writes,
    pub checkpoints: u64,
    pub compactions: u64,
    pub moves: u64,
}

impl Store {
    pub fn new(epoch: u32, shard: ShardId, log_file_size: usize, seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        Self {
            lanes: Slab::new(),
            replicas: BTreeMap::new(),
            log: Log::new(LogId { epoch, shard: Some(shard) }, log_file_size, random.u64(..)),
            segments: Segments::default(),
            upkeep: Upkeep::default(),
            checkpoint: Checkpoint::default(),
            log_file_size,
            settling: None,
            spent: VecDeque::new(),
            open_moves: BTreeMap::new(),
            moves: 0,
            random,
            jobs: Vec::new(),
            woken: Vec::new(),
        }
    }

    /// Takes in a lane, new or recovered.
    pub fn add_lane(&mut self, lane: Lane) -> LaneKey {
        let key = LaneKey(self.lanes.insert(lane));
        self.adopt(key);
        key
    }

    pub fn lane(&self, key: LaneKey) -> &Lane {
        &self.lanes[key.0]
    }

    /// For a queue whose deletion is already durable.
    pub fn remove_lane(&mut self, key: LaneKey) {
        let lane = self.lanes.remove(key.0);
        for segment in &lane.segments {
            self.segments.remove(lane.file(segment), &mut self.jobs);
        }
    }

    /// Adds a message to a lane and returns its number. If the message must be logged, it is added
    /// to `copies`, which the caller passes to `log_enqueue` before it takes a mark or flushes.
    #[inline]
    pub fn push(&mut self, key: LaneKey, message: Message, at: Time, copies: &mut Copies) -> u64 {
        let lane = &mut self.lanes[key.0];
        if let Some(draft) = &mut lane.draft {
            return draft.push(message, at);
        }
        let (seq, weight) = (lane.next_seq, message.weight());
        let mut log_file = lane::Entry::UNLOGGED;
        if lane.durable && message.traits().persistent {
            log_file = self.log.file();
            copies.push((lane.id, seq));
        }
        lane.push(seq, lane::Entry { message, at, log_file });
        self.grew(key, weight);
        seq
    }

    /// Logs a message once, however many lanes took it.
    #[inline]
    pub fn log_enqueue(&mut self, message: Parts<'_>, at: Time, copies: Copies) {
        self.log.append(&Record::Enqueue { at, copies, message });
    }

    /// Reads an unsettled message.
    #[inline(always)]
    pub fn get(&mut self, key: LaneKey, seq: u64) -> Found {
        let lane = &mut self.lanes[key.0];
        lane.read_at = seq;
        match &lane.draft {
            Some(draft) => draft.get(seq).unwrap_or_else(|| self.get_committed(key, seq)),
            None => self.read(key, seq),
        }
    }

    /// A replica skips no message that it cannot read, since the others have it. It waits for good.
    fn get_committed(&mut self, key: LaneKey, seq: u64) -> Found {
        let (found, lane) = (self.read(key, seq), &self.lanes[key.0]);
        match (found, self.replicas.get_mut(&lane.id.owner())) {
            (Found::Lost, Some(replica)) if lane.holds(seq) && replica.journal.has_peers() => {
                replica.is_damaged = true;
                self.woken.push(lane.id.owner());
                Found::Paging
            }
            (found, _) => found,
        }
    }

    #[inline(always)]
    fn read(&mut self, key: LaneKey, seq: u64) -> Found {
        let lane = &self.lanes[key.0];
        let Some((index, _)) = lane.first_spilled(seq).filter(|(_, found)| *found == seq) else {
            let entry = lane.tail.get(seq);
            return entry
                .map_or(Found::Lost, |entry| Found::Message(entry.at, entry.message.clone()));
        };
        let segment = &lane.segments[index];
        // Now and then is enough, and spares most reads a lookup.
        if segment.index(seq).is_multiple_of(64)
            && let Some(next) = lane.segments.get(index + 1)
        {
            self.segments.read_ahead(lane.file(next), next.state.len, &mut self.jobs);
        }
        self.segments.read(lane.file(segment), segment.state.len, seq, &mut self.jobs)
    }

    /// The lowest unsettled number from `from` on.
    #[inline]
    pub fn first_unsettled(&self, key: LaneKey, from: u64) -> Option<u64> {
        let lane = &self.lanes[key.0];
        match &lane.draft {
            Some(draft) => draft.first_unsettled(lane, from),
            None => lane.first_unsettled(from),
        }
    }

    /// The number that the lane's next message gets.
    pub fn next_seq(&self, key: LaneKey) -> u64 {
        let lane = &self.lanes[key.0];
        lane.draft.as_ref().map_or(lane.next_seq, |draft| draft.next_seq)
    }

    /// Forgets the messages in a range of numbers, and returns how many of them are gone already.
    #[inline]
    pub fn settle(&mut self, key: LaneKey, range: Range<u64>) -> u64 {
        let mut settled = 0;
        if let Some(draft) = &mut self.lanes[key.0].draft {
            draft.settle(range);
            return 0;
        } else if range.start < self.lanes[key.0].spilled_to {
            settled = self.settle_spilled(key, &range);
        }
        let lane = &mut self.lanes[key.0];
        if let Some(notes) = &mut lane.notes {
            notes.settle(range.clone());
        }
        let (mut from, mut was_logged) = (range.start, settled > 0);
        while from < range.end {
            let next = lane.tail.first_from(from).map(|(seq, _)| seq);
            let Some(seq) = next.filter(|seq| *seq < range.end) else { break };
            was_logged |= lane.take(seq).is_some_and(|entry| entry.is_logged());
            settled += 1;
            from = seq + 1;
        }
        if was_logged && lane.durable {
            let (id, range) = (lane.id, range.start..range.end.min(lane.next_seq));
            self.log_settle(id, range);
        }
        settled
    }

    /// Logs a move, which keeps its log file until `close_move`.
    pub fn open_move(
        &mut self,
        publishes: Vec<(Parts<'_>, SmallVec<[QueueId; 2]>)>,
        settles: Vec<(LaneId, Range<u64>)>,
        rejects: Vec<(LaneId, Range<u64>)>,
    ) -> MoveId {
        self.moves += 1;
        self.open_moves.insert(self.moves, self.log.file());
        self.log.append(&Record::Move { number: self.moves, publishes, settles, rejects });
        MoveId { source: self.log.id(), number: self.moves }
    }

    pub fn close_move(&mut self, id: MoveId) {
        self.open_moves.remove(&id.number);
    }

    /// Notes, on a queue's first lane, that the queue takes its share of a move in this turn.
    pub fn note_move(&mut self, key: LaneKey, id: MoveId) {
        let lane = &mut self.lanes[key.0];
        if lane.durable {
            lane.note_move(id);
            self.log.append(&Record::Moved(lane.id.queue, id));
        }
    }

    /// The point in the log after all that has happened so far.
    #[inline]
    pub fn mark(&mut self) -> Mark {
        self.flush_settles();
        self.log.mark()
    }

    /// The point in the log after the record that the caller is about to cause.
    #[inline]
    pub fn mark_of_next_record(&self) -> Mark {
        self.log.mark_of_next_record()
    }

    /// As `mark`, for a caller that a client is waiting on.
    #[inline]
    pub fn hurry(&mut self) -> Mark {
        self.flush_settles();
        self.log.hurry()
    }

    #[inline]
    pub fn is_synced(&self, mark: Mark) -> bool {
        self.log.is_synced(mark)
    }

    /// Whether more messages for this lane would only add to what the disk is behind with.
    #[inline]
    pub fn is_behind(&self, key: LaneKey) -> bool {
        !self.lanes[key.0].segments.is_empty() && self.is_congested()
    }

    pub fn is_congested(&self) -> bool {
        self.segments.unwritten_bytes() > 2 * self.log_file_size || self.checkpoint.is_overdue
    }

    /// Does a bounded share of background work and ends the log's batch. Call it once a turn.
    pub fn flush(&mut self, now: Time, jobs: &mut Vec<Job>) {
        self.flush_settles();
        self.do_upkeep(now);
        self.advance_checkpoint();
        while let Some(&(mark, file)) = self.spent.front()
            && self.log.is_synced(mark)
        {
            self.spent.pop_front();
            self.segments.remove(file, &mut self.jobs);
        }
        self.log.flush(now, &mut self.jobs);
        jobs.append(&mut self.jobs);
    }

    /// When `flush` next has something to do.
    pub fn deadline(&self) -> Time {
        let checkpoint = if self.checkpoint.can_advance() { Time(0) } else { Time::NEVER };
        checkpoint.min(self.upkeep.deadline()).min(self.log.deadline())
    }

    pub fn complete(&mut self, Done { job, mapped }: Done) {
        match job {
            Job::PrepareLog { .. } | Job::WriteLog { .. } => {
                self.log.complete(job, &mut self.jobs);
            }
            Job::Append { .. } => self.segments.appended(&mut self.jobs),
            Job::SyncSegments(_) => self.segments_synced(),
            Job::Map { file, len } => {
                self.segments.paged_in(file, len, mapped, &mut self.jobs);
                self.woken.push(file.lane.owner());
            }
            Job::SetAside(File::Segment(file)) => {
                self.segments.job_done(file, &mut self.jobs);
                self.woken.push(file.lane.owner());
            }
            Job::SetAside(File::Log(_)) | Job::Remove(_) => {}
        }
    }

    /// The queues whose wait for a page is over.
    pub fn take_woken(&mut self) -> impl Iterator<Item = QueueId> {
        self.woken.drain(..)
    }

    /// For a clean stop: drives the log to a sealed end, and says whether it is there.
    pub fn seal(&mut self) -> bool {
        self.flush_settles();
        self.log.seal()
    }

    pub fn counts(&self) -> StoreCounts {
        StoreCounts {
            writes: self.log.writes(),
            checkpoints: self.log.checkpoints().into(),
            compactions: self.upkeep.compactions,
            moves: self.moves,
        }
    }

    fn settle_spilled(&mut self, key: LaneKey, range: &Range<u64>) -> u64 {
        let lane = &mut self.lanes[key.0];
        let (mut index, mut settled) = (lane.segment_of(range.start), 0);
        while let Some(segment) = lane.segments.get_mut(index)
            && segment.state.first_seq < range.end
        {
            settled += segment.settle(range);
            let file = SegmentFile { lane: lane.id, salt: segment.state.salt };
            if segment.state.live.is_empty() {
                lane.segments.remove(index);
                if lane.durable {
                    self.spent.push_back((self.log.mark_of_next_record(), file));
                } else {
                    self.segments.remove(file, &mut self.jobs);
                }
            } else {
                self.upkeep.watch_if_sparse(key, file, segment);
                index += 1;
            }
        }
        settled
    }

    #[inline]
    fn log_settle(&mut self, lane: LaneId, range: Range<u64>) {
        match &mut self.settling {
            Some((open, run)) if *open == lane && run.end == range.start => run.end = range.end,
            _ => {
                self.flush_settles();
                self.settling = Some((lane, range));
            }
        }
    }

    #[inline]
    fn flush_settles(&mut self) {
        if let Some((lane, range)) = self.settling.take() {
            self.log.append(&Record::Settle(lane, range));
        }
    }
}
