//! The cluster: its state, its members, and its queues' replicas.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::{Value, json};

use super::call::{Call, done};
use super::failure::{Failure, Fallible, Reply};
use super::fields::missing;
use super::gather::Status;
use super::{Api, json, queues};
use crate::base::{Name, NodeId};
use crate::cluster::GroupReport;
use crate::mail::WRITER_SHARD;
use crate::topology::{
    ClusterOrder, Command, Member, QueueSpec, ReplicaId, ReplicaOrder, Topology,
};

/// A replica that is more entries behind than this does not count as online.
const LAG_MAX: u64 = 256;

pub async fn show(call: Call) -> Reply {
    let api = &call.api;
    let council = api.shards.visit(WRITER_SHARD, |shard| shard.cluster()?.report(None)).await;
    let (topology, council) = (api.topology(), council.unwrap_or_default());
    let replicated = topology.queues().filter(|queue| !queue.is_internal());
    let replicated: Vec<_> = replicated.filter_map(|queue| queue.replication()).collect();
    let member = |(node, member): (&NodeId, &Arc<Member>)| {
        json!({
            "name": member.name,
            "address": member.address,
            "running": api.reaches(*node),
            "being_drained": member.is_drained,
            "replicas": replicated.iter().filter(|it| it.on(*node).is_some()).count(),
        })
    };
    let mut members: Vec<_> = topology.members.iter().map(member).collect();
    members.sort_by_key(|member| member["name"].to_string());
    let voters: Vec<_> = council.voters.iter().map(|voter| voter.node()).collect();
    call.show(json!({
        "node": api.node,
        "clustered": topology.is_clustered(),
        "members": members,
        "voters": names(&topology, voters.iter().copied()),
        "leader": council.leader.and_then(|leader| name(&topology, leader.node())),
        "has_majority": !api.is_cut_off(&topology),
    }))
}

pub async fn join(call: Call) -> Reply {
    let peers = call
        .api
        .shards
        .peers()
        .ok_or_else(|| Failure::bad("start this broker with --cluster-listen first"))?;
    if call.api.topology().is_clustered() {
        return Err(Failure::bad("this node is in a cluster already; only an empty one can join"));
    }
    let address = crate::config::peer(&text(&call, "address")?);
    peers.add(&address.map_err(|expected| Failure::bad(format!("address must be {expected}")))?);
    done()
}

pub async fn forget(call: Call) -> Reply {
    order(&call, ClusterOrder::Forget { node: call.name("node"), force: call.flag("force") }).await
}

pub async fn drain<const IS_DRAINED: bool>(call: Call) -> Reply {
    order(&call, ClusterOrder::Drain { node: call.name("node"), is_drained: IS_DRAINED }).await
}

/// One node is always in balance.
pub async fn rebalance(call: Call) -> Reply {
    if call.api.shards.peers().is_none() {
        done()
    } else {
        order(&call, ClusterOrder::Rebalance).await
    }
}

pub async fn add_replica(call: Call) -> Reply {
    order_replicas(&call, ReplicaOrder::Add).await
}

pub async fn remove_replica(call: Call) -> Reply {
    order_replicas(&call, ReplicaOrder::Remove).await
}

pub async fn force_replica(call: Call) -> Reply {
    order_replicas(&call, ReplicaOrder::Force).await
}

/// The replicated queues that would have no majority if this node stopped.
pub async fn critical_queues(api: &Api) -> Vec<Value> {
    let Some(me) = api.shards.peers().map(|peers| peers.me) else { return Vec::new() };
    let is_shared = |queue: &&Arc<QueueSpec>| {
        queue.replication().is_some_and(|it| it.on(me).is_some() && it.replicas.len() > 1)
    };
    let specs: Vec<_> = api.topology().queues().filter(is_shared).cloned().collect();
    let critical = specs.iter().zip(api.statuses(&specs).await).filter(|(_, status)| {
        let group = status.group.clone().unwrap_or_default();
        2 * online(&group).filter(|id| id.node() != me).count() <= group.voters.len()
    });
    critical
        .map(|(it, _)| json!({"name": it.name, "virtual_host": it.vhost, "type": it.kind().name()}))
        .collect()
}

/// Where a queue is served, and its replicas if it has any.
pub fn describe(spec: &QueueSpec, status: &Status, topology: &Topology) -> Value {
    let Some(placement) = &spec.placement else { return json!({}) };
    let node = name(topology, status.node.unwrap_or(placement.home));
    let mut described = json!({"node": node});
    if status.node.is_none() {
        described["state"] =
            if placement.replication.is_some() { "minority" } else { "down" }.into();
    }
    if placement.replication.is_some() {
        let (members, online) = match &status.group {
            Some(group) => (
                names(topology, group.voters.iter().map(|id| id.node())),
                names(topology, online(group).map(ReplicaId::node)),
            ),
            None => (names(topology, placement.nodes()), BTreeSet::new()),
        };
        json::extend(
            &mut described,
            json!({"leader": status.node.and(node), "members": members, "online": online}),
        );
    }
    described
}

impl Api {
    pub fn reaches(&self, node: NodeId) -> bool {
        self.shards.peers().is_some_and(|peers| peers.reaches(node))
    }

    pub fn is_cut_off(&self, topology: &Topology) -> bool {
        let reached = topology.members.keys().filter(|node| self.reaches(**node)).count();
        topology.is_clustered() && 2 * reached <= topology.members.len()
    }

    pub fn is_drained(&self) -> bool {
        let me = self.shards.peers().and_then(|it| self.topology().members.get(&it.me).cloned());
        me.is_some_and(|me| me.is_drained)
    }
}

fn online(group: &GroupReport) -> impl Iterator<Item = ReplicaId> {
    let keeps_up =
        |(id, matched): &&(_, u64)| group.voters.contains(id) && matched + LAG_MAX >= group.commit;
    group.matched.iter().filter(keeps_up).map(|(id, _)| *id)
}

fn name(topology: &Topology, node: NodeId) -> Option<Name> {
    topology.members.get(&node).map(|member| member.name.clone())
}

fn names(topology: &Topology, nodes: impl Iterator<Item = NodeId>) -> BTreeSet<Name> {
    nodes.filter_map(|node| name(topology, node)).collect()
}

fn text(call: &Call, field: &str) -> Fallible<Name> {
    Ok((*call.fields()?.text(field)?.ok_or_else(|| missing(field))?).into())
}

async fn order(call: &Call, order: ClusterOrder) -> Reply {
    call.command(Command::Cluster(order)).await?;
    done()
}

async fn order_replicas(call: &Call, of: fn(Name) -> ReplicaOrder) -> Reply {
    let (spec, node) = (queues::find(call, None)?, text(call, "node")?);
    let (vhost, queue) = (spec.vhost.clone(), spec.name.clone());
    order(call, ClusterOrder::Replicas { vhost, queue, order: of(node) }).await
}
