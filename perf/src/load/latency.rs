//! Latency histograms, for the whole run and for the current second.

use hdrhistogram::Histogram;
use serde::Serialize;

use super::clock::Nanos;

const LATENCY_MAX: Nanos = 3_600_000_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Percentiles {
    pub min_ns: Nanos,
    pub p50_ns: Nanos,
    pub p75_ns: Nanos,
    pub p95_ns: Nanos,
    pub p99_ns: Nanos,
    pub p99_9_ns: Nanos,
    pub p99_99_ns: Nanos,
    pub max_ns: Nanos,
}

pub struct Latency {
    whole: Histogram<u64>,
    /// Coarser, because it is scanned and cleared while messages are being timed.
    second: Histogram<u64>,
    /// Messages written together and read together have the same latency, and are entered at once.
    streak_value: Nanos,
    streak_length: u64,
}

impl Latency {
    pub fn new() -> Self {
        let histogram = |digits| Histogram::new_with_max(LATENCY_MAX, digits).expect("sane bounds");
        Self { whole: histogram(3), second: histogram(2), streak_value: 0, streak_length: 0 }
    }

    #[inline]
    pub fn record(&mut self, value: Nanos) {
        if value != self.streak_value {
            self.end_streak();
            self.streak_value = value;
        }
        self.streak_length += 1;
    }

    /// Forgets the run so far.
    pub fn restart(&mut self) {
        self.end_streak();
        self.whole.reset();
    }

    /// The median and the 99th percentile since the last call.
    pub fn take_second(&mut self) -> Option<[Nanos; 2]> {
        self.end_streak();
        if self.second.is_empty() {
            return None;
        }
        let quantiles = [0.5, 0.99].map(|quantile| self.second.value_at_quantile(quantile));
        self.second.reset();
        Some(quantiles)
    }

    pub fn percentiles(&mut self) -> Option<Percentiles> {
        self.end_streak();
        let at = |quantile| self.whole.value_at_quantile(quantile);
        (!self.whole.is_empty()).then(|| Percentiles {
            min_ns: self.whole.min(),
            p50_ns: at(0.5),
            p75_ns: at(0.75),
            p95_ns: at(0.95),
            p99_ns: at(0.99),
            p99_9_ns: at(0.999),
            p99_99_ns: at(0.9999),
            max_ns: self.whole.max(),
        })
    }

    fn end_streak(&mut self) {
        if self.streak_length > 0 {
            self.whole.saturating_record_n(self.streak_value, self.streak_length);
            self.second.saturating_record_n(self.streak_value, self.streak_length);
            self.streak_length = 0;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_message_of_a_streak_counts() {
        let mut latency = Latency::new();
        for (value, count) in [(100, 9_000), (2_000, 2), (200, 998)] {
            (0..count).for_each(|_| latency.record(value));
        }

        let found = latency.percentiles().unwrap();
        assert_eq!([found.p50_ns, found.p99_9_ns, found.p99_99_ns], [100, 200, 2_000]);
    }

    #[test]
    fn seconds_and_the_run_are_forgotten_separately() {
        let mut latency = Latency::new();
        latency.record(100);
        assert_eq!(latency.take_second(), Some([100, 100]));
        assert_eq!(latency.take_second(), None);
        assert!(latency.percentiles().is_some());

        latency.record(100);
        latency.restart();
        assert_eq!(latency.percentiles(), None);
    }
}
