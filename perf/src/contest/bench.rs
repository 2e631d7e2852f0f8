//! Shares the CPUs out between the brokers and the generator.

use anyhow::{Result, ensure};

use crate::broker::{Kind, Launcher, Programs};
use crate::process;

/// What a workload is measured on.
pub struct Bench {
    pub launcher: Launcher,
    pub generator_cpu: usize,
    /// Every CPU that we may use, for a workload that needs more than one for each side.
    pub cpus: Vec<usize>,
}

impl Bench {
    /// One for Leveret with each of `shards`, and one for RabbitMQ on the CPUs of the first.
    pub fn all(programs: &Programs, brokers: &[Kind], shards: &[usize]) -> Result<Vec<Self>> {
        let cpus = process::allowed_cpus()?;
        ensure!(
            cpus.len() > 1,
            "two CPUs are needed: one for the broker and one for the generator"
        );
        let most = shards.iter().copied().fold(1, usize::max).min(cpus.len() - 1);
        let (broker_cpus, generator_cpu) = (&cpus[..most], cpus[most]);
        eprintln!("broker on CPUs {broker_cpus:?}, generator on CPU {generator_cpu}");

        let mut benches = Vec::new();
        for &kind in brokers {
            for &shards in if kind == Kind::Leveret { shards } else { &shards[..1] } {
                let launcher = programs.launcher(kind, broker_cpus[..shards.min(most)].to_vec())?;
                let launcher = Launcher { shards, ..launcher };
                benches.push(Self { launcher, generator_cpu, cpus: cpus.clone() });
            }
        }
        Ok(benches)
    }

    /// Starts the broker to ask for its version. If that fails, so will the workloads, and say why.
    pub fn describe(&self) -> String {
        let launcher = &self.launcher;
        let announced = launcher.start().and_then(|broker| Ok(broker.connect()?.broker));
        let name = announced.unwrap_or_else(|_| launcher.kind.name().to_owned());
        format!("{name}, {}", launcher.describe())
    }
}
