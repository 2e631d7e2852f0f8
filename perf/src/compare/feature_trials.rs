//! Times a queue feature in three stages: a flow with no backlog, a fill, and a drain.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::time::{ClockId, clock_gettime};

use super::Scale;
use super::footprint::connect_to_idle;
use super::traffic::SATURATED;
use crate::amqp::QueueSettings;
use crate::broker::{Broker, Kind, Launcher};
use crate::contest::{Bench, Sample};
use crate::load::circuit::{Circuit, Label, Sending, Take};
use crate::load::parse_table;
use crate::process::{on_cpus, pause};

const SMALL_LENGTH_LIMIT: u64 = 1000;
const HASHED_KEYS: usize = 1000;
const HOLD_MARGIN: Duration = Duration::from_millis(500);

#[derive(Clone, Copy)]
pub struct Feature {
    pub route: Route,
    pub label: Label,
    /// Names, with their arguments.
    pub queues: &'static [(&'static str, &'static str)],
    /// With none, the queue gets a length limit, and is drained by pushing its messages out.
    pub readers: &'static [(&'static str, Take)],
}

#[derive(Clone, Copy, PartialEq)]
pub enum Route {
    ToFirstQueue,
    Hashed,
    Delayed,
}

pub const PLAIN: Feature = Feature {
    route: Route::ToFirstQueue,
    label: Label::None,
    queues: &[("a", "")],
    readers: &[("a", Take::Ack)],
};
pub const DELAYED: Feature =
    Feature { route: Route::Delayed, label: Label::DelayedUntilRelease, ..PLAIN };

/// Samples the rate of each stage.
pub fn rates(bench: &Bench, scale: Scale, feature: Feature, out: &mut Vec<Sample>) -> Result<()> {
    let hashed = feature.route == Route::Hashed;
    let plugins: &[_] = if hashed { &["rabbitmq_consistent_hash_exchange"] } else { &[] };
    let launcher = Launcher { plugins, ..bench.launcher.clone() };
    let backlog = match launcher.kind {
        Kind::Leveret => scale.backlog,
        Kind::Rabbitmq => scale.backlog.min(scale.rabbitmq_feature_backlog),
    };
    let trial = Trial { broker: &launcher.start()?, feature };
    on_cpus(&[bench.generator_cpu], || {
        let flow = trial.flow(scale)?;
        out.push(flow);
        // A fill is less work than a flow of as many messages, so it ends within this time.
        trial.backlog(backlog, Duration::from_secs_f64(backlog as f64 / flow.value), out)
    })?
}

/// Samples the rate of each stage as a multiple of a plain queue's.
pub fn shares(bench: &Bench, scale: Scale, feature: Feature, out: &mut Vec<Sample>) -> Result<()> {
    let (mut plain, mut featured) = (Vec::new(), Vec::new());
    rates(bench, scale, PLAIN, &mut plain)?;
    let result = rates(bench, scale, feature, &mut featured);
    let share = |(it, plain): (Sample, Sample)| Sample { value: it.value / plain.value, ..it };
    out.extend(featured.into_iter().zip(plain).map(share));
    result
}

/// Samples how late delayed messages come with few waiting and with many, and the memory for many.
pub fn lateness(bench: &Bench, scale: Scale, out: &mut Vec<Sample>) -> Result<()> {
    let few = 2 * (scale.warmup + scale.seconds).as_millis() as u64;
    let mut memory = 0.0;
    for count in [few, scale.backlog.max(few)] {
        // With a millisecond for each message, 1,000 come due a second however many wait.
        let feature = Feature { label: Label::DelayedWithin(count), ..DELAYED };
        let trial = Trial { broker: &bench.launcher.start()?, feature };
        let p99 = on_cpus(&[bench.generator_cpu], || {
            let mut circuit = trial.set_up(count)?;
            trial.add_readers(&mut circuit)?;
            circuit.fill(count)?;
            circuit.lateness(scale.warmup)?;
            circuit.lateness(scale.seconds)?.context("no message came due")
        })??;
        out.push(Sample::of(p99.as_secs_f64()));
        memory = trial.broker.process().anonymous_bytes()?;
    }
    out.push(Sample::of(memory));
    Ok(())
}

struct Trial<'a> {
    broker: &'a Broker<'a>,
    feature: Feature,
}

impl Trial<'_> {
    fn flow(&self, scale: Scale) -> Result<Sample> {
        let mut circuit = self.set_up(SMALL_LENGTH_LIMIT)?;
        self.add_readers(&mut circuit)?;
        circuit.flow(scale.warmup)?;
        let sample = self.time(|| circuit.flow(scale.seconds))?;
        circuit.fill(0)?;
        if !self.is_limited() {
            circuit.drain()?;
        }
        drop(circuit);
        self.delete_queues()?;
        Ok(sample)
    }

    /// Messages that wait are all released at one moment, a little after `fill_time`.
    fn backlog(&self, count: u64, fill_time: Duration, out: &mut Vec<Sample>) -> Result<()> {
        let mut circuit = self.set_up(count)?;
        let (started, hold) = (Instant::now(), fill_time + HOLD_MARGIN);
        circuit.hold_for(hold);
        out.push(self.time(|| circuit.fill(count))?);

        if self.is_limited() {
            let sample = self.time(|| circuit.fill(count))?;
            let left = self.delete_queues()?;
            ensure!(left == count, "{left} messages were left under a limit of {count}");
            out.push(sample);
            return Ok(());
        }
        if self.feature.label.awaits_release() {
            let early = hold.checked_sub(started.elapsed());
            pause(early.context("the messages came due before the fill had ended")?)?;
        }
        out.push(self.time(|| self.add_readers(&mut circuit).and_then(|()| circuit.drain()))?);
        Ok(())
    }

    fn set_up(&self, length_limit: u64) -> Result<Circuit> {
        let Feature { route, label, queues, readers } = self.feature;
        let mut client = connect_to_idle(self.broker)?;
        let (exchange, arguments) = match route {
            Route::ToFirstQueue => ("", ""),
            Route::Hashed => ("x-consistent-hash", ""),
            Route::Delayed => ("x-delayed-message", "x-delayed-type=fanout"),
        };
        if !exchange.is_empty() {
            client.declare_exchange(exchange, exchange, parse_table(arguments)?)?;
        }
        let limit = format!("x-max-length={length_limit}");
        for &(name, arguments) in queues {
            let arguments = parse_table(if self.is_limited() { &limit } else { arguments })?;
            let settings = QueueSettings { durable: true, arguments, ..QueueSettings::default() };
            client.declare_queue(name, &settings)?;
            if !exchange.is_empty() {
                client.bind(name, exchange, "1")?;
            }
        }
        let keys = match route {
            Route::Hashed => (0..HASHED_KEYS).map(|key| key.to_string()).collect(),
            Route::ToFirstQueue | Route::Delayed => vec![queues[0].0.to_owned()],
        };
        let transactional = readers.iter().any(|&(_, take)| take == Take::AckAndCommit);
        Circuit::new(client, Sending { exchange, keys, label, transactional })
    }

    fn add_readers(&self, circuit: &mut Circuit) -> Result<()> {
        let add = |&(queue, take)| circuit.add_reader(connect_to_idle(self.broker)?, queue, take);
        self.feature.readers.iter().try_for_each(add)
    }

    /// Returns how many messages they held.
    fn delete_queues(&self) -> Result<u64> {
        let mut client = self.broker.connect()?;
        self.feature.queues.iter().map(|(name, _)| client.delete_queue(name)).sum()
    }

    fn is_limited(&self) -> bool {
        self.feature.readers.is_empty()
    }

    fn time(&self, stage: impl FnOnce() -> Result<u64>) -> Result<Sample> {
        time(&[self.broker], ClockId::ThreadCPUTime, stage)
    }
}

/// The rate of a stage that returns how many messages it moved. `clock` times the generator.
/// The brokers share their cores.
pub fn time(
    brokers: &[&Broker],
    clock: ClockId,
    stage: impl FnOnce() -> Result<u64>,
) -> Result<Sample> {
    let own_cpu = || Duration::try_from(clock_gettime(clock));
    let broker_cpu = || brokers.iter().map(|it| it.process().cpu_seconds()).sum::<Result<f64>>();
    let (ours, theirs, started) = (own_cpu()?, broker_cpu()?, Instant::now());
    let messages = stage()? as f64;
    let seconds = started.elapsed().as_secs_f64();
    let (ours, theirs) = ((own_cpu()? - ours).as_secs_f64(), broker_cpu()? - theirs);
    ensure!(messages > 0.0, "no message got through while the load was measured");
    Ok(Sample {
        value: messages / seconds,
        broker_cpu_seconds_per_message: Some(theirs / messages),
        generator_bound: ours >= SATURATED * seconds
            && theirs < SATURATED * seconds * brokers[0].cores(),
    })
}
