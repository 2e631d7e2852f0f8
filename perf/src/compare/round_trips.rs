//! Times what a client does one step at a time, waiting for each answer.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::Scale;
use crate::amqp::{Client, QueueSettings};
use crate::broker::Broker;
use crate::contest::{Bench, Sample};
use crate::interrupt;
use crate::process::on_cpus;

/// One repetition. The client's channel has declared `QUEUE`.
pub type Step = fn(&Broker, &mut Client) -> Result<()>;

const QUEUE: &str = "steps";

/// Steps a second.
pub fn rate(bench: &Bench, scale: Scale, step: Step) -> Result<Sample> {
    let broker = bench.launcher.start()?;
    let mut client = broker.connect()?;
    client.declare_queue(QUEUE, &QueueSettings { durable: true, ..QueueSettings::default() })?;
    let mut repeat_for = |time: Duration| -> Result<Sample> {
        let (cpu, started, mut count) = (broker.process().cpu_seconds()?, Instant::now(), 0.0);
        while started.elapsed() < time {
            interrupt::check()?;
            step(&broker, &mut client)?;
            count += 1.0;
        }
        let rate = Sample::of(count / started.elapsed().as_secs_f64());
        let cpu = broker.process().cpu_seconds()? - cpu;
        Ok(Sample { broker_cpu_seconds_per_message: Some(cpu / count), ..rate })
    };
    on_cpus(&[bench.generator_cpu], || {
        repeat_for(scale.warmup)?;
        repeat_for(scale.seconds)
    })?
}

pub fn publish_and_get(_: &Broker, client: &mut Client) -> Result<()> {
    client.publish(QUEUE, false)?;
    client.get(QUEUE)
}

pub fn publish_and_commit(_: &Broker, client: &mut Client) -> Result<()> {
    client.enable_transactions()?;
    client.publish(QUEUE, true)?;
    client.commit()
}

pub fn connect_and_close(broker: &Broker, _: &mut Client) -> Result<()> {
    broker.connect()?.close()
}

pub fn use_temporary_queue(_: &Broker, client: &mut Client) -> Result<()> {
    let settings = QueueSettings { exclusive: true, ..QueueSettings::default() };
    let queue = client.declare_queue("", &settings)?;
    client.bind(&queue, "amq.direct", &queue)?;
    client.delete_queue(&queue).map(drop)
}
