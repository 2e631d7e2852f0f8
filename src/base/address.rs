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

/// A node of a cluster draws its own, and keeps it for as long as it keeps its data. 0 is no node's.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct NodeId(pub u16);

/// Slots are reused; the serial tells late mail for an earlier tenant apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ConnectionId {
    pub node: NodeId,
    pub shard: ShardId,
    pub slot: u32,
    pub serial: u32,
}

/// Channel 0 stands for the connection itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ChannelId {
    pub connection: ConnectionId,
    pub number: u16,
    pub serial: u32,
}

impl ChannelId {
    const OPERATOR: u32 = u32::MAX;
    const CLUSTER: u32 = u32::MAX - 1;

    /// An address that is no connection's, for the answer to an operator's request.
    pub fn operator(shard: ShardId, ticket: u32) -> Self {
        let connection = ConnectionId { node: NodeId(0), shard, slot: Self::OPERATOR, serial: 0 };
        Self { connection, number: 0, serial: ticket }
    }

    /// Likewise, for a request that one part of a shard's share of the cluster makes.
    pub fn of_cluster(shard: ShardId, part: u16, ticket: u32) -> Self {
        let connection = ConnectionId { node: NodeId(0), shard, slot: Self::CLUSTER, serial: 0 };
        Self { connection, number: part, serial: ticket }
    }

    pub fn is_of_cluster(self) -> bool {
        self.connection.slot == Self::CLUSTER
    }

    pub fn ticket(self) -> Option<u32> {
        (self.connection.slot == Self::OPERATOR).then_some(self.serial)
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

    /// In a cluster, the entry of the topology's log takes the place of the epoch.
    pub fn first_of_entry(index: u64) -> Self {
        Self(1 << 62 | index << 22)
    }
}

/// Sorts by shard first, so that a sorted route splits into one run for each shard.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct QueueRef {
    pub shard: ShardId,
    pub id: QueueId,
    pub durable: bool,
    /// It is durable, and logs even transient messages.
    pub keeps_all: bool,
    /// In a cluster, tells a delivery from those that a failover has made void.
    pub session: u32,
}

impl QueueRef {
    #[inline]
    pub fn logs(self, persistent: bool) -> bool {
        self.keeps_all || (self.durable && persistent)
    }
}
