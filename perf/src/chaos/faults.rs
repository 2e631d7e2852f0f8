//! The faults, and what the cluster must still do during and after each.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use clap::ValueEnum;
use fastrand::Rng;
use rustix::process::Signal;

use super::network::Network;
use super::traffic::{QUEUES, Traffic};
use crate::broker::{Cluster, node_name};
use crate::process::{await_that, pause};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Fault {
    /// A minority is cut off
    Partition,
    /// A minority hears nothing, but is heard
    Deaf,
    /// A minority is not heard, but hears
    Mute,
    /// Two nodes lose each other, and both keep the rest
    OneLink,
    /// Every link loses packets
    Loss,
    /// One node's packets are late
    Delay,
    /// One node's packets queue for a slow link
    Congestion,
    /// SIGSTOP, then SIGCONT
    Pause,
    /// SIGKILL for a minority
    Kill,
    /// SIGKILL for every node
    KillAll,
    /// SIGTERM, then a start
    Restart,
    /// A node loses its data, is forgotten and joins again
    Wipe,
    /// A queue loses a replica, and gets it back
    Replicas,
    /// A node is drained and revived, and the leaders are rebalanced
    Drain,
}

pub struct Havoc<'h, 'c> {
    cluster: &'h mut Cluster<'c>,
    network: &'h Network,
    traffic: &'h Traffic,
    pub random: Rng,
    survived: BTreeMap<Fault, u64>,
    /// Raft's counters, summed over every process that has run.
    counters: BTreeMap<String, f64>,
}

const FAULT_MILLIS: std::ops::Range<u64> = 200..6000;
const PATIENCE: Duration = Duration::from_secs(60);

impl<'h, 'c> Havoc<'h, 'c> {
    pub fn new(
        cluster: &'h mut Cluster<'c>,
        network: &'h Network,
        traffic: &'h Traffic,
        seed: u64,
    ) -> Self {
        let (survived, counters) = Default::default();
        Self { cluster, network, traffic, random: Rng::with_seed(seed), survived, counters }
    }

    /// Returns once the cluster has recovered.
    pub fn inflict(&mut self, fault: Fault) -> Result<()> {
        let mut nodes = self.cluster.nodes();
        self.random.shuffle(&mut nodes);
        let count = match fault {
            Fault::Partition | Fault::Deaf | Fault::Mute | Fault::Kill => {
                self.random.usize(1..=(nodes.len() - 1) / 2)
            }
            Fault::OneLink => 2,
            Fault::Loss | Fault::KillAll => nodes.len(),
            _ => 1,
        };
        let (victims, others) = nodes.split_at(count);
        let span = Duration::from_millis(self.random.u64(FAULT_MILLIS));
        let names = Vec::from_iter(victims.iter().map(|&node| node_name(node)));
        println!("{fault:?} of {} for {span:?}", names.join(", "));

        let outcome = self.apply(fault, victims, others, span).and_then(|()| {
            self.traffic.await_flow(&nodes)?;
            self.cluster.await_whole()
        });
        // A crash explains whatever else went wrong.
        self.cluster.check_running().and(outcome)?;
        *self.survived.entry(fault).or_default() += 1;
        Ok(())
    }

    pub fn report(mut self) {
        self.cluster.nodes().into_iter().for_each(|node| self.collect_counters(node));
        let faults = self.survived.iter().map(|(fault, count)| format!("{fault:?} {count}"));
        println!("\nfaults survived: {}", Vec::from_iter(faults).join(", "));
        self.counters.iter().for_each(|(name, sum)| println!("{name}: {sum}"));
    }

    fn apply(
        &mut self,
        fault: Fault,
        victims: &[usize],
        others: &[usize],
        span: Duration,
    ) -> Result<()> {
        let (network, traffic) = (self.network, self.traffic);
        let (victim, name) = (victims[0], node_name(victims[0]));
        // Half of the faults end whenever they end, perhaps in the middle of an election.
        let must_flow = if self.random.bool() { others } else { &[] };
        let endure = || pause(span).and_then(|()| traffic.await_flow(must_flow));
        match fault {
            Fault::Partition | Fault::Deaf | Fault::Mute => {
                match fault {
                    Fault::Deaf => network.lose(others, victims, 100)?,
                    Fault::Mute => network.lose(victims, others, 100)?,
                    _ => network.cut(victims, others)?,
                }
                traffic.forbidding_confirms(victims, endure)?;
                network.heal()
            }
            Fault::OneLink => {
                network.cut(&victims[..1], &victims[1..])?;
                endure()?;
                network.heal()
            }
            Fault::Loss => {
                network.lose(victims, victims, self.random.u8(1..=30))?;
                endure()?;
                network.heal()
            }
            Fault::Delay => network.delayed(victim, self.random.u32(10..500), endure),
            Fault::Congestion => network.congested(victim, self.random.u32(1..20), endure),
            Fault::Pause => {
                self.cluster.process(victim).signal(Signal::STOP)?;
                let outcome = endure();
                self.cluster.process(victim).signal(Signal::CONT).and(outcome)
            }
            Fault::Kill | Fault::KillAll | Fault::Restart | Fault::Wipe => {
                victims.iter().for_each(|&node| self.collect_counters(node));
                traffic.excusing(victims, || {
                    if fault == Fault::Restart {
                        self.cluster.stop(victim)?;
                    }
                    victims.iter().for_each(|&node| self.cluster.kill(node));
                    endure()?;
                    if fault == Fault::Wipe {
                        self.cluster.wipe(victim)?;
                        self.cluster.ctl(others[0], &format!("forget_cluster_node {name}"))?;
                    }
                    self.cluster.launch(victims)
                })
            }
            Fault::Replicas => {
                let queue = QUEUES[self.random.usize(..QUEUES.len())].name;
                self.cluster.ctl(others[0], &format!("delete_member {queue} {name}"))?;
                endure()?;
                // It is refused until the old replica has left.
                let (add, mut last) = (format!("add_member {queue} {name}"), Ok(()));
                let added = await_that("the replica is added", PATIENCE, || {
                    last = self.cluster.ctl(others[1], &add).map(drop);
                    Ok(last.is_ok())
                });
                last.and(added)
            }
            Fault::Drain => traffic.excusing(victims, || {
                self.cluster.ctl(victim, "drain")?;
                endure()?;
                self.cluster.ctl(others[0], &format!("revive {name}"))?;
                self.cluster.ctl(others[1], "rebalance").map(drop)
            }),
        }
    }

    fn collect_counters(&mut self, node: usize) {
        // A node that does not answer fails the run elsewhere.
        let page = self.cluster.seats[node].get("/metrics").unwrap_or_default();
        for line in page.lines().filter_map(|line| line.strip_prefix("leveret_raft_")) {
            if let Some((name, rest)) = line.split_once("_total")
                && let Some(Ok(value)) = rest.rsplit(' ').next().map(str::parse::<f64>)
            {
                *self.counters.entry(name.replace('_', " ")).or_default() += value;
            }
        }
    }
}
