//! `leveret-perf rolling`: restarts each node of a cluster in turn, under PerfTest.
//!
//! PerfTest does not say which messages were confirmed when it loses a connection. So it runs once
//! for each restart, on a node that stays, and a second queue keeps a copy of all that it sends.
//! The clients of `chaos` run beside it on every node, and it is they who are cut off.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Write;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::{Args, value_parser};

use super::{SILENCE_MAX, VERSION, install, output};
use crate::amqp::{Client, Event, QueueSettings};
use crate::broker::{Cluster, Kind, Launcher, Programs, node_name};
use crate::chaos::traffic::Traffic;
use crate::process::{Process, allowed_cpus};
use crate::units::parse_count;

const EXCHANGE: &str = "amq.fanout";
const QUEUE: &str = "perf";
const COPIES: &str = "copies";
const AUDITED_RATE: u64 = 500;
/// A queue that delivers nothing for this long is taken to be empty.
const QUIET: Duration = Duration::from_secs(5);

#[derive(Args)]
pub struct Command {
    /// How long PerfTest publishes around each restart
    #[arg(long, default_value_t = 20, value_parser = value_parser!(u64).range(5..=3600))]
    seconds: u64,
    /// PerfTest's messages a second
    #[arg(long, default_value = "5000", value_parser = parse_count)]
    rate: u64,
    /// The release of PerfTest to fetch from Maven Central
    #[arg(long, default_value = VERSION, value_name = "VERSION")]
    perftest_version: String,
    #[command(flatten)]
    programs: Programs,
}

impl Command {
    pub fn run(self) -> Result<()> {
        self.programs.check_only(Kind::Leveret)?;
        let launcher = self.programs.launcher(Kind::Leveret, allowed_cpus()?)?;
        install::fetch(&launcher.directory, &self.perftest_version)?;
        let mut cluster = Cluster::on_loopback(&launcher)?;
        let mut client = cluster.seats[0].connect()?;
        client.declare_queue(COPIES, &QueueSettings::durable_with("x-queue-type=quorum")?)?;
        client.bind(COPIES, EXCHANGE, "")?;
        client.close()?;
        let traffic = Traffic::start(&cluster, AUDITED_RATE)?;
        let mut nodes = cluster.nodes().into_iter();
        let rolled = nodes.try_for_each(|it| self.restart(&launcher, &mut cluster, &traffic, it));
        traffic.conclude(rolled)
    }

    fn restart(
        &self,
        launcher: &Launcher,
        cluster: &mut Cluster,
        traffic: &Traffic,
        node: usize,
    ) -> Result<()> {
        let (name, count) = (node_name(node), self.rate * self.seconds);
        let staying = cluster.seats[(node + 1) % cluster.seats.len()].clone();
        let log_path = launcher.directory.join("perftest.log");
        let mut log = File::create(&log_path)?;
        let mut java = install::command(&launcher.directory, &self.perftest_version, staying.amqp);
        let flags = format!(
            "-qq -u {QUEUE} -e {EXCHANGE} -t fanout -s 1000 -c 500 -q 500 -A 50 -r {} -C {count} \
             -D {count} --exit-when idle",
            self.rate
        );
        java.args(flags.split_whitespace()).stderr(log.try_clone()?);
        let mut perftest = Process::spawn(&mut java, &launcher.cpus)?;

        let (mut is_restarted, mut nacked) = (false, 0);
        while let Some(line) = perftest.next_line(SILENCE_MAX)? {
            writeln!(log, "{line}")?;
            nacked += output::nacked_per_second(&line).unwrap_or(0);
            if !is_restarted && output::Interval::parse(&line).is_some() {
                traffic.excusing(&[node], || {
                    cluster.ctl(node, "check_if_node_is_quorum_critical")?;
                    cluster.ctl(node, "drain")?;
                    cluster.stop(node)?;
                    traffic.await_flow(&[staying.index])?;
                    cluster.launch(&[node])?;
                    cluster.ctl(node, "revive").map(drop)
                })?;
                cluster.await_whole()?;
                cluster.ctl(node, "rebalance")?;
                ensure!(perftest.is_running()?, "PerfTest ended first; give it more --seconds");
                is_restarted = true;
            }
        }
        let failed = || format!("PerfTest failed (see {})", log_path.display());
        perftest.await_success().with_context(failed)?;
        ensure!(is_restarted, failed());

        // Its consumer stops after `count` deliveries, so each repeat leaves a message behind.
        let repeats = staying.connect()?.delete_queue(QUEUE)?;
        let kept = count_copies(cluster.seats[node].connect()?, count)?;
        println!(
            "{name} restarted: PerfTest sent {count}; {nacked} were nacked, {kept} kept and \
             {repeats} redelivered"
        );
        ensure!(kept + nacked >= count, "confirmed messages were lost");
        Ok(())
    }
}

/// Empties the queue of copies, and counts the different messages in it.
fn count_copies(mut client: Client, sent: u64) -> Result<u64> {
    client.consume(COPIES)?;
    let mut seen = BTreeSet::new();
    loop {
        let before = seen.len();
        client.listen(QUIET, |event| {
            let Event::Delivery(delivery) = event else { bail!("a consumer was sent {event:?}") };
            // PerfTest begins each body with its sequence number.
            let [a, b, c, d, ..] = delivery.head.context("a body was cut short")?;
            let number = u64::from(u32::from_be_bytes([a, b, c, d]));
            ensure!(number < sent, "message {number} was never sent");
            ensure!(seen.last() < Some(&number), "message {number} is out of its turn");
            seen.insert(number);
            Ok(())
        })?;
        if seen.len() == before || seen.len() as u64 == sent {
            return client.close().map(|()| seen.len() as u64);
        }
    }
}
