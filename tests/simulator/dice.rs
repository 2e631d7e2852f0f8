//! The only source of chance. Everything in a run follows from the seed of its first `Dice`.

use std::ops::RangeBounds;
use std::time::Duration;

pub struct Dice(fastrand::Rng);

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self(fastrand::Rng::with_seed(seed))
    }

    pub fn seed(&mut self) -> u64 {
        self.0.u64(..)
    }

    pub fn fork(&mut self) -> Self {
        Self::new(self.seed())
    }

    pub fn one_in(&mut self, odds: usize) -> bool {
        self.within(..odds) == 0
    }

    pub fn within(&mut self, range: impl RangeBounds<usize>) -> usize {
        self.0.usize(range)
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.within(..choices.len())]
    }

    /// From 1 to `max`, with every order of magnitude as likely as any other.
    pub fn scale(&mut self, max: usize) -> usize {
        let floor = 1 << self.0.u32(..=max.ilog2());
        self.within(floor..=max.min(2 * floor - 1))
    }

    /// As `scale`, in microseconds.
    pub fn pause(&mut self, max: Duration) -> Duration {
        Duration::from_micros(self.scale(max.as_micros() as usize) as u64)
    }

    pub fn fill(&mut self, bytes: &mut [u8]) {
        self.0.fill(bytes);
    }
}
