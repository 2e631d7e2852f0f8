//! Checks each producer's messages for loss, duplicates and order.
//!
//! Competing consumers see a queue's messages interleaved in any way, so order is judged within a
//! subscription, while loss and duplicates are judged across the whole audience.

use std::collections::{BTreeMap, HashMap};

use super::stamp::{Origin, Stamp};

pub struct Audit {
    run: u16,
    ledgers: Vec<Ledger>,
    ledger_of: HashMap<(usize, Origin), usize>,
    /// Messages of this run that arrived, once for each audience.
    pub arrived: u64,
    pub duplicated: u64,
    pub out_of_order: u64,
}

/// One subscription's place in the messages of each producer.
pub struct Trail {
    audience: usize,
    /// Messages come in runs from one producer, so its position is kept out of the map.
    current: Option<(Origin, Position)>,
    others: HashMap<Origin, Position>,
}

impl Trail {
    pub fn new(audience: usize) -> Self {
        Self { audience, current: None, others: HashMap::new() }
    }
}

impl Audit {
    pub fn new(run: u16) -> Self {
        let (ledgers, ledger_of) = Default::default();
        Self { run, ledgers, ledger_of, arrived: 0, duplicated: 0, out_of_order: 0 }
    }

    pub fn is_ours(&self, stamp: Stamp) -> bool {
        stamp.origin.run == self.run
    }

    pub fn has_seen_stamps(&self) -> bool {
        !self.ledgers.is_empty()
    }

    pub fn has_seen(&self, audience: usize, origin: Origin, sequence: u64) -> bool {
        self.ledger_of.get(&(audience, origin)).is_some_and(|&it| self.ledgers[it].has(sequence))
    }

    #[inline]
    pub fn record(&mut self, trail: &mut Trail, stamp: Stamp, redelivered: bool) {
        let position = match &mut trail.current {
            Some((origin, position)) if *origin == stamp.origin => position,
            _ => self.switch(trail, stamp.origin),
        };
        if !self.ledgers[position.ledger].insert(stamp.sequence) {
            self.duplicated += 1;
            return;
        }
        self.arrived += u64::from(stamp.origin.run == self.run);
        if stamp.sequence >= position.next {
            position.next = stamp.sequence + 1;
        } else if !redelivered {
            self.out_of_order += 1;
        }
    }

    /// Messages missing between the first and the last that arrived. This is all that can be
    /// known of loss without the producer's count. Audiences of several subscriptions are left
    /// out, since one of them may have stopped with messages on their way to it.
    pub fn gaps(&self) -> u64 {
        self.ledgers.iter().filter(|ledger| ledger.readers == 1).map(Ledger::gaps).sum()
    }

    fn switch<'t>(&mut self, trail: &'t mut Trail, origin: Origin) -> &'t mut Position {
        trail.others.extend(trail.current.take());
        let position = trail.others.remove(&origin).unwrap_or_else(|| {
            let ledger = *self.ledger_of.entry((trail.audience, origin)).or_insert_with(|| {
                self.ledgers.push(Ledger::default());
                self.ledgers.len() - 1
            });
            self.ledgers[ledger].readers += 1;
            Position { ledger, next: 0 }
        });
        &mut trail.current.insert((origin, position)).1
    }
}

struct Position {
    ledger: usize,
    next: u64,
}

/// The sequence numbers that one audience has seen from one producer.
#[derive(Default)]
struct Ledger {
    readers: usize,
    /// Every number below `64 * full_words` was seen.
    full_words: u64,
    /// A bit for each of the next 64 numbers.
    word: u64,
    /// Bits for the numbers beyond those, by the index of their word.
    ahead: BTreeMap<u64, u64>,
}

impl Ledger {
    /// Returns whether `sequence` is new.
    #[inline]
    fn insert(&mut self, sequence: u64) -> bool {
        let (index, bit) = (sequence / 64, 1 << (sequence % 64));
        let word = match index {
            _ if index == self.full_words => &mut self.word,
            _ if index < self.full_words => return false,
            _ => self.ahead.entry(index).or_default(),
        };
        let new = *word & bit == 0;
        *word |= bit;
        while self.word == u64::MAX {
            self.full_words += 1;
            self.word = self.ahead.remove(&self.full_words).unwrap_or(0);
        }
        new
    }

    fn has(&self, sequence: u64) -> bool {
        let index = sequence / 64;
        let word = if index == self.full_words { Some(&self.word) } else { self.ahead.get(&index) };
        index < self.full_words || word.is_some_and(|word| word >> (sequence % 64) & 1 == 1)
    }

    fn gaps(&self) -> u64 {
        let last_full = self.full_words.checked_sub(1).map(|index| (index, u64::MAX));
        let ahead = self.ahead.iter().map(|(&index, &word)| (index, word));
        let words = last_full.into_iter().chain([(self.full_words, self.word)]).chain(ahead);

        let (mut first, mut end, mut seen) = (None, 0, 0);
        for (index, word) in words.filter(|&(_, word)| word != 0) {
            first.get_or_insert(index * 64 + u64::from(word.trailing_zeros()));
            end = (index + 1) * 64 - u64::from(word.leading_zeros());
            seen += u64::from(word.count_ones());
        }
        end - first.unwrap_or(0) - seen
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const RUN: u16 = 1;

    fn stamp(run: u16, producer: u16, sequence: u64) -> Stamp {
        Stamp { origin: Origin { run, producer }, sequence, due: 0 }
    }

    fn audit(sequences: impl IntoIterator<Item = u64>) -> Audit {
        let (mut audit, mut trail) = (Audit::new(RUN), Trail::new(0));
        for sequence in sequences {
            audit.record(&mut trail, stamp(RUN, 0, sequence), false);
        }
        audit
    }

    /// Arrived, duplicated, out of order and missing.
    fn findings(audit: &Audit) -> [u64; 4] {
        [audit.arrived, audit.duplicated, audit.out_of_order, audit.gaps()]
    }

    #[test]
    fn each_fault_is_told_apart() {
        assert_eq!(findings(&audit(0..1000)), [1000, 0, 0, 0]);
        assert_eq!(findings(&audit((0..200).chain([3, 199]))), [200, 2, 0, 0]);
        assert_eq!(findings(&audit([0, 2, 1, 3])), [4, 0, 1, 0]);
        assert_eq!(findings(&audit((0..128).chain(300..400))), [228, 0, 0, 172]);
    }

    #[test]
    fn joining_a_sequence_midway_is_not_loss() {
        assert_eq!(audit(5000..5100).gaps(), 0);
    }

    #[test]
    fn competing_consumers_share_one_copy_and_other_audiences_get_their_own() {
        let mut audit = Audit::new(RUN);
        let mut trails = [Trail::new(0), Trail::new(0), Trail::new(1)];
        for (trail, first) in [(1, 1), (0, 0)] {
            for sequence in (first..500).step_by(2) {
                audit.record(&mut trails[trail], stamp(RUN, 0, sequence), false);
            }
        }
        audit.record(&mut trails[2], stamp(RUN, 0, 0), false);
        assert_eq!(findings(&audit), [501, 0, 0, 0]);
        assert!(audit.ledgers[0].ahead.is_empty());

        audit.record(&mut trails[0], stamp(RUN, 0, 499), false);
        assert_eq!(audit.duplicated, 1);
    }

    #[test]
    fn producers_and_runs_are_followed_separately() {
        let (mut audit, mut trail) = (Audit::new(RUN), Trail::new(0));
        for sequence in 0..10 {
            for (run, producer) in [(RUN, 0), (RUN, 1), (RUN + 1, 0)] {
                audit.record(&mut trail, stamp(run, producer, sequence), false);
            }
        }
        assert_eq!(findings(&audit), [20, 0, 0, 0]);
    }

    #[test]
    fn a_redelivery_may_come_late() {
        let (mut audit, mut trail) = (Audit::new(RUN), Trail::new(0));
        audit.record(&mut trail, stamp(RUN, 0, 1), false);
        audit.record(&mut trail, stamp(RUN, 0, 0), true);

        assert_eq!(findings(&audit), [2, 0, 0, 0]);
    }
}
