//! Where a queue lives in a cluster, and how many replicas it should have.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{QueueSpec, QueueType};
use crate::base::{Name, NodeId, QueueId, Refusal, ShardId};
use crate::message::{Table, Value};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Placement {
    /// The node of a queue without replicas. For one with them, the node that should lead.
    pub home: NodeId,
    /// Picks the queue's shard on every node, however many shards that has.
    pub lot: u16,
    pub replication: Option<Replication>,
}

/// The replicas that a queue should have. Its leader brings its Raft group into line with this.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Replication {
    pub replicas: Vec<Replica>,
    /// These keep their data until the group has let them go.
    pub leaving: Vec<Replica>,
    /// These began the group with what they held. Any other replica begins blank.
    pub founders: Vec<ReplicaId>,
    /// The latest replica's serial.
    pub serial: u32,
    /// Counts the times that an operator has had the group founded anew.
    pub era: u32,
    /// Counts the requests that the lead go home.
    pub summons: u32,
    /// The number of replicas, if an operator has chosen it.
    pub size: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Replica {
    pub id: ReplicaId,
    /// What its lanes go by, so that it never meets the records of an earlier one on its node.
    pub stored_as: QueueId,
}

/// Never reused: a voter that has forgotten its votes must come back as another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ReplicaId(pub u64);

/// What a queue's type, arguments and policies ask for.
#[derive(Debug, PartialEq)]
pub(super) enum Wish {
    Count(usize),
    Nodes(Vec<Name>),
}

#[derive(Debug, Default)]
pub(super) struct Loads(BTreeMap<NodeId, Load>);

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Load {
    /// The queues whose home it is, and those of them that have replicas.
    pub homes: isize,
    pub leads: isize,
    pub replicas: isize,
}

pub(super) const POLICY_KEYS: [&str; 3] = ["ha-mode", "ha-params", GROUP_SIZE];
const GROUP_SIZE: &str = "target-group-size";
const USUAL_REPLICAS: usize = 3;

impl Placement {
    pub fn shard(&self, shards: usize) -> ShardId {
        ShardId((usize::from(self.lot) % shards) as u16)
    }

    /// The nodes that may be serving the queue.
    pub fn nodes(&self) -> impl Iterator<Item = NodeId> {
        let replicas = self.replication.iter().flat_map(Replication::all);
        replicas.map(|it| it.id.node()).chain(self.replication.is_none().then_some(self.home))
    }
}

impl Replication {
    pub fn all(&self) -> impl Iterator<Item = &Replica> {
        self.replicas.iter().chain(&self.leaving)
    }

    /// The replica that a node runs. A damaged one only keeps its data until its successor is whole.
    pub fn on(&self, node: NodeId) -> Option<Replica> {
        self.all().filter(|it| it.id.node() == node).max_by_key(|it| it.id).copied()
    }
}

impl ReplicaId {
    pub fn new(node: NodeId, serial: u32) -> Self {
        Self(u64::from(node.0) << 32 | u64::from(serial))
    }

    pub fn node(self) -> NodeId {
        NodeId((self.0 >> 32) as u16)
    }

    pub fn serial(self) -> u32 {
        self.0 as u32
    }
}

impl QueueSpec {
    pub fn replication(&self) -> Option<&Replication> {
        self.placement.as_ref()?.replication.as_ref()
    }

    pub fn lot(&self) -> u16 {
        self.placement.as_ref().map_or(0, |placement| placement.lot)
    }

    /// What the queue's lanes go by on a node.
    pub fn stored_on(&self, node: NodeId) -> Vec<QueueId> {
        let Some(replication) = self.replication() else {
            let is_here = self.placement.as_ref().is_none_or(|it| it.home == node);
            return Vec::from_iter(is_here.then_some(self.id));
        };
        replication.all().filter(|it| it.id.node() == node).map(|it| it.stored_as).collect()
    }

    /// `None` for a queue that asks for no replicas.
    pub(super) fn wish(&self) -> Option<Wish> {
        let definition = self.policies.definition();
        let wish = match self.kind() {
            QueueType::Classic => mirrors(definition.table()).ok()?.filter(|_| self.is_stored()),
            _ => {
                let by_policy = definition.table().get(GROUP_SIZE).and_then(count);
                let asked = by_policy.or(self.options().replicas.map(|count| count as usize));
                Some(Wish::Count(asked.unwrap_or(USUAL_REPLICAS)))
            }
        };
        match self.replication() {
            Some(Replication { size: Some(size), .. }) if wish.is_some() => {
                Some(Wish::Count(*size))
            }
            Some(_) => wish.or(Some(Wish::Count(1))),
            None => wish,
        }
    }
}

impl Loads {
    pub fn of(&self, node: NodeId) -> Load {
        self.0.get(&node).copied().unwrap_or_default()
    }

    pub fn count(&mut self, queue: &QueueSpec, sign: isize) {
        let Some(placement) = &queue.placement else { return };
        let home = self.0.entry(placement.home).or_default();
        home.homes += sign;
        if let Some(replication) = &placement.replication {
            home.leads += sign;
            for replica in &replication.replicas {
                self.0.entry(replica.id.node()).or_default().replicas += sign;
            }
        }
    }
}

pub(super) fn check_policy(definition: Table<'_>) -> Result<(), Refusal> {
    let checked = match definition.get(GROUP_SIZE).map(count) {
        Some(None) => Err("target-group-size must be a whole number above 0"),
        _ => mirrors(definition),
    };
    checked.map(drop).map_err(|reason| Refusal::Invalid(reason.into()))
}

fn mirrors(definition: Table<'_>) -> Result<Option<Wish>, &'static str> {
    let params = definition.get("ha-params");
    let names = |list: Value<'_>| -> Option<Vec<Name>> {
        list.array()?.iter().map(|name| name.text().map(Name::from)).collect()
    };
    let wish = match definition.get("ha-mode") {
        None if params.is_none() => return Ok(None),
        Some(Value::Text(b"all")) if params.is_none() => Ok(Wish::Count(usize::MAX)),
        None | Some(Value::Text(b"all")) => Err("ha-params needs an ha-mode of exactly or nodes"),
        Some(Value::Text(b"exactly")) => (params.and_then(count).map(Wish::Count))
            .ok_or("ha-params must be a whole number above 0 when ha-mode is exactly"),
        Some(Value::Text(b"nodes")) => (params.and_then(names).map(Wish::Nodes))
            .ok_or("ha-params must be a list of node names when ha-mode is nodes"),
        Some(_) => Err("ha-mode must be all, exactly or nodes"),
    };
    wish.map(Some)
}

fn count(value: Value<'_>) -> Option<usize> {
    value.int()?.try_into().ok().filter(|count| *count > 0)
}
