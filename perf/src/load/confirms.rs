//! The publishes that a broker has yet to confirm, which it may do in any order.

use std::collections::VecDeque;

use anyhow::{Result, ensure};

use super::clock::Nanos;
use crate::amqp::Confirm;

pub struct Confirms {
    limit: u64,
    outstanding: u64,
    oldest_tag: u64,
    /// When each publish from the oldest on was due, or `None` once it is settled.
    dues: VecDeque<Option<Nanos>>,
}

impl Confirms {
    pub fn new(limit: u64) -> Self {
        Self { limit, outstanding: 0, oldest_tag: 1, dues: VecDeque::new() }
    }

    pub fn room(&self) -> u64 {
        self.limit - self.outstanding
    }

    #[inline]
    pub fn expect(&mut self, due: Nanos) {
        self.dues.push_back(Some(due));
        self.outstanding += 1;
    }

    /// Calls `settled` with the due time of each publish that `confirm` covers.
    pub fn settle(&mut self, confirm: Confirm, mut settled: impl FnMut(Nanos)) -> Result<()> {
        let next_tag = self.oldest_tag + self.dues.len() as u64;
        // With `multiple`, tag zero means everything so far.
        let tag = if confirm.multiple && confirm.tag == 0 { next_tag - 1 } else { confirm.tag };
        ensure!(tag < next_tag, "the broker confirmed publish {tag}, which was never sent");

        let end = (tag + 1).saturating_sub(self.oldest_tag) as usize;
        let start = if confirm.multiple { 0 } else { end.saturating_sub(1) };
        let before = self.outstanding;
        for due in self.dues.range_mut(start..end).filter_map(Option::take) {
            self.outstanding -= 1;
            settled(due);
        }
        ensure!(
            confirm.multiple || self.outstanding < before,
            "the broker confirmed publish {tag} twice"
        );

        let done = self.dues.iter().take_while(|due| due.is_none()).count();
        self.dues.drain(..done);
        self.oldest_tag += done as u64;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn five_outstanding() -> Confirms {
        let mut confirms = Confirms::new(5);
        (1..=5).for_each(|tag| confirms.expect(tag * 10));
        confirms
    }

    fn settle(confirms: &mut Confirms, tag: u64, multiple: bool) -> Result<Vec<Nanos>> {
        let mut dues = Vec::new();
        confirms.settle(Confirm { tag, multiple, accepted: true }, |due| dues.push(due))?;
        Ok(dues)
    }

    #[test]
    fn a_multiple_confirm_passes_over_what_was_confirmed_early() {
        let mut confirms = five_outstanding();

        assert_eq!(settle(&mut confirms, 3, false).unwrap(), [30]);
        assert_eq!(confirms.room(), 1);
        assert_eq!(settle(&mut confirms, 4, true).unwrap(), [10, 20, 40]);
        assert_eq!(settle(&mut confirms, 0, true).unwrap(), [50]);
        assert_eq!(confirms.room(), 5);
    }

    #[test]
    fn an_unknown_or_repeated_confirm_is_an_error() {
        let mut confirms = five_outstanding();
        settle(&mut confirms, 1, false).unwrap();
        settle(&mut confirms, 3, false).unwrap();

        for tag in [0, 1, 3, 6] {
            assert!(settle(&mut confirms, tag, false).is_err(), "tag {tag}");
        }
    }
}
