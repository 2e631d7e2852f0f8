//! The log of durable exchanges, queues and bindings, which also retires earlier epochs.

use super::disk::Job;
use super::file::{File, LogId};
use super::log::{Log, Mark};
use super::record::Definition;
use crate::base::Time;
use crate::topology::{Change, Topology};

#[derive(Debug)]
pub struct Definitions {
    log: Log,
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
}

const FILE_SIZE_MAX: usize = 1 << 20;

impl Inheritance {
    pub fn needs_checkpoints(&self) -> bool {
        !self.needed.is_empty()
    }
}

impl Definitions {
    pub fn new(epoch: u32, inheritance: Inheritance, log_file_size: usize, seed: u64) -> Self {
        Self {
            log: Log::new(LogId { epoch, shard: None }, log_file_size.min(FILE_SIZE_MAX), seed),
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

    pub fn is_synced(&self, mark: Mark) -> bool {
        self.log.is_synced(mark)
    }

    /// Lets go of earlier epochs. Every shard must have a checkpoint in this one.
    pub fn supersede(&mut self, topology: &Topology) {
        self.first_epoch = self.log.id().epoch;
        self.superseded_at = Some(self.snapshot(topology));
    }

    pub fn flush(&mut self, now: Time, topology: &Topology, jobs: &mut Vec<Job>) {
        if self.log.bytes_before(self.log.file()) > 2 * self.snapshot_bytes {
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
        self.log.append(&Definition::Supersedes(self.first_epoch));
        self.snapshot_bytes = self.log.appended() - before;
        self.log.complete_checkpoint(self.log.file())
    }
}
