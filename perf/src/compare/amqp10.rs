//! The workloads in AMQP 1.0: one publisher and one consumer, each on a thread of its own.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::time::ClockId;

use super::Scale;
use super::feature_trials::time;
use super::workloads::{metric, repeated};
use crate::amqp::QueueSettings;
use crate::amqp10::{Event, Link};
use crate::contest::Target::Multiple;
use crate::contest::Unit::PerSecond;
use crate::contest::{Bench, Sample, Workload};
use crate::process::{on_cpus, pause};

#[derive(Clone, Copy)]
struct Load {
    body_bytes: usize,
    /// Durable and settled by outcome in both directions, or else transient and presettled.
    is_safe: bool,
}

const QUEUE: &str = "perf";
/// Unsettled publishes, and the consumer's credit.
const WINDOW: u64 = 1000;
/// Deliveries to an outcome and to new credit.
const BATCH: u64 = 100;
const IN_FLIGHT_MAX: u64 = 20_000;
/// The body of the last message, in place of its number.
const LAST: u64 = u64::MAX;

pub fn all(scale: Scale) -> Vec<Workload<'static>> {
    let timed = |name, title, body_bytes, is_safe| {
        let load = Load { body_bytes, is_safe };
        repeated(name, metric(title, PerSecond, Multiple(10.0)), move |it| rate(it, scale, load))
    };
    vec![
        timed("amqp10-presettled", "AMQP 1.0, 256 B, presettled", 256, false),
        timed("amqp10-safe", "AMQP 1.0, 1 KiB, safe", 1024, true),
    ]
}

fn rate(bench: &Bench, scale: Scale, load: Load) -> Result<Sample> {
    let broker = bench.launcher.start()?;
    let settings = QueueSettings { durable: true, ..QueueSettings::default() };
    broker.connect()?.declare_queue(QUEUE, &settings)?;
    let [sender, receiver] = [false, true]
        .map(|receives| Link::attach(broker.address(), QUEUE, receives, !load.is_safe));
    let (arrived, end) = (AtomicU64::new(0), Instant::now() + scale.warmup + scale.seconds);
    on_cpus(&[bench.generator_cpu], || {
        thread::scope(|scope| {
            let publisher = scope.spawn(|| publish(sender?, load, &arrived, end));
            let consumer = scope.spawn(|| consume(receiver?, load, &arrived));
            pause(scale.warmup)?;
            let sample = time(&[&broker], ClockId::ProcessCPUTime, || {
                let before = arrived.load(Relaxed);
                pause(end.saturating_duration_since(Instant::now()))?;
                Ok(arrived.load(Relaxed) - before)
            });
            let [published, consumed] =
                [publisher, consumer].map(|it| it.join().expect("it does not panic"));
            ensure!(consumed? == published?, "some messages were lost");
            sample
        })
    })?
}

/// Returns how many it sent before the last.
fn publish(mut link: Link, load: Load, arrived: &AtomicU64, end: Instant) -> Result<u64> {
    let (mut sent, mut accepted, mut credit_end) = (0, 0, 0u32);
    loop {
        while let Some(event) = link.next_event()? {
            match event {
                Event::Credit(end) => credit_end = end,
                Event::Accepted(count) => accepted += u64::from(count),
                _ => {}
            }
        }
        let unsettled = if load.is_safe { sent - accepted } else { 0 };
        let room = u64::from(credit_end.wrapping_sub(sent as u32)).min(WINDOW - unsettled);
        let lead = (arrived.load(Relaxed) + IN_FLIGHT_MAX).saturating_sub(sent);
        if room > 0 && Instant::now() >= end {
            let body = link.publish(sent as u32, !load.is_safe, load.is_safe, load.body_bytes);
            body[..8].copy_from_slice(&LAST.to_be_bytes());
            link.flush()?;
            // To close a socket with unread input would reset it, and could lose what was sent.
            while arrived.load(Relaxed) < sent && end.elapsed() < Duration::from_secs(60) {
                pause(Duration::from_millis(10))?;
            }
            return pause(Duration::from_millis(100)).map(|()| sent);
        } else if room == 0 {
            link.read()?;
        } else if lead == 0 {
            thread::sleep(Duration::from_micros(200));
        }
        for _ in 0..room.min(lead).min(2 * BATCH) {
            let body = link.publish(sent as u32, !load.is_safe, load.is_safe, load.body_bytes);
            body[..8].copy_from_slice(&sent.to_be_bytes());
            sent += 1;
        }
        link.flush()?;
    }
}

/// Checks each message's number, and returns how many came before the last.
fn consume(mut link: Link, load: Load, arrived: &AtomicU64) -> Result<u64> {
    let credit = if load.is_safe { WINDOW } else { IN_FLIGHT_MAX } as u32;
    let mut count = 0;
    link.grant(0, credit);
    loop {
        link.flush()?;
        link.read()?;
        while let Some(event) = link.next_event()? {
            let Event::Delivery { id, payload } = event else { continue };
            let body = payload.len().checked_sub(load.body_bytes).map(|start| &payload[start..]);
            let number =
                u64::from_be_bytes(*body.and_then(<[u8]>::first_chunk).context("a short body")?);
            if number == LAST {
                arrived.store(count, Relaxed);
                return Ok(count);
            }
            ensure!(number == count, "message {number} came in place of {count}");
            count += 1;
            if count.is_multiple_of(BATCH) {
                if load.is_safe {
                    link.accept(id.wrapping_sub(BATCH as u32 - 1), id);
                }
                link.grant(count as u32, credit);
            }
        }
        arrived.store(count, Relaxed);
    }
}
