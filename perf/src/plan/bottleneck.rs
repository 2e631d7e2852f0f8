//! Names what set the limit.

use serde::Serialize;

use super::measured::{Step, Verdict};

/// A core, or a pool of consumers, that is busy for this share of the time counts as full.
const FULL: f64 = 0.9;
/// Below this share of the flat-out rate, whatever was full flat out had room to spare.
const NEAR_FLAT_OUT: f64 = 0.5;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Bottleneck {
    Alarm,
    Latency,
    Consumers,
    BrokerCpu,
    Generator,
    Waiting,
    Unknown,
}

impl Bottleneck {
    /// `cores_allowed` is how many the broker may use.
    pub fn find(
        flat_out: &Step,
        steps: &[Step],
        consumer_capacity: f64,
        cores_allowed: Option<usize>,
    ) -> Self {
        let best = steps.iter().rposition(Step::held);
        let failure = steps.get(best.map_or(0, |best| best + 1)).unwrap_or(flat_out);
        let cores = flat_out.broker_cores.zip(cores_allowed);
        if failure.verdict == Verdict::Blocked {
            Self::Alarm
        } else if failure.verdict == Verdict::TooSlow
            && failure.rate() < flat_out.rate() * NEAR_FLAT_OUT
        {
            Self::Latency
        } else if flat_out.rate() >= consumer_capacity * FULL {
            Self::Consumers
        } else if cores.is_some_and(|(used, allowed)| used >= allowed as f64 * FULL)
            || flat_out.busiest_thread_cores >= Some(FULL)
        {
            Self::BrokerCpu
        } else if flat_out.generator_cores >= FULL {
            Self::Generator
        } else if cores.is_some() {
            Self::Waiting
        } else {
            Self::Unknown
        }
    }

    /// Whether the broker could have done more, had its clients.
    pub fn is_in_clients(self) -> bool {
        matches!(self, Self::Consumers | Self::Generator)
    }

    pub fn explain(self) -> &'static str {
        match self {
            Self::Alarm => {
                "the broker blocked or refused publishes, as under a memory or disk alarm"
            }
            Self::Latency => "latency, which misses the objective at under half the flat-out rate",
            Self::Consumers => "the consumers' work. The broker can do more, given more consumers",
            Self::BrokerCpu => "the broker's CPU: its cores, or one of its threads, were full",
            Self::Generator => {
                "the load generator, whose one thread was full. The broker may be able to do more"
            }
            Self::Waiting => {
                "waiting, since no core was full: for the disk's syncs, for round trips that \
                 the confirms in flight or the prefetch do not cover, or for CPU that other programs took"
            }
            Self::Unknown => "the broker or the network, since the generator had time to spare",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Bottleneck::*;
    use super::*;

    /// Flat out is 1,000 a second, and the broker has four cores.
    fn find(cores: Option<[f64; 2]>, generator: f64, failure: (f64, Verdict)) -> Bottleneck {
        let flat_out = Step {
            delivered_rate: 1_000.0,
            broker_cores: cores.map(|[all, _]| all),
            busiest_thread_cores: cores.map(|[_, busiest]| busiest),
            generator_cores: generator,
            ..Step::default()
        };
        let step = |rate, verdict| Step { offered_rate: Some(rate), verdict, ..Step::default() };
        let steps = [step(failure.0 / 1.1, Verdict::Held), step(failure.0, failure.1)];
        Bottleneck::find(&flat_out, &steps, f64::INFINITY, cores.map(|_| 4))
    }

    #[test]
    fn whatever_was_full_is_named() {
        let near = (900.0, Verdict::TooSlow);

        assert_eq!(find(Some([3.9, 0.5]), 1.0, near), BrokerCpu);
        assert_eq!(find(Some([1.2, 1.0]), 0.3, near), BrokerCpu);
        assert_eq!(find(Some([2.0, 0.5]), 1.0, near), Generator);
        assert_eq!(find(None, 1.0, near), Generator);
        assert_eq!(find(Some([2.0, 0.5]), 0.3, near), Waiting);
        assert_eq!(find(None, 0.3, near), Unknown);
    }

    #[test]
    fn a_limit_far_below_flat_out_is_not_blamed_on_a_core() {
        assert_eq!(find(Some([4.0, 1.0]), 1.0, (200.0, Verdict::TooSlow)), Latency);
        assert_eq!(find(Some([4.0, 1.0]), 1.0, (200.0, Verdict::Blocked)), Alarm);
    }

    #[test]
    fn working_consumers_come_before_the_generator_that_times_them() {
        let flat_out = Step { delivered_rate: 980.0, generator_cores: 1.0, ..Step::default() };

        assert_eq!(Bottleneck::find(&flat_out, &[], 1_000.0, None), Consumers);
    }
}
