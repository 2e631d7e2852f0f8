//! What the broker's front ends share, whichever protocol they speak: buffers, logins, rights,
//! credit, confirms and clocks, and the shape that a shard knows them by.

mod confirms;
mod connection;
mod input;
mod login;
mod output;
mod peer;
mod publish;
mod report;
mod rights;
mod transaction;
mod unacked;
mod watch;

use std::sync::Arc;

use crate::base::{IndexSet, QueueRef, ShardId, Sizes, Tally, Time, Traffic};
use crate::config::Config;
use crate::mail::{ConsumerId, Post};
use crate::topology::{Logins, Topology};

pub use confirms::Confirms;
pub use connection::{Connection, Handover, Run, Socket};
pub use input::{Input, ReadBuffers};
pub use login::{DIRECT, FUNNEL, Judgement, Seats};
pub use output::Output;
pub use peer::{Client, Peer, Shards};
pub use publish::{check_content, check_user};
pub use report::{
    Certificate, ChannelReport, Churn, ConnectionReport, ConsumerReport, Ends, Profile, Security,
};
pub use transaction::Transaction;
pub use unacked::{Held, Unacked};
pub use watch::{Heartbeat, Pulse};

/// The RabbitMQ whose behaviour is offered. Clients parse it and change what they declare.
pub const RABBITMQ_VERSION: &str = "4.2.0";

/// A shard, as its connections see it.
#[derive(Debug)]
pub struct Context {
    pub now: Time,
    pub config: Arc<Config>,
    pub topology: Topology,
    pub post: Post,
    pub buffers: ReadBuffers,
    pub shortage: Option<Shortage>,
    /// The weight of the publishes that queues have yet to accept.
    pub in_flight: usize,
    pub counts: ClientCounts,
    /// The links that have something to act on.
    pub stirred_links: IndexSet<usize>,
    door: Door,
    last_consumer: ConsumerId,
    pub random: fastrand::Rng,
    /// The queues of the message that was routed last.
    pub route: Vec<QueueRef>,
    /// The copies that this turn's publishes have asked of queues.
    pub copies: usize,
    /// For whoever must encode something before knowing how to frame it.
    pub scratch: Vec<u8>,
}

/// What all shards share in letting clients in.
#[derive(Clone, Debug)]
pub struct Door {
    pub logins: Arc<Logins>,
    pub connections: Tally,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct ClientCounts {
    pub traffic: Traffic,
    /// Publishes on channels in confirm mode.
    pub confirms_asked: u64,
    pub sizes: Sizes,
    pub queue_declares: u64,
    pub connections: Churn,
    pub channels: Churn,
}

/// Why publishers must wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shortage {
    Memory,
    Disk,
}

/// Mail is read after this many frames, while their messages are still in cache.
const FRAMES_AT_ONCE: usize = 256;
/// Or sooner, if they go to many queues.
const COPIES_AT_ONCE: usize = 1024;

impl Context {
    pub fn new(
        config: Arc<Config>,
        (shard, shards): (ShardId, usize),
        door: Door,
        seed: u64,
    ) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        Self {
            now: Time(0),
            topology: Topology::default(),
            post: Post::new(shard, shards),
            buffers: ReadBuffers::new(config.limits.frame_size),
            shortage: None,
            in_flight: 0,
            counts: ClientCounts::default(),
            stirred_links: IndexSet::default(),
            door,
            // Far from where any other node begins.
            last_consumer: ConsumerId(u64::from(shard.0) << 48 | random.u64(..1 << 47)),
            random,
            route: Vec::new(),
            copies: 0,
            scratch: Vec::new(),
            config,
        }
    }

    /// Has a connection act on frames for as long as it can. Says whether its share ran out first.
    #[inline]
    pub fn take_share(&mut self, mut step: impl FnMut(&mut Self) -> bool) -> bool {
        let enough = self.copies + COPIES_AT_ONCE;
        (0..FRAMES_AT_ONCE).all(|_| self.copies >= enough || step(self))
    }

    pub fn new_consumer(&mut self) -> ConsumerId {
        self.last_consumer.0 += 1;
        self.last_consumer
    }
}

impl Shortage {
    pub fn reason(self) -> &'static str {
        match self {
            Self::Memory => "low on memory",
            Self::Disk => "low on disk",
        }
    }
}
