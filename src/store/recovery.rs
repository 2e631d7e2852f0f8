//! Rebuilds every durable queue from the logs of the epochs that are still needed.
//!
//! Replay only gathers: the latest state of each lane, the messages logged and the numbers settled.
//! So it does not matter which shard logged a record, or whether one is seen twice.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use bytes::Bytes;
use roaring::RoaringTreemap;
use smallvec::SmallVec;

use super::definitions::Inheritance;
use super::disk::{Disk, set_aside};
use super::file::{File, LOG_DIR, LaneId, LogFile, LogId, SEGMENT_DIR, SegmentFile};
use super::frame::Place;
use super::journal::{Journal, JournalRecord};
use super::lane::{Entry, Lane, Segment};
use super::lease::Lease;
use super::notes::{Dead, Death, Heard, Note, Notes, Seen, Sender};
use super::record::{Definition, LaneState, MoveId, Record, SEQ_END, SegmentRecord};
use super::replay::{Damage, RecoveryError, Replay, check_version};
use super::replica::Op;
use crate::base::{HashMap, IndexMap, QueueId, Time};
use crate::message::{Message, Parts};
use crate::topology::{Change, Topology};

#[derive(Debug)]
pub struct Recovered {
    /// The epoch that begins now.
    pub epoch: u32,
    /// The durable topology, with its queues dealt out to the shards.
    pub definitions: Vec<Change>,
    pub lanes: HashMap<LaneId, Lane>,
    /// Those of queues' replicas, by what their lanes go by.
    pub journals: BTreeMap<QueueId, Journal>,
    /// In the order in which they must be applied.
    pub moves: Vec<UnfinishedMove>,
    pub inheritance: Inheritance,
    pub damage: Vec<Damage>,
}

/// What is left of a move: the messages that some queues have not durably taken.
#[derive(Clone, Debug)]
pub struct UnfinishedMove {
    pub id: MoveId,
    pub publishes: Vec<(Message, SmallVec<[QueueId; 2]>)>,
}

/// Reads the directory, makes sure that what it read will stay, and sets damaged files aside.
pub fn recover(disk: &impl Disk, shards: usize) -> Result<Recovered, RecoveryError> {
    let (recovered, last_files) = read(disk, shards)?;
    // After a kill, the last write may be readable and yet not synced.
    for file in last_files {
        disk.sync(&file.to_string()).map_err(RecoveryError::at(file))?;
    }
    let mut kept = BTreeSet::new();
    for Damage { file, offset } in &recovered.damage {
        tracing::error!(%file, offset, "damaged records are skipped; the file is set aside");
        kept.insert(*file);
    }
    if !kept.is_empty() {
        // A lost record may have been all that gave these a meaning.
        kept.extend(&recovered.inheritance.needed);
    }
    for file in kept {
        set_aside(disk, file).map_err(RecoveryError::at(file))?;
    }
    Ok(recovered)
}

/// Changes nothing. Also returns the file of each log that was written last.
pub(super) fn read(
    disk: &impl Disk,
    shards: usize,
) -> Result<(Recovered, Vec<LogFile>), RecoveryError> {
    let logs = list(disk, LOG_DIR, LogFile::parse)?;
    let mut gathered = Gathered::default();
    let mut last_files = Vec::new();
    let (definitions, messages): (Vec<_>, Vec<_>) =
        logs.chunk_by(|a, b| a.log == b.log).partition(|files| files[0].log.shard.is_none());

    // Definitions come first and newest first, since they say which epochs to read.
    let mut changes = Vec::new();
    for files in definitions.into_iter().rev() {
        if files[0].log.epoch >= gathered.inheritance.first_epoch {
            let replay = Replay::open(disk, files)?;
            changes.push(gathered.read_definitions(&replay));
            last_files.extend(gathered.inherit(&replay));
        }
    }
    let stored = changes.into_iter().rev().flatten().filter_map(|it| gathered.follow(it));
    let definitions = Topology::restore(stored, shards);
    for files in messages {
        if files[0].log.epoch >= gathered.inheritance.first_epoch {
            let replay = Replay::open(disk, files)?;
            gathered.read_messages(files[0].log, &replay);
            last_files.extend(gathered.inherit(&replay));
        }
    }

    let segments = list(disk, SEGMENT_DIR, SegmentFile::parse)?;
    if !gathered.damage.is_empty() {
        segments.iter().try_for_each(|file| gathered.salvage(disk, *file, &segments))?;
    }
    let epoch = logs.last().map_or(1, |file| file.log.epoch.saturating_add(1));
    let mut recovered = gathered.finish(epoch, definitions);
    recovered.sort_out(logs, segments);
    recovered.weigh_lanes(disk)?;
    Ok((recovered, last_files))
}

fn list<T: Ord>(
    disk: &impl Disk,
    dir: &str,
    parse: fn(&str) -> Option<T>,
) -> Result<Vec<T>, RecoveryError> {
    let names = disk.list(dir).map_err(RecoveryError::at(dir))?;
    let mut files: Vec<_> = names.iter().filter_map(|name| parse(name)).collect();
    files.sort_unstable();
    Ok(files)
}

#[derive(Default)]
struct Gathered {
    lanes: IndexMap<LaneId, GatheredLane>,
    /// Each with the epoch of its latest record.
    journals: BTreeMap<QueueId, (u32, Journal)>,
    moves: BTreeMap<(LogId, u64), UnfinishedMove>,
    inheritance: Inheritance,
    damage: Vec<Damage>,
}

#[derive(Default)]
struct GatheredLane {
    state: Option<LaneState>,
    logged: Vec<(u64, Entry)>,
    /// The epoch being read, and how many of `logged` come from earlier ones.
    epoch: u32,
    inherited: usize,
    settled: Vec<Range<u64>>,
    delivered: u64,
    moves: Vec<MoveId>,
    notes: BTreeMap<u64, Note>,
    dead: Dead,
    rejected: Vec<Range<u64>>,
    seen: Vec<(u64, Seen)>,
    heard: BTreeMap<Sender, Heard>,
}

impl Gathered {
    fn lane(&mut self, id: LaneId) -> &mut GatheredLane {
        self.lanes.entry(id).or_default()
    }

    /// Keeps a log's files for now, and returns the last.
    fn inherit(&mut self, replay: &Replay) -> Option<LogFile> {
        self.inheritance.needed.extend(replay.files().map(File::Log));
        replay.files().next_back()
    }

    fn read_definitions(&mut self, replay: &Replay) -> Vec<Definition> {
        let (mut changes, first_epoch) = (Vec::new(), &mut self.inheritance.first_epoch);
        replay.records(&mut self.damage, |_, payload| {
            match postcard::from_bytes(payload) {
                Ok(Definition::Supersedes(epoch)) => *first_epoch = epoch.max(*first_epoch),
                Ok(other) => changes.push(other),
                Err(_) => return false,
            }
            true
        });
        changes
    }

    /// Passes on a change, and keeps a record of the topology's journal.
    fn follow(&mut self, definition: Definition) -> Option<Change> {
        match definition {
            Definition::Change(change) => return Some(change),
            Definition::Journal(it) => {
                self.inheritance.journal.get_or_insert_default().follow(it, 0, drop)
            }
            Definition::Supersedes(_) => {}
        }
        None
    }

    fn read_messages(&mut self, log: LogId, replay: &Replay) {
        let mut damage = std::mem::take(&mut self.damage);
        replay.records(&mut damage, |bytes, payload| {
            let record = postcard::from_bytes(payload).ok().filter(Record::is_plausible);
            record.map(|record| self.gather(log, replay.checkpoint(), bytes, record)).is_some()
        });
        self.damage = damage;
    }

    fn gather(&mut self, source: LogId, checkpoint: u32, bytes: &Bytes, record: Record<'_>) {
        match record {
            Record::Enqueue { at, copies, message } => {
                for (lane, seq) in copies {
                    self.lane(lane).in_epoch(source.epoch).add(seq, at, bytes, message);
                }
            }
            Record::Settle(lane, range) => self.lane(lane).settled.push(range),
            Record::Delivered(lane, before) => self.lane(lane).delivered = before,
            Record::Move { number, publishes, settles, rejects } => {
                rejects.into_iter().for_each(|(lane, range)| self.lane(lane).rejected.push(range));
                settles.into_iter().for_each(|(lane, range)| self.lane(lane).settled.push(range));
                let publishes = publishes.into_iter();
                let publishes = publishes.map(|(parts, to)| (Message::within(bytes, parts), to));
                let (id, publishes) = (MoveId { source, number }, publishes.collect());
                self.moves.insert((source, number), UnfinishedMove { id, publishes });
            }
            Record::Moved(queue, id) => self.lane(LaneId { queue, index: 0 }).moves.push(id),
            Record::Lane(mut state) if state.checkpoint <= checkpoint => {
                let lane = self.lane(state.lane).in_epoch(source.epoch);
                // A checkpoint carries over all that is live. An earlier epoch's log waits for every
                // shard, so it can outlast the records that settled the rest.
                lane.logged.drain(..std::mem::take(&mut lane.inherited));
                lane.delivered = state.delivered;
                lane.moves.append(&mut state.moves);
                for (death, seqs) in std::mem::take(&mut state.dead) {
                    *lane.dead.entry(death).or_default() |= seqs;
                }
                lane.state = Some(state);
            }
            Record::Lane(_) => {}
            Record::Note(lane, seq, note) => _ = self.lane(lane).notes.insert(seq, note),
            Record::Died(lane, seq, death) => {
                _ = self.lane(lane).dead.entry(death).or_default().insert(seq)
            }
            Record::Seen(lane, number, seen) => self.lane(lane).seen.push((number, seen)),
            Record::Heard(lane, sender, Some(it)) => _ = self.lane(lane).heard.insert(sender, it),
            Record::Heard(lane, sender, None) => _ = self.lane(lane).heard.remove(&sender),
            Record::Journal(id, it) => self.gather_journal(source.epoch, checkpoint, id, it),
        }
    }

    /// Of all that an applied entry did, only its messages have no records of their own.
    fn gather_journal(&mut self, epoch: u32, checkpoint: u32, id: QueueId, record: JournalRecord) {
        let (latest, journal) = self.journals.entry(id).or_default();
        // A checkpoint carries over the entries that still count. Those that replaced the others
        // may have gone with the files that it freed.
        if std::mem::replace(latest, epoch) < epoch && checkpoint > 0 {
            journal.entries.clear();
        }
        journal.follow(record, 0, |entry| {
            for (line, op) in Op::all(&entry.data).take_while(|_| !entry.is_for_group) {
                if let Op::Push(seq, at, message) = op {
                    let lane = self.lanes.entry(line.lane(id)).or_default();
                    lane.in_epoch(epoch).add(seq, at, &entry.data, message);
                }
            }
        });
    }

    /// Takes in whatever a segment holds beyond its lane's known state, which may have been lost.
    fn salvage(
        &mut self,
        disk: &impl Disk,
        file: SegmentFile,
        all: &[SegmentFile],
    ) -> Result<(), RecoveryError> {
        let lane = self.lane(file.lane);
        let mut known = lane.state.iter().flat_map(|state| &state.segments);
        let newest = known.clone().next_back().map(|segment| segment.salt);
        let from = match known.find(|segment| segment.salt == file.salt) {
            Some(segment) if newest == Some(file.salt) => segment.len,
            Some(_) => return Ok(()),
            None => 0,
        };
        let bytes = disk.map(&file.to_string()).map_err(RecoveryError::at(file))?;
        let place = Place::start_of(file.salt);
        check_version(File::Segment(file), place.frame_at(&bytes, 0))?;
        for frame in place.frames(&bytes, from.max(1)) {
            if let Some(SegmentRecord { seq, at, message }) = SegmentRecord::decode(frame.payload)
                && message.traits.persistent
                && seq < SEQ_END / 2
            {
                // A lost state may have named this file in place of one that it is a rewrite of.
                if let Some(old) = lane.state.as_mut().and_then(|state| state.holder_of(seq))
                    && all.binary_search(&SegmentFile { salt: old.salt, ..file }).is_err()
                {
                    (old.salt, old.len) = (file.salt, bytes.len());
                }
                lane.add(seq, at, &bytes, message);
            }
        }
        Ok(())
    }

    fn finish(self, epoch: u32, definitions: Vec<Change>) -> Recovered {
        let node = self.inheritance.node();
        let queues = definitions.iter().filter_map(Change::queue);
        let queues: BTreeSet<_> = queues.flat_map(|spec| spec.stored_on(node)).collect();
        let journals = self.journals.into_iter().filter(|(id, _)| queues.contains(id));
        let journals = journals.map(|(id, (_, journal))| (id, journal)).collect();
        let first_epoch = self.inheritance.first_epoch;
        let lanes: HashMap<_, _> = (self.lanes.into_iter())
            .filter(|(id, _)| queues.contains(&id.owner()))
            .map(|(id, gathered)| (id, gathered.finish(id, first_epoch)))
            .collect();
        let mut moves: Vec<_> = self.moves.into_values().collect();
        moves.retain_mut(|UnfinishedMove { id, publishes }| {
            let has_taken = |queue: QueueId| {
                let taken =
                    lanes.get(&LaneId { queue, index: 0 }).map_or(&[][..], |lane| &lane.moves);
                taken.iter().any(|last| last.source == id.source && last.number >= id.number)
            };
            publishes.retain_mut(|(_, targets)| {
                targets.retain(|queue| queues.contains(queue) && !has_taken(*queue));
                !targets.is_empty()
            });
            !publishes.is_empty()
        });
        let Self { inheritance, damage, .. } = self;
        Recovered { epoch, definitions, lanes, journals, moves, inheritance, damage }
    }
}

impl GatheredLane {
    fn in_epoch(&mut self, epoch: u32) -> &mut Self {
        if std::mem::replace(&mut self.epoch, epoch) < epoch {
            self.inherited = self.logged.len();
        }
        self
    }

    fn add(&mut self, seq: u64, at: Time, within: &Bytes, message: Parts<'_>) {
        self.logged
            .push((seq, Entry { message: Message::within(within, message), at, log_file: 0 }));
    }

    fn finish(mut self, id: LaneId, first_epoch: u32) -> Lane {
        let mut lane = Lane::new(id, true);
        self.settled.sort_unstable_by_key(|range| range.start);
        self.logged.sort_by_key(|(seq, _)| *seq);
        self.logged.dedup_by_key(|(seq, _)| *seq);
        let mentioned = self.settled.iter().chain(&self.rejected).map(|range| range.end);
        let noted = self.dead.values().filter_map(RoaringTreemap::max);
        let noted = noted.chain(self.notes.keys().next_back().copied());
        let mentioned = mentioned.chain(noted.map(|seq| seq + 1));
        let mentioned = mentioned.chain(self.logged.last().map(|(seq, _)| seq.saturating_add(1)));
        let next_seq = mentioned.chain(self.state.iter().map(|state| state.next_seq)).max();

        if let Some(state) = self.state {
            lane.spilled_to = state.spilled_to;
            let segments = state.segments.into_iter();
            lane.segments = segments.map(Segment::recovered).collect();
        }
        for range in &self.settled {
            let overlapping = lane.segments.range_mut(lane.segment_of(range.start)..);
            for segment in overlapping.take_while(|segment| segment.state.first_seq < range.end) {
                segment.settle(range);
            }
        }
        lane.segments.retain(|segment| !segment.state.live.is_empty());

        let (mut ranges, mut settled_to) = (self.settled.iter().peekable(), lane.spilled_to);
        for (seq, entry) in self.logged {
            while let Some(range) = ranges.next_if(|range| range.start <= seq) {
                settled_to = settled_to.max(range.end);
            }
            if seq >= settled_to {
                lane.push(seq, entry);
            }
        }
        for mut range in self.rejected {
            while let Some(seq) = lane.first_unsettled(range.start).filter(|seq| *seq < range.end) {
                self.dead.entry(Death::Rejected).or_default().insert(seq);
                range.start = seq + 1;
            }
        }
        let mut all_dead = RoaringTreemap::new();
        for seqs in self.dead.values_mut() {
            *seqs = seqs.iter().filter(|seq| lane.holds(*seq) && all_dead.insert(*seq)).collect();
        }
        self.notes.retain(|seq, _| lane.holds(*seq) && !all_dead.contains(*seq));
        lane.notes = Notes::recovered(self.notes, self.dead, self.seen, self.heard);
        lane.next_seq = next_seq.unwrap_or(0);
        lane.swept_to = lane.next_seq;
        lane.lease = Lease::recovered(self.delivered, lane.next_seq);
        let needed = self.moves.into_iter().filter(|id| id.source.epoch >= first_epoch);
        needed.for_each(|id| lane.note_move(id));
        lane
    }
}

impl Recovered {
    fn weigh_lanes(&mut self, disk: &impl Disk) -> Result<(), RecoveryError> {
        let queues = self.definitions.iter().filter_map(Change::queue);
        let limited = queues.filter(|spec| spec.options().max_bytes.is_some());
        let limited: BTreeSet<_> = limited.map(|spec| spec.id).collect();
        self.lanes
            .iter_mut()
            .try_for_each(|(id, lane)| lane.weigh(disk, limited.contains(&id.queue)))
    }

    /// Decides what becomes of the files that no lane and no log claims.
    fn sort_out(&mut self, logs: Vec<LogFile>, segments: Vec<SegmentFile>) {
        let in_lanes =
            self.lanes.values().flat_map(|lane| lane.segments.iter().map(|s| lane.file(s)));
        let claimed = in_lanes.map(File::Segment).chain(self.inheritance.needed.iter().copied());
        let claimed: BTreeSet<_> = claimed.collect();
        let files = logs.into_iter().map(File::Log).chain(segments.into_iter().map(File::Segment));
        let unclaimed = files.filter(|file| !claimed.contains(file));
        let Inheritance { needed, garbage, .. } = &mut self.inheritance;
        if self.damage.is_empty() { garbage } else { needed }.extend(unclaimed);
    }
}
