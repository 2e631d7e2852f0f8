//! Exchanges, queues and bindings. One `Writer` turns commands into changes, and every shard
//! applies those changes to a `Topology` of its own, which it reads without locks.

mod arguments;
mod exchange_options;
mod model;
mod queue_options;
mod route;
mod writer;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::base::{ConnectionId, Name, QueueId, QueueRef, ShardId};
use crate::message::TableBuf;
use crate::routing::ExchangeType;

pub use arguments::{Arguments, age};
pub use model::Topology;
pub use queue_options::{Overflow, QueueOptions, QueueType};
pub use writer::{Command, Outcome, QueueDeclaration, Writer};

/// The pseudo-queue of direct reply-to. Each consumer of it gets a real queue under this prefix.
pub const REPLY_TO: &str = "amq.rabbitmq.reply-to";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ExchangeSpec {
    pub name: Name,
    pub kind: ExchangeType,
    pub durable: bool,
    pub auto_delete: bool,
    pub internal: bool,
    pub arguments: TableBuf,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct QueueSpec {
    pub id: QueueId,
    pub name: Name,
    pub durable: bool,
    pub auto_delete: bool,
    pub arguments: TableBuf,
    /// The connection that an exclusive queue belongs to.
    #[serde(skip)]
    pub owner: Option<ConnectionId>,
    /// Chosen again at each start, so that a directory opens under any number of shards.
    #[serde(skip)]
    pub shard: ShardId,
}

/// The arguments' keys are sorted, so that equal bindings have equal bytes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Binding {
    pub source: Name,
    pub destination: Destination,
    pub key: Name,
    pub arguments: TableBuf,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Destination {
    Queue(Name),
    Exchange(Name),
}

/// Applying a change twice does no harm, and removing an object removes its bindings.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Change {
    AddExchange(Arc<ExchangeSpec>),
    RemoveExchange(Name),
    AddQueue(Arc<QueueSpec>),
    RemoveQueue(Name),
    Bind(Arc<Binding>),
    Unbind(Arc<Binding>),
}

impl QueueSpec {
    /// Whether the queue outlives a restart. An exclusive one never does, whatever it declared.
    pub fn is_stored(&self) -> bool {
        self.durable && self.owner.is_none()
    }

    pub fn reference(&self) -> QueueRef {
        let durable = self.is_stored();
        QueueRef {
            shard: self.shard,
            id: self.id,
            durable,
            keeps_all: durable && self.options().keeps_all(),
        }
    }
}
