//! Looks for the highest rate that holds the objective, and maps the rates below it on the way.

use anyhow::Result;

use super::measured::Step;

/// The shares of the flat-out rate that are tried above the halvings.
const UPPER_RUNGS: [f64; 4] = [0.5, 0.7, 0.85, 1.0];
/// A broker may carry more when it is not flooded, so the search climbs on by this factor.
const CLIMB: f64 = 1.2;
/// The most steps that are added at either end.
const EXTRA_STEPS_MAX: usize = 8;
/// Slower rates give too few messages for a percentile.
const RATE_MIN: f64 = 100.0;
const HALVINGS_MIN: i32 = 4;
const HALVINGS_MAX: i32 = 10;
/// The search ends once a rate that failed is within this factor of one that held.
const RESOLUTION: f64 = 1.1;

/// Returns the steps in order of rate. They reach below `lowest_of_interest` if that is near enough.
pub fn search(
    flat_out_rate: f64,
    lowest_of_interest: f64,
    mut measure: impl FnMut(f64) -> Result<Step>,
) -> Result<Vec<Step>> {
    // One stall of the machine can spoil a short run, so a rate has to fail twice.
    let mut try_rate = |rate| -> Result<Step> {
        let first = measure(rate)?;
        if first.held() {
            return Ok(first);
        }
        let second = measure(rate)?;
        let rank = |step: &Step| (step.verdict, step.latency_seconds);
        Ok(if rank(&second) < rank(&first) { second } else { first })
    };

    let halvings = (flat_out_rate / lowest_of_interest).log2().ceil() as i32;
    let lower_rungs = (2..=halvings.clamp(HALVINGS_MIN, HALVINGS_MAX)).rev();
    let mut steps = Vec::new();
    for share in lower_rungs.map(|count| 0.5_f64.powi(count)).chain(UPPER_RUNGS) {
        let step = try_rate(flat_out_rate * share)?;
        steps.push(step);
        if !step.kept_up() {
            break;
        }
    }

    for _ in 0..EXTRA_STEPS_MAX {
        let (lowest, highest) = (steps[0], steps[steps.len() - 1]);
        if highest.held() {
            steps.push(try_rate(highest.rate() * CLIMB)?);
        } else if limit(&steps).is_none() && lowest.rate() / 4.0 >= RATE_MIN {
            steps.insert(0, try_rate(lowest.rate() / 4.0)?);
        }
    }

    while let Some(best) = steps.iter().rposition(Step::held)
        && let Some(failed) = steps.get(best + 1)
        && failed.rate() > steps[best].rate() * RESOLUTION
    {
        let between = try_rate((steps[best].rate() * failed.rate()).sqrt())?;
        steps.insert(best + 1, between);
    }
    Ok(steps)
}

/// The fastest step that held.
pub fn limit(steps: &[Step]) -> Option<Step> {
    steps.iter().copied().rfind(Step::held)
}

#[cfg(test)]
mod tests {
    use super::super::measured::Verdict;
    use super::*;

    /// Searches a broker that carries 1,000 a second.
    fn search_where(mut is_quick: impl FnMut(f64) -> bool) -> Vec<Step> {
        let measure = |rate| {
            let verdict = match rate {
                1_001.0.. => Verdict::FellBehind,
                _ if is_quick(rate) => Verdict::Held,
                _ => Verdict::TooSlow,
            };
            Ok(Step { offered_rate: Some(rate), verdict, ..Step::default() })
        };
        search(1_000.0, 10.0, measure).unwrap()
    }

    #[test]
    fn the_limit_is_found_to_a_tenth_wherever_it_lies() {
        for knee in [9.0, 77.0, 300.0, 640.0, 999.0] {
            let steps = search_where(|rate| rate <= knee);

            let found = limit(&steps).unwrap().rate();
            assert!(found <= knee && found * RESOLUTION >= knee, "{found} for {knee}");
            assert!(steps.is_sorted_by_key(Step::rate) && steps[0].rate() <= 10.0);
        }
    }

    #[test]
    fn one_stall_at_each_rate_does_not_lower_the_limit() {
        let mut stalled = false;
        let steps = search_where(|_| {
            stalled = !stalled;
            !stalled
        });

        assert_eq!(limit(&steps).unwrap().rate(), 1_000.0);
    }

    #[test]
    fn a_broker_that_is_slow_only_when_idle_is_searched_to_the_top() {
        assert_eq!(limit(&search_where(|rate| rate > 100.0)).unwrap().rate(), 1_000.0);
    }

    #[test]
    fn a_limit_far_from_the_flat_out_rate_is_still_found() {
        for knee in [2e3, 3e6] {
            let measure = |rate| {
                let verdict = if rate <= knee { Verdict::Held } else { Verdict::TooSlow };
                Ok(Step { offered_rate: Some(rate), verdict, ..Step::default() })
            };
            let found = limit(&search(1e6, 1e6, measure).unwrap()).unwrap().rate();

            assert!(found <= knee && found * RESOLUTION >= knee, "{found} for {knee}");
        }
    }

    #[test]
    fn an_objective_out_of_reach_has_no_limit() {
        assert!(limit(&search_where(|_| false)).is_none());
    }
}
