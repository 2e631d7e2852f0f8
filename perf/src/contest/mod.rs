//! Runs workloads against the brokers in turn, and scores the results against their targets.
//! `compare` and `perftest` differ only in the workloads that they enter.

mod bench;
mod page;
mod score;
mod table;

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::builder::RangedU64ValueParser;
use clap::{Args, value_parser};
use serde::Serialize;

use crate::amqp::Refusal;
use crate::broker::{Kind, Programs};
use crate::usage::MachineTicks;
use crate::{interrupt, report};
pub use bench::Bench;
use page::Setup;
pub use score::{Metric, Sample, Target, Unit, median_by};
use score::{Outcome, Row};

#[derive(Args)]
pub struct Contest {
    /// Workloads to run; a final * matches any ending [default: all]
    #[arg(value_name = "WORKLOAD")]
    selection: Vec<String>,
    /// List the workloads and exit
    #[arg(long)]
    list: bool,
    /// Brokers to run them against
    #[arg(long, value_delimiter = ',', default_value = "leveret,rabbitmq")]
    brokers: Vec<Kind>,
    /// Runs to take the median of
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u32).range(1..), value_name = "N")]
    rounds: u32,
    /// Shard counts to run Leveret with, on a CPU each while there are enough. RabbitMQ gets as many CPUs as the first
    #[arg(long, value_delimiter = ',', default_value = "1", value_name = "N,...")]
    #[arg(value_parser = RangedU64ValueParser::<usize>::new().range(1..))]
    shards: Vec<usize>,
    #[command(flatten)]
    pub programs: Programs,
    /// Also write every round's figures to this file
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Also write a report with a plot to this file
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Also write the plot of the ratios to this file
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
}

pub struct Workload<'a> {
    pub name: &'static str,
    pub metrics: Vec<Metric>,
    pub runs: Runs,
    pub measure: Box<Measure<'a>>,
}

/// Pushes a sample for each metric in order. An error stands for the metrics not yet reached.
pub type Measure<'a> = dyn Fn(&Bench, &mut Vec<Sample>) -> Result<()> + 'a;

#[derive(Clone, Copy, PartialEq)]
pub enum Runs {
    EachRound,
    Once,
    EachRoundOnLeveretAlone,
    OnceOnLeveretAlone,
    /// On Leveret alone, and left out of a sweep.
    EachRoundWithItsOwnShards,
}

impl Contest {
    /// `scale` says how long and how large the workloads are.
    pub fn run(&self, workloads: &[Workload], scale: &str) -> Result<()> {
        let workloads = select(workloads, &self.selection)?;
        if self.list {
            for workload in workloads {
                for metric in &workload.metrics {
                    println!("{:<22} {}", workload.name, metric.title);
                }
            }
            return Ok(());
        }
        self.check_flags()?;
        let benches = Bench::all(&self.programs, &self.brokers, &self.shards)?;
        let mut setup = Setup {
            brokers: benches.iter().map(Bench::describe).collect(),
            generator: format!(
                "{}, on CPU {}",
                report::describe_generator(),
                benches[0].generator_cpu
            ),
            method: format!("--rounds {} {scale}", self.rounds),
            percent_stolen: 0.0,
        };
        let ticks = MachineTicks::read()?;

        let mut rows = Vec::new();
        for workload in workloads {
            let finished = self.run_workload(workload, &benches);
            if interrupt::requested() {
                break;
            }
            rows.extend(finished);
        }

        setup.percent_stolen = MachineTicks::read()?.percent_stolen_since(ticks);
        self.publish(&rows, &setup)?;
        interrupt::check()?;
        ensure!(!rows.iter().any(Row::has_failed), "some workloads failed");
        Ok(())
    }

    fn run_workload(&self, workload: &Workload, benches: &[Bench]) -> Vec<Row> {
        let row = |&metric| Row { shards: self.shards[0], ..Row::new(workload.name, metric) };
        let mut rows: Vec<_> = workload.metrics.iter().map(row).collect();
        let once = matches!(workload.runs, Runs::Once | Runs::OnceOnLeveretAlone);
        let rounds = if once { 1 } else { self.rounds };
        let mut entrants: Vec<_> = benches.iter().collect();
        if workload.runs == Runs::EachRoundWithItsOwnShards {
            entrants.retain(|bench| bench.launcher.shards == self.shards[0]);
        }
        if !matches!(workload.runs, Runs::EachRound | Runs::Once) {
            entrants.retain(|bench| bench.launcher.kind == Kind::Leveret);
        }
        for round in 1..=rounds {
            // A broker that refuses or fails is out of the remaining rounds.
            entrants.retain(|bench| {
                if interrupt::requested() {
                    return false;
                }
                let (kind, shards) = (bench.launcher.kind, bench.launcher.shards);
                eprint!("{:<22} {round}/{rounds}  {:<8}  ", workload.name, kind.name());
                if kind == Kind::Leveret && self.shards.len() > 1 {
                    eprint!("shards={shards}  ");
                }
                let mut samples = Vec::new();
                let result = (workload.measure)(bench, &mut samples);

                let mut summary = Vec::new();
                for (row, &sample) in rows.iter_mut().zip(&samples) {
                    summary.push(row.metric.unit.format(sample.value));
                    row.outcome_mut(kind, shards).add(sample);
                }
                if let Err(error) = &result {
                    summary.push(format!("{error:#}"));
                    for row in &mut rows[samples.len()..] {
                        *row.outcome_mut(kind, shards) = outcome_of(error);
                    }
                }
                eprintln!("{}", summary.join(", "));
                result.is_ok()
            });
        }
        rows
    }

    pub fn only_lists(&self) -> bool {
        self.list
    }

    fn check_flags(&self) -> Result<()> {
        let has = |kind| self.brokers.contains(&kind);
        ensure!(
            self.svg.is_none() || (has(Kind::Leveret) && has(Kind::Rabbitmq)),
            "--svg needs both brokers"
        );
        ensure!(self.shards.len() == 1 || has(Kind::Leveret), "a sweep of --shards needs Leveret");
        ensure!(self.shards.is_sorted_by(|a, b| a < b), "--shards must be in rising order");
        let mut files = [&self.json, &self.html, &self.svg].into_iter().flatten();
        files.try_for_each(|path| report::check_destination(path))
    }

    fn publish(&self, rows: &[Row], setup: &Setup) -> Result<()> {
        print!("{}", table::render(rows));
        page::details(rows, setup).iter().for_each(|section| print!("\n{section}"));
        if let Some(path) = &self.json {
            let records: Vec<_> = rows.iter().map(|row| Record { row, setup }).collect();
            report::save(path, &serde_json::to_string_pretty(&records)?)?;
        }
        if let Some(path) = &self.html {
            report::save(path, &page::build(rows, setup)?.to_html())?;
        }
        if let Some(path) = &self.svg {
            let plot = page::ratios(rows)?.context("no workload gave a ratio to plot")?;
            report::save(path, plot.as_str().trim_end())?;
        }
        Ok(())
    }
}

/// A row in JSON. Each carries the set-up, so that the rows of several contests can be pooled.
#[derive(Serialize)]
struct Record<'a> {
    #[serde(flatten)]
    row: &'a Row,
    setup: &'a Setup,
}

fn outcome_of(error: &anyhow::Error) -> Outcome {
    match error.downcast_ref::<Refusal>() {
        Some(refusal) => Outcome::Refused(refusal.to_string()),
        None => Outcome::Failed(format!("{error:#}")),
    }
}

fn select<'w, 'a>(all: &'w [Workload<'a>], patterns: &[String]) -> Result<Vec<&'w Workload<'a>>> {
    let matches = |pattern: &str, workload: &Workload| match pattern.strip_suffix('*') {
        Some(prefix) => workload.name.starts_with(prefix),
        None => workload.name == pattern,
    };
    for pattern in patterns {
        ensure!(
            all.iter().any(|workload| matches(pattern, workload)),
            "no workload is called `{pattern}`; --list shows them"
        );
    }
    let wanted = |workload: &&Workload| {
        patterns.is_empty() || patterns.iter().any(|pattern| matches(pattern, workload))
    };
    Ok(all.iter().filter(wanted).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn selected(patterns: &[&str]) -> Result<Vec<&'static str>> {
        let all = ["safe", "safe-many", "topic"].map(|name| Workload {
            name,
            metrics: Vec::new(),
            runs: Runs::Once,
            measure: Box::new(|_, _| Ok(())),
        });
        let patterns: Vec<_> = patterns.iter().map(|&pattern| pattern.to_owned()).collect();
        Ok(select(&all, &patterns)?.iter().map(|workload| workload.name).collect())
    }

    #[test]
    fn workloads_are_selected_by_name_or_prefix() {
        assert_eq!(selected(&[]).unwrap().len(), 3);
        assert_eq!(selected(&["topic", "safe"]).unwrap(), ["safe", "topic"]);
        assert_eq!(selected(&["safe*"]).unwrap(), ["safe", "safe-many"]);
        assert!(selected(&["safe", "typo"]).is_err());
    }
}
