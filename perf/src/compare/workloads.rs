//! The workloads, and what Leveret aims for in each.

use anyhow::Result;

use super::traffic::{self, Placement, Run};
use super::{Scale, amqp10, cluster, features, footprint, links, wide};
use crate::contest::Target::{AtMost, Fraction, Multiple};
use crate::contest::Unit::{Bytes, PerSecond, Seconds, Times};
use crate::contest::{Bench, Metric, Runs, Sample, Target, Unit, Workload};

pub const SAFE: &str = "-f persistent -q 1000 -A 100";
const HUNDRED_QUEUES: &str = "-qp perf-%d -qpf 1 -qpt 100";

pub fn all(scale: Scale) -> Vec<Workload<'static>> {
    [
        rates(scale),
        latencies(scale),
        footprints(scale),
        crossings(scale),
        wide::all(scale),
        features::all(scale),
        vec![links::workload(scale)],
        amqp10::all(scale),
        cluster::all(scale),
    ]
    .into_iter()
    .flatten()
    .collect()
}

#[rustfmt::skip]
fn rates(scale: Scale) -> Vec<Workload<'static>> {
    let rate = |name, title, times, flags: &str| {
        let flags = flags.to_owned();
        repeated(name, metric(title, PerSecond, Multiple(times)), move |bench| {
            traffic::rate(bench, scale, &flags)
        })
    };
    vec![
        rate("auto-16", "16 B, auto-ack", 60.0, "-u perf -s 16 -a"),
        rate("auto-1k", "1 KiB, auto-ack", 32.0, "-u perf -s 1024 -a"),
        rate("auto-64k", "64 KiB, auto-ack", 3.0, "-u perf -s 65536 -a"),
        rate("ack-each", "256 B, an ack for each, prefetch 300", 75.0, "-u perf -s 256 -q 300"),
        rate("safe", "1 KiB, safe", 25.0, &format!("-u perf -s 1024 -c 1000 {SAFE}")),
        rate("safe-many", "1 KiB, safe, 100 queues, 10 + 10 connections", 75.0,
            &format!("{HUNDRED_QUEUES} -x 10 -y 10 -s 1024 -c 200 {SAFE}")),
        rate("confirm-each", "256 B, persistent, one confirm at a time", 3.5,
            "-u perf -s 256 -f persistent -c 1"),
        rate("quorum", "1 KiB, safe, quorum queue", 25.0,
            &format!("-u perf -qq -s 1024 -c 1000 {SAFE}")),
        rate("stream", "256 B, safe, stream", 40.0, &format!("-u perf -sq -s 256 -c 1000 {SAFE}")),
        rate("fanout", "256 B, fanout to 10 queues", 100.0, "-t fanout -y 10 -s 256 -a"),
        rate("topic", "256 B, topic exchange, 10,000 bindings", 60.0,
            "-u perf -t topic --bindings 10000 -s 256 -a"),
        rate("many", "256 B, 100 queues, 100 + 100 connections", 25.0,
            &format!("{HUNDRED_QUEUES} -x 100 -y 100 -s 256 -a")),
    ]
}

#[rustfmt::skip]
fn latencies(scale: Scale) -> Vec<Workload<'static>> {
    let p99 = |name, title, divisor, flags| {
        repeated(name, metric(title, Seconds, Fraction(divisor)), move |bench| {
            traffic::p99_latency(bench, scale, flags)
        })
    };
    vec![
        p99("latency", "p99 latency, 256 B at 10,000/s", 6.0, "-u perf -s 256 -a -r 10000"),
        p99("latency-safe", "p99 latency, 256 B persistent and confirmed at 2,000/s", 15.0,
            "-u perf -s 256 -f persistent -c 1000 -q 1000 -r 2000"),
    ]
}

fn footprints(scale: Scale) -> Vec<Workload<'static>> {
    let once =
        |name, measure: fn(&Bench, Scale, &mut Vec<Sample>) -> Result<()>, metrics| Workload {
            name,
            metrics,
            runs: Runs::Once,
            measure: Box::new(move |bench, samples| measure(bench, scale, samples)),
        };
    let backlog = vec![
        metric("Fill a backlog of 64 B messages", PerSecond, Multiple(30.0)),
        metric("Anonymous memory at rest with it", Bytes, AtMost(24e6)),
        metric("From kill -9 to serving it", Seconds, AtMost(0.25)),
        metric("Drain it", PerSecond, Multiple(55.0)),
    ];
    let start = vec![metric("Start on an empty directory", Seconds, AtMost(0.05))];
    let queues = vec![
        metric("Durable queue declares, one at a time", PerSecond, Multiple(4.0)),
        metric("Memory per idle queue", Bytes, AtMost(3e3)),
    ];
    let connections = vec![metric("Memory per idle connection with a channel", Bytes, AtMost(8e3))];
    vec![
        once("backlog", footprint::backlog, backlog),
        once("start", |bench, _, samples| footprint::start(bench, samples), start),
        once("queues", footprint::queues, queues),
        once("connections", footprint::connections, connections),
    ]
}

#[rustfmt::skip]
fn crossings(scale: Scale) -> Vec<Workload<'static>> {
    const FLOOD: &str = "-u perf -s 256 -a";
    const TRICKLE: &str = "-u perf -s 256 -a -r 10000";
    let on_its_own_shards = |workload| Workload { runs: Runs::EachRoundWithItsOwnShards, ..workload };
    let crossing = |name, title, flags, placement, cost: fn(&Run) -> f64| {
        repeated(name, metric(title, Times, AtMost(1.5)), move |bench| {
            traffic::crossing_cost(bench, scale, flags, placement, cost)
        })
    };
    let publisher_away = Placement { consumer_shard: 0, producer_shard: 1 };
    let both_away = Placement { consumer_shard: 1, producer_shard: 1 };
    let apart = metric("CPU with a queue on each of two shards, over one on one", Times, Target::None);
    [
        crossing("cross-shard", "CPU to cross shards, into the queue",
            FLOOD, publisher_away, Run::cpu_per_message),
        crossing("cross-shard-twice", "CPU to cross shards, into the queue and out",
            FLOOD, both_away, Run::cpu_per_message),
        crossing("cross-latency", "Median latency to cross shards, into the queue",
            TRICKLE, publisher_away, Run::median_latency),
        crossing("cross-latency-twice", "Median latency to cross shards, into the queue and out",
            TRICKLE, both_away, Run::median_latency),
        repeated("cross-none", apart, move |bench| {
            traffic::cost_of_second_shard(bench, scale, "-s 256 -a")
        }),
    ].map(on_its_own_shards).into()
}

pub fn metric(title: &'static str, unit: Unit, target: Target) -> Metric {
    Metric { title, unit, target }
}

pub fn repeated(
    name: &'static str,
    metric: Metric,
    measure: impl Fn(&Bench) -> Result<Sample> + 'static,
) -> Workload<'static> {
    Workload {
        name,
        metrics: vec![metric],
        runs: Runs::EachRound,
        measure: Box::new(move |bench, samples| measure(bench).map(|sample| samples.push(sample))),
    }
}
