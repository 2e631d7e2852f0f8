//! Time as a plain number, and the schedule of a producer with a fixed rate.

use std::time::{Duration, Instant, SystemTime};

/// Nanoseconds since the Unix epoch.
pub type Nanos = u64;

pub fn nanos(span: Duration) -> Nanos {
    span.as_nanos() as Nanos
}

/// Starts at the time of day, so that another process can read our stamps, and then runs
/// monotonically.
pub struct Clock {
    started: Instant,
    started_at: Nanos,
}

impl Clock {
    pub fn start() -> Self {
        let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Self { started: Instant::now(), started_at: nanos(since_epoch) }
    }

    pub fn now(&self) -> Nanos {
        self.started_at + nanos(self.started.elapsed())
    }
}

/// Says when each message is due. It never slips: after a stall the late messages keep their
/// times, so the stall shows in the latency of every one that it held up.
#[derive(Clone, Copy)]
pub struct Schedule {
    first: Nanos,
    period_nanos: f64,
}

impl Schedule {
    /// `phase`, from 0 to 1, shifts the schedule by part of a period, to spread producers out.
    pub fn new(start: Nanos, per_second: f64, phase: f64) -> Self {
        let period_nanos = 1e9 / per_second;
        Self { first: start.saturating_add((period_nanos * phase) as Nanos), period_nanos }
    }

    pub fn due(&self, message: u64) -> Nanos {
        self.first.saturating_add((message as f64 * self.period_nanos) as Nanos)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_period_that_is_not_whole_does_not_drift() {
        let schedule = Schedule::new(1_000, 3_000.0, 0.0);

        assert_eq!(schedule.due(0), 1_000);
        assert!(schedule.due(3_000 * 3_600).abs_diff(1_000 + 3_600_000_000_000) <= 1);
    }

    #[test]
    fn phase_shifts_by_part_of_a_period() {
        assert_eq!(Schedule::new(0, 10_000.0, 0.25).due(2), 225_000);
    }
}
