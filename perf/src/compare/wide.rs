//! Workloads that look for cliffs: other shapes of traffic, and a quiet connection's neighbours.

use super::neighbours::{self, Neighbour};
use super::round_trips::{self, Step};
use super::workloads::{SAFE, metric, repeated};
use super::{Scale, traffic};
use crate::broker::Launcher;
use crate::contest::Unit::{PerSecond, Seconds};
use crate::contest::{Bench, Runs, Target, Workload};

pub fn all(scale: Scale) -> Vec<Workload<'static>> {
    [shapes(scale), secured(scale), steps(scale), quiet(scale)].into_iter().flatten().collect()
}

#[rustfmt::skip]
fn shapes(scale: Scale) -> Vec<Workload<'static>> {
    let rate = |name, title, flags: &str| {
        let flags = flags.to_owned();
        repeated(name, metric(title, PerSecond, Target::None), move |bench| {
            traffic::rate(bench, scale, &flags)
        })
    };
    let slow = metric("p99 latency, 2,000 + 2,000 connections at 2/s each", Seconds, Target::None);
    vec![
        rate("wide-4k", "4 KiB, auto-ack", "-u perf -s 4096 -a"),
        rate("wide-16k", "16 KiB, safe", &format!("-u perf -s 16384 -c 1000 {SAFE}")),
        rate("wide-1m", "1 MiB, auto-ack", "-u perf -s 1048576 -a --in-flight 100"),
        rate("wide-frames", "256 B, a write for each frame", "-u perf -s 256 -a --write-each-frame"),
        rate("wide-headers", "256 B with 20 headers", "-u perf -s 256 -a --headers 20"),
        rate("wide-competing", "256 B, 50 consumers of one queue, prefetch 20",
            "-u perf -s 256 -y 50 -q 20"),
        rate("wide-prefetch-1", "256 B, prefetch 1", "-u perf -s 256 -q 1 --in-flight 100"),
        repeated("wide-slow", slow, move |bench| traffic::p99_latency(bench, scale,
            "-qp perf-%d -qpf 1 -qpt 2000 -x 2000 -y 2000 -s 256 -q 10 -r 2")),
    ]
}

fn secured(scale: Scale) -> Vec<Workload<'static>> {
    let rate = |name, title, flags: String| {
        repeated(name, metric(title, PerSecond, Target::Multiple(10.0)), move |bench| {
            let launcher = Launcher { is_tls: true, ..bench.launcher.clone() };
            traffic::rate(&Bench { launcher, cpus: bench.cpus.clone(), ..*bench }, scale, &flags)
        })
    };
    vec![
        rate("wide-tls", "TLS, 256 B, auto-ack", "-u perf -s 256 -a".into()),
        rate("wide-tls-safe", "TLS, 1 KiB, safe", format!("-u perf -s 1024 -c 1000 {SAFE}")),
    ]
}

#[rustfmt::skip]
fn steps(scale: Scale) -> Vec<Workload<'static>> {
    let rate = |name, title, step: Step| {
        repeated(name, metric(title, PerSecond, Target::None), move |bench| {
            round_trips::rate(bench, scale, step)
        })
    };
    vec![
        rate("wide-get", "Publish and basic.get, one at a time", round_trips::publish_and_get),
        rate("wide-commit", "Publish and commit, one at a time", round_trips::publish_and_commit),
        rate("wide-connect", "Connect and close, one at a time", round_trips::connect_and_close),
        rate("wide-temporary", "Declare, bind and delete an exclusive queue",
            round_trips::use_temporary_queue),
    ]
}

fn quiet(scale: Scale) -> Vec<Workload<'static>> {
    let beside = |name, title, neighbour| Workload {
        name,
        metrics: [("p99", Target::AtMost(0.002)), ("longest", Target::None)]
            .map(|(figure, target)| {
                metric(format!("A quiet connection {title}: {figure}").leak(), Seconds, target)
            })
            .into(),
        runs: Runs::EachRoundOnLeveretAlone,
        measure: Box::new(move |bench, out| neighbours::latency(bench, scale, neighbour, out)),
    };
    vec![
        beside("quiet-alone", "alone", Neighbour::Nobody),
        beside("quiet-flood", "beside a flood", Neighbour::Flood("-u perf -s 256 -a")),
        beside("quiet-fanout", "beside a fanout to 100", Neighbour::Flood("-t fanout -y 100 -a")),
        beside("quiet-fill", "beside a fill and its checkpoints", Neighbour::Fill),
        beside("quiet-purge", "beside a purge", Neighbour::Purge),
        beside("quiet-cold", "beside a drain from cold disk", Neighbour::ColdDrain),
        beside("quiet-listing", "beside listings", Neighbour::Listing),
    ]
}
