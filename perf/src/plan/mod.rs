//! `leveret-perf plan`: measures one broker under a scenario, and sizes a deployment from that.

mod bottleneck;
mod loads;
mod measured;
mod page;
mod projection;
mod scenario;
mod search;
mod study;
mod subject;
mod trials;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::{ArgGroup, Args, value_parser};
use serde::Serialize;

use crate::amqp::Endpoint;
use crate::broker::{Kind, Programs};
use crate::units::{parse_count, parse_seconds};
use crate::usage::Usage;
use crate::{process, report};
use scenario::Scenario;
use study::Study;
use subject::Subject;
use trials::Trials;

#[derive(Args)]
#[command(group = ArgGroup::new("broker").args(["uri", "launch"]).required(true))]
pub struct Command {
    /// The workload, the objective and the demand; see perf/scenarios
    #[arg(value_name = "SCENARIO.toml")]
    scenario: PathBuf,
    /// A running broker, which will be loaded to its limit
    #[arg(long, conflicts_with_all = ["cores", "leveret", "settings", "rabbitmq", "dir"])]
    uri: Option<Endpoint>,
    /// Its process, if it is on this machine, for CPU, memory and disk writes
    #[arg(long, conflicts_with = "launch", value_parser = value_parser!(u32).range(1..))]
    pid: Option<u32>,
    /// Its data directory, if it is on this machine, for the disk space that a backlog takes
    #[arg(long, conflicts_with = "launch", value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// Start a broker for the purpose
    #[arg(long, value_name = "BROKER")]
    launch: Option<Kind>,
    /// CPUs for that broker; the generator takes one more
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u16).range(1..), value_name = "N")]
    cores: u16,
    #[command(flatten)]
    programs: Programs,
    #[command(flatten)]
    effort: Effort,
    /// Also check a predicted CPU use and catch-up time against runs
    #[arg(long)]
    verify: bool,
    /// Also write the results to this file as JSON
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Also write a report with plots to this file
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
}

/// How long and how large the trials are.
#[derive(Args, Clone, Copy)]
struct Effort {
    /// How long each rate is measured
    #[arg(long, default_value = "5", value_parser = parse_seconds)]
    seconds: Duration,
    /// How long each rate runs before it is measured
    #[arg(long, default_value = "1", value_parser = parse_seconds, value_name = "SECONDS")]
    warmup: Duration,
    /// Runs to take the median of, for the figures that projections rest on
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u32).range(1..), value_name = "N")]
    rounds: u32,
    /// Most bytes of messages in a backlog; --verify queues three times as many
    #[arg(long, default_value = "1000M", value_parser = parse_count, value_name = "N")]
    backlog_bytes: u64,
}

#[derive(Serialize)]
struct Plan<'a> {
    scenario: &'a Scenario,
    setup: Setup,
    #[serde(flatten)]
    study: Study,
}

#[derive(Serialize)]
struct Setup {
    /// The product and version that it announced.
    broker: String,
    placement: String,
    broker_cores_allowed: Option<usize>,
    generator: String,
    seconds: f64,
    warmup_seconds: f64,
    rounds: u32,
}

impl Command {
    pub fn run(self) -> Result<()> {
        let scenario = Scenario::read(&self.scenario)?;
        self.json.iter().chain(&self.html).try_for_each(|path| report::check_destination(path))?;
        let plan = match (self.launch, self.uri.clone()) {
            (Some(kind), _) => self.launch_and_plan(&scenario, kind)?,
            (None, endpoint) => {
                let endpoint = endpoint.expect("clap requires --uri or --launch");
                let data_directory = self.data_dir.clone();
                let subject = Subject { endpoint, process: self.pid.map(Usage), data_directory };
                self.plan(&scenario, &subject, "already running".to_owned())?
            }
        };

        let page = page::build(&plan)?;
        print!("{page}");
        if let Some(path) = &self.json {
            report::save(path, &serde_json::to_string_pretty(&plan)?)?;
        }
        if let Some(path) = &self.html {
            report::save(path, &page.to_html())?;
        }
        ensure!(plan.study.projected.is_some(), "no rate held the objective");
        Ok(())
    }

    fn launch_and_plan<'a>(&self, scenario: &'a Scenario, kind: Kind) -> Result<Plan<'a>> {
        self.programs.check_only(kind)?;
        let (cpus, cores) = (process::allowed_cpus()?, usize::from(self.cores));
        ensure!(
            cores < cpus.len(),
            "{} CPUs are needed, one of them for the generator, and there are {}",
            cores + 1,
            cpus.len()
        );
        let launcher = self.programs.launcher(kind, cpus[..cores].to_vec())?;
        let broker = launcher.start()?;
        let process = Some(Usage(broker.process().id()));
        let data_directory = Some(broker.data_directory().to_owned());
        let subject = Subject { endpoint: broker.address().into(), process, data_directory };
        process::on_cpus(&[cpus[cores]], || self.plan(scenario, &subject, launcher.describe()))?
    }

    fn plan<'a>(
        &self,
        scenario: &'a Scenario,
        subject: &Subject,
        placement: String,
    ) -> Result<Plan<'a>> {
        // A wrong directory should show before the measuring, not after it.
        subject.stored_bytes()?;
        let client = subject.connect()?;
        let setup = Setup {
            broker: client.broker.clone(),
            placement,
            broker_cores_allowed: subject.cores_allowed()?,
            generator: report::describe_generator(),
            seconds: self.effort.seconds.as_secs_f64(),
            warmup_seconds: self.effort.warmup.as_secs_f64(),
            rounds: self.effort.rounds,
        };
        client.close()?;
        let trials = Trials::new(scenario, subject, self.effort);
        let study = Study::run(&trials, setup.broker_cores_allowed, self.verify)?;
        Ok(Plan { scenario, setup, study })
    }
}
