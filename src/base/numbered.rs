//! A map for keys that arrive in ascending order and mostly leave in that order too.

use std::collections::VecDeque;

/// Work at either end is constant time, and in the middle a binary search.
#[derive(Debug)]
pub struct Numbered<T> {
    /// The first slot is never vacant, and at most about half of them are.
    slots: VecDeque<(u64, Option<T>)>,
    len: usize,
}

/// Slots that are not worth giving back to the allocator.
const SLACK: usize = 16;

impl<T> Default for Numbered<T> {
    fn default() -> Self {
        Self { slots: VecDeque::new(), len: 0 }
    }
}

impl<T> Numbered<T> {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    #[inline]
    pub fn push(&mut self, number: u64, value: T) {
        assert!(self.slots.back().is_none_or(|(last, _)| *last < number), "numbers must ascend");
        self.slots.push_back((number, Some(value)));
        self.len += 1;
    }

    pub fn first(&self) -> Option<(u64, &T)> {
        let (number, value) = self.slots.front()?;
        Some((*number, value.as_ref()?))
    }

    #[inline]
    pub fn pop_first(&mut self) -> Option<(u64, T)> {
        let (number, value) = self.slots.pop_front()?;
        self.len -= 1;
        while self.slots.front().is_some_and(|(_, value)| value.is_none()) {
            self.slots.pop_front();
        }
        Some((number, value?))
    }

    #[inline]
    pub fn get(&self, number: u64) -> Option<&T> {
        let (found, value) = self.slots.get(self.position(number))?;
        value.as_ref().filter(|_| *found == number)
    }

    #[inline]
    pub fn remove(&mut self, number: u64) -> Option<T> {
        if self.slots.front()?.0 == number {
            return self.pop_first().map(|(_, value)| value);
        }
        let position = self.position(number);
        let (_, slot) = self.slots.get_mut(position).filter(|(found, _)| *found == number)?;
        let value = slot.take()?;
        self.len -= 1;
        if self.slots.len() > 2 * self.len + SLACK {
            self.slots.retain(|(_, value)| value.is_some());
        }
        Some(value)
    }

    /// The first entry from `number` on.
    #[inline]
    pub fn first_from(&self, number: u64) -> Option<(u64, &T)> {
        match self.slots.get(self.position(number))? {
            (found, Some(value)) => Some((*found, value)),
            _ => self.range(number).next(),
        }
    }

    /// The entries from `number` on.
    pub fn range(&self, number: u64) -> impl DoubleEndedIterator<Item = (u64, &T)> {
        let slots = self.slots.range(self.position(number)..);
        slots.filter_map(|(number, value)| Some((*number, value.as_ref()?)))
    }

    pub fn range_mut(&mut self, number: u64) -> impl Iterator<Item = (u64, &mut T)> {
        let slots = self.slots.range_mut(self.position(number)..);
        slots.filter_map(|(number, value)| Some((*number, value.as_mut()?)))
    }

    /// Gives back the room that a burst left behind.
    pub fn shrink(&mut self) {
        if self.slots.capacity() > 4 * self.slots.len() + SLACK {
            self.slots.shrink_to(2 * self.slots.len());
        }
    }

    /// The first slot whose number is at least `number`.
    #[inline]
    fn position(&self, number: u64) -> usize {
        let (Some((first, _)), Some((last, _))) = (self.slots.front(), self.slots.back()) else {
            return 0;
        };
        if number <= *first {
            return 0;
        }
        if number > *last {
            return self.slots.len();
        }
        // Recent numbers are usually consecutive.
        let guess = (self.slots.len() - 1).saturating_sub((last - number) as usize);
        if self.slots[guess].0 == number {
            return guess;
        }
        self.slots.partition_point(|(found, _)| *found < number)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn behaves_as_an_ordered_map() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut numbered, mut model) = (Numbered::default(), BTreeMap::new());
        let mut next = 0;
        for _ in 0..20_000 {
            let probe = next - random.u64(0..=next.min(200));
            match random.u8(0..10) {
                0..4 => {
                    next += random.u64(1..3);
                    numbered.push(next, next);
                    model.insert(next, next);
                }
                4 => assert_eq!(numbered.pop_first(), model.pop_first()),
                _ => assert_eq!(numbered.remove(probe), model.remove(&probe)),
            }
            assert_eq!(numbered.len(), model.len());
            assert_eq!(numbered.get(probe), model.get(&probe));
            let expected = model.range(probe..).next().map(|(number, value)| (*number, value));
            assert_eq!(numbered.first_from(probe), expected);
        }
    }

    #[test]
    fn one_old_entry_pins_no_slots() {
        let mut numbered = Numbered::default();
        numbered.push(0, ());
        for number in 1..10_000 {
            numbered.push(number, ());
            numbered.remove(number);
        }
        assert!(numbered.slots.len() <= 2 + SLACK);
    }
}
