//! Times a quiet connection's messages while something heavy happens on its shard.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::fs::{Advice, fadvise};

use super::Scale;
use super::footprint::{BACKLOG, connect_to_idle, declare_idle_queues, drain, fill};
use super::traffic::{Run, timed};
use crate::amqp::QueueSettings;
use crate::broker::Broker;
use crate::contest::{Bench, Sample};
use crate::load::Latency;
use crate::process::{on_cpus, pause, run_only_when_idle};

#[derive(Clone, Copy)]
pub enum Neighbour {
    /// Shows what the machine itself adds.
    Nobody,
    /// A load with these flags.
    Flood(&'static str),
    /// Its log rolls, and checkpoints follow one another.
    Fill,
    Purge,
    /// Drains a backlog that is not in the page cache.
    ColdDrain,
    Listing,
}

const QUEUE: &str = "quiet";
const INTERVAL: Duration = Duration::from_millis(1);
/// A purge is answered before its files are gone.
const PURGE_AFTERMATH: Duration = Duration::from_millis(500);

/// Samples the 99th percentile and the longest of the times from a publish to its delivery.
pub fn latency(
    bench: &Bench,
    scale: Scale,
    neighbour: Neighbour,
    out: &mut Vec<Sample>,
) -> Result<()> {
    let broker = neighbour.prepare(bench, scale)?;
    let mut client = broker.connect()?;
    client.declare_queue(QUEUE, &QueueSettings { exclusive: true, ..QueueSettings::default() })?;
    client.consume(QUEUE)?;
    let mut latency = Latency::new();
    thread::scope(|scope| {
        let noise = scope.spawn(|| {
            // The two share the generator's CPU, and a wait for it is not the broker's doing.
            run_only_when_idle()?;
            on_cpus(&[bench.generator_cpu], || neighbour.act(bench, &broker, scale))?
        });
        on_cpus(&[bench.generator_cpu], || -> Result<()> {
            while !noise.is_finished() {
                thread::sleep(INTERVAL);
                let sent = Instant::now();
                client.publish(QUEUE, false)?;
                client.await_delivery()?;
                // A stall also counts against the messages that would have been sent during it.
                let less_one = |time: &Duration| time.checked_sub(INTERVAL);
                std::iter::successors(Some(sent.elapsed()), less_one)
                    .for_each(|time| latency.record(time.as_nanos() as u64));
            }
            Ok(())
        })??;
        noise.join().expect("it does not panic")
    })?;
    let times = latency.percentiles().context("no message was timed")?;
    out.extend([times.p99_ns, times.max_ns].map(|nanos| Sample::of(nanos as f64 / 1e9)));
    Ok(())
}

impl Neighbour {
    fn prepare(self, bench: &Bench, scale: Scale) -> Result<Broker<'_>> {
        let mut broker = bench.launcher.start()?;
        match self {
            Self::Nobody | Self::Flood(_) | Self::Fill => {}
            Self::Purge => _ = fill(bench, &broker, scale)?,
            Self::ColdDrain => {
                fill(bench, &broker, scale)?;
                broker = broker.crash_and_restart()?;
                evict(broker.data_directory())?;
            }
            Self::Listing => declare_idle_queues(&mut connect_to_idle(&broker)?, scale)?,
        }
        Ok(broker)
    }

    fn act(self, bench: &Bench, broker: &Broker, scale: Scale) -> Result<()> {
        match self {
            Self::Nobody => pause(scale.seconds),
            Self::Flood(flags) => Run::pinned(bench, broker, &timed(scale, flags)?).map(drop),
            Self::Fill => fill(bench, broker, scale).map(drop),
            Self::Purge => broker.connect()?.purge(BACKLOG).and_then(|()| pause(PURGE_AFTERMATH)),
            Self::ColdDrain => drain(bench, broker, scale).map(drop),
            Self::Listing => {
                let started = Instant::now();
                while started.elapsed() < scale.seconds {
                    list_queues(broker)?;
                }
                Ok(())
            }
        }
    }
}

/// Drops a directory's files from the page cache.
fn evict(directory: &Path) -> io::Result<()> {
    for entry in fs::read_dir(directory)? {
        let path = entry?.path();
        if path.is_dir() {
            evict(&path)?;
        } else if let Ok(file) = File::open(&path) {
            file.sync_data()?;
            fadvise(&file, 0, None, Advice::DontNeed)?;
        }
    }
    Ok(())
}

fn list_queues(broker: &Broker) -> Result<()> {
    const AS_GUEST: &str = "Authorization: Basic Z3Vlc3Q6Z3Vlc3Q=";
    let address = broker.http_address().context("this broker has no HTTP API")?;
    let (mut socket, mut response) = (TcpStream::connect(address)?, Vec::new());
    let request = format!("GET /api/queues HTTP/1.0\r\nHost: {address}\r\n{AS_GUEST}\r\n\r\n");
    socket.write_all(request.as_bytes())?;
    socket.read_to_end(&mut response)?;
    ensure!(response.starts_with(b"HTTP/1.0 200"), "the broker would not list its queues");
    Ok(())
}
