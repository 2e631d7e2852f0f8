//! `leveret-perf perftest`: RabbitMQ's own PerfTest, unmodified, against Leveret and RabbitMQ.

mod install;
mod output;
pub mod rolling;

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::{Args, value_parser};

use crate::broker::Broker;
use crate::contest::{Bench, Contest, Metric, Runs, Sample, Target, Unit, Workload};
use crate::process::Process;
use output::{Interval, Reading, Summary};

const VERSION: &str = "2.22.1";
/// PerfTest prints a line a second once it has connected and declared.
const SILENCE_MAX: Duration = Duration::from_secs(120);

#[derive(Args)]
pub struct Command {
    #[command(flatten)]
    contest: Contest,
    /// How long each run is measured
    #[arg(long, default_value_t = 10, value_parser = value_parser!(u16).range(2..))]
    seconds: u16,
    /// How long each run goes first, for the JVM to compile PerfTest
    #[arg(long, default_value_t = 10, value_parser = value_parser!(u16).range(1..))]
    #[arg(value_name = "SECONDS")]
    warmup: u16,
    /// The release of PerfTest to fetch from Maven Central
    #[arg(long, default_value = VERSION, value_name = "VERSION")]
    perftest_version: String,
}

struct Scenario {
    name: &'static str,
    title: &'static str,
    flags: &'static str,
    /// At a fixed rate the contest is in latency, and otherwise in rate and CPU.
    fixed_rate: bool,
}

const SCENARIOS: [Scenario; 5] = [
    Scenario { name: "default", title: "Default run", flags: "", fixed_rate: false },
    Scenario {
        name: "persistent",
        title: "1,000 B, persistent, 1,000 confirms in flight",
        flags: "-u perf -s 1000 -f persistent -c 1000 -q 1000 -A 100",
        fixed_rate: false,
    },
    Scenario {
        name: "many-queues",
        title: "100 queues, 100 + 100 connections",
        flags: "-qp perf-%d -qpf 1 -qpt 100 -x 100 -y 100 -c 200 -q 200",
        fixed_rate: false,
    },
    Scenario {
        name: "fanout",
        title: "Fanout to 10 queues",
        flags: "-t fanout -y 10 -c 1000 -q 1000",
        fixed_rate: false,
    },
    Scenario {
        name: "latency",
        title: "256 B at 5,000/s",
        flags: "-u perf -s 256 -r 5000",
        fixed_rate: true,
    },
];

impl Command {
    pub fn run(self) -> Result<()> {
        let workloads = SCENARIOS.each_ref().map(|scenario| Workload {
            name: scenario.name,
            metrics: scenario.metrics(),
            runs: Runs::EachRound,
            measure: Box::new(|bench, samples| self.measure(scenario, bench, samples)),
        });
        if !self.contest.only_lists() {
            install::fetch(&self.contest.programs.directory()?, &self.perftest_version)?;
            eprintln!("PerfTest {}", self.perftest_version);
        }
        let Self { warmup, seconds, perftest_version: version, .. } = &self;
        let scale = format!("--warmup {warmup} --seconds {seconds} --perftest-version {version}");
        self.contest.run(&workloads, &scale)
    }

    fn measure(&self, scenario: &Scenario, bench: &Bench, samples: &mut Vec<Sample>) -> Result<()> {
        let broker = bench.launcher.start()?;
        let log = bench.launcher.directory.join("perftest.log");
        let summary = self
            .run_perftest(scenario, bench, &broker, &log)
            .with_context(|| format!("PerfTest failed (see {})", log.display()))?;
        samples.extend([
            Sample {
                broker_cpu_seconds_per_message: Some(summary.broker_cpu_seconds_per_message),
                ..Sample::of(summary.received_per_second)
            },
            Sample::of(summary.median_seconds),
            Sample::of(summary.p99_seconds),
        ]);
        Ok(())
    }

    fn run_perftest(
        &self,
        scenario: &Scenario,
        bench: &Bench,
        broker: &Broker,
        log: &Path,
    ) -> Result<Summary> {
        let mut log = File::create(log)?;
        let seconds = u32::from(self.warmup) + u32::from(self.seconds);
        let mut java =
            install::command(&bench.launcher.directory, &self.perftest_version, broker.address());
        java.args(["-z", &seconds.to_string()])
            .args(scenario.flags.split_whitespace())
            .stderr(log.try_clone()?);
        let mut perftest = Process::spawn(&mut java, &[bench.generator_cpu])?;

        let (mut readings, mut finished) = (Vec::new(), false);
        while let Some(line) = perftest.next_line(SILENCE_MAX)? {
            writeln!(log, "{line}")?;
            finished |= output::is_time_limit(&line);
            if let Some(interval) = Interval::parse(&line).filter(|_| !finished) {
                readings.push(Reading {
                    interval,
                    broker_cpu_seconds: broker.process().cpu_seconds()?,
                });
            }
        }
        perftest.await_success()?;
        ensure!(finished, "it stopped before its time limit");
        Summary::of(&readings, self.warmup.into()).context("it received nothing after the warm-up")
    }
}

impl Scenario {
    fn metrics(&self) -> Vec<Metric> {
        let (rate, p99) = if self.fixed_rate {
            (Target::None, Target::Fraction(1.0))
        } else {
            (Target::FasterOnCpuFraction(10.0), Target::None)
        };
        vec![
            Metric { title: self.title, unit: Unit::PerSecond, target: rate },
            Metric { title: "  median latency", unit: Unit::Seconds, target: Target::None },
            Metric { title: "  p99 latency", unit: Unit::Seconds, target: p99 },
        ]
    }
}
