//! Rates. Shards only count; this thread reads their counters every few seconds and subtracts.

use std::hash::Hash;
use std::time::{Duration, Instant};

use serde_json::{Map, Value, json};

use super::fellows::Question;
use super::gather::{ShardReport, Totals};
use super::{Api, lock};
use crate::base::{ChannelId, ConnectionId, Event, HashMap, Name, QueueId, Traffic};

#[derive(Debug, Default)]
pub struct Rates {
    pub traffic: Meter<(), TRAFFIC>,
    pub churn: Meter<(), CHURN>,
    pub depth: Meter<(), DEPTH>,
    pub queue_traffic: Meter<QueueId, TRAFFIC>,
    pub queue_depth: Meter<QueueId, DEPTH>,
    pub channels: Meter<ChannelId, TRAFFIC>,
    pub connections: Meter<ConnectionId, 2>,
    pub exchanges: Meter<(Name, Name), 2>,
    /// CPU time, letters, log writes, their bytes and their time. Times are in microseconds.
    pub shards: Meter<usize, 5>,
    /// The open channels that have published.
    pub publishers: usize,
}

/// For each key, its last reading and how fast that was changing. An idle key has no entry.
#[derive(Debug)]
pub struct Meter<K, const N: usize>(HashMap<K, ([u64; N], [f32; N])>);

const INTERVAL: Duration = Duration::from_secs(5);
const TRAFFIC: usize = TRAFFIC_NAMES.len();
const CHURN: usize = CHURN_NAMES.len();
const DEPTH: usize = DEPTH_NAMES.len();

/// In the order of `Event`, and then all four kinds of delivery together.
pub const TRAFFIC_NAMES: [&str; 12] = [
    "publish",
    "confirm",
    "return_unroutable",
    "drop_unroutable",
    "deliver",
    "deliver_no_ack",
    "get",
    "get_no_ack",
    "get_empty",
    "redeliver",
    "ack",
    "deliver_get",
];
pub const DEPTH_NAMES: [&str; 3] = ["messages", "messages_ready", "messages_unacknowledged"];
pub const CHURN_NAMES: [&str; 7] = [
    "connection_created",
    "connection_closed",
    "channel_created",
    "channel_closed",
    "queue_declared",
    "queue_created",
    "queue_deleted",
];

pub async fn sample_for_ever(api: &Api) {
    let mut last: Option<Instant> = None;
    loop {
        let now = Instant::now();
        sample(api, last.replace(now).map_or(f32::INFINITY, |last| (now - last).as_secs_f32()))
            .await;
        // What a large listing or an import has freed would otherwise count as in use.
        mimalloc::collect(true);
        // Changes to the topology pile up until they are read.
        for _ in 0..INTERVAL.as_secs() {
            tokio::time::sleep(Duration::from_secs(1)).await;
            drop(api.topology());
        }
    }
}

async fn sample(api: &Api, seconds: f32) {
    let shards = api.shard_reports().await;
    let own = api.busy_queues().await;
    let others = api.ask_fellows::<Vec<(QueueId, Traffic, Totals)>>(&Question::BusyQueues).await;
    let queues: Vec<_> = others.iter().flat_map(|(_, busy)| busy).chain(&own).collect();
    let (connections, flows) = (api.connection_reports().await, api.flows().await);
    let channels = || connections.iter().flat_map(|connection| &connection.channels);
    let work = |ShardReport { counts, cpu_time }: &ShardReport| {
        let (writes, micros) = (counts.store.writes, |time: Duration| time.as_micros() as u64);
        [micros(*cpu_time), counts.letters_sent, writes.count, writes.bytes, micros(writes.time)]
    };

    let mut rates = lock(&api.rates);
    rates.traffic.update([((), traffic(api.traffic(&shards)))], seconds);
    rates.churn.update([((), churn(&shards))], seconds);
    rates.depth.update([((), depth(Totals::sum(own.iter().map(|queue| queue.2))))], seconds);
    rates.queue_traffic.update(queues.iter().map(|queue| (queue.0, traffic(queue.1))), seconds);
    rates.queue_depth.update(queues.iter().map(|queue| (queue.0, depth(queue.2))), seconds);
    rates.channels.update(channels().map(|it| (it.id, traffic(it.traffic))), seconds);
    rates.connections.update(connections.iter().map(|it| (it.id, it.octets)), seconds);
    rates.exchanges.update(flows, seconds);
    rates.shards.update(shards.iter().map(work).enumerate(), seconds);
    rates.publishers = channels().filter(|channel| channel.traffic[Event::Publish] > 0).count();
}

pub fn traffic(traffic: Traffic) -> [u64; TRAFFIC] {
    std::array::from_fn(|index| {
        traffic.0.get(index).copied().unwrap_or_else(|| traffic.deliveries())
    })
}

pub fn depth(totals: Totals) -> [u64; DEPTH] {
    [totals.messages(), totals.ready, totals.unacked]
}

pub fn churn(shards: &[ShardReport]) -> [u64; CHURN] {
    sum(shards.iter().map(|ShardReport { counts, .. }| {
        let (clients, queues) = (counts.clients, counts.queue_churn);
        let (connections, channels) = (clients.connections, clients.channels);
        [
            connections.opened,
            connections.closed,
            channels.opened,
            channels.closed,
            clients.queue_declares,
            queues.opened,
            queues.closed,
        ]
    }))
}

pub fn sum<T: Copy + Default + std::ops::Add<Output = T>, const N: usize>(
    rows: impl Iterator<Item = [T; N]>,
) -> [T; N] {
    rows.fold([T::default(); N], |sum, row| std::array::from_fn(|index| sum[index] + row[index]))
}

/// Each count under its name, and its rate under `NAME_details`.
pub fn with_rates<const N: usize>(names: [&str; N], counts: [u64; N], rates: [f32; N]) -> Value {
    let mut fields = Map::new();
    for ((name, count), rate) in names.into_iter().zip(counts).zip(rates) {
        fields.insert(name.into(), count.into());
        fields.insert(
            format!("{name}_details"),
            json!({"rate": (f64::from(rate) * 10.0).round() / 10.0}),
        );
    }
    fields.into()
}

impl<K, const N: usize> Default for Meter<K, N> {
    fn default() -> Self {
        Self(HashMap::default())
    }
}

impl<K: Hash + Eq, const N: usize> Meter<K, N> {
    pub fn of(&self, key: &K) -> [f32; N] {
        self.0.get(key).map_or([0.0; N], |(_, rates)| *rates)
    }

    fn update(&mut self, readings: impl IntoIterator<Item = (K, [u64; N])>, seconds: f32) {
        let readings = readings.into_iter().filter_map(|(key, now)| {
            let before = self.0.get(&key).map_or([0; N], |(before, _)| *before);
            let rate = |index: usize| {
                now[index].wrapping_sub(before[index]).cast_signed() as f32 / seconds
            };
            (now != [0; N] || before != now).then(|| (key, (now, std::array::from_fn(rate))))
        });
        self.0 = readings.collect();
    }
}
