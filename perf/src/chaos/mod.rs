//! `leveret-perf chaos`: a cluster of real processes under load, through one fault after another.

mod books;
mod faults;
mod network;
pub mod traffic;

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum, value_parser};

use crate::broker::{Cluster, Kind, Launcher, Programs};
use crate::process::allowed_cpus;
use crate::units::{parse_count, parse_seconds};
use faults::{Fault, Havoc};
use network::Network;
use traffic::Traffic;

/// A log so small that a node which was away needs a snapshot. `--set` overrides it.
const SETTINGS: [&str; 1] = ["store.log_file_size=1MiB"];

#[derive(Args)]
pub struct Command {
    /// How long new faults are begun
    #[arg(long, default_value = "300", value_parser = parse_seconds)]
    seconds: Duration,
    /// Picks the faults, their victims and their lengths [default: a random one]
    #[arg(long)]
    seed: Option<u64>,
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u8).range(3..=9))]
    nodes: u8,
    /// The faults to choose from [default: all]
    #[arg(long, value_delimiter = ',')]
    faults: Vec<Fault>,
    /// Most messages a second from each publisher, of which a node has one for each queue
    #[arg(long, default_value = "500", value_parser = parse_count)]
    rate: u64,
    #[command(flatten)]
    programs: Programs,
}

impl Command {
    pub fn run(self) -> Result<()> {
        self.programs.check_only(Kind::Leveret)?;
        let seed = self.seed.unwrap_or_else(|| fastrand::u32(..).into());
        let launcher = self.programs.launcher(Kind::Leveret, allowed_cpus()?)?;
        let settings = [&SETTINGS.map(String::from)[..], &launcher.settings].concat();
        let launcher = Launcher { shards: 2, settings, ..launcher };
        let network = Network::create(self.nodes.into())?;
        let mut faults = match self.faults.as_slice() {
            [] => Fault::value_variants().to_vec(),
            chosen => chosen.to_vec(),
        };
        if faults.contains(&Fault::Delay) && !network.can_delay() {
            println!("this kernel has no netem, so only congestion will delay packets");
            faults.retain(|fault| *fault != Fault::Delay);
            ensure!(!faults.is_empty(), "no fault is left");
        }
        println!("seed {seed}, {} nodes, logs in {}", self.nodes, launcher.directory.display());

        let mut cluster = Cluster::on_hosts(&launcher, &network.hosts)?;
        let traffic = Traffic::start(&cluster, self.rate)?;
        let mut havoc = Havoc::new(&mut cluster, &network, &traffic, seed);
        let survived = self.wreak(&mut havoc, faults);
        havoc.report();
        match traffic.conclude(survived) {
            Err(error) if !crate::interrupt::requested() => Err(error).with_context(|| {
                format!("seed {seed} failed, and its data is in {}", cluster.keep_data().display())
            }),
            outcome => outcome,
        }
    }

    /// Goes through all the faults before any comes again, so that a short run meets each.
    fn wreak(&self, havoc: &mut Havoc, mut faults: Vec<Fault>) -> Result<()> {
        let started = Instant::now();
        loop {
            havoc.random.shuffle(&mut faults);
            for &fault in &faults {
                if started.elapsed() >= self.seconds {
                    return Ok(());
                }
                print!("{:>5} s  ", started.elapsed().as_secs());
                havoc.inflict(fault).with_context(|| format!("in the fault {fault:?}"))?;
            }
        }
    }
}
