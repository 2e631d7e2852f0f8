//! The writer's rules for which nodes hold a queue.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::Arc;

use super::placement::Wish;
use super::writer::{Scope, Writer};
use super::{Placement, QueueSpec, Replica, ReplicaId, ReplicaOrder, Replication, sharding};
use crate::base::{Name, NodeId, QueueId, Refusal};

impl Writer {
    /// Finds a new queue its nodes.
    pub(super) fn place(&mut self, queue: &mut QueueSpec) {
        let wish = queue.wish();
        let is_local = queue.owner.is_some() || queue.options().is_local.unwrap_or(wish.is_none());
        let home = self.least(self.allowed_by(wish.as_ref()), |node| {
            let load = self.loads.of(node);
            let is_named = sharding::is_for(&queue.name, &self.topology.members[&node].name);
            (!is_named, !is_local || node != self.origin, load.leads, load.homes)
        });
        let home = home.filter(|_| queue.owner.is_none()).unwrap_or(self.origin);
        let mut placement =
            Placement { home, lot: self.loads.of(home).homes as u16, replication: None };
        if let Some(wish) = wish {
            self.replenish(queue.id, &mut placement, &wish);
            // None of them holds anything yet, so all can begin alike.
            let replication = placement.replication.get_or_insert_default();
            replication.founders = replication.replicas.iter().map(|it| it.id).collect();
        }
        queue.shard = placement.shard(self.shards());
        queue.placement = Some(Arc::new(placement));
    }

    pub(super) fn replenish_everywhere(&mut self) {
        let vhosts: BTreeSet<Name> =
            self.topology.vhosts().map(|vhost| vhost.name.clone()).collect();
        for vhost in vhosts {
            let Ok(mut scope) = self.within(&vhost) else { continue };
            scope.reshard_all();
            scope.replenish_all();
        }
    }

    pub(super) fn order_replicas(
        &mut self,
        queue: &QueueSpec,
        order: ReplicaOrder,
    ) -> Result<(), Refusal> {
        let refuse = |why: &str| Refusal::Invalid(format!("{} {why}", queue.subject()));
        let placement = queue.placement.as_deref().cloned();
        let Some(Placement { home, lot, replication: Some(mut replication) }) = placement else {
            return Err(refuse("has no replicas"));
        };
        let wanted_on = |node| replication.replicas.iter().find(|it| it.id.node() == node).copied();
        match order {
            ReplicaOrder::Add(name) => {
                let node = self.topology.node_named(&name)?;
                if replication.on(node).is_some() {
                    return Err(refuse("has a replica on that node already"));
                }
                replication.add(node, self.new_id());
                replication.size = Some(replication.replicas.len());
            }
            ReplicaOrder::Remove(name) => {
                let replica = wanted_on(self.topology.node_named(&name)?);
                replication.dismiss(replica.ok_or_else(|| refuse("has no replica there"))?.id);
                replication.size = Some(replication.replicas.len());
                if replication.replicas.is_empty() {
                    return Err(refuse("must keep one replica"));
                }
            }
            ReplicaOrder::Force(name) => {
                let node = self.topology.node_named(&name)?;
                // The eldest there has the data, if a damaged one is waiting for its successor.
                let there = replication.all().filter(|it| it.id.node() == node);
                let replica = there.min_by_key(|it| it.id).copied();
                self.found_anew(queue, replica.ok_or_else(|| refuse("has no replica there"))?);
                self.replenish_everywhere();
                return Ok(());
            }
            ReplicaOrder::Rebuild { queue: id, replica } => {
                if id == queue.id
                    && replication.on(replica.node()).is_some_and(|it| it.id == replica)
                {
                    self.rebuild(queue, replica);
                }
                return Ok(());
            }
            ReplicaOrder::Left { queue: id, replicas } => {
                replication.leaving.retain(|it| id != queue.id || !replicas.contains(&it.id))
            }
        }
        // A node that was still giving up a replica may be wanted again.
        let wish = queue.wish().filter(|_| replication.size.is_none());
        let mut placement = Placement { home, lot, replication: Some(replication) };
        wish.inspect(|wish| self.replenish(queue.id, &mut placement, wish));
        self.put_placement(queue, placement);
        Ok(())
    }

    /// Has a blank replica take the place of one that cannot be trusted, if any other can fill it.
    pub(super) fn rebuild(&mut self, queue: &QueueSpec, damaged: ReplicaId) {
        let Some(mut placement) = queue.placement.as_deref().cloned() else { return };
        let replication = placement.replication.get_or_insert_default();
        if let [only] = replication.all().copied().collect::<Vec<_>>()[..] {
            return self.found_anew(queue, only);
        }
        replication.dismiss(damaged);
        replication.add(damaged.node(), self.new_id());
        self.put_placement(queue, placement);
    }

    pub(super) fn found_anew(&mut self, queue: &QueueSpec, on: Replica) {
        let Some(mut placement) = queue.placement.as_deref().cloned() else { return };
        let replication = placement.replication.get_or_insert_default();
        (replication.replicas, replication.leaving) = Default::default();
        replication.founders = vec![replication.add(on.id.node(), on.stored_as)];
        replication.era += 1;
        self.put_placement(queue, placement);
    }

    pub(super) fn rebalance(&mut self) {
        let queues = self.topology.queues().filter(|queue| queue.replication().is_some());
        for queue in in_order(queues) {
            let Some(mut placement) = queue.placement.as_deref().cloned() else { continue };
            let replication = placement.replication.get_or_insert_default();
            let free = self.allowed_by(queue.wish().as_ref());
            let free = free.filter(|node| replication.on(*node).is_none());
            let lightest = self.least(free, |node| self.loads.of(node).replicas);
            let heaviest = replication.replicas.iter().map(|it| it.id);
            let heaviest = heaviest.max_by_key(|id| self.loads.of(id.node()).replicas);
            if let (Some(to), Some(from), []) = (lightest, heaviest, &replication.leaving[..])
                && self.topology.members[&to].is_available()
                && self.loads.of(to).replicas + 1 < self.loads.of(from.node()).replicas
            {
                replication.dismiss(from);
                replication.add(to, self.new_id());
            }
            replication.summons += 1;
            let (home, nodes) = (placement.home, replication.replicas.iter());
            let others_led = |node| self.loads.of(node).leads - isize::from(node == home);
            let best = self.least(nodes.map(|it| it.id.node()), |it| (others_led(it), it != home));
            placement.home = best.unwrap_or(home);
            self.put_placement(&queue, placement);
        }
    }

    pub(super) fn put_placement(&mut self, queue: &QueueSpec, mut placement: Placement) {
        let replicas = placement.replication.iter().flat_map(|it| &it.replicas);
        let (nodes, home) = (replicas.map(|it| it.id.node()), placement.home);
        let best = nodes.min_by_key(|node| (*node != home, self.loads.of(*node).leads));
        placement.home = best.unwrap_or(home);
        if queue.placement.as_deref() != Some(&placement)
            && let Ok(mut scope) = self.within(&queue.vhost)
        {
            scope.put_queue(QueueSpec { placement: Some(Arc::new(placement)), ..queue.clone() });
        }
    }

    /// Adds and dismisses replicas until there are those that the queue wishes for.
    fn replenish(&mut self, queue: QueueId, placement: &mut Placement, wish: &Wish) {
        let home = placement.home;
        let replication = placement.replication.get_or_insert_with(|| {
            let mut first = Replication::default();
            first.founders = vec![first.add(home, queue)];
            first
        });
        let allowed: Vec<_> = self.allowed_by(Some(wish)).collect();
        let count = if let Wish::Count(count) = wish { *count } else { usize::MAX };
        let kept = |replication: &Replication| {
            replication.replicas.iter().filter(|it| allowed.contains(&it.id.node())).count()
        };
        while kept(replication) < count {
            let free = allowed.iter().copied().filter(|node| replication.on(*node).is_none());
            let Some(node) = self.least(free, |node| self.loads.of(node).replicas) else { break };
            replication.add(node, self.new_id());
        }
        let mut ranked: Vec<_> = replication.replicas.iter().map(|it| it.id).collect();
        ranked.sort_by_key(|id| {
            let is_there = self.topology.members.get(&id.node()).is_some_and(|it| !it.is_absent);
            Reverse((allowed.contains(&id.node()), is_there, id.node() == home))
        });
        let surplus = ranked.split_off(kept(replication).clamp(1, count));
        surplus.into_iter().for_each(|id| replication.dismiss(id));
    }

    /// If a policy names no node that is a member, any will do.
    fn allowed_by(&self, wish: Option<&Wish>) -> impl Iterator<Item = NodeId> + use<> {
        let names = if let Some(Wish::Nodes(names)) = wish { &names[..] } else { &[] };
        let mut nodes: Vec<_> = names.iter().flat_map(|it| self.topology.node_named(it)).collect();
        if nodes.is_empty() {
            nodes.extend(self.topology.members.keys());
        }
        nodes.into_iter()
    }

    /// A node that is absent or drained is chosen only for want of another.
    fn least<K: Ord>(
        &self,
        nodes: impl Iterator<Item = NodeId>,
        key: impl Fn(NodeId) -> K,
    ) -> Option<NodeId> {
        let is_available =
            |node| self.topology.members.get(&node).is_some_and(|it| it.is_available());
        nodes.min_by_key(|node| (!is_available(*node), key(*node)))
    }
}

impl Scope<'_> {
    pub(super) fn replenish_all(&mut self) {
        let placed = self.vhost().queues().filter(|queue| queue.placement.is_some());
        for queue in in_order(placed.filter(|queue| queue.wish().is_some())) {
            let (Some(mut placement), Some(wish)) =
                (queue.placement.as_deref().cloned(), queue.wish())
            else {
                continue;
            };
            self.writer.replenish(queue.id, &mut placement, &wish);
            self.writer.put_placement(&queue, placement);
        }
    }
}

impl Replication {
    fn add(&mut self, node: NodeId, stored_as: QueueId) -> ReplicaId {
        self.serial += 1;
        let id = ReplicaId::new(node, self.serial);
        self.replicas.push(Replica { id, stored_as });
        id
    }

    fn dismiss(&mut self, id: ReplicaId) {
        self.leaving.extend(self.replicas.extract_if(.., |replica| replica.id == id));
    }
}

/// The order in which a node holds its queues depends on its past, but every node must draw the
/// same ids and choose the same nodes for them.
pub(super) fn in_order<'a>(
    queues: impl Iterator<Item = &'a Arc<QueueSpec>>,
) -> Vec<Arc<QueueSpec>> {
    let mut queues: Vec<_> = queues.cloned().collect();
    queues.sort_unstable_by_key(|queue| queue.id);
    queues
}
