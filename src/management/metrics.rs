//! `/metrics`: the totals that RabbitMQ's Grafana overview asks for, and our own for each shard.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet, prometheus_text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;

use super::call::Call;
use super::failure::Reply;
use super::gather::{ShardReport, Totals};
use super::overview::{VERSION, descriptors};
use super::{Api, links, lock, queues, rates};
use crate::base::{Event, Name, Sizes, Waits};
use crate::front::{RABBITMQ_VERSION, Shortage};
use crate::links::{LinkReport, Role};

#[derive(Debug, Default)]
struct Page {
    metrics: Vec<Metric>,
    histograms: Vec<Histogram>,
}

/// A name that ends in `_total` is a counter's.
#[derive(Debug)]
struct Metric {
    name: String,
    help: &'static str,
    samples: Vec<(Labels, f64)>,
}

#[derive(Debug)]
struct Histogram {
    name: &'static str,
    help: &'static str,
    /// Each bucket's upper bound, and the count of its own range.
    buckets: Vec<(f64, u64)>,
    sum: f64,
}

type Labels = Vec<(&'static str, String)>;
type Table<T> = &'static [(&'static str, &'static str, fn(&T) -> f64)];

const EVENTS: [(&str, &str, Event); 11] = [
    ("received", "Messages received from publishers", Event::Publish),
    ("confirmed", "Messages confirmed to publishers", Event::Confirm),
    (
        "unroutable_returned",
        "Messages that reached no queue and were returned",
        Event::ReturnUnroutable,
    ),
    (
        "unroutable_dropped",
        "Messages that reached no queue and were dropped",
        Event::DropUnroutable,
    ),
    ("delivered_consume_manual_ack", "Deliveries to consumers that ack", Event::Deliver),
    ("delivered_consume_auto_ack", "Deliveries to consumers that do not ack", Event::DeliverNoAck),
    ("delivered_get_manual_ack", "Messages fetched with basic.get, to be acked", Event::Get),
    ("delivered_get_auto_ack", "Messages fetched with basic.get and no ack", Event::GetNoAck),
    ("get_empty", "Times that basic.get found nothing", Event::GetEmpty),
    ("redelivered", "Deliveries of messages that may have been delivered before", Event::Redeliver),
    ("acknowledged", "Messages acked by consumers", Event::Ack),
];

/// In the order of `rates::churn`.
const CHURN: [(&str, &str); 7] = [
    ("connections_opened_total", "Connections opened"),
    ("connections_closed_total", "Connections closed"),
    ("channels_opened_total", "Channels opened"),
    ("channels_closed_total", "Channels closed"),
    ("queues_declared_total", "Declares of queues"),
    ("queues_created_total", "Queues created"),
    ("queues_deleted_total", "Queues deleted"),
];

const OF_SHARDS: Table<ShardReport> = &[
    ("cpu_seconds_total", "CPU time of the shard's thread", |it| it.cpu_time.as_secs_f64()),
    ("mail_sent_total", "Letters to other shards", |it| it.counts.letters_sent as f64),
    ("connections", "Open connections", |it| it.counts.clients.connections.open() as f64),
    ("publishers_blocked", "1 while memory or disk is short", |it| {
        u8::from(it.counts.shortage.is_some()).into()
    }),
    ("messages_published_total", "Messages received from clients", |it| {
        it.counts.clients.traffic[Event::Publish] as f64
    }),
    ("messages_delivered_total", "Messages sent to clients", |it| {
        it.counts.clients.traffic.deliveries() as f64
    }),
    ("dead_letters_dropped_total", "Dead letters with nowhere to go", |it| {
        it.counts.queues.dead_letters_dropped as f64
    }),
    ("log_syncs_total", "Synced writes to the log", |it| it.counts.store.writes.count as f64),
    ("log_sync_seconds_total", "Time that those took", |it| {
        it.counts.store.writes.time.as_secs_f64()
    }),
    ("log_written_bytes_total", "Bytes that those held", |it| it.counts.store.writes.bytes as f64),
    ("checkpoints_total", "Checkpoints completed", |it| it.counts.store.checkpoints as f64),
    ("compactions_total", "Segments rewritten", |it| it.counts.store.compactions as f64),
];

const OF_GROUPS: Table<ShardReport> = &[
    ("raft_elections_won_total", "Times that a replica here became leader", |it| {
        it.counts.groups.elections as f64
    }),
    ("raft_snapshots_installed_total", "Times that a replica here caught up by snapshot", |it| {
        it.counts.groups.snapshots as f64
    }),
    ("raft_member_changes_total", "Changes of members that replicas here applied", |it| {
        it.counts.groups.member_changes as f64
    }),
];

const OF_SHARDS_QUEUES: Table<Totals> = &[
    ("queues", "Queues, the broker's own included", |it| it.queues as f64),
    ("consumers", "Consumers", |it| it.consumers as f64),
    ("messages_ready", "Messages that wait for a consumer or for their delay to end", |it| {
        it.ready as f64
    }),
];

const OF_QUEUES: Table<Totals> = &[
    ("queue_messages", "Ready, unacked and retrying messages", |it| it.messages() as f64),
    ("queue_messages_ready", "Messages that wait for a consumer", |it| it.ready as f64),
    ("queue_messages_unacked", "Messages that wait for an ack", |it| it.unacked as f64),
    ("queue_consumers", "Consumers", |it| it.consumers as f64),
];

pub async fn page(State(api): State<Arc<Api>>) -> Response {
    let (mut page, totals) = gather(&api).await;
    page.add_table("rabbitmq", OF_QUEUES, &[(Labels::new(), totals)]);
    page.into_response()
}

/// With each queue apart.
pub async fn per_object(call: Call) -> Reply {
    let specs: Vec<_> = call.api.topology().vhosts().flat_map(queues::listed).collect();
    let label = |name, value: &Name| (name, value.to_string());
    let labels = specs.iter().map(|it| vec![label("vhost", &it.vhost), label("queue", &it.name)]);
    let reports = call.api.own_queue_reports(&specs, |queue| Some(Totals::of(queue))).await;
    let (mut page, _) = gather(&call.api).await;
    // In a cluster, each queue is on the page of the node that serves it.
    let served = labels.zip(reports).filter_map(|(labels, totals)| Some((labels, totals?)));
    page.add_table("rabbitmq", OF_QUEUES, &served.collect::<Vec<_>>());
    Ok(page.into_response())
}

/// Returns all but the metrics of queues, and the totals for those.
async fn gather(api: &Api) -> (Page, Totals) {
    let (mut page, shards) = (Page::default(), api.shard_reports().await);
    let (listed, all): (Vec<_>, Vec<_>) = api.census().await.into_iter().unzip();
    let labels = || (0..).map(|shard: usize| vec![("shard", shard.to_string())]);
    page.add_table("leveret", OF_SHARDS, &labels().zip(shards.iter().copied()).collect::<Vec<_>>());
    page.add_table("leveret", OF_SHARDS_QUEUES, &labels().zip(all).collect::<Vec<_>>());

    let totals = Totals::sum(listed);
    page.add_identity(api);
    page.add_traffic(api, &shards);
    page.add_histograms(&shards);
    page.add_links(&api.link_reports().await);
    page.add_node(api, &shards, totals);
    if api.shards.peers().is_some() {
        page.add_table("leveret", OF_GROUPS, &labels().zip(shards).collect::<Vec<_>>());
        page.add_members(api);
    }
    (page, totals)
}

impl Page {
    fn add_identity(&mut self, api: &Api) {
        let identity = vec![
            ("rabbitmq_node", api.node.clone()),
            ("rabbitmq_cluster", api.cluster_name()),
            ("rabbitmq_endpoint", "aggregated".into()),
        ];
        let build = vec![
            ("rabbitmq_version", RABBITMQ_VERSION.into()),
            ("leveret_version", VERSION.into()),
        ];
        for (name, help, labels) in
            [("identity", "The node and its cluster", identity), ("build", "Versions", build)]
        {
            self.metrics.push(Metric {
                name: format!("rabbitmq_{name}_info"),
                help,
                samples: vec![(labels, 1.0)],
            });
        }
    }

    fn add_members(&mut self, api: &Api) {
        let topology = api.topology();
        let members =
            topology.members.iter().map(|(node, it)| (it.name.to_string(), api.reaches(*node)));
        let samples: Vec<_> = members
            .map(|(name, is_up)| (vec![("peer", name)], f64::from(u8::from(is_up))))
            .collect();
        let unreachable = samples.iter().filter(|(_, is_up)| *is_up == 0.0).count();
        self.add(
            "unreachable_cluster_peers_count",
            "Members that are out of reach",
            unreachable as u64,
        );
        self.metrics.push(Metric {
            name: "leveret_member_in_reach".into(),
            help: "1 for each member that this node has a link to",
            samples,
        });
    }

    fn add_traffic(&mut self, api: &Api, shards: &[ShardReport]) {
        let (traffic, sum) =
            (api.traffic(shards), |count: fn(&ShardReport) -> u64| shards.iter().map(count).sum());
        let others = [
            ("delivered", "Messages sent to clients", traffic.deliveries()),
            ("routed", "Copies of messages that queues took", sum(|it| it.counts.queues.routed)),
            (
                "received_confirm",
                "Messages received in confirm mode",
                sum(|it| it.counts.clients.confirms_asked),
            ),
        ];
        for (name, help, count) in
            EVENTS.map(|(name, help, it)| (name, help, traffic[it])).into_iter().chain(others)
        {
            self.add(&format!("global_messages_{name}_total"), help, count);
        }
    }

    fn add_histograms(&mut self, shards: &[ShardReport]) {
        let buckets = |bounds: &[f64], counts: &[u64]| {
            bounds.iter().copied().chain([f64::INFINITY]).zip(counts.iter().copied()).collect()
        };
        let mut waits = Waits::default();
        shards.iter().for_each(|shard| waits += shard.counts.queues.waits);
        self.histograms.push(Histogram {
            name: "leveret_time_in_queue_seconds",
            help: "How long delivered messages had waited",
            buckets: buckets(&Waits::BOUNDS_MS.map(|ms| ms as f64 / 1e3), &waits.buckets),
            sum: waits.sum().as_secs_f64(),
        });
        let sizes = || shards.iter().map(|shard| shard.counts.clients.sizes);
        let counts = rates::sum(sizes().map(|sizes| sizes.buckets));
        self.histograms.push(Histogram {
            name: "rabbitmq_message_size_bytes",
            help: "The sizes of the bodies received over AMQP",
            buckets: buckets(&Sizes::BOUNDS.map(|bytes| bytes as f64), &counts),
            sum: sizes().map(|sizes| sizes.sum as f64).sum(),
        });
    }

    fn add_links(&mut self, reports: &[LinkReport]) {
        for (name, help, roles) in [
            ("shovel_dynamic", "Shovels that are parameters", &[Role::Shovel][..]),
            ("shovel_static", "Shovels of the configuration file", &[Role::StaticShovel]),
            ("federation_links", "Federation links", &[Role::Exchange, Role::Queue]),
        ] {
            let mut counts = BTreeMap::from([("running", 0.0)]);
            for report in reports.iter().filter(|it| roles.contains(&it.key.owner.role)) {
                *counts.entry(links::state(report)).or_default() += 1.0;
            }
            let samples =
                counts.into_iter().map(|(state, count)| (vec![("status", state.into())], count));
            self.metrics.push(Metric {
                name: format!("rabbitmq_{name}"),
                help,
                samples: samples.collect(),
            });
        }
    }

    fn add_node(&mut self, api: &Api, shards: &[ShardReport], totals: Totals) {
        let (churn, resources, (open, open_max)) =
            (rates::churn(shards), api.shards.resources(), descriptors());
        CHURN.into_iter().zip(churn).for_each(|((name, help), count)| self.add(name, help, count));
        let is_short_of = |what| u64::from(shards[0].counts.shortage == Some(what));
        for (name, help, value) in [
            ("connections", "Open connections", churn[0] - churn[1]),
            ("channels", "Open channels", churn[2] - churn[3]),
            ("queues", "Queues", totals.queues),
            ("consumers", "Consumers", totals.consumers),
            ("global_consumers", "Consumers", totals.consumers),
            (
                "global_publishers",
                "Open channels that have published",
                lock(&api.rates).publishers as u64,
            ),
            ("process_resident_memory_bytes", "Memory in use", resources.memory_used),
            (
                "resident_memory_limit_bytes",
                "Memory at which publishers are blocked",
                resources.memory_max,
            ),
            ("disk_space_available_bytes", "Free disk space", resources.disk_free),
            (
                "disk_space_available_limit_bytes",
                "Free space at which publishers are blocked",
                resources.disk_free_min,
            ),
            (
                "alarms_memory_used_watermark",
                "1 while memory is short",
                is_short_of(Shortage::Memory),
            ),
            (
                "alarms_free_disk_space_watermark",
                "1 while disk space is short",
                is_short_of(Shortage::Disk),
            ),
            ("process_open_fds", "Open file descriptors", open),
            ("process_max_fds", "The limit on file descriptors", open_max),
            (
                "erlang_uptime_seconds",
                "Time since the start",
                api.shards.now().since(api.shards.started_at()).as_secs(),
            ),
        ] {
            self.add(name, help, value);
        }
    }

    fn add(&mut self, name: &str, help: &'static str, value: u64) {
        let samples = vec![(Labels::new(), value as f64)];
        self.metrics.push(Metric { name: format!("rabbitmq_{name}"), help, samples });
    }

    fn add_table<T>(&mut self, prefix: &str, table: Table<T>, rows: &[(Labels, T)]) {
        self.metrics.extend(table.iter().map(|(name, help, value)| Metric {
            name: format!("{prefix}_{name}"),
            help,
            samples: rows.iter().map(|(labels, row)| (labels.clone(), value(row))).collect(),
        }));
    }
}

impl Collector for Page {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        for Metric { name, help, samples } in &self.metrics {
            let counter = name.strip_suffix("_total");
            let kind = if counter.is_some() { MetricType::Counter } else { MetricType::Gauge };
            let mut metric =
                encoder.encode_descriptor(counter.unwrap_or(name), help, None, kind)?;
            for (labels, value) in samples {
                let mut sample = metric.encode_family(labels)?;
                match counter {
                    Some(seconds) if seconds.ends_with("_seconds") => {
                        sample.encode_counter::<NoLabelSet, _, u64>(value, None)?
                    }
                    Some(_) => {
                        sample.encode_counter::<NoLabelSet, _, u64>(&(*value as u64), None)?
                    }
                    None => sample.encode_gauge(&(*value as i64))?,
                }
            }
        }
        for Histogram { name, help, buckets, sum } in &self.histograms {
            let count = buckets.iter().map(|(_, count)| count).sum();
            let mut metric = encoder.encode_descriptor(name, help, None, MetricType::Histogram)?;
            metric.encode_histogram::<NoLabelSet>(*sum, count, buckets, None)?;
        }
        Ok(())
    }
}

impl IntoResponse for Page {
    fn into_response(self) -> Response {
        let (mut registry, mut text) = (Registry::default(), String::new());
        registry.register_collector(Box::new(self));
        prometheus_text::encode(&mut text, &registry).expect("a string has room");
        ([(CONTENT_TYPE, prometheus_text::CONTENT_TYPE)], text).into_response()
    }
}
