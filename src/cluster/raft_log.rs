//! A group's entries as the `raft` crate reads them, and that crate's types in ours.

use std::cell::RefCell;
use std::collections::{BTreeSet, VecDeque};

use raft::eraftpb::{self, ConfState, EntryType, HardState, Message, MessageType};
use raft::{GetEntriesContext, RaftState, Storage, StorageError};

use super::wire::{RaftMessage, Snapshot};
use crate::store::{Entry, Journal, Point};
use crate::topology::ReplicaId;

/// The entries that are not applied, and those before them that another replica may yet need.
#[derive(Debug)]
pub struct RaftLog {
    at_start: RaftState,
    /// The entry before the first.
    base: Point,
    entries: VecDeque<Entry>,
    pub bytes: usize,
    /// The replicas that only a snapshot can help.
    pub stragglers: RefCell<BTreeSet<ReplicaId>>,
    pub snapshot: RefCell<Option<Snapshot>>,
}

/// The kinds of message that replicas send each other here, by their numbers on the wire.
const KINDS: [MessageType; 10] = {
    use MessageType::*;
    [
        MsgAppend,
        MsgAppendResponse,
        MsgHeartbeat,
        MsgHeartbeatResponse,
        MsgRequestPreVote,
        MsgRequestPreVoteResponse,
        MsgRequestVote,
        MsgRequestVoteResponse,
        MsgSnapshot,
        MsgTimeoutNow,
    ]
};

impl RaftLog {
    pub fn new(journal: &Journal) -> Self {
        let standing = &journal.standing;
        let (term, vote, commit) = (standing.term, standing.vote, standing.commit);
        let hard_state = HardState { term, vote, commit, ..Default::default() };
        let conf_state = ConfState::from((standing.voters.clone(), standing.learners.clone()));
        let (entries, stragglers, snapshot) = Default::default();
        let (at_start, base) = (RaftState { hard_state, conf_state }, standing.applied);
        let mut log = Self { at_start, base, entries, bytes: 0, stragglers, snapshot };
        journal.entries().for_each(|entry| log.push(entry.clone()));
        log
    }

    /// Takes the place of any entries from its index on.
    pub fn push(&mut self, entry: Entry) {
        while let Some(old) = self.entries.pop_back_if(|old| old.at.index >= entry.at.index) {
            self.bytes -= weight(&old);
        }
        self.bytes += weight(&entry);
        self.entries.push_back(entry);
    }

    pub fn restart(&mut self, base: Point) {
        (self.base, self.entries, self.bytes) = (base, VecDeque::new(), 0);
    }

    /// Drops entries up to `through`, for as long as there are more than `bytes_kept`.
    pub fn trim(&mut self, through: u64, bytes_kept: usize) {
        while self.bytes > bytes_kept
            && let Some(old) = self.entries.pop_front_if(|old| old.at.index <= through)
        {
            (self.base, self.bytes) = (old.at, self.bytes - weight(&old));
        }
    }
}

impl Storage for RaftLog {
    fn initial_state(&self) -> raft::Result<RaftState> {
        Ok(self.at_start.clone())
    }

    fn entries(
        &self,
        low: u64,
        high: u64,
        max_size: impl Into<Option<u64>>,
        _: GetEntriesContext,
    ) -> raft::Result<Vec<eraftpb::Entry>> {
        let start = low.checked_sub(self.base.index + 1).ok_or(StorageError::Compacted)?;
        let mut room = max_size.into().unwrap_or(u64::MAX).max(1);
        let wanted = self.entries.range(start as usize..).take((high - low) as usize);
        let fitting = wanted.take_while(|entry| {
            let left = room.saturating_sub(weight(entry) as u64);
            std::mem::replace(&mut room, left) > 0
        });
        Ok(fitting.cloned().map(entry_to_raft).collect())
    }

    fn term(&self, index: u64) -> raft::Result<u64> {
        match index.checked_sub(self.base.index).ok_or(StorageError::Compacted)? {
            0 => Ok(self.base.term),
            nth => Ok(self.entries.get(nth as usize - 1).ok_or(StorageError::Unavailable)?.at.term),
        }
    }

    fn first_index(&self) -> raft::Result<u64> {
        Ok(self.base.index + 1)
    }

    fn last_index(&self) -> raft::Result<u64> {
        Ok(self.base.index + self.entries.len() as u64)
    }

    fn snapshot(&self, _: u64, to: u64) -> raft::Result<eraftpb::Snapshot> {
        let Some(snapshot) = self.snapshot.take() else {
            self.stragglers.borrow_mut().insert(ReplicaId(to));
            return Err(StorageError::SnapshotTemporarilyUnavailable.into());
        };
        Ok(snapshot_to_raft(snapshot))
    }
}

pub fn entry_from_raft(entry: eraftpb::Entry) -> Entry {
    let at = Point { index: entry.index, term: entry.term };
    // The crate reads a change of members only as it is proposed. Ours is in the context.
    let is_for_group = entry.entry_type != EntryType::EntryNormal;
    Entry { at, is_for_group, data: if is_for_group { entry.context } else { entry.data } }
}

pub fn snapshot_from_raft(snapshot: &eraftpb::Snapshot) -> Snapshot {
    let about = snapshot.get_metadata();
    let (at, members) = (Point { index: about.index, term: about.term }, about.get_conf_state());
    let (voters, learners) = (members.voters.clone(), members.learners.clone());
    Snapshot { at, voters, learners, data: snapshot.data.clone() }
}

pub fn message_from_raft(message: Message) -> Option<RaftMessage> {
    Some(RaftMessage {
        kind: KINDS.iter().position(|kind| *kind == message.msg_type)? as u8,
        term: message.term,
        at: Point { index: message.index, term: message.log_term },
        commit: Point { index: message.commit, term: message.commit_term },
        snapshot: message.snapshot.as_ref().map(snapshot_from_raft),
        entries: message.entries.into_iter().map(entry_from_raft).collect(),
        reject: message.reject.then_some(message.reject_hint),
        context: message.context,
    })
}

/// `None` for one that the crate would not survive.
pub fn message_to_raft(from: ReplicaId, to: ReplicaId, sent: RaftMessage) -> Option<Message> {
    let indices = sent.entries.iter().map(|entry| entry.at.index);
    let in_order = indices.eq((sent.at.index.checked_add(1)?..).take(sent.entries.len()));
    let message = Message {
        msg_type: *KINDS.get(usize::from(sent.kind))?,
        from: from.0,
        to: to.0,
        term: sent.term,
        index: sent.at.index,
        log_term: sent.at.term,
        commit: sent.commit.index,
        commit_term: sent.commit.term,
        entries: sent.entries.into_iter().map(entry_to_raft).collect(),
        snapshot: sent.snapshot.map(snapshot_to_raft).into(),
        reject: sent.reject.is_some(),
        reject_hint: sent.reject.unwrap_or(0),
        context: sent.context,
        ..Default::default()
    };
    (in_order && sent.term > 0).then_some(message)
}

fn entry_to_raft(Entry { at, is_for_group, data }: Entry) -> eraftpb::Entry {
    let plain = eraftpb::Entry { index: at.index, term: at.term, ..Default::default() };
    match is_for_group {
        true => eraftpb::Entry { entry_type: EntryType::EntryConfChange, context: data, ..plain },
        false => eraftpb::Entry { data, ..plain },
    }
}

fn snapshot_to_raft(Snapshot { at, voters, learners, data }: Snapshot) -> eraftpb::Snapshot {
    let mut snapshot = eraftpb::Snapshot { data, ..Default::default() };
    let about = snapshot.mut_metadata();
    (about.index, about.term) = (at.index, at.term);
    about.set_conf_state((voters, learners).into());
    snapshot
}

fn weight(entry: &Entry) -> usize {
    entry.data.len() + size_of::<Entry>()
}
