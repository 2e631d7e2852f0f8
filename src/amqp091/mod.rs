//! AMQP 0-9-1: frames, and the state machines of connections and channels.

mod channel;
mod connection;
pub mod frame;
mod handshake;
mod input;
mod link;
mod method;
mod output;
mod report;
mod rights;
mod watch;

use std::sync::Arc;

use crate::base::{QueueRef, ShardId, Sizes, Tally, Time, Traffic};
use crate::config::Config;
use crate::mail::{ConsumerId, Post};
use crate::topology::{Logins, Topology};

pub use channel::check_content;
pub use connection::{Connection, Socket};
pub use handshake::RABBITMQ_VERSION;
pub use input::ReadBuffers;
pub use output::Output;
pub use report::{
    Certificate, ChannelReport, Churn, ConnectionReport, ConsumerReport, Ends, Profile, Security,
};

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
    door: Door,
    last_consumer: ConsumerId,
    random: fastrand::Rng,
    route: Vec<QueueRef>,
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

impl Context {
    pub fn new(
        config: Arc<Config>,
        (shard, shards): (ShardId, usize),
        door: Door,
        seed: u64,
    ) -> Self {
        Self {
            now: Time(0),
            topology: Topology::default(),
            post: Post::new(shard, shards),
            buffers: ReadBuffers::new(config.limits.frame_size),
            shortage: None,
            in_flight: 0,
            counts: ClientCounts::default(),
            door,
            last_consumer: ConsumerId(u64::from(shard.0) << 48),
            random: fastrand::Rng::with_seed(seed),
            route: Vec::new(),
            config,
        }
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
