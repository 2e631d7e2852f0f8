//! Times a shovel, a federated exchange and a federated queue between two brokers of one kind, which
//! share the broker's CPUs. The generator publishes to one and consumes from the other.

use std::fs;

use anyhow::Result;
use rustix::time::ClockId;
use serde_json::{Value, json};

use super::Scale;
use super::feature_trials::time;
use super::footprint::connect_to_idle;
use crate::amqp::QueueSettings;
use crate::broker::{Broker, Kind, Launcher};
use crate::contest::{Bench, Metric, Runs, Sample, Target, Unit, Workload};
use crate::load::circuit::{Circuit, Label, Sending, Take};
use crate::process::on_cpus;

/// Each link's title, the exchange that is published to, and the queue that is consumed from. The
/// exchange is not first, because what it gets before its link has bound to it goes nowhere.
const LINKS: [(&str, &str, &str); 3] = [
    ("Shovel", "", "shovelled"),
    ("Federated exchange", "federated", "bound"),
    ("Federated queue", "", "federated"),
];

pub fn workload(scale: Scale) -> Workload<'static> {
    let metric =
        |(title, _, _)| Metric { title, unit: Unit::PerSecond, target: Target::Multiple(10.0) };
    Workload {
        name: "links",
        metrics: LINKS.map(metric).into(),
        runs: Runs::EachRound,
        measure: Box::new(move |bench, out| rates(bench, scale, out)),
    }
}

fn rates(bench: &Bench, scale: Scale, out: &mut Vec<Sample>) -> Result<()> {
    let plugins = &["rabbitmq_shovel", "rabbitmq_federation"];
    let launcher = Launcher { plugins, ..bench.launcher.clone() };
    let upstream = launcher.start()?;
    let launcher = downstream_of(&upstream, &launcher)?;
    let downstream = launcher.start()?;
    on_cpus(&[bench.generator_cpu], || {
        LINKS.into_iter().try_for_each(|(_, exchange, queue)| {
            let mut publisher = connect_to_idle(&upstream)?;
            publisher.declare_queue(
                queue,
                &QueueSettings { durable: true, ..QueueSettings::default() },
            )?;
            let keys = vec![queue.to_owned()];
            let sending = Sending { exchange, keys, label: Label::None, transactional: false };
            let mut circuit = Circuit::new(publisher, sending)?;
            circuit.add_reader(connect_to_idle(&downstream)?, queue, Take::Ack)?;
            circuit.flow(scale.warmup)?;
            out.push(time(&[&upstream, &downstream], ClockId::ThreadCPUTime, || {
                circuit.flow(scale.seconds)
            })?);
            circuit.fill(0).and_then(|_| circuit.drain()).map(drop)
        })
    })?
}

fn downstream_of(upstream: &Broker, launcher: &Launcher) -> Result<Launcher> {
    let directory = launcher.directory.join("downstream");
    let file = directory.join("definitions.json");
    fs::create_dir_all(&directory)?;
    fs::write(&file, definitions(&format!("amqp://{}", upstream.address())).to_string())?;
    let key = if launcher.kind == Kind::Leveret { "definitions.file" } else { "load_definitions" };
    let mut settings = launcher.settings.clone();
    settings.push(format!("{key}={}", file.display()));
    Ok(Launcher { directory, settings, ..launcher.clone() })
}

fn definitions(uri: &str) -> Value {
    let queue = |name| json!({"vhost": "/", "name": name, "durable": true, "auto_delete": false, "arguments": {}});
    let parameter = |component, value| json!({"vhost": "/", "component": component, "name": "link", "value": value});
    let shovel = json!({"src-uri": uri, "src-queue": "shovelled", "dest-uri": "amqp://", "dest-queue": "shovelled"});
    json!({
        "users": [{"name": "guest", "password": "guest", "tags": []}],
        "vhosts": [{"name": "/"}],
        "permissions": [{"vhost": "/", "user": "guest", "configure": ".*", "write": ".*", "read": ".*"}],
        "parameters": [parameter("shovel", shovel), parameter("federation-upstream", json!({"uri": uri}))],
        "policies": [{
            "vhost": "/", "name": "link", "pattern": "^federated$", "apply-to": "all", "priority": 0,
            "definition": {"federation-upstream": "link"},
        }],
        "exchanges": [{
            "vhost": "/", "name": "federated", "type": "direct",
            "durable": true, "auto_delete": false, "internal": false, "arguments": {},
        }],
        "queues": LINKS.map(|(_, _, name)| queue(name)),
        "bindings": [{
            "vhost": "/", "source": "federated", "destination": "bound", "destination_type": "queue",
            "routing_key": "bound", "arguments": {},
        }],
    })
}
