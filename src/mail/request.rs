//! Mail for queues and for the topology's writer.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::Sighting;
use crate::base::{ChannelId, ConnectionId, Name, QueueId, QueueRef, Refusal, ShardId};
use crate::message::{Message, TableBuf};
use crate::store::{MoveId, SEQ_END};
use crate::topology::Command;

#[derive(Debug)]
pub enum Request {
    Publish(Publish),
    Settle(Settlement),
    /// Answered once, if it says whom from.
    Ask {
        from: Option<ChannelId>,
        queue: QueueId,
        ask: Ask,
    },
    /// The connection has written this much of its deliveries to its socket.
    Credit {
        connection: ConnectionId,
        weight: usize,
    },
    Disconnected(ConnectionId),
    /// Answered once all that came before it is synced.
    Barrier(ChannelId),

    /// Goes to the sender's own shard, which sees the move through.
    Move(Origin, Move),
    /// The first step of a move. With `sync`, the answer waits until the log is synced.
    Prepare {
        key: MoveKey,
        room: Vec<Room>,
        sync: bool,
    },
    /// Gives up the room that a move reserved.
    Abort(Vec<Room>),
    Apply(MoveKey, Box<Share>),
    DeadLettersMoved {
        queue: QueueId,
        had_room: bool,
    },

    Command {
        from: Option<ChannelId>,
        command: Box<Command>,
    },
    /// A shard has applied the topology up to this version.
    Learnt(ShardId, u64),
    /// One more shard no longer needs the logs of earlier epochs.
    Checkpointed,
}

/// A message for those of its queues that live on one shard. It is always `Accepted` in the end.
#[derive(Debug)]
pub struct Publish {
    pub from: ChannelId,
    /// The number to confirm, or 0 if the publisher wants no confirm.
    pub number: u64,
    /// Only for queues with a consumer ready. Also answered with `Answer::Taken`.
    pub immediate: bool,
    pub message: Message,
    pub queues: SmallVec<[QueueId; 2]>,
}

/// Unique in the process, and in its cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ConsumerId(pub u64);

/// A message's lane in the top byte, inverted so that the most urgent sorts first, and its number in
/// that lane below.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct MessageId(pub u64);

/// What a consumer made of a run of deliveries.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Settlement {
    pub queue: QueueRef,
    /// `None` for `basic.get`.
    pub consumer: Option<ConsumerId>,
    pub first: MessageId,
    pub count: u32,
    pub body_bytes: u64,
    pub verdict: Verdict,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Verdict {
    Ack,
    /// Refused without a requeue.
    Reject,
    /// Requeued by `basic.reject`, or because its channel was lost.
    Fail,
    /// Requeued by `basic.nack` or `basic.recover`.
    Return,
    /// Its consumer had gone before it could be sent.
    Unsent,
    /// As `Fail`, and counted even on a queue that has no limit or retry to count for.
    Count,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Ask {
    Inspect,
    Get {
        no_ack: bool,
    },
    Purge,
    Delete {
        if_unused: bool,
        if_empty: bool,
    },
    Consume(Box<Subscription>),
    Tune(ConsumerId, Terms),
    /// With `keep_queue`, the last consumer's leaving deletes nothing: the broker made it leave.
    Cancel {
        consumer: ConsumerId,
        keep_queue: bool,
    },
    /// With a selector that parses, it looks only at the messages that match.
    Browse(Box<Browse>, Option<Name>),
    /// Takes out messages that have been browsed.
    Withdraw(Box<[Sighting]>),
    Oldest,
    Ends,
    /// As `Consume`, unless the queue has more consumers than this. It then answers with its counts.
    ConsumeAmong(u32, Box<Subscription>),
    /// Only in a cluster.
    Errand(Box<Errand>),
}

/// A step of a move whose queues may be on any nodes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Errand {
    HasRoom(Room, Cargo),
    /// To the queue that is to record the move. It is the one whose deliveries the move settles.
    Commit(Move),
    /// Answered once these have taken what the queue has recorded for them.
    AwaitLanding(Vec<QueueId>),
    /// Messages that another queue has recorded for this one, under its numbers for them.
    Take {
        from: QueueId,
        era: u32,
        lots: Vec<(u64, Vec<Message>)>,
    },
    /// Answered once all that came before it is durable.
    Sync,
}

/// A look through a queue's ready messages, most urgent first.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Browse {
    pub from: MessageId,
    pub skip: u64,
    pub count: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Subscription {
    pub id: ConsumerId,
    pub channel: ChannelId,
    pub no_ack: bool,
    pub exclusive: bool,
    pub arguments: TableBuf,
    pub terms: Terms,
}

/// What limits a consumer. Its channel can change these at any time.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Terms {
    /// 0 for no limit.
    pub prefetch: u16,
    #[serde(skip)]
    pub shared: Option<Arc<SharedPrefetch>>,
    pub paused: bool,
    /// Present for a consumer in AMQP 1.0.
    pub link: Option<LinkCredit>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LinkCredit {
    /// How many deliveries the consumer may have had since it began.
    pub until: u64,
    /// Once there is nothing more for it, it gives up the rest and hears `Notice::Drained`.
    pub drains: bool,
}

/// A channel's own prefetch, which queues on any shard draw on and the channel refills.
#[derive(Debug, Default)]
pub struct SharedPrefetch {
    /// 0 for no limit.
    pub limit: AtomicU32,
    pub held: AtomicU32,
}

/// Changes to several queues that happen together or not at all.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Move {
    pub publishes: Vec<(Message, SmallVec<[QueueRef; 1]>)>,
    pub settlements: Vec<Settlement>,
}

/// Who hears how a move went: a transaction's channel, or the queue whose dead letters it carries.
#[derive(Clone, Copy, Debug)]
pub enum Origin {
    Channel(ChannelId),
    Queue(QueueId),
}

/// Names a move while the shard that began it sees it through.
#[derive(Clone, Copy, Debug)]
pub struct MoveKey {
    pub shard: ShardId,
    pub slot: usize,
    pub cargo: Cargo,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Cargo {
    Transaction,
    DeadLetters,
    /// Messages that an operator has taken from a queue.
    Chosen,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Room {
    pub queue: QueueId,
    pub messages: u64,
    pub body_bytes: u64,
}

/// One shard's part of a move.
#[derive(Debug, Default)]
pub struct Share {
    /// A move that was logged is answered with `Notice::Landed`.
    pub logged_as: Option<MoveId>,
    pub room: Vec<Room>,
    pub publishes: Vec<(Message, SmallVec<[QueueId; 2]>)>,
    pub settlements: Vec<Settlement>,
}

impl MessageId {
    pub const SEQ_MAX: u64 = SEQ_END - 1;
    const SEQ_BITS: u32 = SEQ_END.ilog2();

    #[inline]
    pub fn new(lane: u8, seq: u64) -> Self {
        Self(u64::from(!lane) << Self::SEQ_BITS | seq)
    }

    #[inline]
    pub fn lane(self) -> u8 {
        !(self.0 >> Self::SEQ_BITS) as u8
    }

    #[inline]
    pub fn seq(self) -> u64 {
        self.0 & Self::SEQ_MAX
    }
}

impl Settlement {
    pub fn must_be_stored(&self) -> bool {
        self.queue.durable && matches!(self.verdict, Verdict::Ack | Verdict::Reject)
    }

    pub fn seqs(&self) -> Range<u64> {
        self.first.seq()..self.first.seq() + u64::from(self.count)
    }

    /// Extends this run by the next, if that follows it. Failures merge only if they are of one
    /// size, since some of them may come back to the queue and others not.
    #[inline]
    pub fn absorb(&mut self, next: &Self) -> bool {
        let follows = self.first.0 + u64::from(self.count) == next.first.0
            && (self.queue.id, self.queue.session, self.consumer, self.verdict)
                == (next.queue.id, next.queue.session, next.consumer, next.verdict)
            && (!matches!(self.verdict, Verdict::Fail | Verdict::Return | Verdict::Count)
                || self.body_bytes == next.body_bytes * u64::from(self.count));
        if follows {
            self.count += next.count;
            self.body_bytes += next.body_bytes;
        }
        follows
    }
}

impl Ask {
    pub fn subscription(&mut self) -> Option<&mut Subscription> {
        match self {
            Self::Consume(subscription) | Self::ConsumeAmong(_, subscription) => Some(subscription),
            _ => None,
        }
    }
}

impl Cargo {
    /// Only an operator minds that a message is moved to a queue which is no longer there.
    pub fn check_without_target(self) -> Result<(), Refusal> {
        match self {
            Self::Chosen => Err(Refusal::Precondition("the queue to move to has been deleted")),
            Self::Transaction | Self::DeadLetters => Ok(()),
        }
    }
}

impl Move {
    pub fn cargo(&self, from: Origin) -> Cargo {
        match from {
            Origin::Queue(_) => Cargo::DeadLetters,
            Origin::Channel(from) if from.ticket().is_some() && !self.settlements.is_empty() => {
                Cargo::Chosen
            }
            Origin::Channel(_) => Cargo::Transaction,
        }
    }

    /// The room that it needs in each queue.
    pub fn rooms(&self) -> BTreeMap<QueueRef, Room> {
        let mut rooms = BTreeMap::new();
        for (message, queues) in &self.publishes {
            for queue in queues {
                let empty = Room { queue: queue.id, messages: 0, body_bytes: 0 };
                let room = rooms.entry(*queue).or_insert(empty);
                room.messages += 1;
                room.body_bytes += message.body().len() as u64;
            }
        }
        rooms
    }

    pub fn settle(&mut self, settlement: Settlement) {
        if !self.settlements.last_mut().is_some_and(|last| last.absorb(&settlement)) {
            self.settlements.push(settlement);
        }
    }
}

impl SharedPrefetch {
    pub fn has_room(&self) -> bool {
        self.allows(self.held.load(Relaxed))
    }

    pub fn try_take(&self) -> bool {
        self.held.fetch_update(Relaxed, Relaxed, |held| self.allows(held).then(|| held + 1)).is_ok()
    }

    /// Says whether a queue may have found no room, and so must be told that there is some.
    pub fn give_back(&self, count: u32) -> bool {
        !self.allows(self.held.fetch_sub(count, Relaxed))
    }

    fn allows(&self, held: u32) -> bool {
        let limit = self.limit.load(Relaxed);
        limit == 0 || held < limit
    }
}
