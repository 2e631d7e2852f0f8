//! Counts messages, and turns the counts into rates over each second and over the measured window.

use rustix::time::{ClockId, clock_gettime};

use super::clock::Nanos;
use super::latency::Latency;
use super::report::{Counts, Rates, Second, Window};

pub struct Meter {
    pub counts: Counts,
    pub delivery_latency: Latency,
    pub confirm_latency: Latency,
    seconds: u64,
    second_start: Reading,
    window_start: Reading,
    window_start_cpu_seconds: f64,
}

#[derive(Clone, Copy)]
struct Reading {
    at: Nanos,
    counts: Counts,
}

impl Meter {
    pub fn new(now: Nanos) -> Self {
        let reading = Reading { at: now, counts: Counts::default() };
        Self {
            counts: reading.counts,
            delivery_latency: Latency::new(),
            confirm_latency: Latency::new(),
            seconds: 0,
            second_start: reading,
            window_start: reading,
            window_start_cpu_seconds: own_cpu_seconds(),
        }
    }

    pub fn second_ends(&self) -> Nanos {
        self.second_start.at + 1_000_000_000
    }

    pub fn end_second(&mut self, now: Nanos, blocked: Option<String>) -> Second {
        let (_, rates) = self.since(self.second_start, now);
        self.second_start = Reading { at: now, counts: self.counts };
        self.seconds += 1;
        Second {
            number: self.seconds,
            rates,
            delivery_latency: self.delivery_latency.take_second(),
            confirm_latency: self.confirm_latency.take_second(),
            blocked,
        }
    }

    pub fn restart_window(&mut self, now: Nanos) {
        self.window_start = Reading { at: now, counts: self.counts };
        self.window_start_cpu_seconds = own_cpu_seconds();
        self.delivery_latency.restart();
        self.confirm_latency.restart();
    }

    pub fn window(&self, now: Nanos) -> Window {
        let (seconds, per_second) = self.since(self.window_start, now);
        let generator_cpu = (own_cpu_seconds() - self.window_start_cpu_seconds) / seconds;
        Window { seconds, per_second, generator_cpu }
    }

    fn since(&self, start: Reading, now: Nanos) -> (f64, Rates) {
        let seconds = (now - start.at).max(1) as f64 / 1e9;
        let rate = |count: fn(&Counts) -> u64| {
            (count(&self.counts) - count(&start.counts)) as f64 / seconds
        };
        let rates = Rates {
            sent: rate(|counts| counts.sent),
            confirmed: rate(|counts| counts.confirmed),
            nacked: rate(|counts| counts.nacked),
            received: rate(|counts| counts.received),
        };
        (seconds, rates)
    }
}

fn own_cpu_seconds() -> f64 {
    let time = clock_gettime(ClockId::ThreadCPUTime);
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}
