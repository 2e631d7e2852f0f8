//! Samples, their medians, and whether those meet a target.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::broker::Kind;
use crate::units;

#[derive(Clone, Copy, Serialize)]
pub struct Metric {
    pub title: &'static str,
    pub unit: Unit,
    pub target: Target,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Unit {
    PerSecond,
    Seconds,
    Bytes,
    Times,
    /// A share of one core.
    Cores,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    /// Shown for information.
    None,
    /// At least this multiple of RabbitMQ's rate.
    Multiple(f64),
    /// At most RabbitMQ's figure divided by this.
    Fraction(f64),
    /// At most this, whatever RabbitMQ does.
    AtMost(f64),
    /// At least this, whatever RabbitMQ does.
    AtLeast(f64),
    /// A higher rate than RabbitMQ's, on its CPU per message divided by this.
    FasterOnCpuFraction(f64),
}

/// The result of one run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Sample {
    pub value: f64,
    pub broker_cpu_seconds_per_message: Option<f64>,
    /// The generator's core was full while the broker's was not.
    pub generator_bound: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    NotRun,
    Measured(Vec<Sample>),
    Refused(String),
    Failed(String),
}

#[derive(Serialize)]
pub struct Row {
    pub workload: &'static str,
    #[serde(flatten)]
    pub metric: Metric,
    pub leveret: Outcome,
    pub rabbitmq: Outcome,
    /// The first count of `--shards`, which `leveret` is for.
    pub shards: usize,
    /// Leveret with each of the others.
    pub more_shards: BTreeMap<usize, Outcome>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    Met,
    /// The generator held the rate down, and messages per second of broker CPU meet the target.
    MetOnCpu,
    Missed,
}

impl Unit {
    pub fn format(self, value: f64) -> String {
        match self {
            Self::PerSecond => units::rate(value),
            Self::Seconds => units::time(value),
            Self::Bytes => units::bytes(value),
            Self::Cores => format!("{}% of a core", units::number(100.0 * value)),
            Self::Times => format!("{}×", units::number(value)),
        }
    }
}

impl Sample {
    pub fn of(value: f64) -> Self {
        Self { value, ..Self::default() }
    }
}

impl Outcome {
    pub fn add(&mut self, sample: Sample) {
        match self {
            Self::Measured(samples) => samples.push(sample),
            _ => *self = Self::Measured(vec![sample]),
        }
    }

    pub fn median(&self) -> Option<Sample> {
        let Self::Measured(samples) = self else { return None };
        median_by(samples.clone(), |sample| sample.value)
    }
}

impl Row {
    pub fn new(workload: &'static str, metric: Metric) -> Self {
        let (leveret, rabbitmq) = (Outcome::NotRun, Outcome::NotRun);
        Self { workload, metric, leveret, rabbitmq, shards: 1, more_shards: BTreeMap::new() }
    }

    pub fn outcome_mut(&mut self, kind: Kind, shards: usize) -> &mut Outcome {
        match kind {
            Kind::Leveret if shards == self.shards => &mut self.leveret,
            Kind::Leveret => self.more_shards.entry(shards).or_insert(Outcome::NotRun),
            Kind::Rabbitmq => &mut self.rabbitmq,
        }
    }

    pub fn outcomes(&self) -> impl Iterator<Item = (Kind, &Outcome)> {
        let ours = [&self.leveret].into_iter().chain(self.more_shards.values());
        ours.map(|outcome| (Kind::Leveret, outcome)).chain([(Kind::Rabbitmq, &self.rabbitmq)])
    }

    pub fn has_failed(&self) -> bool {
        self.outcomes().any(|(_, outcome)| matches!(outcome, Outcome::Failed(_)))
    }

    /// Leveret's figure over RabbitMQ's.
    pub fn ratio(&self) -> Option<f64> {
        self.ratio_of(|sample| Some(sample.value))
    }

    /// Leveret's CPU per message over RabbitMQ's.
    pub fn cpu_ratio(&self) -> Option<f64> {
        self.ratio_of(|sample| sample.broker_cpu_seconds_per_message)
    }

    /// Absent without a target, or without the figures to judge it by.
    pub fn verdict(&self) -> Option<Verdict> {
        let leveret = self.leveret.median()?;
        let met = match self.metric.target {
            Target::None => return None,
            Target::Multiple(times) => {
                let met = self.ratio()? >= times;
                if !met && leveret.generator_bound && self.cpu_ratio()? * times <= 1.0 {
                    return Some(Verdict::MetOnCpu);
                }
                met
            }
            Target::Fraction(divisor) => self.ratio()? * divisor <= 1.0,
            Target::AtMost(limit) => leveret.value <= limit,
            Target::AtLeast(limit) => leveret.value >= limit,
            Target::FasterOnCpuFraction(divisor) => {
                self.ratio()? > 1.0 && self.cpu_ratio()? * divisor <= 1.0
            }
        };
        Some(if met { Verdict::Met } else { Verdict::Missed })
    }

    fn ratio_of(&self, figure: fn(Sample) -> Option<f64>) -> Option<f64> {
        let (ours, theirs) = (figure(self.leveret.median()?)?, figure(self.rabbitmq.median()?)?);
        (ours > 0.0 && theirs > 0.0).then(|| ours / theirs)
    }
}

/// The middle item, or the lower of the middle two, so that it is always one that was measured.
pub fn median_by<T>(mut items: Vec<T>, key: impl Fn(&T) -> f64) -> Option<T> {
    items.sort_by(|a, b| key(a).total_cmp(&key(b)));
    let middle = items.len().checked_sub(1)? / 2;
    Some(items.swap_remove(middle))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn row(target: Target, leveret: &[Sample], rabbitmq: &[Sample]) -> Row {
        let mut row = Row::new("test", Metric { title: "", unit: Unit::PerSecond, target });
        leveret.iter().for_each(|&sample| row.leveret.add(sample));
        rabbitmq.iter().for_each(|&sample| row.rabbitmq.add(sample));
        row
    }

    fn costing(value: f64, cpu: f64) -> Sample {
        Sample { broker_cpu_seconds_per_message: Some(cpu), ..Sample::of(value) }
    }

    #[test]
    fn one_lucky_round_does_not_meet_a_target() {
        let row =
            row(Target::Multiple(10.0), &[500.0, 80.0, 90.0].map(Sample::of), &[Sample::of(10.0)]);

        assert_eq!((row.ratio(), row.verdict()), (Some(9.0), Some(Verdict::Missed)));
    }

    #[test]
    fn cpu_decides_only_when_the_generator_was_the_limit() {
        let verdict =
            |sample| row(Target::Multiple(10.0), &[sample], &[costing(1.0, 20.0)]).verdict();
        let bound = |cpu| Sample { generator_bound: true, ..costing(5.0, cpu) };

        assert_eq!(verdict(costing(5.0, 1.0)), Some(Verdict::Missed));
        assert_eq!(verdict(bound(1.0)), Some(Verdict::MetOnCpu));
        assert_eq!(verdict(bound(3.0)), Some(Verdict::Missed));
    }

    #[test]
    fn only_an_absolute_target_is_judged_without_rabbitmq() {
        let verdict = |target| row(target, &[Sample::of(1.0)], &[]).verdict();

        assert_eq!(verdict(Target::AtMost(2.0)), Some(Verdict::Met));
        assert_eq!(verdict(Target::AtMost(0.5)), Some(Verdict::Missed));
        assert_eq!(verdict(Target::AtLeast(2.0)), Some(Verdict::Missed));
        assert_eq!(verdict(Target::Multiple(2.0)), None);
    }

    #[test]
    fn fractions_are_of_rabbitmqs_figure() {
        let verdict =
            |target, sample| row(target, &[sample], &[costing(12.0, 20.0)]).verdict().unwrap();

        assert_eq!(verdict(Target::Fraction(6.0), Sample::of(1.9)), Verdict::Met);
        assert_eq!(verdict(Target::Fraction(6.0), Sample::of(2.1)), Verdict::Missed);
        let thrifty = Target::FasterOnCpuFraction(10.0);
        assert_eq!(verdict(thrifty, costing(13.0, 1.9)), Verdict::Met);
        assert_eq!(verdict(thrifty, costing(11.0, 1.9)), Verdict::Missed);
        assert_eq!(verdict(thrifty, costing(13.0, 2.1)), Verdict::Missed);
    }
}
