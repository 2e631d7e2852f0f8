//! The answers that are computed from the measurements rather than measured.

use serde::Serialize;

use super::bottleneck::Bottleneck;
use super::measured::{Footprint, Outage, Step};
use super::scenario::Scenario;

#[derive(Debug, Serialize)]
pub struct Sizing {
    /// The demand with its headroom.
    pub capacity_rate: f64,
    /// How many times the measured broker and its clients are needed, side by side.
    pub setups: f64,
    /// The share of the demand that each of those gets.
    pub rate_per_setup: f64,
    pub cores_busy_at_demand: Option<f64>,
    pub cores: Option<f64>,
    pub nodes: Option<f64>,
    /// Absent if they do no work.
    pub consumers: Option<f64>,
    pub network_bytes_per_second: f64,
}

#[derive(Debug, Serialize)]
pub struct Recovery {
    pub backlog: f64,
    pub disk_bytes: Option<f64>,
    /// Absent if the consumers never gain on the producers.
    pub catch_up_seconds: Option<f64>,
}

impl Sizing {
    /// How many set-ups the demand needs with its headroom, and the rate that each then gets.
    pub fn share(scenario: &Scenario, limit: &Step) -> (f64, f64) {
        let setups = (scenario.demand.capacity_rate() / limit.rate()).ceil();
        (setups, scenario.demand.rate / setups)
    }

    pub fn new(scenario: &Scenario, steps: &[Step], limit: &Step, bottleneck: Bottleneck) -> Self {
        let demand = scenario.demand;
        let capacity_rate = demand.capacity_rate();
        let (setups, rate_per_setup) = Self::share(scenario, limit);
        let cores = cores_at(steps, capacity_rate / setups).map(|each| {
            // What a broker left idle at its own limit cannot be given to another's share.
            let whole = if bottleneck.is_in_clients() { each } else { each.ceil() };
            (whole * setups).ceil().max(1.0)
        });
        let consumers = scenario.workload.busy_consumers(capacity_rate).ceil();
        Self {
            capacity_rate,
            setups,
            rate_per_setup,
            cores_busy_at_demand: cores_at(steps, rate_per_setup).map(|each| each * setups),
            cores,
            nodes: cores.map(|cores| (cores / f64::from(demand.cores_per_node.get())).ceil()),
            consumers: (consumers > 0.0).then_some(consumers),
            network_bytes_per_second: demand.rate * limit.network_bytes_per_message,
        }
    }
}

impl Recovery {
    pub fn new(scenario: &Scenario, sample: &Outage, footprint: &Footprint) -> Self {
        let seconds = scenario.demand.outage.as_secs_f64();
        let backlog = scenario.demand.rate * seconds;
        Self {
            backlog,
            disk_bytes: footprint
                .stored_bytes
                .or(footprint.written_bytes)
                .map(|each| each * backlog),
            // Each set-up drains its own share, all at once.
            catch_up_seconds: catch_up_seconds(sample, sample.live_rate * seconds),
        }
    }
}

pub fn catch_up_seconds(sample: &Outage, backlog: f64) -> Option<f64> {
    (sample.gain_rate > 0.0).then(|| backlog / sample.gain_rate)
}

/// The cores that the broker keeps busy at `rate`, which must not be above the steps' rates.
///
/// A broker batches more as it gets busier, so no one cost per message fits. Between two steps,
/// CPU is taken to grow as a power of the rate, and below them all, in proportion to it.
pub fn cores_at(steps: &[Step], rate: f64) -> Option<f64> {
    let curve = steps.iter().filter(|step| step.kept_up());
    let curve = curve.filter_map(|step| Some((step.rate(), step.broker_cores?)));
    let (high_rate, high) = curve.clone().find(|&(at, _)| at >= rate)?;
    let power = match curve.take_while(|&(at, _)| at < rate).last() {
        Some((low_rate, low)) if low > 0.0 && high > 0.0 => (high / low).log(high_rate / low_rate),
        _ => 1.0,
    };
    Some(high * (rate / high_rate).powf(power))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A broker that uses 0.8 cores at its limit of 1,600 a second, and half that at a quarter.
    fn steps() -> [Step; 3] {
        [100.0, 400.0, 1_600.0].map(|rate: f64| Step {
            offered_rate: Some(rate),
            broker_cores: Some(rate.sqrt() / 50.0),
            ..Step::default()
        })
    }

    fn scenario(rate: u32) -> Scenario {
        let text = format!(
            "name = ''
             workload = {{ prefetch = 1, work = '10ms' }}
             objective = {{ percentile = 'p99', latency = '1s' }}
             demand = {{ rate = {rate}, headroom = 0.5, cores_per_node = 4, outage = '1m' }}"
        );
        Scenario::parse(&text).unwrap()
    }

    fn sizing(rate: u32, bottleneck: Bottleneck) -> Sizing {
        Sizing::new(&scenario(rate), &steps(), &steps()[2], bottleneck)
    }

    #[test]
    fn cpu_follows_the_curve_between_steps_and_is_not_guessed_above_them() {
        for (rate, cores) in [(900.0, 0.6), (400.0, 0.4), (50.0, 0.1)] {
            assert!((cores_at(&steps(), rate).unwrap() - cores).abs() < 1e-9, "{rate}");
        }
        assert_eq!(cores_at(&steps(), 2_000.0), None);
    }

    #[test]
    fn headroom_counts_towards_cores_and_nodes() {
        let (small, large) = (sizing(800, Bottleneck::Waiting), sizing(8_000, Bottleneck::Waiting));

        assert_eq!((small.setups, small.cores, small.nodes), (1.0, Some(1.0), Some(1.0)));
        assert_eq!((large.setups, large.cores, large.nodes), (10.0, Some(10.0), Some(3.0)));
        assert_eq!((large.rate_per_setup, large.consumers), (800.0, Some(160.0)));
    }

    #[test]
    fn a_limit_in_the_clients_is_charged_only_the_cpu_that_was_used() {
        assert_eq!(sizing(7_900, Bottleneck::Generator).cores, Some(8.0));
    }

    #[test]
    fn without_the_brokers_process_cores_are_not_made_up() {
        let steps = steps().map(|step| Step { broker_cores: None, ..step });
        let sizing = Sizing::new(&scenario(8_000), &steps, &steps[2], Bottleneck::Unknown);

        assert_eq!((sizing.setups, sizing.cores, sizing.nodes), (10.0, None, None));
    }

    #[test]
    fn an_outage_is_drained_by_what_the_live_traffic_leaves_over() {
        let sample = Outage { live_rate: 500.0, gain_rate: 1_000.0, ..Outage::default() };
        let footprint = Footprint {
            stored_bytes: Some(100.0),
            written_bytes: Some(200.0),
            ..Footprint::default()
        };
        let recovery = Recovery::new(&scenario(2_000), &sample, &footprint);

        assert_eq!((recovery.backlog, recovery.disk_bytes), (120e3, Some(12e6)));
        assert_eq!(recovery.catch_up_seconds, Some(30.0));
        assert_eq!(catch_up_seconds(&Outage { gain_rate: -5.0, ..sample }, 1.0), None);
    }
}
