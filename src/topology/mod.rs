//! Vhosts, users, exchanges, queues, bindings and policies. One `Writer` turns commands into
//! changes, and every shard applies those changes to a `Topology` of its own, which it reads
//! without locks.

mod access;
mod administer;
mod arguments;
mod change;
mod command;
mod declare;
mod exchange_options;
mod logins;
mod membership;
mod model;
mod parameter;
mod pattern;
mod placement;
mod policy;
mod queue_options;
mod replace;
mod replicas;
mod route;
mod sharding;
mod user;
mod vhost;
mod writer;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::base::{ConnectionId, Kind, Name, QueueId, QueueRef, ShardId, Subject, Tally};
use crate::message::{Table, TableBuf};
use crate::routing::ExchangeType;

pub use access::{DEFAULT_EXCHANGE, Permission, TopicPermission};
pub use arguments::{Arguments, age};
pub use change::{Change, Edit, Limit, Limits};
pub use command::{Command, Order, Outcome, QueueDeclaration};
pub use exchange_options::COMMON_WAITING_ROOM;
pub use logins::{Login, Logins, Proof};
pub use membership::{ClusterOrder, Member, ReplicaOrder};
pub use model::{Account, CLUSTER_ID, CLUSTER_NAME, DEFAULT_VHOST, Topology, VhostKey};
pub use parameter::{Component, Upstreams};
pub use pattern::Pattern;
pub use placement::{Placement, Replica, ReplicaId, Replication};
pub use policy::{ApplyTo, Policies, Policy, PolicyKind};
pub use queue_options::{CONSUMER_TIMEOUT, JMS, Overflow, QUEUE_TYPE, QueueOptions, QueueType};
pub use user::{BROKER, GUEST, Hashing, Password, User};
pub use vhost::Vhost;
pub use writer::{Executed, Writer};

/// The pseudo-queue of direct reply-to. Each consumer of it gets a real queue under this prefix.
pub const REPLY_TO: &str = "amq.rabbitmq.reply-to";
/// A connection holds a client id by owning the exclusive queue of that name under this prefix.
pub const CLIENT_ID_PREFIX: &str = "client\n";
pub const RESERVED_PREFIX: &str = "amq.";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct VhostSpec {
    pub description: String,
    pub tags: Vec<String>,
    pub default_queue_type: QueueType,
    pub is_protected: bool,
    #[serde(skip)]
    pub connections: Tally,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ExchangeSpec {
    pub vhost: Name,
    pub name: Name,
    pub kind: ExchangeType,
    pub durable: bool,
    pub auto_delete: bool,
    pub internal: bool,
    pub arguments: TableBuf,
    #[serde(skip)]
    pub policies: Policies,
}

/// What is not stored is worked out again at each start.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct QueueSpec {
    pub id: QueueId,
    pub vhost: Name,
    pub name: Name,
    pub durable: bool,
    pub auto_delete: bool,
    pub arguments: TableBuf,
    /// What it was declared with, if an operator has changed the arguments since.
    pub first_arguments: Option<TableBuf>,
    pub is_paused: bool,
    /// The connection that an exclusive queue belongs to.
    pub owner: Option<ConnectionId>,
    /// Only in a cluster.
    pub placement: Option<Arc<Placement>>,
    #[serde(skip)]
    pub shard: ShardId,
    #[serde(skip)]
    pub policies: Policies,
    #[serde(skip)]
    keeps_all: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Binding {
    pub source: Name,
    pub destination: Destination,
    pub key: Name,
    arguments: TableBuf,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Destination {
    Queue(Name),
    Exchange(Name),
}

impl ExchangeSpec {
    pub fn built_in(vhost: &Name, name: &str, kind: ExchangeType) -> Self {
        let (vhost, name, (arguments, policies)) = (vhost.clone(), name.into(), Default::default());
        Self {
            vhost,
            name,
            kind,
            durable: true,
            auto_delete: false,
            internal: false,
            arguments,
            policies,
        }
    }

    pub fn subject(&self) -> Subject {
        Subject::new(Kind::Exchange, &self.vhost, self.name.clone())
    }
}

impl QueueSpec {
    /// Whether the queue outlives a restart. An exclusive one never does, whatever it declared.
    pub fn is_stored(&self) -> bool {
        self.durable && self.owner.is_none()
    }

    pub fn reference(&self) -> QueueRef {
        let durable = self.is_stored();
        let keeps_all = durable && (self.keeps_all || self.replication().is_some());
        QueueRef { shard: self.shard, id: self.id, durable, keeps_all, session: 0 }
    }

    pub fn subject(&self) -> Subject {
        Subject::new(Kind::Queue, &self.vhost, self.name.clone())
    }

    /// Whether the broker made it for its own use, so that no list shows it.
    pub fn is_internal(&self) -> bool {
        is_internal(&self.name)
    }
}

fn is_internal(queue: &str) -> bool {
    queue.starts_with(REPLY_TO)
        || queue.starts_with(CLIENT_ID_PREFIX)
        || exchange_options::is_waiting_room(queue)
}

impl Binding {
    /// Sorts the arguments and widens their numbers, so that equal bindings have equal bytes.
    pub fn new(source: Name, destination: Destination, key: Name, arguments: Table<'_>) -> Self {
        let mut entries: Vec<_> = arguments.iter().collect();
        entries.sort_by_key(|(key, _)| *key);
        Self { source, destination, key, arguments: entries.into_iter().collect() }
    }

    pub fn arguments(&self) -> Table<'_> {
        self.arguments.table()
    }
}

impl Destination {
    pub fn parts(&self) -> (Kind, &Name) {
        match self {
            Self::Queue(name) => (Kind::Queue, name),
            Self::Exchange(name) => (Kind::Exchange, name),
        }
    }
}
