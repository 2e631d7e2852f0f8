//! The log of durable exchanges, queues and bindings, which also retires earlier epochs.

use super::disk::Job;
use super::file::{File, LogId};
use super::journal::{Journal, Pen};
use super::log::{Log, Mark};
use super::record::Definition;
use crate::base::{NodeId, Time};
use crate::topology::{Change, Topology};

#[derive(Debug)]
pub struct Definitions {
    log: Log,
    /// In a cluster, that of the topology's Raft group.
    journal: Option<Journal>,
    snapshot_bytes: u64,
    /// The oldest epoch whose logs are still needed.
    first_epoch: u32,
    inherited: Vec<File>,
    /// Where the inherited files stop being needed.
    superseded_at: Option<Mark>,
    jobs: Vec<Job>,
}

/// What earlier epochs leave to this one.
#[derive(Debug, Default)]
pub struct Inheritance {
    pub(super) first_epoch: u32,
    /// Needed until every shard has a checkpoint.
    pub(super) needed: Vec<File>,
    pub(super) garbage: Vec<File>,
    pub journal: Option<Journal>,
}

const FILE_SIZE_MAX: usize = 1 << 20;

impl Inheritance {
    /// 0 if the directory has never been in a cluster.
    pub fn node(&self) -> NodeId {
        self.journal.as_ref().map(|journal| journal.standing.replica.node()).unwrap_or_default()
    }

    pub fn needs_checkpoints(&self) -> bool {
        !self.needed.is_empty()
    }
}

impl Definitions {
    pub fn new(epoch: u32, inheritance: Inheritance, log_file_size: usize, seed: u64) -> Self {
        Self {
            log: Log::new(LogId { epoch, shard: None }, log_file_size.min(FILE_SIZE_MAX), seed),
            journal: inheritance.journal,
            snapshot_bytes: 0,
            first_epoch: inheritance.first_epoch,
            inherited: inheritance.needed,
            superseded_at: None,
            jobs: inheritance.garbage.into_iter().map(Job::Remove).collect(),
        }
    }

    pub fn record(&mut self, change: Change) -> Mark {
        self.log.append(&Definition::Change(change));
        self.log.hurry()
    }

    pub fn pen(&mut self) -> Pen<'_> {
        Pen { journal: self.journal.get_or_insert_default(), log: &mut self.log, queue: None }
    }

    pub fn is_synced(&self, mark: Mark) -> bool {
        self.log.is_synced(mark)
    }

    /// Lets go of earlier epochs. Every shard must have a checkpoint in this one.
    pub fn supersede(&mut self, topology: &Topology) {
        self.first_epoch = self.log.id().epoch;
        self.superseded_at = Some(self.snapshot(topology));
    }

    pub fn flush(&mut self, now: Time, topology: &Topology, jobs: &mut Vec<Job>) {
        // A snapshot says nothing of what has been removed, and an earlier epoch's log may have it.
        let stands_alone = self.inherited.is_empty();
        if stands_alone && self.log.bytes_before(self.log.file()) > 2 * self.snapshot_bytes {
            self.snapshot(topology);
        }
        if self.superseded_at.take_if(|mark| self.log.is_synced(*mark)).is_some() {
            jobs.extend(self.inherited.drain(..).map(Job::Remove));
        }
        self.log.flush(now, jobs);
        jobs.append(&mut self.jobs);
    }

    pub fn complete(&mut self, job: Job) {
        self.log.complete(job, &mut self.jobs);
    }

    pub fn deadline(&self) -> Time {
        self.log.deadline()
    }

    pub fn seal(&mut self) -> bool {
        self.log.seal()
    }

    /// Changes can be applied twice, so a snapshot is only the live ones logged again.
    fn snapshot(&mut self, topology: &Topology) -> Mark {
        let before = self.log.appended();
        topology.snapshot().for_each(|change| self.log.append(&Definition::Change(change)));
        if self.journal.is_some() {
            self.pen().write_again(u32::MAX);
        }
        self.log.append(&Definition::Supersedes(self.first_epoch));
        self.snapshot_bytes = self.log.appended() - before;
        self.log.complete_checkpoint(self.log.file())
    }
}
