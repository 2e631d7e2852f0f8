//! AMQP 0-9-1: frames, and the state machines of connections and channels.

mod channel;
mod connection;
pub mod frame;
mod handshake;
mod input;
mod link;
mod method;
mod output;
mod watch;

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use crate::base::{QueueRef, ShardId, Time};
use crate::config::Config;
use crate::mail::{ConsumerId, Post};
use crate::topology::Topology;

pub use connection::{Connection, Socket};
pub use input::ReadBuffers;
pub use output::Output;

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
    pub published: u64,
    pub delivered: u64,
    /// Open connections on all shards.
    seats_taken: Arc<AtomicUsize>,
    last_consumer: ConsumerId,
    random: fastrand::Rng,
    route: Vec<QueueRef>,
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
        seats_taken: Arc<AtomicUsize>,
        seed: u64,
    ) -> Self {
        Self {
            now: Time(0),
            topology: Topology::default(),
            post: Post::new(shard, shards),
            buffers: ReadBuffers::new(config.limits.frame_size),
            shortage: None,
            in_flight: 0,
            published: 0,
            delivered: 0,
            seats_taken,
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
