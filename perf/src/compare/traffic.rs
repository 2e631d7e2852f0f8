//! Measures rate, latency and the broker's CPU while the generator runs.

use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::Scale;
use crate::amqp::Client;
use crate::broker::{Broker, Launcher};
use crate::contest::{Bench, Sample};
use crate::load::{self, Options, Progress, Report};
use crate::process::on_cpus;

/// A core that is busy for this share of the time counts as full.
pub const SATURATED: f64 = 0.95;
/// An overloaded broker can go quiet for a long time and still deliver everything.
const PATIENCE: Duration = Duration::from_secs(60);
const SHARDS: usize = 2;

/// The shards that the connections are on. The queue is on shard 0.
#[derive(Clone, Copy)]
pub struct Placement {
    pub consumer_shard: usize,
    pub producer_shard: usize,
}

/// Deliveries a second.
pub fn rate(bench: &Bench, scale: Scale, flags: &str) -> Result<Sample> {
    let broker = bench.launcher.start()?;
    Ok(Run::pinned(bench, &broker, &timed(scale, flags)?)?.rate())
}

/// From when a message was due to be published until it is delivered.
pub fn p99_latency(bench: &Bench, scale: Scale, flags: &str) -> Result<Sample> {
    let broker = bench.launcher.start()?;
    let run = Run::pinned(bench, &broker, &timed(scale, flags)?)?;
    let latency = run.report.delivery_latency.context("no message was timed")?;
    // A paced generator polls between sends, so its core is full by design.
    Ok(Sample { value: latency.p99_ns as f64 / 1e9, generator_bound: false, ..run.rate() })
}

/// A `cost` with `placement`, as a multiple of that with everything on one shard.
pub fn crossing_cost(
    bench: &Bench,
    scale: Scale,
    flags: &str,
    placement: Placement,
    cost: fn(&Run) -> f64,
) -> Result<Sample> {
    let (launcher, options) = (on_two_cpus(bench, SHARDS), timed(scale, flags)?);
    let run_with = |placement: Placement| -> Result<Run> {
        let broker = launcher.start()?;
        let mut shards = [placement.consumer_shard, placement.producer_shard].into_iter();
        // Connections are dealt to the shards in turn, so spare ones make up the count.
        let (mut dealt, mut spares) = (0, Vec::new());
        let dial = || {
            let wanted = shards.next().context("one consumer and one producer can be placed")?;
            loop {
                let (client, shard) = (broker.connect()?, dealt % SHARDS);
                dealt += 1;
                if shard == wanted {
                    return Ok(client);
                }
                spares.push(client);
            }
        };
        Run::observe(&broker, &options, dial)
    };
    let local = run_with(Placement { consumer_shard: 0, producer_shard: 0 })?;
    run_with(placement)?.over(&local, cost)
}

/// CPU per message with a queue and its connections on each of two shards, over that with one such
/// queue on one shard. Anything that shards shared would show here.
pub fn cost_of_second_shard(bench: &Bench, scale: Scale, flags: &str) -> Result<Sample> {
    let run_with = |shards: usize| -> Result<Run> {
        let launcher = on_two_cpus(bench, shards);
        let broker = launcher.start()?;
        // Queues and connections are both dealt out in turn, so each meets its own.
        let flags = format!("-qp perf-%d -qpf 1 -qpt {shards} -x {shards} -y {shards} {flags}");
        Run::observe(&broker, &timed(scale, &flags)?, || broker.connect())
    };
    run_with(SHARDS)?.over(&run_with(1)?, Run::cpu_per_message)
}

fn on_two_cpus(bench: &Bench, shards: usize) -> Launcher {
    Launcher { cpus: bench.cpus[..SHARDS].to_vec(), shards, ..bench.launcher.clone() }
}

pub fn options(flags: &str) -> Result<Options> {
    Ok(Options { patience: PATIENCE, ..Options::from_flags(flags)? })
}

pub fn timed(scale: Scale, flags: &str) -> Result<Options> {
    Ok(Options { time: Some(scale.seconds), warmup: Some(scale.warmup), ..options(flags)? })
}

/// A finished run in which every message was accounted for.
pub struct Run {
    report: Report,
    /// Deliveries, or confirms if nobody consumed.
    per_second: f64,
    /// The share of a core that the broker used during the window.
    broker_cpu: f64,
    broker_cores: f64,
}

impl Run {
    pub fn pinned(bench: &Bench, broker: &Broker, options: &Options) -> Result<Self> {
        on_cpus(&[bench.generator_cpu], || Self::observe(broker, options, || broker.connect()))?
    }

    pub fn rate(&self) -> Sample {
        let generator_cpu = self.report.window.generator_cpu;
        Sample {
            value: self.per_second,
            broker_cpu_seconds_per_message: Some(self.cpu_per_message()),
            generator_bound: generator_cpu >= SATURATED
                && self.broker_cpu < SATURATED * self.broker_cores,
        }
    }

    pub fn cpu_per_message(&self) -> f64 {
        self.broker_cpu / self.per_second
    }

    pub fn median_latency(&self) -> f64 {
        self.report.delivery_latency.map_or(0.0, |latency| latency.p50_ns as f64 / 1e9)
    }

    fn observe(
        broker: &Broker,
        options: &Options,
        dial: impl FnMut() -> Result<Client>,
    ) -> Result<Self> {
        Self::charge(|| broker.process().cpu_seconds(), broker.cores(), options, dial)
    }

    /// `cpu_seconds` reads what the broker's processes have used so far.
    pub fn charge(
        cpu_seconds: impl Fn() -> Result<f64>,
        broker_cores: f64,
        options: &Options,
        dial: impl FnMut() -> Result<Client>,
    ) -> Result<Self> {
        let (mut cpu_at_open, mut cpu_at_close) = (Ok(0.0), Ok(0.0));
        let report = load::run(options, dial, |progress| match progress {
            Progress::WindowOpened => cpu_at_open = cpu_seconds(),
            Progress::WindowClosed => cpu_at_close = cpu_seconds(),
            Progress::Second(_) => {}
        })?;
        report.check()?;
        ensure!(report.totals.nacked == 0, "{} publishes were nacked", report.totals.nacked);

        let rates = report.window.per_second;
        let per_second = if options.consumers > 0 { rates.received } else { rates.confirmed };
        ensure!(per_second > 0.0, "no message got through while the load was measured");
        let broker_cpu = (cpu_at_close? - cpu_at_open?) / report.window.seconds;
        Ok(Self { report, per_second, broker_cpu, broker_cores })
    }

    fn over(&self, other: &Self, cost: fn(&Self) -> f64) -> Result<Sample> {
        ensure!(cost(other) > 0.0, "the run was too short to measure");
        Ok(Sample { value: cost(self) / cost(other), generator_bound: false, ..self.rate() })
    }
}
