//! The nodes of a cluster, and the writer's rules for their coming and going.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::replicas::in_order;
use super::writer::{Executed, Writer};
use super::{Change, Outcome, Placement, QueueSpec, QueueType, ReplicaId, Topology};
use crate::base::{Name, NodeId, QueueId, Refusal};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Member {
    pub name: Name,
    /// Where the others reach it.
    pub address: Name,
    /// Its replica of the topology.
    pub replica: ReplicaId,
    /// It has been out of reach for a while.
    pub is_absent: bool,
    /// It is under maintenance: it leads nothing and serves no client.
    pub is_drained: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ClusterOrder {
    /// A new node, or a known one whose disk can no longer be trusted.
    Admit(Member),
    /// From a node that has just started, and so has lost its transient queues.
    Started {
        address: Name,
    },
    Presence {
        node: NodeId,
        is_absent: bool,
    },
    /// With `force`, even if queues go with it.
    Forget {
        node: Name,
        force: bool,
    },
    Drain {
        node: Name,
        is_drained: bool,
    },
    /// Evens out replicas and leaders.
    Rebalance,
    Replicas {
        vhost: Name,
        queue: Name,
        order: ReplicaOrder,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ReplicaOrder {
    Add(Name),
    Remove(Name),
    /// Founds the group anew on this node's replica, for when most replicas are lost for good.
    Force(Name),
    /// From a replica that has found damage.
    Rebuild {
        queue: QueueId,
        replica: ReplicaId,
    },
    /// From the leader, whose group no longer has these.
    Left {
        queue: QueueId,
        replicas: Vec<ReplicaId>,
    },
}

impl Member {
    pub fn is_available(&self) -> bool {
        !self.is_absent && !self.is_drained
    }
}

impl Topology {
    pub fn node_named(&self, name: &str) -> Result<NodeId, Refusal> {
        let found = self.members.iter().find(|(_, member)| &*member.name == name);
        let unknown = || Refusal::Invalid(format!("the cluster has no node named '{name}'"));
        found.map(|(node, _)| *node).ok_or_else(unknown)
    }
}

impl Writer {
    /// Makes a cluster of one out of what there is. `first` is for a broker that has nothing yet.
    pub fn found(&mut self, founder: Member, first: Vec<Change>) -> Executed {
        let home = founder.replica.node();
        self.begin_entry(1, home);
        let known: Vec<_> = self.topology.queues().cloned().collect();
        self.put_member(founder);
        first.into_iter().for_each(|change| _ = self.change(change, true));
        for (index, queue) in known.iter().enumerate() {
            // The lot must pick the shard that the queue is open on.
            let lot = index / self.shards() % 32 * self.shards() + queue.shard.index();
            let placement = Placement { home, lot: lot as u16, replication: None };
            self.put_placement(queue, placement);
        }
        self.replenish_everywhere();
        self.conclude(Ok(Outcome::Done { existed: false }))
    }

    pub(super) fn run_for_cluster(&mut self, order: ClusterOrder) -> Result<(), Refusal> {
        if !self.topology.is_clustered() {
            return Err(Refusal::Precondition("this broker is not in a cluster"));
        }
        match order {
            ClusterOrder::Admit(member) => self.admit(member)?,
            ClusterOrder::Started { address } => {
                self.remove_transient_queues(self.origin);
                self.alter_member(self.origin, |it| (it.address, it.is_absent) = (address, false));
            }
            ClusterOrder::Presence { node, is_absent } => {
                if is_absent {
                    self.remove_transient_queues(node);
                }
                self.alter_member(node, |it| it.is_absent = is_absent);
            }
            ClusterOrder::Forget { node, force } => {
                self.forget(self.topology.node_named(&node)?, force)?
            }
            ClusterOrder::Drain { node, is_drained } => {
                let node = self.topology.node_named(&node)?;
                self.alter_member(node, |it| it.is_drained = is_drained);
            }
            ClusterOrder::Rebalance => self.rebalance(),
            ClusterOrder::Replicas { vhost, queue, order } => {
                let queue = self.topology.vhost(&vhost)?.queue(&queue)?.clone();
                self.order_replicas(&queue, order)?;
            }
        }
        Ok(())
    }

    fn admit(&mut self, member: Member) -> Result<(), Refusal> {
        let (node, name) = (member.replica.node(), member.name.clone());
        match self.topology.members.get(&node) {
            Some(known) if known.replica == member.replica => return Ok(()),
            Some(known) if known.name == name => {
                self.alter_member(node, |it| it.replica = member.replica);
                self.remove_transient_queues(node);
                for queue in self.queues_on(node) {
                    let replica = queue.replication().and_then(|it| it.on(node));
                    replica.into_iter().for_each(|it| self.rebuild(&queue, it.id));
                }
            }
            Some(_) => return Err(Refusal::Precondition("it drew another node's id; restart it")),
            // It may only have been started on the wrong directory, and its queues are at stake.
            None if self.topology.node_named(&name).is_ok() => {
                return Err(Refusal::Invalid(format!(
                    "the cluster knows another node named '{name}'; if that one's data is lost, \
                     run `leveret ctl forget_cluster_node {name}` on a member"
                )));
            }
            None => self.put_member(member),
        }
        self.replenish_everywhere();
        Ok(())
    }

    fn forget(&mut self, node: NodeId, force: bool) -> Result<(), Refusal> {
        if self.topology.members.len() == 1 {
            return Err(Refusal::Precondition("the last node of a cluster cannot be forgotten"));
        }
        self.remove_transient_queues(node);
        self.change(Change::Member(node, None), true);
        for queue in self.queues_on(node) {
            let replicas = queue.replication().into_iter().flat_map(|it| it.all());
            let others: Vec<_> = replicas.filter(|it| it.id.node() != node).copied().collect();
            match others[..] {
                [_, _, ..] => {}
                _ if !force => {
                    return Err(Refusal::Invalid(format!(
                        "{} would not outlive this node: give it replicas on two others, or use \
                         --force to lose whatever only this node has",
                        queue.subject()
                    )));
                }
                [survivor] => self.found_anew(&queue, survivor),
                [] => self.within(&queue.vhost)?.remove_queue(&queue.name),
            }
        }
        self.replenish_everywhere();
        Ok(())
    }

    fn remove_transient_queues(&mut self, node: NodeId) {
        for queue in self.queues_on(node) {
            if !queue.is_stored()
                && queue.kind() != QueueType::WaitingRoom
                && let Ok(mut scope) = self.within(&queue.vhost)
            {
                scope.remove_queue(&queue.name);
            }
        }
    }

    fn queues_on(&self, node: NodeId) -> Vec<Arc<QueueSpec>> {
        in_order(self.topology.queues().filter(|it| !it.stored_on(node).is_empty()))
    }

    fn alter_member(&mut self, node: NodeId, alter: impl FnOnce(&mut Member)) {
        let Some(old) = self.topology.members.get(&node) else { return };
        let mut new = Member::clone(old);
        alter(&mut new);
        if new != **old {
            self.put_member(new);
        }
    }

    fn put_member(&mut self, member: Member) {
        self.change(Change::Member(member.replica.node(), Some(Arc::new(member))), true);
    }
}
