//! What the trials find. Rates are publishes a second, and costs are for each publish, with all
//! of its deliveries. A figure from `/proc` is absent if the broker's process is unknown.

use serde::Serialize;

/// One run, at a fixed rate or flat out.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Step {
    /// Absent when flat out.
    pub offered_rate: Option<f64>,
    pub delivered_rate: f64,
    pub median_seconds: f64,
    /// At the objective's percentile.
    pub latency_seconds: f64,
    pub verdict: Verdict,
    pub broker_cores: Option<f64>,
    pub busiest_thread_cores: Option<f64>,
    /// Telling only when flat out, since a paced generator polls between sends.
    pub generator_cores: f64,
    pub memory_bytes: Option<f64>,
    pub disk_bytes_per_message: Option<f64>,
    pub network_bytes_per_message: f64,
}

/// From best to worst.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    #[default]
    Held,
    TooSlow,
    /// Deliveries fell behind the rate, so a backlog grew.
    FellBehind,
    /// The broker blocked or refused publishes.
    Blocked,
}

/// What each further message adds to a backlog that is already there.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Footprint {
    /// How many messages that was measured over.
    pub messages: u64,
    /// The growth of the data directory, if that is known.
    pub stored_bytes: Option<f64>,
    pub written_bytes: Option<f64>,
    pub memory_bytes: Option<f64>,
}

/// A backlog that was filled with no consumers, and then drained beside live traffic.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Outage {
    pub backlog: u64,
    pub live_rate: f64,

    pub seconds: f64,
    /// Otherwise the run was stopped at its time limit.
    pub caught_up: bool,
    /// How fast the backlog shrank.
    pub gain_rate: f64,
    /// The lowest and the highest of that, where this stands for several rounds.
    pub gain_rate_spread: Option<[f64; 2]>,
}

impl Step {
    pub fn rate(&self) -> f64 {
        self.offered_rate.unwrap_or(self.delivered_rate)
    }

    pub fn held(&self) -> bool {
        self.verdict == Verdict::Held
    }

    pub fn kept_up(&self) -> bool {
        self.verdict <= Verdict::TooSlow
    }

    pub fn cpu_seconds_per_message(&self) -> Option<f64> {
        self.broker_cores
            .filter(|_| self.delivered_rate > 0.0)
            .map(|cores| cores / self.delivered_rate)
    }
}

impl Verdict {
    pub fn name(self) -> &'static str {
        match self {
            Self::Held => "held",
            Self::TooSlow => "too slow",
            Self::FellBehind => "fell behind",
            Self::Blocked => "blocked",
        }
    }
}
