//! Measures AMQP 0-9-1 brokers. `README.md` is the manual.

mod amqp;
mod amqp10;
mod broker;
mod chaos;
mod compare;
mod contest;
mod interrupt;
mod load;
mod namespace;
mod perftest;
mod plan;
mod process;
mod report;
mod run;
mod units;
mod usage;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

#[derive(Parser)]
#[command(version, about)]
enum Command {
    /// Put a load on any AMQP 0-9-1 broker
    Run(Box<run::Command>),
    /// Find the rate that a broker holds for a workload, and size a deployment from it
    Plan(Box<plan::Command>),
    /// Measure Leveret and RabbitMQ on the standard workloads
    Compare(compare::Command),
    /// Measure Leveret and RabbitMQ with RabbitMQ's PerfTest
    Perftest(perftest::Command),
    /// Put a Leveret cluster through faults, and account for every message
    Chaos(chaos::Command),
    /// Restart each node of a Leveret cluster under PerfTest, and account for every message
    Rolling(perftest::rolling::Command),
}

fn main() -> ExitCode {
    match dispatch() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn dispatch() -> Result<()> {
    let command = Command::parse_from(load::expand_perftest_flags(std::env::args())?);
    interrupt::listen()?;
    allow_many_connections()?;
    match command {
        Command::Run(command) => command.run(),
        Command::Plan(command) => command.run(),
        Command::Compare(command) => command.run(),
        Command::Perftest(command) => command.run(),
        Command::Chaos(command) => command.run(),
        Command::Rolling(command) => command.run(),
    }
}

/// Lifts the soft limit on open files, which the brokers that we start inherit.
fn allow_many_connections() -> Result<()> {
    let maximum = getrlimit(Resource::Nofile).maximum;
    Ok(setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?)
}
