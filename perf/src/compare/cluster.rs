//! Quorum queues on three nodes, which share the broker's CPUs.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rustix::process::Signal;

use super::Scale;
use super::traffic::{Run, timed};
use super::workloads::{SAFE, metric, repeated};
use crate::amqp::QueueSettings;
use crate::broker::{Cluster, Kind, node_name};
use crate::contest::Target::{AtMost, Multiple};
use crate::contest::Unit::{Cores, PerSecond, Seconds};
use crate::contest::{Bench, Runs, Sample, Workload};
use crate::interrupt;
use crate::load::{Origin, Publisher};
use crate::process::{on_cpus, pause};

const QUEUE: &str = "perf";
const LED_HERE: &str = "x-queue-leader-locator=client-local";
const LEADER: usize = 0;
const PROBE_INTERVAL: Duration = Duration::from_millis(2);
const FAILOVER_MAX: Duration = Duration::from_secs(180);

#[rustfmt::skip]
pub fn all(scale: Scale) -> Vec<Workload<'static>> {
    let flow = |name, title, nodes| {
        repeated(name, metric(title, PerSecond, Multiple(10.0)), move |it| rate(it, scale, nodes))
    };
    let outage = |name, title, seconds, signal| {
        repeated(name, metric(title, Seconds, AtMost(seconds)), move |it| failover(it, scale, signal))
    };
    let idle = metric("CPU of the busiest node, with idle quorum queues", Cores, AtMost(0.05));
    let idle = repeated("cluster-idle", idle, move |bench| idle_cpu(bench, scale));
    vec![
        flow("cluster-quorum", "1 KiB, safe, quorum queue on three nodes", [LEADER, LEADER]),
        flow("cluster-followers", "The same, with the clients on the followers", [1, 2]),
        outage("cluster-killed", "Leader killed, until confirms flow again", 0.1, Signal::KILL),
        outage("cluster-frozen", "Leader frozen, until confirms flow again", 1.5, Signal::STOP),
        Workload { runs: Runs::Once, ..idle },
    ]
}

/// `nodes` are the consumer's and the producer's.
fn rate(bench: &Bench, scale: Scale, nodes: [usize; 2]) -> Result<Sample> {
    let cluster = start_with_queue(bench)?;
    let options = timed(scale, &format!("-u {QUEUE} -qq -qa {LED_HERE} -s 1024 -c 1000 {SAFE}"))?;
    let mut nodes = nodes.into_iter().cycle();
    let dial = || cluster.seats[nodes.next().expect("it cycles")].connect();
    let cpu_seconds = || Ok(cluster.cpu_seconds()?.iter().sum());
    let cores = bench.launcher.cpus.len() as f64;
    let run = on_cpus(&[bench.generator_cpu], || Run::charge(cpu_seconds, cores, &options, dial));
    Ok(run??.rate())
}

/// From the signal until a follower's client has a confirm for something published after it.
fn failover(bench: &Bench, scale: Scale, signal: Signal) -> Result<Sample> {
    let mut cluster = start_with_queue(bench)?;
    let (client, origin) = (cluster.seats[LEADER + 1].connect()?, Origin { run: 0, producer: 0 });
    let mut publisher = Publisher::new(client, QUEUE, origin, 256, 100)?;
    on_cpus(&[bench.generator_cpu], || {
        let started = Instant::now();
        while started.elapsed() < scale.warmup {
            await_fresh_confirm(&mut publisher)?;
        }
        let signalled = Instant::now();
        cluster.process(LEADER).signal(signal)?;
        let confirmed = await_fresh_confirm(&mut publisher)?;
        Ok(Sample::of((confirmed - signalled).as_secs_f64()))
    })?
}

/// Keeps publishing, and returns when the first of these messages was confirmed.
fn await_fresh_confirm(publisher: &mut Publisher) -> Result<Instant> {
    let (first, started, mut confirmed) = (publisher.sent(), Instant::now(), None);
    loop {
        interrupt::check()?;
        publisher.send(publisher.room().min(1))?;
        publisher.listen(PROBE_INTERVAL, |sequence, accepted| {
            if accepted && sequence >= first {
                confirmed.get_or_insert_with(Instant::now);
            }
        })?;
        if let Some(confirmed) = confirmed {
            return Ok(confirmed);
        }
        ensure!(started.elapsed() < FAILOVER_MAX, "no confirm came in {FAILOVER_MAX:?}");
    }
}

fn idle_cpu(bench: &Bench, scale: Scale) -> Result<Sample> {
    let cluster = Cluster::on_loopback(&bench.launcher)?;
    let settings = QueueSettings::durable_with("x-queue-type=quorum")?;
    let mut clients = cluster.seats.iter().map(|it| it.connect()).collect::<Result<Vec<_>>>()?;
    for number in 0..scale.idle as usize {
        interrupt::check()?;
        clients[number % cluster.seats.len()]
            .declare_queue(&format!("idle-{number}"), &settings)?;
    }
    if bench.launcher.kind == Kind::Leveret {
        cluster.await_whole()?;
    }
    pause(scale.seconds)?;
    let (before, started) = (cluster.cpu_seconds()?, Instant::now());
    pause(scale.seconds)?;
    let used = cluster.cpu_seconds()?.into_iter().zip(before).map(|(now, then)| now - then);
    Ok(Sample::of(used.fold(0.0, f64::max) / started.elapsed().as_secs_f64()))
}

fn start_with_queue(bench: &Bench) -> Result<Cluster<'_>> {
    let cluster = Cluster::on_loopback(&bench.launcher)?;
    let settings = QueueSettings::durable_with(&format!("x-queue-type=quorum,{LED_HERE}"))?;
    cluster.seats[LEADER].connect()?.declare_queue(QUEUE, &settings)?;
    if bench.launcher.kind == Kind::Leveret {
        cluster.await_whole()?;
        let leader = &cluster.seats[LEADER].queues()?[0]["leader"];
        ensure!(*leader == node_name(LEADER), "{leader} leads, not the node that declared");
    }
    Ok(cluster)
}
