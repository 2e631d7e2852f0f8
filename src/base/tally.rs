//! A count that all shards share, for limits on connections and channels.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

#[derive(Clone, Debug, Default)]
pub struct Tally(Arc<AtomicUsize>);

/// A place in a tally, held until it is dropped.
#[derive(Debug)]
pub struct Seat(Tally);

impl Tally {
    /// Fails with the limit, if that is reached.
    pub fn take_seat(&self, limit: Option<usize>) -> Result<Seat, usize> {
        let limit = limit.unwrap_or(usize::MAX);
        let seated = self.0.fetch_update(Relaxed, Relaxed, |n| (n < limit).then_some(n + 1));
        seated.map(|_| Seat(self.clone())).map_err(|_| limit)
    }
}

impl Seat {
    /// For one who counts against no limit.
    pub fn spare() -> Self {
        Self(Tally(Arc::new(1.into())))
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.0.0.fetch_sub(1, Relaxed);
    }
}
