//! Puts loads on the broker and reads what they cost. Each trial deletes the queues that it made.

use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::Effort;
use super::loads::Loads;
use super::measured::{Footprint, Outage, Step, Verdict};
use super::scenario::Scenario;
use super::subject::{Cost, Subject};
use crate::load::{CatchUp, Options, Report};
use crate::{interrupt, units};

/// Deliveries that are within this share of the rate count as keeping up with it.
const SHORTFALL_MAX: f64 = 0.02;
const IN_FLIGHT_MIN: f64 = 100.0;
/// A drain is given this many times what it should need.
const DRAIN_PATIENCE: f64 = 5.0;

pub struct Trials<'a> {
    pub scenario: &'a Scenario,
    pub effort: Effort,
    subject: &'a Subject,
    loads: Loads<'a>,
}

impl<'a> Trials<'a> {
    pub fn new(scenario: &'a Scenario, subject: &'a Subject, effort: Effort) -> Self {
        Self { scenario, effort, subject, loads: Loads::new(&scenario.workload) }
    }

    /// Runs the workload at `rate`, or else flat out.
    pub fn step(&self, rate: Option<f64>) -> Result<Step> {
        let Scenario { workload, objective, .. } = self.scenario;
        let mut options = self.loads.traffic(rate)?;
        // The cap keeps an overload short, and must never hold back a rate that meets the objective.
        let in_flight = match rate {
            Some(rate) => rate * objective.latency.as_secs_f64() * 4.0,
            None => workload.consumer_capacity().min(options.in_flight as f64),
        };
        options.in_flight = in_flight.max(IN_FLIGHT_MIN) as u64;
        (options.warmup, options.time) = (Some(self.effort.warmup), Some(self.effort.seconds));
        let (report, cost) = self.on_fresh_queues(|| self.subject.load(&options))?;

        let step = self.judge(rate, &report, cost)?;
        eprintln!(
            "{:>9}  delivered {:>8}  {} {:>8}  {}",
            rate.map_or("flat out".to_owned(), units::rate),
            units::rate(step.delivered_rate),
            objective.percentile.name(),
            units::time(step.latency_seconds),
            rate.map_or("", |_| step.verdict.name()),
        );
        Ok(step)
    }

    /// The largest backlog that a trial may build.
    pub fn backlog_max(&self) -> f64 {
        let workload = &self.scenario.workload;
        self.effort.backlog_bytes as f64 / f64::from(workload.message_bytes) / workload.copies()
    }

    /// Measures the second half of a backlog, since the first also fills logs and buffers.
    pub fn footprint(&self) -> Result<Footprint> {
        let half = || self.fill((self.backlog_max() / 2.0) as u64, Some(self.effort.seconds));
        self.on_fresh_queues(|| {
            half()?;
            let before = self.subject.stored_bytes()?;
            let (messages, cost) = half()?;
            let stored = self.subject.stored_bytes()?.zip(before).map(|(now, was)| now - was);
            let each = |bytes: f64| bytes.max(0.0) / messages as f64;
            Ok(Footprint {
                messages,
                stored_bytes: stored.map(each),
                written_bytes: cost.and_then(|cost| cost.written_bytes).map(each),
                memory_bytes: cost.map(|cost| each(cost.memory_growth_bytes)),
            })
        })
    }

    /// Queues `backlog` messages, and then brings the consumers back beside `live_rate`.
    pub fn outage(&self, backlog: u64, live_rate: f64, expected_seconds: f64) -> Result<Outage> {
        let outage = self.on_fresh_queues(|| {
            let (backlog, _) = self.fill(backlog, None)?;

            let limit = (expected_seconds * DRAIN_PATIENCE).max(DRAIN_PATIENCE);
            let drain = Options {
                in_flight: 0,
                // Live messages are always on their way, so the last hundredth is forgiven.
                catch_up: Some(CatchUp {
                    backlog,
                    lag: Duration::from_secs_f64(backlog as f64 / live_rate / 100.0),
                }),
                time: Some(Duration::from_secs_f64(limit)),
                ..self.loads.traffic(Some(live_rate))?
            };
            let window = self.subject.load(&drain)?.0.window;

            Ok(Outage {
                backlog,
                live_rate,

                seconds: window.seconds,
                caught_up: window.seconds < limit,
                gain_rate: window.per_second.received / self.scenario.workload.copies() - live_rate,
                gain_rate_spread: None,
            })
        })?;
        eprintln!(
            "  backlog  of {} beside {}: {} after {}",
            outage.backlog,
            units::rate(live_rate),
            if outage.caught_up { "caught up" } else { "still behind" },
            units::time(outage.seconds),
        );
        Ok(outage)
    }

    /// Returns how many messages it queued.
    fn fill(&self, count: u64, time: Option<Duration>) -> Result<(u64, Option<Cost>)> {
        let (report, cost) = self.subject.load(&Options { time, ..self.loads.fill(count)? })?;
        ensure!(report.totals.nacked == 0, "the broker refused part of the backlog");
        Ok((report.totals.confirmed, cost))
    }

    fn judge(&self, rate: Option<f64>, report: &Report, cost: Option<Cost>) -> Result<Step> {
        let Scenario { workload, objective, .. } = self.scenario;
        let seconds = report.window.seconds;
        let delivered_rate = report.window.per_second.received / workload.copies();
        let latency = report.delivery_latency.filter(|_| rate.is_some() || delivered_rate > 0.0);
        let latency = latency.context("nothing was delivered in a run; try more --seconds")?;
        let latency_seconds = objective.percentile.seconds(&latency);
        // The ends of the window may cut off a message from each producer.
        let cut_off = f64::from(workload.producers.get()) / seconds;
        let verdict = if report.blocked_seconds > 0 || report.totals.nacked > 0 {
            Verdict::Blocked
        } else if rate.is_some_and(|rate| delivered_rate + cut_off < rate * (1.0 - SHORTFALL_MAX)) {
            Verdict::FellBehind
        } else if latency_seconds > objective.latency.as_secs_f64() {
            Verdict::TooSlow
        } else {
            Verdict::Held
        };
        let written = cost.and_then(|cost| cost.written_bytes).filter(|_| delivered_rate > 0.0);
        Ok(Step {
            offered_rate: rate,
            delivered_rate,
            median_seconds: latency.p50_ns as f64 / 1e9,
            latency_seconds,
            verdict,
            broker_cores: cost.map(|cost| cost.cpu_seconds / seconds),
            busiest_thread_cores: cost.map(|cost| cost.busiest_thread_seconds / seconds),
            generator_cores: report.window.generator_cpu,
            memory_bytes: cost.map(|cost| cost.memory_bytes),
            disk_bytes_per_message: written.map(|bytes| bytes / seconds / delivered_rate),
            network_bytes_per_message: report.wire_bytes as f64 / report.totals.sent as f64,
        })
    }

    fn on_fresh_queues<T>(&self, trial: impl FnOnce() -> Result<T>) -> Result<T> {
        interrupt::check()?;
        let outcome = trial();
        let deleted = self.subject.connect().and_then(|mut client| {
            self.loads.queues().try_for_each(|queue| client.delete_queue(&queue).map(drop))?;
            client.close()
        });
        let outcome = outcome?;
        deleted.context("cannot delete the planner's queues")?;
        Ok(outcome)
    }
}
