//! The messages that a link has taken from its source and not yet seen safe in its target.
//!
//! One that the target turns away, or loses with its connection, is sent again from here. Giving it
//! back would count as a failed delivery, and a quorum queue drops a message after twenty of those.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::base::{Numbered, Time};
use crate::message::Message;

#[derive(Debug, Default)]
pub struct Window {
    /// By the order in which they came, each with its delivery tag.
    held: Numbered<(u64, Message)>,
    taken: u64,
    weight: usize,
    /// Those up to this number have been sent at least once.
    sent: u64,
    to_resend: BTreeSet<u64>,
    /// By the number that the target will confirm.
    unconfirmed: Numbered<u64>,
    published: u64,
    /// After trouble, how many may be unconfirmed. It starts at one, so that a message that can
    /// never pass ends up alone, and does not have those before it sent over and over.
    allowance: Option<usize>,
    pause: Duration,
    paused_until: Time,
    /// Tags for the source, each with whether it covers those before it.
    acks: Vec<(u64, bool)>,
    pub forwarded: u64,
}

/// Past this the source is not read, whatever its prefetch.
const WEIGHT_MAX: usize = 16 << 20;
const PAUSE_MIN: Duration = Duration::from_millis(10);
const PAUSE_MAX: Duration = Duration::from_secs(1);

impl Window {
    pub fn len(&self) -> usize {
        self.held.len()
    }

    pub fn first(&self) -> Option<&Message> {
        self.held.first().map(|(_, (_, message))| message)
    }

    pub fn is_full(&self) -> bool {
        self.weight >= WEIGHT_MAX
    }

    /// Whether the target's last word was a nack.
    pub fn is_rebuffed(&self) -> bool {
        !self.pause.is_zero()
    }

    /// Whether it has something to send after trouble, and has had no answer to it yet.
    pub fn is_probing(&self) -> bool {
        self.allowance == Some(1) && !self.held.is_empty() && !self.is_rebuffed()
    }

    pub fn take(&mut self, tag: u64, message: Message) {
        (self.taken, self.weight) = (self.taken + 1, self.weight + message.weight());
        self.held.push(self.taken, (tag, message));
    }

    /// Acks a delivery that is not to be forwarded.
    pub fn pass_over(&mut self, tag: u64) {
        self.ack(tag, self.held.is_empty());
    }

    /// Offers the next message that may be sent now, and says whether there was one.
    pub fn send(&mut self, now: Time, wants_confirm: bool, publish: impl FnOnce(&Message)) -> bool {
        if now < self.paused_until || self.allowance.is_some_and(|it| self.unconfirmed.len() >= it)
        {
            return false;
        }
        let next = self.to_resend.pop_first().unwrap_or(self.sent + 1);
        let Some((number, (_, message))) = self.held.first_from(next) else { return false };
        publish(message);
        self.sent = self.sent.max(number);
        if wants_confirm {
            self.published += 1;
            self.unconfirmed.push(self.published, number);
        } else {
            self.settle(number);
        }
        true
    }

    pub fn confirm(&mut self, last: u64, multiple: bool, rejected: bool, now: Time) {
        let is_covered = |first| multiple && (first <= last || last == 0);
        while self.unconfirmed.first().is_some_and(|(first, _)| is_covered(first)) {
            let (_, number) = self.unconfirmed.pop_first().expect("there is a first");
            self.judge(number, rejected, now);
        }
        if let Some(number) = self.unconfirmed.remove(last) {
            self.judge(number, rejected, now);
        }
    }

    /// When a pause ends.
    pub fn due(&self, now: Time) -> Time {
        if self.paused_until > now { self.paused_until } else { Time::NEVER }
    }

    pub fn acks(&mut self) -> impl Iterator<Item = (u64, bool)> {
        self.acks.drain(..)
    }

    /// The source has taken everything back. Confirms that are yet to come will find nothing.
    pub fn lose_source(&mut self) {
        (self.held, self.weight, self.to_resend, self.acks) = Default::default();
    }

    pub fn lose_target(&mut self) {
        while let Some((_, number)) = self.unconfirmed.pop_first() {
            self.send_again(number);
        }
        self.published = 0;
    }

    fn judge(&mut self, number: u64, rejected: bool, now: Time) {
        if !rejected {
            (self.pause, self.allowance) = (Duration::ZERO, self.allowance.map(|it| it + 1));
            return self.settle(number);
        }
        self.send_again(number);
        if self.paused_until <= now {
            self.pause = (2 * self.pause).clamp(PAUSE_MIN, PAUSE_MAX);
            self.paused_until = now + self.pause;
        }
    }

    fn send_again(&mut self, number: u64) {
        self.to_resend.extend(self.held.get(number).map(|_| number));
        self.allowance = Some(1);
    }

    fn settle(&mut self, number: u64) {
        let is_first = self.held.first().is_some_and(|(first, _)| first == number);
        if let Some((tag, message)) = self.held.remove(number) {
            (self.weight, self.forwarded) = (self.weight - message.weight(), self.forwarded + 1);
            self.ack(tag, is_first);
        }
    }

    fn ack(&mut self, tag: u64, is_first: bool) {
        match self.acks.last_mut() {
            Some((last, true)) if is_first => *last = tag,
            _ => self.acks.push((tag, is_first)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::message::Traits;

    /// A source and a target that do at random all that brokers and networks may.
    #[test]
    fn the_source_is_acked_for_just_what_the_target_has_confirmed() {
        for seed in 0..200 {
            let (mut random, mut window) = (fastrand::Rng::with_seed(seed), Window::default());
            let (mut unacked, mut safe) = (BTreeSet::new(), BTreeSet::new());
            let (mut last_tag, mut published, mut in_flight) = (0u64, 0, Vec::new());
            for step in 0..1500 {
                let (now, is_stormy) = (Time(step * 100_000), step < 500);
                match random.u8(0..if is_stormy { 40 } else { 30 }) {
                    0..10 if is_stormy => {
                        last_tag += 1;
                        unacked.insert(last_tag);
                        let body = last_tag.to_be_bytes().into();
                        window.take(last_tag, Message::joined(body, 0, 0, Traits::default()));
                    }
                    0..20 => {
                        window.send(now, true, |message| {
                            published += 1;
                            let tag = u64::from_be_bytes(message.body().try_into().unwrap());
                            in_flight.push((published, tag));
                        });
                    }
                    kind @ 20..36 if !in_flight.is_empty() => {
                        let (at, multiple) = (random.usize(..in_flight.len()), random.bool());
                        window.confirm(in_flight[at].0, multiple, kind >= 30, now);
                        let judged = in_flight.drain(if multiple { 0 } else { at }..=at);
                        safe.extend(judged.map(|(_, tag)| tag).filter(|_| kind < 30));
                    }
                    36 => {
                        window.lose_target();
                        (published, in_flight) = (0, Vec::new());
                    }
                    37 => {
                        window.lose_source();
                        unacked.clear();
                    }
                    _ => {}
                }
                for (tag, multiple) in window.acks() {
                    assert!(unacked.contains(&tag), "seed {seed}: an unknown tag");
                    let mut acked =
                        unacked.extract_if(if multiple { 0 } else { tag }..=tag, |_| true);
                    assert!(acked.all(|tag| safe.contains(&tag)), "seed {seed}: a loss");
                }
            }
            assert_eq!((unacked.len(), window.len(), window.weight), (0, 0, 0), "seed {seed}");
        }
    }
}
