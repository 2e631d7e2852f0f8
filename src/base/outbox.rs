//! Mail that waits for the end of the turn, sorted by the shard it goes to.

use super::ShardId;

#[derive(Debug)]
pub struct Outbox<T> {
    trays: Vec<Vec<T>>,
    /// The trays that hold something, so that a turn's cost does not grow with the shard count.
    used: Vec<ShardId>,
}

impl<T> Outbox<T> {
    pub fn new(shards: usize) -> Self {
        Self { trays: std::iter::repeat_with(Vec::new).take(shards).collect(), used: Vec::new() }
    }

    #[inline(always)]
    pub fn push(&mut self, to: ShardId, item: T) {
        let tray = &mut self.trays[to.index()];
        if tray.is_empty() {
            self.used.push(to);
        }
        tray.push(item);
    }

    /// The latest item for a shard, for a sender that can extend it rather than add another.
    #[inline]
    pub fn last_mut(&mut self, to: ShardId) -> Option<&mut T> {
        self.trays[to.index()].last_mut()
    }

    pub fn is_empty(&self) -> bool {
        self.used.is_empty()
    }

    pub fn is_empty_for(&self, to: ShardId) -> bool {
        self.trays[to.index()].is_empty()
    }

    /// Exchanges a shard's tray for `spare`, so that neither allocation is lost.
    pub fn swap(&mut self, to: ShardId, spare: &mut Vec<T>) {
        assert!(spare.is_empty(), "a spare tray holds no mail");
        std::mem::swap(&mut self.trays[to.index()], spare);
        if let Some(at) = self.used.iter().rposition(|shard| *shard == to) {
            self.used.swap_remove(at);
        }
    }

    pub fn take(&mut self, to: ShardId) -> Vec<T> {
        let mut tray = Vec::new();
        self.swap(to, &mut tray);
        tray
    }

    /// A shard other than `home` that has mail.
    pub fn next_other(&self, home: ShardId) -> Option<ShardId> {
        self.used.iter().rev().copied().find(|shard| *shard != home)
    }
}
