//! Reads the line that PerfTest prints each second.
//!
//! Its closing summary is not used, because that includes the JVM's warm-up.

use crate::contest::median_by;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Interval {
    /// When the interval ended, counted from the start of the run.
    end_seconds: f64,
    received_per_second: f64,
    median_seconds: f64,
    p99_seconds: f64,
}

/// An interval, and how much CPU the broker had used by its end.
pub struct Reading {
    pub interval: Interval,
    pub broker_cpu_seconds: f64,
}

#[derive(Debug, PartialEq)]
pub struct Summary {
    pub received_per_second: f64,
    pub broker_cpu_seconds_per_message: f64,
    /// Percentiles cannot be merged, so each is the median of the intervals' figures.
    pub median_seconds: f64,
    pub p99_seconds: f64,
}

pub fn is_time_limit(line: &str) -> bool {
    line.starts_with("test stopped (Reached time limit")
}

pub fn nacked_per_second(line: &str) -> Option<u64> {
    line.split_once("nacked: ")?.1.split(' ').next()?.parse().ok()
}

impl Interval {
    pub fn parse(line: &str) -> Option<Self> {
        let word_after = |label| line.split_once(label)?.1.split(' ').next();
        let mut latencies = word_after("consumer latency: ")?.split('/');
        let (median, p99) = (latencies.nth(1)?, latencies.nth(2)?);
        Some(Self {
            end_seconds: word_after(", time ")?.parse().ok()?,
            received_per_second: word_after("received: ")?.parse().ok()?,
            median_seconds: median.parse::<f64>().ok()? / 1e6,
            p99_seconds: p99.parse::<f64>().ok()? / 1e6,
        })
    }
}

impl Summary {
    /// Covers the intervals that began after the warm-up.
    pub fn of(readings: &[Reading], warmup_seconds: f64) -> Option<Self> {
        // Intervals end a little off the second.
        let start =
            readings.iter().position(|r| r.interval.end_seconds.round() >= warmup_seconds)?;
        let readings = &readings[start..];
        let (first, last) = (readings.first()?, readings.last()?);

        let received_between = |pair: &[Reading]| {
            let (before, this) = (pair[0].interval, pair[1].interval);
            this.received_per_second * (this.end_seconds - before.end_seconds)
        };
        let messages: f64 = readings.windows(2).map(received_between).sum();
        let typical = |figure: fn(Interval) -> f64| {
            let intervals = readings[1..].iter().map(|reading| reading.interval);
            let busy = intervals.filter(|interval| interval.received_per_second > 0.0);
            median_by(busy.map(figure).collect(), |&value| value)
        };
        let cpu_seconds = last.broker_cpu_seconds - first.broker_cpu_seconds;
        Some(Self {
            received_per_second: messages
                / (last.interval.end_seconds - first.interval.end_seconds),
            broker_cpu_seconds_per_message: cpu_seconds / messages,
            median_seconds: typical(|interval| interval.median_seconds)?,
            p99_seconds: typical(|interval| interval.p99_seconds)?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn interval(end_seconds: f64, received_per_second: f64, latency: f64) -> Interval {
        Interval { end_seconds, received_per_second, median_seconds: latency, p99_seconds: latency }
    }

    #[test]
    fn consumer_latency_is_read_and_confirm_latency_is_not() {
        let line = "id: test-1, time 2.001 s, sent: 1848 msg/s, confirmed: 1856 msg/s, \
            nacked: 0 msg/s, received: 1847 msg/s, min/median/75th/95th/99th consumer latency: \
            207/995/1850/4008/5507 µs, confirm latency: 164/662/1170/2902/4108 µs";

        let expected = Interval { p99_seconds: 0.005507, ..interval(2.001, 1847.0, 0.000995) };
        assert_eq!(Interval::parse(line), Some(expected));
        assert_eq!(Interval::parse("id: test-1, receiving rate avg: 1437 msg/s"), None);
    }

    #[test]
    fn the_summary_skips_the_warm_up_and_weighs_intervals_by_length() {
        let readings = [
            (interval(1.0, 5.0, 9.0), 1.0),
            (interval(2.0, 7.0, 9.0), 2.0),
            (interval(3.0, 100.0, 0.1), 3.0),
            (interval(5.0, 300.0, 0.3), 5.0),
            (interval(6.0, 100.0, 0.2), 6.0),
        ]
        .map(|(interval, broker_cpu_seconds)| Reading { interval, broker_cpu_seconds });

        let expected = Summary {
            received_per_second: 200.0,
            broker_cpu_seconds_per_message: 0.005,
            median_seconds: 0.2,
            p99_seconds: 0.2,
        };
        assert_eq!(Summary::of(&readings, 2.0), Some(expected));
        assert_eq!(Summary::of(&readings, 6.0), None);
    }
}
