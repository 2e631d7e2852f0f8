//! A scenario file: the workload, its latency objective, and what is asked of the planner.

use std::fs;
use std::num::{NonZeroU16, NonZeroU32};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::amqp::HEAD_BYTES;
use crate::load::Percentiles;

const WORK_MAX: Duration = Duration::from_secs(10);

#[derive(Debug, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Scenario {
    pub name: String,
    #[serde(default)]
    pub workload: Workload,
    pub objective: Objective,
    pub demand: Demand,
}

#[derive(Debug, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields, default)]
pub struct Workload {
    pub queues: NonZeroU16,
    pub queue_type: QueueType,
    /// Every queue gets every message, instead of a share of them.
    pub fanout: bool,
    pub producers: NonZeroU16,
    pub consumers: NonZeroU16,
    pub message_bytes: u32,
    pub persistent: bool,
    /// Unconfirmed publishes that each producer allows itself; 0 for no confirms.
    pub confirms: u32,
    pub prefetch: u16,
    /// 0 for no acknowledgements.
    pub ack_every: u16,
    #[serde(with = "span")]
    pub work: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum QueueType {
    Classic,
    Quorum,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Objective {
    pub percentile: Percentile,
    #[serde(with = "span")]
    pub latency: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Percentile {
    P50,
    P95,
    P99,
    #[serde(rename = "p99.9")]
    P999,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Demand {
    /// Publishes a second.
    pub rate: f64,
    /// The share of the capacity that is to stay unused at that rate.
    pub headroom: f64,
    pub cores_per_node: NonZeroU32,
    /// How long every consumer may be away.
    #[serde(with = "span")]
    pub outage: Duration,
}

impl Scenario {
    pub fn read(path: &Path) -> Result<Self> {
        let text = fs::read_to_string(path).map_err(Into::into);
        text.and_then(|text| Self::parse(&text))
            .with_context(|| format!("cannot use {}", path.display()))
    }

    pub fn parse(text: &str) -> Result<Self> {
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        let scenario: Self = toml::from_str(&text)?;
        let Self { workload, objective, demand, .. } = &scenario;
        ensure!(!objective.latency.is_zero(), "`latency` must be more than zero");
        ensure!((1.0..=1e12).contains(&demand.rate), "`rate` must be from 1 to 1e12");
        ensure!(
            (0.0..1.0).contains(&demand.headroom),
            "`headroom` is a share from 0 to below 1, such as 0.3"
        );
        ensure!(!demand.outage.is_zero(), "`outage` must be more than zero");
        workload.validate()?;
        Ok(scenario)
    }
}

impl Workload {
    /// Deliveries for each publish.
    pub fn copies(&self) -> f64 {
        if self.fanout { self.queues.get().into() } else { 1.0 }
    }

    /// The consumers that `rate` keeps working all the time.
    pub fn busy_consumers(&self, rate: f64) -> f64 {
        rate * self.copies() * self.work.as_secs_f64()
    }

    /// The rate at which no consumer ever rests. It is infinite if they do no work.
    pub fn consumer_capacity(&self) -> f64 {
        f64::from(self.consumers.get()) / self.busy_consumers(1.0)
    }

    fn validate(&self) -> Result<()> {
        ensure!(
            self.message_bytes as usize >= HEAD_BYTES,
            "`message_bytes` must be at least {HEAD_BYTES}, to carry a time stamp"
        );
        ensure!(
            self.persistent || self.queue_type == QueueType::Classic,
            "quorum queues need `persistent = true`"
        );
        ensure!(self.ack_every > 0 || self.prefetch == 0, "`prefetch` needs `ack_every` above 0");
        ensure!(
            self.prefetch == 0 || self.ack_every <= self.prefetch,
            "`ack_every` is never reached with a smaller `prefetch`"
        );
        if !self.work.is_zero() {
            ensure!(self.prefetch > 0, "`work` needs a `prefetch`");
            let range = Duration::from_micros(1)..=WORK_MAX;
            ensure!(range.contains(&self.work), "`work` must be from 1us to {WORK_MAX:?}");
        }
        Ok(())
    }
}

impl Default for Workload {
    fn default() -> Self {
        Self {
            queues: NonZeroU16::MIN,
            queue_type: QueueType::Classic,
            fanout: false,
            producers: NonZeroU16::MIN,
            consumers: NonZeroU16::MIN,
            message_bytes: 1024,
            persistent: false,
            confirms: 0,
            prefetch: 0,
            ack_every: 1,
            work: Duration::ZERO,
        }
    }
}

impl Demand {
    /// The rate of which `rate` leaves the headroom unused.
    pub fn capacity_rate(self) -> f64 {
        self.rate / (1.0 - self.headroom)
    }
}

impl Percentile {
    pub fn name(self) -> &'static str {
        match self {
            Self::P50 => "p50",
            Self::P95 => "p95",
            Self::P99 => "p99",
            Self::P999 => "p99.9",
        }
    }

    pub fn seconds(self, of: &Percentiles) -> f64 {
        let nanos = match self {
            Self::P50 => of.p50_ns,
            Self::P95 => of.p95_ns,
            Self::P99 => of.p99_ns,
            Self::P999 => of.p99_9_ns,
        };
        nanos as f64 / 1e9
    }
}

/// A span of time, written as in `"20ms"` or `"1h 30m"`.
mod span {
    use std::time::Duration;

    use serde::{Deserialize, Deserializer, Serializer, de};

    pub fn serialize<S: Serializer>(span: &Duration, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(&humantime::format_duration(*span))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Duration, D::Error> {
        humantime::parse_duration(&String::deserialize(from)?).map_err(de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ORDERS: &str = include_str!("../../scenarios/orders.toml");

    #[test]
    fn every_shipped_scenario_is_valid() {
        for file in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/scenarios")).unwrap() {
            Scenario::read(&file.unwrap().path()).unwrap();
        }
    }

    #[test]
    fn a_file_saved_on_windows_reads_the_same() {
        let saved = format!("\u{feff}{}", ORDERS.replace('\n', "\r\n"));

        assert_eq!(Scenario::parse(&saved).unwrap(), Scenario::parse(ORDERS).unwrap());
    }

    #[test]
    fn a_mistake_is_refused_by_name() {
        for (right, wrong, named) in [
            ("name =", "title =", "`title`"),
            ("prefetch =", "prefech =", "`prefech`"),
            ("outage =", "downtime =", "`downtime`"),
            ("headroom = 0.3", "headroom = 30", "`headroom`"),
            ("rate = 50_000", "rate = nan", "`rate`"),
            ("queues = 4", "queues = 0", "queues"),
            ("\"p99\"", "\"p98\"", "`p98`"),
            ("ack_every = 50", "ack_every = 5000", "`ack_every`"),
        ] {
            let error = Scenario::parse(&ORDERS.replace(right, wrong)).unwrap_err().to_string();
            assert!(error.contains(named), "{error}");
        }
    }
}
