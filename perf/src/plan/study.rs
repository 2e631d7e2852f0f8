//! The planner's stages in order: flat out, the search, an outage, and the check of its predictions.

use std::ops::Range;

use anyhow::{Context, Result};
use serde::Serialize;

use super::bottleneck::Bottleneck;
use super::measured::{Footprint, Outage, Step};
use super::projection::{Recovery, Sizing, catch_up_seconds, cores_at};
use super::search;
use super::trials::Trials;
use crate::contest::median_by;

/// The backlog that checks a prediction is this many times the one that it was made from.
const VERIFY_SCALE: u64 = 3;
/// A rate that is within this factor of a step's does not count as unmeasured.
const DISTINCT: f64 = 1.1;

#[derive(Serialize)]
pub struct Study {
    pub measured: Measured,
    /// Absent if no rate held the objective.
    pub projected: Option<Projected>,
    pub verified: Option<Verified>,
}

#[derive(Serialize)]
pub struct Measured {
    pub flat_out: Step,
    pub steps: Vec<Step>,
    pub limit: Option<Step>,
    pub bottleneck: Bottleneck,
    pub footprint: Option<Footprint>,
    pub outage: Option<Outage>,
}

#[derive(Serialize)]
pub struct Projected {
    pub sizing: Sizing,
    pub outage: Recovery,
}

#[derive(Serialize)]
pub struct Verified {
    pub rate: f64,
    pub cores: Option<Check>,
    pub backlog: u64,
    pub catch_up_seconds: Option<Check>,
}

#[derive(Clone, Copy, Serialize)]
pub struct Check {
    pub predicted: f64,
    pub measured: f64,
}

impl Study {
    pub fn run(trials: &Trials, cores_allowed: Option<usize>, verify: bool) -> Result<Self> {
        let scenario = trials.scenario;
        eprintln!("searching for the highest rate that holds the objective");
        let flat_out = median(trials, || trials.step(None), Step::rate)?;
        let measure = |rate| trials.step(Some(rate));
        let steps = search::search(flat_out.rate(), scenario.demand.rate, measure)?;
        let capacity = scenario.workload.consumer_capacity();
        let bottleneck = Bottleneck::find(&flat_out, &steps, capacity, cores_allowed);
        let limit = search::limit(&steps);
        let mut measured =
            Measured { flat_out, steps, limit, bottleneck, footprint: None, outage: None };
        let Some(limit) = limit else {
            return Ok(Self { measured, projected: None, verified: None });
        };

        // CPU use at the demand is read off two steps, so those get more than one run.
        let repeated = neighbours(&measured.steps, Sizing::share(scenario, &limit).1);
        for step in &mut measured.steps[repeated] {
            if let Some(first) = step.broker_cores {
                step.broker_cores = Some(typical_cores(trials, step.rate(), vec![first])?);
            }
        }
        measured.limit = search::limit(&measured.steps);
        let sizing = Sizing::new(scenario, &measured.steps, &limit, bottleneck);
        eprintln!("weighing a backlog");
        let footprint = trials.footprint()?;
        eprintln!("timing the recovery from a short outage");
        let sample =
            sample_outage(trials, flat_out.rate().max(limit.rate()), sizing.rate_per_setup)?;
        (measured.footprint, measured.outage) = (Some(footprint), Some(sample));
        let verified = verify.then(|| check(trials, &measured.steps, &sample)).transpose()?;
        let projected = Projected { sizing, outage: Recovery::new(scenario, &sample, &footprint) };
        Ok(Self { measured, projected: Some(projected), verified })
    }
}

impl Check {
    /// How far off the prediction was, as a share of the outcome.
    pub fn error(self) -> f64 {
        self.predicted / self.measured - 1.0
    }
}

/// Drains a backlog that should take about as long as a step does.
fn sample_outage(trials: &Trials, top_rate: f64, live_rate: f64) -> Result<Outage> {
    let seconds = trials.effort.seconds.as_secs_f64();
    let spare_rate = (top_rate - live_rate).max(top_rate / 10.0);

    let drain = |gain_rate: f64| {
        trials.outage((gain_rate * seconds).min(trials.backlog_max()) as u64, live_rate, seconds)
    };
    // A backlog can go much faster or slower than flat-out traffic does, so a first drain sizes the rest.
    let pilot = drain(spare_rate)?;
    if pilot.gain_rate <= 0.0 {
        return Ok(pilot);
    }
    let mut gains = Vec::new();
    let round = || drain(pilot.gain_rate).inspect(|outage| gains.push(outage.gain_rate));
    let typical = median(trials, round, |outage| outage.gain_rate)?;
    gains.sort_by(f64::total_cmp);
    let gain_rate_spread = if let [low, .., high] = gains[..] { Some([low, high]) } else { None };
    Ok(Outage { gain_rate_spread, ..typical })
}

/// Makes two predictions, and then the runs that they are about.
fn check(trials: &Trials, steps: &[Step], sample: &Outage) -> Result<Verified> {
    eprintln!("checking the predictions");
    let rate = unmeasured_rate(steps, sample.live_rate);
    let mut cores = None;
    if let Some(predicted) = cores_at(steps, rate) {
        let measured = typical_cores(trials, rate, Vec::new())?;
        cores = (measured > 0.0).then_some(Check { predicted, measured });
    }

    let backlog = sample.backlog * VERIFY_SCALE;
    let mut catch_up = None;
    if let Some(predicted) = catch_up_seconds(sample, backlog as f64).filter(|_| sample.caught_up) {
        let drain = || trials.outage(backlog, sample.live_rate, predicted);
        let outcome = median(trials, drain, |outage| outage.seconds)?;
        catch_up = outcome.caught_up.then_some(Check { predicted, measured: outcome.seconds });
    }
    Ok(Verified { rate, cores, backlog, catch_up_seconds: catch_up })
}

/// `wanted`, unless a step came close to it. Then the rate halfway between its neighbours.
fn unmeasured_rate(steps: &[Step], wanted: f64) -> f64 {
    let is_close = |step: &Step| (step.rate() / wanted).ln().abs() < DISTINCT.ln();
    match &steps[neighbours(steps, wanted)] {
        [low, high] if is_close(low) || is_close(high) => (low.rate() * high.rate()).sqrt(),
        _ => wanted,
    }
}

/// The steps on either side of `rate`, or the two lowest if it is below them all.
fn neighbours(steps: &[Step], rate: f64) -> Range<usize> {
    let below = steps.partition_point(|step| step.rate() < rate).saturating_sub(1);
    below..steps.len().min(below + 2)
}

/// The median of the rounds, of which some may have been run already.
fn typical_cores(trials: &Trials, rate: f64, mut rounds: Vec<f64>) -> Result<f64> {
    for _ in rounds.len()..trials.effort.rounds as usize {
        rounds.extend(trials.step(Some(rate))?.broker_cores);
    }
    median_by(rounds, |&cores| cores).context("the broker's CPU was not measured")
}

fn median<T>(
    trials: &Trials,
    mut run: impl FnMut() -> Result<T>,
    key: impl Fn(&T) -> f64,
) -> Result<T> {
    let runs = (0..trials.effort.rounds).map(|_| run()).collect::<Result<_>>()?;
    median_by(runs, key).context("there were no rounds")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_prediction_is_never_checked_at_a_rate_that_was_measured() {
        let steps = [100.0, 400.0, 1_600.0]
            .map(|rate| Step { offered_rate: Some(rate), ..Step::default() });

        let chosen = [300.0, 101.0, 390.0, 1_600.0].map(|rate| unmeasured_rate(&steps, rate));
        assert_eq!(chosen, [300.0, 200.0, 200.0, 800.0]);
    }
}
