//! The names of the files in a data directory.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::base::{QueueId, ShardId};

pub const LOG_DIR: &str = "log";
pub const SEGMENT_DIR: &str = "segments";
pub const DAMAGED_DIR: &str = "damaged";

/// Each start of the broker is an epoch, and begins new logs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct LogId {
    pub epoch: u32,
    /// The log of definitions belongs to no shard.
    pub shard: Option<ShardId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct LaneId {
    pub queue: QueueId,
    pub index: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LogFile {
    pub log: LogId,
    /// Counts from 1 in each log.
    pub number: u32,
    pub salt: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SegmentFile {
    pub lane: LaneId,
    pub salt: u64,
}

/// Displays as its path within the data directory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum File {
    Log(LogFile),
    Segment(SegmentFile),
}

const DEFINITIONS: &str = "definitions";

impl LaneId {
    const OUTBOX: u64 = 1 << 63;

    /// In a cluster, where a queue keeps what its moves have yet to bring to other queues.
    pub fn outbox(queue: QueueId) -> Self {
        Self { queue: QueueId(queue.0 | Self::OUTBOX), index: 0 }
    }

    pub fn is_outbox(self) -> bool {
        self.queue.0 & Self::OUTBOX != 0
    }

    pub fn owner(self) -> QueueId {
        QueueId(self.queue.0 & !Self::OUTBOX)
    }
}

impl File {
    pub fn log(self) -> Option<LogId> {
        if let Self::Log(file) = self { Some(file.log) } else { None }
    }
}

impl LogFile {
    pub fn parse(name: &str) -> Option<Self> {
        let [epoch, owner, number, salt] = fields(name.strip_suffix(".log")?)?;
        let shard = match owner {
            DEFINITIONS => None,
            _ => Some(ShardId(owner.strip_prefix("shard")?.parse().ok()?)),
        };
        let log = LogId { epoch: epoch.parse().ok()?, shard };
        Some(Self { log, number: number.parse().ok()?, salt: hex(salt)? })
    }
}

impl SegmentFile {
    pub fn parse(name: &str) -> Option<Self> {
        let [queue, index, salt] = fields(name.strip_suffix(".seg")?)?;
        let lane = LaneId { queue: QueueId(hex(queue)?), index: index.parse().ok()? };
        Some(Self { lane, salt: hex(salt)? })
    }
}

fn fields<const N: usize>(stem: &str) -> Option<[&str; N]> {
    stem.split('-').collect::<Vec<_>>().try_into().ok()
}

fn hex(digits: &str) -> Option<u64> {
    u64::from_str_radix(digits, 16).ok()
}

impl fmt::Display for LogFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { log: LogId { epoch, shard }, number, salt } = self;
        let owner = shard.map_or(DEFINITIONS.into(), |shard| format!("shard{}", shard.0));
        write!(f, "{LOG_DIR}/{epoch:06}-{owner}-{number:08}-{salt:016x}.log")
    }
}

impl fmt::Display for SegmentFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { lane: LaneId { queue, index }, salt } = self;
        write!(f, "{SEGMENT_DIR}/{:016x}-{index}-{salt:016x}.seg", queue.0)
    }
}

impl fmt::Display for File {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Log(file) => file.fmt(f),
            Self::Segment(file) => file.fmt(f),
        }
    }
}
