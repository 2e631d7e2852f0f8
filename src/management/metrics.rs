//! `/metrics`, in the OpenMetrics text format, with one sample for each shard.

use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use crate::runtime::Shards;
use crate::shard::Counts;

/// A name, its help text, and where its value is.
type Metric = (&'static str, &'static str, fn(&Counts) -> u64);
type Labels = [(&'static str, usize); 1];

const GAUGES: &[Metric] = &[
    ("connections", "Open connections", |c| c.connections),
    ("queues", "Queues", |c| c.queues.queues),
    ("consumers", "Consumers", |c| c.queues.consumers),
    ("messages_ready", "Messages that wait for a consumer", |c| c.queues.messages_ready),
    ("publishers_blocked", "1 while memory or disk is short", |c| c.blocked.into()),
];

const COUNTERS: &[Metric] = &[
    ("messages_published", "Messages received from clients", |c| c.published),
    ("messages_delivered", "Messages sent to clients", |c| c.delivered),
    ("dead_letters_dropped", "Dead letters with nowhere to go", |c| c.queues.dead_letters_dropped),
    ("log_syncs", "Synced writes to the log", |c| c.store.syncs),
    ("checkpoints", "Checkpoints completed", |c| c.store.checkpoints),
    ("compactions", "Segments rewritten", |c| c.store.compactions),
];

pub async fn page(State(shards): State<Shards>) -> impl IntoResponse {
    let counts = shards.counts().await;
    let by_shard = || counts.iter().enumerate().map(|(shard, counts)| ([("shard", shard)], counts));
    let mut registry = Registry::with_prefix("leveret");
    for (name, help, value) in GAUGES {
        let family = Family::<Labels, Gauge>::default();
        by_shard().for_each(|(labels, of)| _ = family.get_or_create(&labels).set(value(of) as i64));
        registry.register(*name, *help, family);
    }
    for (name, help, value) in COUNTERS {
        let family = Family::<Labels, Counter>::default();
        by_shard().for_each(|(labels, of)| _ = family.get_or_create(&labels).inc_by(value(of)));
        registry.register(*name, *help, family);
    }
    let mut page = String::new();
    encode(&mut page, &registry).expect("a string has room");
    ([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], page)
}
