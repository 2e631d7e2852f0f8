//! `leveret-perf compare`: the native generator against Leveret and RabbitMQ.

mod amqp10;
mod cluster;
mod feature_trials;
mod features;
mod footprint;
mod links;
mod neighbours;
mod round_trips;
mod traffic;
mod wide;
mod workloads;

use std::time::Duration;

use anyhow::Result;
use clap::Args;

use crate::contest::Contest;
use crate::units::{parse_count, parse_seconds};

#[derive(Args)]
pub struct Command {
    #[command(flatten)]
    contest: Contest,
    #[command(flatten)]
    scale: Scale,
}

impl Command {
    pub fn run(self) -> Result<()> {
        let Scale { seconds, warmup, backlog, rabbitmq_feature_backlog, idle } = self.scale;
        let (seconds, warmup) = (seconds.as_secs_f64(), warmup.as_secs_f64());
        let scale = format!(
            "--warmup {warmup} --seconds {seconds} --backlog {backlog} \
             --rabbitmq-feature-backlog {rabbitmq_feature_backlog} --idle {idle}"
        );
        self.contest.run(&workloads::all(self.scale), &scale)
    }
}

/// How long and how large the workloads are.
#[derive(Args, Clone, Copy)]
struct Scale {
    /// How long a load is measured, and how long a broker rests before its memory is read
    #[arg(long, default_value = "5", value_parser = parse_seconds)]
    seconds: Duration,
    /// How long a load runs before it is measured
    #[arg(long, default_value = "1", value_parser = parse_seconds, value_name = "SECONDS")]
    warmup: Duration,
    /// Messages in the backlog, such as 500k or 100M
    #[arg(long, default_value = "2M", value_parser = parse_count, value_name = "N")]
    backlog: u64,
    /// Most messages in RabbitMQ's backlog in the feature workloads
    #[arg(long, default_value = "50k", value_parser = parse_count, value_name = "N")]
    rabbitmq_feature_backlog: u64,
    /// Queues to declare, and connections to hold open
    #[arg(long, default_value = "5k", value_parser = parse_count, value_name = "N")]
    idle: u64,
}
