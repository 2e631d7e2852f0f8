//! Measures what a broker costs at rest: backlogs, memory, and the time to start.

use std::time::Instant;

use anyhow::{Result, ensure};

use super::Scale;
use super::traffic::{Run, options};
use crate::amqp::{Client, Endpoint, QueueSettings};
use crate::broker::Broker;
use crate::contest::{Bench, Sample};
use crate::interrupt;
use crate::process::{on_cpus, pause};

pub const BACKLOG: &str = "backlog";

/// Samples the fill rate, the memory at rest, the time to recover and the drain rate.
pub fn backlog(bench: &Bench, scale: Scale, samples: &mut Vec<Sample>) -> Result<()> {
    let count = scale.backlog;
    let broker = bench.launcher.start()?;
    samples.push(fill(bench, &broker, scale)?);
    samples.push(Sample::of(memory_at_rest(&broker, scale)?));

    let killed = Instant::now();
    let broker = broker.crash_and_restart()?;
    let mut client = broker.connect()?;
    let survivors = client.peek(BACKLOG)?;
    let recovery = killed.elapsed();
    client.close()?;
    ensure!(survivors == count, "{survivors} of {count} confirmed messages survived kill -9");
    samples.push(Sample::of(recovery.as_secs_f64()));

    samples.push(drain(bench, &broker, scale)?);
    Ok(())
}

pub fn fill(bench: &Bench, broker: &Broker, scale: Scale) -> Result<Sample> {
    let count = scale.backlog;
    let flags = format!("-y 0 -u {BACKLOG} -ad false -s 64 -f persistent -c 5000 -C {count}");
    Ok(Run::pinned(bench, broker, &options(&flags)?)?.rate())
}

pub fn drain(bench: &Bench, broker: &Broker, scale: Scale) -> Result<Sample> {
    let flags = format!("-x 0 -u {BACKLOG} -p -q 5000 -A 500 -D {}", scale.backlog);
    Ok(Run::pinned(bench, broker, &options(&flags)?)?.rate())
}

/// Samples the time until a client has logged in and opened a channel.
pub fn start(bench: &Bench, samples: &mut Vec<Sample>) -> Result<()> {
    let started = Instant::now();
    let broker = bench.launcher.start()?;
    broker.connect()?;
    samples.push(Sample::of(started.elapsed().as_secs_f64()));
    Ok(())
}

/// Samples the rate of declares, and then the memory that each queue takes.
pub fn queues(bench: &Bench, scale: Scale, samples: &mut Vec<Sample>) -> Result<()> {
    let broker = bench.launcher.start()?;
    let mut client = connect_to_idle(&broker)?;
    let durable = QueueSettings { durable: true, ..QueueSettings::default() };
    // What the first queue sets up for all the others is not a cost per queue.
    client.declare_queue("first", &durable)?;
    let before = memory_at_rest(&broker, scale)?;

    let started = Instant::now();
    on_cpus(&[bench.generator_cpu], || declare_idle_queues(&mut client, scale))??;
    samples.push(Sample::of(scale.idle as f64 / started.elapsed().as_secs_f64()));
    samples.push(Sample::of((memory_at_rest(&broker, scale)? - before) / scale.idle as f64));
    Ok(())
}

pub fn declare_idle_queues(client: &mut Client, scale: Scale) -> Result<()> {
    let durable = QueueSettings { durable: true, ..QueueSettings::default() };
    (0..scale.idle).try_for_each(|number| {
        interrupt::check()?;
        client.declare_queue(&format!("idle-{number}"), &durable).map(drop)
    })
}

/// Samples the memory that each connection takes.
pub fn connections(bench: &Bench, scale: Scale, samples: &mut Vec<Sample>) -> Result<()> {
    let broker = bench.launcher.start()?;
    let mut clients = vec![connect_to_idle(&broker)?];
    let before = memory_at_rest(&broker, scale)?;
    for _ in 0..scale.idle {
        interrupt::check()?;
        clients.push(connect_to_idle(&broker)?);
    }
    samples.push(Sample::of((memory_at_rest(&broker, scale)? - before) / scale.idle as f64));
    Ok(())
}

/// Heartbeats stay on, as clients have them, but too far apart for the silence to be noticed.
pub fn connect_to_idle(broker: &Broker) -> Result<Client> {
    let mut endpoint = Endpoint::from(broker.address());
    endpoint.heartbeat_seconds = Some(3600);
    Client::connect(&endpoint)
}

fn memory_at_rest(broker: &Broker, scale: Scale) -> Result<f64> {
    pause(scale.seconds)?;
    broker.process().anonymous_bytes()
}
