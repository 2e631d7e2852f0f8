//! What a Raft replica must not forget: its term, its vote, and the entries that it has yet to apply.
//!
//! A queue's journal lies in its shard's log, and the topology's in the log of definitions. So what
//! an entry did is synced together with the note that it has been applied.

use std::collections::VecDeque;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::log::{Log, Mark};
use super::record::{Definition, Record};
use crate::base::QueueId;
use crate::topology::ReplicaId;

#[derive(Debug, Default)]
pub struct Journal {
    pub standing: Standing,
    /// Each with the log file that holds it.
    pub(super) entries: VecDeque<(Entry, u32)>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Standing {
    pub replica: ReplicaId,
    pub term: u64,
    pub vote: u64,
    pub commit: u64,
    pub applied: Point,
    pub voters: Vec<u64>,
    pub learners: Vec<u64>,
    /// Its log has been found damaged, so it may have forgotten a vote or an entry.
    pub is_suspect: bool,
    /// Whatever the applied entries add up to that is kept nowhere else.
    #[serde(with = "serde_bytes")]
    pub summary: Vec<u8>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Point {
    pub index: u64,
    pub term: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    pub at: Point,
    /// It changes the group's members, and is nothing to the queue or the topology.
    pub is_for_group: bool,
    pub data: Bytes,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum JournalRecord {
    /// Takes the place of any entries from its index on.
    Entry(Entry),
    Standing(Standing),
    /// As `Standing`, after a snapshot or a founding. No earlier entry counts.
    Restart(Standing),
}

/// A journal, with the log that it is written to.
pub struct Pen<'a> {
    pub(super) journal: &'a mut Journal,
    pub(super) log: &'a mut Log,
    /// `None` for the topology's.
    pub(super) queue: Option<QueueId>,
}

impl Journal {
    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.entries.iter().map(|(entry, _)| entry)
    }

    pub fn has_peers(&self) -> bool {
        self.standing.voters.len() > 1
    }

    /// Takes in a record, and passes on each entry that it shows to have been applied.
    pub(super) fn follow(&mut self, record: JournalRecord, file: u32, applied: impl FnMut(Entry)) {
        match record {
            JournalRecord::Entry(entry) => {
                let kept = self.entries.partition_point(|(old, _)| old.at.index < entry.at.index);
                self.entries.truncate(kept);
                self.entries.push_back((entry, file));
            }
            JournalRecord::Standing(standing) => {
                let index = standing.applied.index;
                let count = self.entries.partition_point(|(entry, _)| entry.at.index <= index);
                self.entries.drain(..count).map(|(entry, _)| entry).for_each(applied);
                self.standing = standing;
            }
            JournalRecord::Restart(standing) => *self = Self { standing, ..Self::default() },
        }
    }
}

impl Pen<'_> {
    pub fn journal(&self) -> &Journal {
        self.journal
    }

    pub fn write(&mut self, record: JournalRecord) {
        match self.queue {
            Some(queue) => self.log.append(&Record::Journal(queue, record.clone())),
            None => self.log.append(&Definition::Journal(record.clone())),
        }
        self.journal.follow(record, self.log.file(), drop);
    }

    /// The point after all that has been written, for a caller who is waiting.
    pub fn hurry(&mut self) -> Mark {
        self.log.hurry()
    }

    pub fn is_synced(&self, mark: Mark) -> bool {
        self.log.is_synced(mark)
    }

    /// For a checkpoint that frees the files before `first_file`.
    pub(super) fn write_again(&mut self, first_file: u32) {
        if self.journal.entries.front().is_some_and(|(_, file)| *file < first_file) {
            for (entry, _) in std::mem::take(&mut self.journal.entries) {
                self.write(JournalRecord::Entry(entry));
            }
        }
        self.write(JournalRecord::Standing(self.journal.standing.clone()));
    }
}
