//! Publisher confirms. They leave in order, whichever shard answers first.

use std::collections::VecDeque;
use std::ops::RangeInclusive;

#[derive(Debug, Default)]
pub struct Confirms {
    /// Every publish up to this number has had its confirm.
    sent: u64,
    pending: VecDeque<Pending>,
}

#[derive(Clone, Copy, Debug)]
struct Pending {
    /// The shards that have yet to accept it.
    awaited: u16,
    rejected: bool,
}

impl Confirms {
    /// The number that the next publish gets.
    #[inline]
    pub fn next_number(&self) -> u64 {
        self.sent + self.pending.len() as u64 + 1
    }

    #[inline]
    pub fn expect(&mut self, awaited: u16) {
        self.pending.push_back(Pending { awaited, rejected: false });
    }

    /// A `first` of 0 stands for publishes that want no confirm.
    #[inline]
    pub fn accept(&mut self, first: u64, count: u32, rejected: bool) {
        let Some(start) = first.checked_sub(self.sent + 1) else { return };
        for pending in self.pending.range_mut(start as usize..start as usize + count as usize) {
            pending.awaited -= 1;
            pending.rejected |= rejected;
        }
    }

    /// Takes the next run of finished publishes, and says whether they were rejected.
    #[inline]
    pub fn next_run(&mut self) -> Option<(RangeInclusive<u64>, bool)> {
        let &Pending { awaited: 0, rejected } = self.pending.front()? else { return None };
        let alike = |next: &&Pending| next.awaited == 0 && next.rejected == rejected;
        let run = self.pending.iter().take_while(alike).count();
        self.pending.drain(..run);
        let first = self.sent + 1;
        self.sent += run as u64;
        Some((first..=self.sent, rejected))
    }

    pub fn pending(&self) -> usize {
        self.pending.len()
    }
}
