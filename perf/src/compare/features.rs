//! The workloads of the queue features, and what Leveret aims for in each.

use super::Scale;
use super::feature_trials::{self, DELAYED, Feature, PLAIN, Route};
use crate::contest::Target::{AtLeast, AtMost, Multiple};
use crate::contest::Unit::{Bytes, PerSecond, Seconds, Times};
use crate::contest::{Metric, Runs, Target, Unit, Workload};
use crate::load::circuit::{Label, Take};

const DEAD_LETTERS: Feature = Feature {
    queues: &[("a", "x-dead-letter-exchange=,x-dead-letter-routing-key=b"), ("b", "")],
    ..PLAIN
};
const TWO_READERS: Feature = Feature { readers: &[("a", Take::Ack), ("a", Take::Ack)], ..PLAIN };

pub fn all(scale: Scale) -> Vec<Workload<'static>> {
    [shared(scale), ours(scale), vec![lateness(scale)]].into_iter().flatten().collect()
}

/// The features that RabbitMQ has too.
#[rustfmt::skip]
fn shared(scale: Scale) -> Vec<Workload<'static>> {
    let timed = |name, title, feature: Feature| Workload {
        name,
        metrics: stages(title, PerSecond, Multiple(10.0)),
        runs: Runs::EachRound,
        measure: Box::new(move |bench, out| feature_trials::rates(bench, scale, feature, out)),
    };
    vec![
        timed("feature-queue-ttl", "Queue TTL",
            Feature { queues: &[("a", "x-message-ttl=3600000")], ..PLAIN }),
        timed("feature-message-ttl", "Message TTL", Feature { label: Label::LongLife, ..PLAIN }),
        timed("feature-dead-rejected", "Dead letters, rejected",
            Feature { readers: &[("a", Take::Reject), ("b", Take::Ack)], ..DEAD_LETTERS }),
        timed("feature-dead-expired", "Dead letters, expired", Feature {
            label: Label::ExpiresOnRelease, readers: &[("b", Take::Ack)], ..DEAD_LETTERS }),
        timed("feature-drop-head", "Length limit", Feature { readers: &[], ..PLAIN }),
        timed("feature-priorities", "10 priorities",
            Feature { queues: &[("a", "x-max-priority=9")], label: Label::Priority, ..PLAIN }),
        timed("feature-single-active", "Single active consumer",
            Feature { queues: &[("a", "x-single-active-consumer=true")], ..TWO_READERS }),
        timed("feature-quorum", "Quorum queue",
            Feature { queues: &[("a", "x-queue-type=quorum")], ..PLAIN }),
        timed("feature-stream", "Stream", Feature {
            queues: &[("a", "x-queue-type=stream")],
            readers: &[("a", Take::AckFromStartOfStream)], ..PLAIN }),
        timed("feature-hash", "Consistent hash to 4 queues", Feature {
            route: Route::Hashed,
            queues: &[("a", ""), ("b", ""), ("c", ""), ("d", "")],
            readers: &[("a", Take::Ack), ("b", Take::Ack), ("c", Take::Ack), ("d", Take::Ack)],
            ..PLAIN }),
        timed("feature-transactions", "Transactions",
            Feature { readers: &[("a", Take::AckAndCommit)], ..PLAIN }),
        timed("feature-get", "Pipelined basic.get",
            Feature { readers: &[("a", Take::GetAndAck)], ..PLAIN }),
    ]
}

/// The features that RabbitMQ lacks.
#[rustfmt::skip]
fn ours(scale: Scale) -> Vec<Workload<'static>> {
    let timed = |name, title, feature: Feature| Workload {
        name,
        metrics: stages(&format!("{title} over a plain queue"), Times, AtLeast(0.5)),
        runs: Runs::EachRoundOnLeveretAlone,
        measure: Box::new(move |bench, out| feature_trials::shares(bench, scale, feature, out)),
    };
    vec![
        timed("feature-delay", "Delay", DELAYED),
        timed("feature-retry", "Delayed retry", Feature {
            queues: &[("a", "x-delayed-retry-type=all,x-delayed-retry-min=1")],
            readers: &[("a", Take::Retry)], ..PLAIN }),
        timed("feature-deduplication", "Deduplication", Feature {
            queues: &[("a", "x-message-deduplication=true")], label: Label::Unique, ..PLAIN }),
        timed("feature-groups", "1,000 groups", Feature {
            queues: &[("a", "x-message-groups=true")], label: Label::Group, ..TWO_READERS }),
        timed("feature-selectors", "Two selectors, each for half", Feature {
            label: Label::Group,
            readers: &[("a", Take::Select(r#""x-group-id" < 500"#)),
                ("a", Take::Select(r#""x-group-id" > 499"#))],
            ..PLAIN }),
    ]
}

fn lateness(scale: Scale) -> Workload<'static> {
    let late = |title| Metric { title, unit: Seconds, target: AtMost(0.01) };
    Workload {
        name: "feature-lateness",
        metrics: vec![
            late("p99 lateness of delayed messages, few waiting"),
            late("p99 lateness of delayed messages, a backlog waiting"),
            Metric { title: "Anonymous memory with them", unit: Bytes, target: AtMost(24e6) },
        ],
        runs: Runs::OnceOnLeveretAlone,
        measure: Box::new(move |bench, out| feature_trials::lateness(bench, scale, out)),
    }
}

fn stages(feature: &str, unit: Unit, target: Target) -> Vec<Metric> {
    // The titles are made once, and needed until the program ends.
    let metric = |stage| Metric { title: format!("{feature}: {stage}").leak(), unit, target };
    ["flow", "fill", "drain"].map(metric).into()
}
