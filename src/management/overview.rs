//! The broker as a whole: the overview, the node and its feature flags.

use serde_json::{Value, json};

use super::call::{Call, done};
use super::failure::{Fallible, OrMissing, Reply};
use super::fellows::Source;
use super::gather::{ShardReport, Totals};
use super::guard::Tag;
use super::rates::{self, CHURN_NAMES, DEPTH_NAMES, TRAFFIC_NAMES, with_rates};
use super::{Api, clients, json, lock, queues, vhosts};
use crate::base::Waits;
use crate::front::{RABBITMQ_VERSION, Shortage};
use crate::routing::ExchangeType;
use crate::runtime::Protocol;
use crate::topology::CLUSTER_NAME;

pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// RabbitMQ's flags for features that Leveret has. Tools look for them before they use one.
const FEATURE_FLAGS: [(&str, &str); 6] = [
    ("detailed_queues_endpoint", "The /api/queues/detailed path"),
    ("implicit_default_bindings", "Default bindings are implicit"),
    ("quorum_queue", "Quorum queues"),
    ("stream_filtering", "Stream filtering"),
    ("stream_queue", "Streams"),
    ("user_limits", "Limits on a user's connections and channels"),
];

pub async fn overview(call: Call) -> Reply {
    let api = &call.api;
    let mut overview = json!({
        "cluster_name": api.cluster_name(),
        "node": api.node,
        "product_name": "Leveret",
        "product_version": VERSION,
        "leveret_version": VERSION,
        "rabbitmq_version": RABBITMQ_VERSION,
        "management_version": RABBITMQ_VERSION,
        "rates_mode": "basic",
        "disable_stats": false,
        "default_queue_type": "classic",
        "exchange_types": exchange_types(),
    });
    json::extend(&mut overview, own_counts(&call).await?);
    for mut counts in call.elsewhere(Source::Counts).await? {
        // Every node sees queues come and go, and a vhost's counts are the whole cluster's already.
        let own_only: &[_] = match call.caller.is(Tag::Monitoring) {
            true => &["message_stats", "queue_totals", "churn_rates", "object_totals", "listeners"],
            false => &["object_totals"],
        };
        let churn = counts["churn_rates"].as_object_mut().into_iter();
        churn.for_each(|it| {
            it.retain(|key, _| !key.starts_with("queue_cr") && !key.starts_with("queue_del"))
        });
        if !call.caller.is(Tag::Monitoring) {
            (counts["object_totals"]["queues"], counts["object_totals"]["consumers"]) =
                (0.into(), 0.into());
        }
        own_only.iter().for_each(|key| json::add(&mut overview[key], counts[key].take()));
    }
    let exchanges =
        call.vhosts(&api.topology())?.iter().map(|it| 1 + it.exchanges().count()).sum::<usize>();
    overview["object_totals"]["exchanges"] = exchanges.into();
    call.show(overview)
}

pub async fn own_counts(call: &Call) -> Fallible<Value> {
    match call.caller.is(Tag::Monitoring) {
        true => Ok(whole_broker(&call.api).await),
        false => own_vhosts(call).await,
    }
}

async fn whole_broker(api: &Api) -> Value {
    let (shards, by_shard) = (api.shard_reports().await, api.census().await);
    let by_shard: Vec<_> = by_shard.into_iter().map(|(listed, _)| listed).collect();
    let (totals, churn, rates) =
        (Totals::sum(by_shard.clone()), rates::churn(&shards), lock(&api.rates));
    let mut waits = Waits::default();
    shards.iter().for_each(|shard| waits += shard.counts.queues.waits);
    let shard = |(id, (ShardReport { counts, .. }, totals)): (usize, (&ShardReport, Totals))| {
        let [cpu_micros, letters, writes, bytes, write_micros] =
            rates.shards.of(&id).map(f64::from);
        let per_write = |amount| if writes > 0.0 { amount / writes } else { 0.0 };
        json!({
            "id": id,
            "connections": counts.clients.connections.open(),
            "queues": totals.queues,
            "load": (cpu_micros / 1e6).min(1.0),
            "mail_rate": letters,
            "sync_ms": per_write(write_micros / 1e3),
            "batch_bytes": per_write(bytes),
        })
    };
    let listener = |(protocol, address): &(Protocol, std::net::SocketAddr)| {
        json!({
            "node": api.node,
            "protocol": protocol_name(*protocol),
            "ip_address": address.ip(),
            "port": address.port(),
            "tls": protocol.is_tls(),
        })
    };
    json!({
        "message_stats": with_rates(TRAFFIC_NAMES, rates::traffic(api.traffic(&shards)), rates.traffic.of(&())),
        "queue_totals": with_rates(DEPTH_NAMES, rates::depth(totals), rates.depth.of(&())),
        "churn_rates": with_rates(CHURN_NAMES, churn, rates.churn.of(&())),
        "object_totals": {
            "connections": churn[0] - churn[1],
            "channels": churn[2] - churn[3],
            "queues": totals.queues,
            "consumers": totals.consumers,
        },
        "time_in_queue": queues::histogram(&waits),
        "shards": shards.iter().zip(by_shard).enumerate().map(shard).collect::<Value>(),
        "listeners": api.listeners.iter().map(listener).collect::<Value>(),
    })
}

async fn own_vhosts(call: &Call) -> Fallible<Value> {
    let names: Vec<_> =
        call.vhosts(&call.api.topology())?.iter().map(|it| it.name.clone()).collect();
    let activity = vhosts::activity(&call.api, &names, &call.api.flows().await).await;
    let connections = clients::visible(call).await?;
    Ok(json!({
        "message_stats": activity.message_stats,
        "queue_totals": activity.depth,
        "object_totals": {
            "connections": connections.len(),
            "channels": connections.iter().map(|it| it.channels.len()).sum::<usize>(),
            "queues": activity.totals.queues,
            "consumers": activity.totals.consumers,
        },
    }))
}

pub async fn version(call: Call) -> Reply {
    call.show(RABBITMQ_VERSION.into())
}

pub async fn cluster_name(call: Call) -> Reply {
    call.show(json!({"name": call.api.cluster_name()}))
}

pub async fn nodes(call: Call) -> Reply {
    call.list(all_nodes(&call).await?).await
}

pub async fn node(call: Call) -> Reply {
    call.show(named_node(&call).await?)
}

/// This one first.
async fn all_nodes(call: &Call) -> Fallible<Vec<Value>> {
    let mut nodes = call.everywhere(Source::Node).await?;
    for member in call.api.topology().members.values() {
        if nodes.iter().all(|node| node["name"] != *member.name) {
            let being_drained = member.is_drained;
            nodes.push(json!({"name": member.name, "type": "disc", "running": false, "being_drained": being_drained}));
        }
    }
    Ok(nodes)
}

async fn named_node(call: &Call) -> Fallible<Value> {
    let is_named = |node: &Value| node["name"] == *call.name("node");
    all_nodes(call).await?.into_iter().find(is_named).or_missing()
}

/// The breakdown is by Erlang's kinds of process. This is how RabbitMQ says that it has none.
pub async fn memory(call: Call) -> Reply {
    named_node(&call).await?;
    call.show(json!({"memory": "not_available"}))
}

pub async fn feature_flags(call: Call) -> Reply {
    let flag = |(name, description)| {
        json!({
            "name": name, "desc": description, "doc_url": "",
            "state": "enabled", "stability": "required", "provided_by": "leveret",
        })
    };
    call.list(FEATURE_FLAGS.map(flag).into()).await
}

pub async fn enable_feature_flag(call: Call) -> Reply {
    FEATURE_FLAGS.iter().find(|(name, _)| call.selects("name", name)).or_missing()?;
    done()
}

/// For the lists of things that Leveret has none of.
pub async fn none(call: Call) -> Reply {
    call.list(Vec::new()).await
}

pub async fn describe_node(api: &Api) -> Value {
    let (shards, resources) = (api.shard_reports().await, api.shards.resources());
    let (shortage, churn, (descriptors, descriptors_max)) =
        (shards[0].counts.shortage, rates::churn(&shards), descriptors());
    let mut node = json!({
        "name": api.node,
        "type": "disc",
        "running": true,
        "being_drained": api.is_drained(),
        "os_pid": std::process::id().to_string(),
        "uptime": api.shards.now().since(api.shards.started_at()).as_millis() as u64,
        "rabbitmq_version": RABBITMQ_VERSION,
        "leveret_version": VERSION,
        "processors": shards.len(),
        "mem_used": resources.memory_used,
        "mem_limit": resources.memory_max,
        "mem_alarm": shortage == Some(Shortage::Memory),
        "disk_free": resources.disk_free,
        "disk_free_limit": resources.disk_free_min,
        "disk_free_alarm": shortage == Some(Shortage::Disk),
        "fd_used": descriptors,
        "fd_total": descriptors_max,
        "sockets_used": churn[0] - churn[1],
        "sockets_total": api.shards.config().limits.connections,
        "db_dir": std::path::absolute(&api.shards.config().data_dir).unwrap_or_default().to_string_lossy(),
        "rates_mode": "basic",
        "exchange_types": exchange_types(),
        // Erlang's, which strict clients insist on.
        "partitions": [], "enabled_plugins": [], "applications": [],
        "run_queue": 0, "proc_used": 0, "proc_total": 0,
    });
    json::extend(&mut node, with_rates(CHURN_NAMES, churn, lock(&api.rates).churn.of(&())));
    node
}

/// How many are open, and how many may be.
pub fn descriptors() -> (u64, u64) {
    let open = std::fs::read_dir("/proc/self/fd").map_or(0, Iterator::count);
    let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile).current;
    (open as u64, limit.unwrap_or(u64::MAX).min(u32::MAX.into()))
}

pub fn protocol_name(protocol: Protocol) -> &'static str {
    match protocol {
        Protocol::Amqps => "amqp/ssl",
        Protocol::Cluster => "clustering",
        _ => protocol.scheme(),
    }
}

fn exchange_types() -> Value {
    let describe = |(_, name)| json!({"name": name, "description": name, "enabled": true});
    let is_public = |(kind, _): &_| *kind != ExchangeType::FederationUpstream;
    ExchangeType::NAMES.into_iter().filter(is_public).map(describe).collect()
}

impl Api {
    pub fn cluster_name(&self) -> String {
        let set = self.topology().globals.get(CLUSTER_NAME.as_bytes()).cloned();
        set.and_then(|json| serde_json::from_str(&json).ok()).unwrap_or_else(|| self.node.clone())
    }
}
