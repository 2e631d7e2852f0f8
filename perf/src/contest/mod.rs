//! Runs workloads against the brokers in turn, and scores the results against their targets.
//! `compare` and `perftest` differ only in the workloads that they enter.

mod score;
mod table;

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::{Args, value_parser};

use crate::amqp::Refusal;
use crate::broker::{Kind, Launcher, Programs};
use crate::{interrupt, process};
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
    #[command(flatten)]
    pub programs: Programs,
    /// Also write every round's figures to this file
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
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
}

/// What a workload is measured on.
pub struct Bench {
    pub launcher: Launcher,
    pub generator_cpu: usize,
    /// Every CPU that we may use, for a workload that needs more than one for each side.
    pub cpus: Vec<usize>,
}

impl Contest {
    pub fn run(&self, workloads: &[Workload]) -> Result<()> {
        let workloads = select(workloads, &self.selection)?;
        if self.list {
            for workload in workloads {
                for metric in &workload.metrics {
                    println!("{:<22} {}", workload.name, metric.title);
                }
            }
            return Ok(());
        }
        let benches = self.benches()?;

        let mut rows = Vec::new();
        for workload in workloads {
            let finished = self.run_workload(workload, &benches);
            if interrupt::requested() {
                break;
            }
            rows.extend(finished);
        }

        print!("{}", table::render(&rows));
        if let Some(path) = &self.json {
            fs::write(path, serde_json::to_string_pretty(&rows)? + "\n")
                .with_context(|| format!("cannot write {}", path.display()))?;
        }
        interrupt::check()?;
        ensure!(!rows.iter().any(Row::has_failed), "some workloads failed");
        Ok(())
    }

    fn run_workload(&self, workload: &Workload, benches: &[Bench]) -> Vec<Row> {
        let mut rows: Vec<_> =
            workload.metrics.iter().map(|&m| Row::new(workload.name, m)).collect();
        let once = matches!(workload.runs, Runs::Once | Runs::OnceOnLeveretAlone);
        let rounds = if once { 1 } else { self.rounds };
        let mut entrants: Vec<_> = benches.iter().collect();
        if matches!(workload.runs, Runs::EachRoundOnLeveretAlone | Runs::OnceOnLeveretAlone) {
            entrants.retain(|bench| bench.launcher.kind == Kind::Leveret);
        }
        for round in 1..=rounds {
            // A broker that refuses or fails is out of the remaining rounds.
            entrants.retain(|bench| {
                if interrupt::requested() {
                    return false;
                }
                let kind = bench.launcher.kind;
                eprint!("{:<22} {round}/{rounds}  {:<8}  ", workload.name, kind.name());
                let mut samples = Vec::new();
                let result = (workload.measure)(bench, &mut samples);

                let mut summary = Vec::new();
                for (row, &sample) in rows.iter_mut().zip(&samples) {
                    summary.push(row.metric.unit.format(sample.value));
                    row.outcome_mut(kind).add(sample);
                }
                if let Err(error) = &result {
                    summary.push(format!("{error:#}"));
                    for row in &mut rows[samples.len()..] {
                        *row.outcome_mut(kind) = outcome_of(error);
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

    fn benches(&self) -> Result<Vec<Bench>> {
        let cpus = process::allowed_cpus()?;
        let &[broker_cpu, generator_cpu] = cpus
            .first_chunk()
            .context("two CPUs are needed: one for the broker and one for the generator")?;
        eprintln!("broker on CPU {broker_cpu}, generator on CPU {generator_cpu}");

        let bench = |&kind: &Kind| {
            let launcher = self.programs.launcher(kind, vec![broker_cpu])?;
            Ok(Bench { launcher, generator_cpu, cpus: cpus.clone() })
        };
        self.brokers.iter().map(bench).collect()
    }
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
