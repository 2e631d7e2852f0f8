//! Ids that say where their object lives, so that mail needs no directory.

use serde::{Deserialize, Serialize};

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct ShardId(pub u16);

impl ShardId {
    pub fn index(self) -> usize {
        usize::from(self.0)
    }
}

/// Slots are reused; the serial tells late mail for an earlier tenant apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConnectionId {
    pub shard: ShardId,
    pub slot: u32,
    pub serial: u32,
}

/// Channel 0 stands for the connection itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ChannelId {
    pub connection: ConnectionId,
    pub number: u16,
    pub serial: u32,
}

impl ChannelId {
    /// An address that is no connection's, for the answer to an operator's request.
    pub fn operator(shard: ShardId, ticket: u32) -> Self {
        let connection = ConnectionId { shard, slot: u32::MAX, serial: 0 };
        Self { connection, number: 0, serial: ticket }
    }

    pub fn ticket(self) -> Option<u32> {
        (self.connection.slot == u32::MAX).then_some(self.serial)
    }

    pub fn shard(self) -> ShardId {
        self.connection.shard
    }
}

/// Never reused: the high bits are the epoch in which the queue was declared.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct QueueId(pub u64);

impl QueueId {
    pub fn first_of_epoch(epoch: u32) -> Self {
        Self(u64::from(epoch) << 40)
    }
}

/// Sorts by shard first, so that a sorted route splits into one run for each shard.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct QueueRef {
    pub shard: ShardId,
    pub id: QueueId,
    pub durable: bool,
    /// It is durable, and logs even transient messages.
    pub keeps_all: bool,
}

impl QueueRef {
    #[inline]
    pub fn logs(self, persistent: bool) -> bool {
        self.keeps_all || (self.durable && persistent)
    }
}
