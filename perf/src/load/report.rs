//! What a run found, as text and as JSON.

use std::fmt;

use anyhow::{Result, ensure};
use serde::Serialize;

use super::clock::Nanos;
use super::latency::Percentiles;
use crate::units;

#[derive(Debug, Serialize)]
pub struct Report {
    pub broker: String,
    /// The whole run, from the warm-up to the last message drained.
    pub totals: Counts,
    /// AMQP frames in both directions, over the whole run.
    pub wire_bytes: u64,
    pub window: Window,
    pub delivery_latency: Option<Percentiles>,
    pub confirm_latency: Option<Percentiles>,
    pub lost: u64,
    /// Absent where no message with a stamp could be checked.
    pub duplicated: Option<u64>,
    pub out_of_order: Option<u64>,
    pub blocked_seconds: u64,
    /// The run ended because the broker stopped making progress.
    pub stalled: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Traffic<T> {
    pub sent: T,
    pub confirmed: T,
    pub nacked: T,
    pub received: T,
}

pub type Counts = Traffic<u64>;
pub type Rates = Traffic<f64>;

/// The measured part of a run: after the warm-up, and up to the time limit.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Window {
    pub seconds: f64,
    pub per_second: Rates,
    /// The share of one core that the generator used.
    pub generator_cpu: f64,
}

/// One line of live output.
pub struct Second {
    pub number: u64,
    pub rates: Rates,
    /// The median and the 99th percentile.
    pub delivery_latency: Option<[Nanos; 2]>,
    pub confirm_latency: Option<[Nanos; 2]>,
    pub blocked: Option<String>,
}

impl Report {
    /// Fails unless every message arrived once and in order.
    pub fn check(&self) -> Result<()> {
        let faults = [Some(self.lost), self.duplicated, self.out_of_order];
        ensure!(faults.into_iter().flatten().all(|count| count == 0), "{}", self.findings());
        ensure!(!self.stalled, "the broker stopped making progress");
        Ok(())
    }

    fn findings(&self) -> String {
        let lost = self.lost;
        match self.duplicated.zip(self.out_of_order) {
            Some((twice, late)) => format!("{lost} lost, {twice} duplicated, {late} out of order"),
            None => format!("{lost} lost; no stamps to check for duplicates and order"),
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Window { seconds, per_second, generator_cpu } = self.window;
        writeln!(f, "broker     {}", self.broker)?;
        let (time, cpu_percent) = (units::time(seconds), generator_cpu * 100.0);
        writeln!(f, "measured   {time}, with the generator at {cpu_percent:.0}% of a core")?;
        for ((name, total), (_, rate)) in self.totals.named().into_iter().zip(per_second.named()) {
            if total > 0 {
                writeln!(f, "{name:<10} {}, {total} in all", units::rate(rate))?;
            }
        }
        if self.blocked_seconds > 0 {
            writeln!(f, "blocked    {} s", self.blocked_seconds)?;
        }
        if self.totals.received > 0 || self.lost > 0 {
            writeln!(f, "checked    {}", self.findings())?;
        }

        let latencies = [("delivery", self.delivery_latency), ("confirm", self.confirm_latency)];
        if latencies.iter().any(|(_, latency)| latency.is_some()) {
            let headings = ["min", "p50", "p75", "p95", "p99", "p99.9", "p99.99", "max"];
            writeln!(f, "\nlatency {}", headings.map(|text| format!("{text:>10}")).concat())?;
        }
        for (name, latency) in latencies {
            let Some(p) = latency else { continue };
            let values = [
                p.min_ns,
                p.p50_ns,
                p.p75_ns,
                p.p95_ns,
                p.p99_ns,
                p.p99_9_ns,
                p.p99_99_ns,
                p.max_ns,
            ];
            writeln!(f, "{name:<8}{}", values.map(|ns| format!("{:>10}", span(ns))).concat())?;
        }
        Ok(())
    }
}

impl fmt::Display for Second {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:>4} s", self.number)?;
        for (name, rate) in self.rates.named() {
            if rate > 0.0 || matches!(name, "sent" | "received") {
                write!(f, "  {name} {:>7}", units::rate(rate))?;
            }
        }
        for (name, latency) in
            [("latency", self.delivery_latency), ("confirm", self.confirm_latency)]
        {
            if let Some([p50, p99]) = latency {
                write!(f, "  {name} p50 {:>7} p99 {:>7}", span(p50), span(p99))?;
            }
        }
        self.blocked.iter().try_for_each(|reason| write!(f, "  blocked: {reason}"))
    }
}

impl<T> Traffic<T> {
    fn named(self) -> [(&'static str, T); 4] {
        [
            ("sent", self.sent),
            ("confirmed", self.confirmed),
            ("nacked", self.nacked),
            ("received", self.received),
        ]
    }
}

fn span(nanos: Nanos) -> String {
    units::time(nanos as f64 / 1e9)
}
