//! What nodes say to each other. It is encoded with postcard, so the order of variants and fields,
//! here and in the mail and the commands that it carries, is part of the protocol.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::base::{Name, NodeId, QueueId, Refusal};
use crate::mail::{Answer, Ask, ConsumerId, Delivery, Move, Settlement};
use crate::message::Message;
use crate::store::{Chunk, Ends, Entry, Heard, Point};
use crate::topology::{Member, ReplicaId};

/// Nodes of different versions refuse each other.
pub const PROTOCOL_VERSION: u32 = 1;

#[derive(Debug, Serialize, Deserialize)]
pub enum Frame {
    Council(Word),
    /// Between two replicas of a queue, or of the topology.
    Group {
        queue: Option<QueueId>,
        from: ReplicaId,
        to: ReplicaId,
        signal: Box<Signal>,
    },
    /// From a proxy to the desk of the node that serves its queue, in a session.
    Call(QueueId, u32, Call),
    Reply(QueueId, u32, Reply),
}

/// Between the shards that keep the topology.
#[derive(Debug, Serialize, Deserialize)]
pub enum Word {
    Greeting(Greeting),
    /// Asks to be admitted.
    Apply(Member),
    Refused(String),
    Expelled,
    /// Every shard of the sender routes by the topology up to this entry.
    Learnt(u64),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Greeting {
    pub name: Name,
    /// `None` until it is a member of one.
    pub cluster: Option<Name>,
    /// It has run on its own, and so can found a cluster but join none.
    pub has_data: bool,
    /// The peers that it was started with, once it has found itself among them.
    pub founding_list: Option<Vec<Name>>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Signal {
    Raft(RaftMessage),
    /// The sender no longer leads.
    Resigned,
    /// Commands for the topology's leader to propose.
    Propose(Bytes),
    /// The steps of a catch-up. The replica answers each, once it is synced.
    Survey,
    Ends(Ends),
    Chunk(Chunk),
    Took(bool),
}

/// The parts of the `raft` crate's message that are in use.
#[derive(Debug, Serialize, Deserialize)]
pub struct RaftMessage {
    pub kind: u8,
    pub term: u64,
    pub at: Point,
    pub commit: Point,
    pub entries: Vec<Entry>,
    pub snapshot: Option<Snapshot>,
    /// The hint of a refusal.
    pub reject: Option<u64>,
    pub context: Bytes,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Snapshot {
    pub at: Point,
    pub voters: Vec<u64>,
    pub learners: Vec<u64>,
    /// The summary of the standing, behind its length, and then the image.
    pub data: Bytes,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Call {
    /// Ends any earlier session of the node's. `era` is that of its numbers, and `lot` is for an answer
    /// from a node that does not know the queue.
    Open {
        era: u32,
        lot: u16,
    },
    Publish {
        number: u64,
        immediate: bool,
        message: Message,
    },
    Commit {
        number: u64,
        changes: Box<Move>,
    },
    Settle(Settlement),
    Ask(u32, Ask),
    Credit(ConsumerId, usize),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    /// A replicated queue says how far it has heard from the node, under any leader.
    Opened(Option<Heard>),
    /// With where to try instead, if that is known.
    Closed(Option<NodeId>),
    Accepted {
        first: u64,
        count: u32,
        rejected: bool,
    },
    /// An immediate message found no consumer.
    Declined(u64),
    /// With the weight to give back as credit.
    Deliver(Delivery, usize),
    Answer(u32, Box<Result<Answer, Refusal>>),
    Cancelled(ConsumerId),
    Drained(ConsumerId, u64),
    /// The queue is ready to be deleted, and has this many messages.
    Deleting(u32, u32),
}
