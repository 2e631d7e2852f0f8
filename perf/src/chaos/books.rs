//! What became of every message, and which promises were broken.

use std::collections::BTreeMap;

use crate::amqp::Delivery;
use crate::load::{Audit, Origin, Stamp, Trail};
use crate::units::grouped;

const RUN: u16 = 1;

pub struct Books {
    /// By producer. Each connection is a new one, since order is promised only within a channel.
    accounts: Vec<Account>,
    deliveries: Audit,
    /// Those not marked `redelivered`, of which a message may have one, and that in its turn.
    first_deliveries: Audit,
    breaches: BTreeMap<String, u64>,
}

/// One subscription's place in both audits.
pub struct Reader {
    queue: usize,
    trails: [Trail; 2],
}

struct Account {
    node: usize,
    queue: usize,
    /// By sequence number: whether the message was accepted, once that is known.
    answers: Vec<Option<bool>>,
    confirmed: u64,
    /// No message from this one on can have reached a majority.
    barred_from: Option<u64>,
}

impl Reader {
    pub fn new(queue: usize) -> Self {
        Self { queue, trails: [Trail::new(0), Trail::new(0)] }
    }
}

impl Books {
    pub fn new() -> Self {
        let (deliveries, first_deliveries) = (Audit::new(RUN), Audit::new(RUN));
        Self { accounts: Vec::new(), deliveries, first_deliveries, breaches: BTreeMap::new() }
    }

    pub fn open_account(&mut self, node: usize, queue: usize) -> Origin {
        let producer = self.accounts.len().try_into().expect("no run has 65,536 connections");
        let (answers, confirmed, barred_from) = Default::default();
        self.accounts.push(Account { node, queue, answers, confirmed, barred_from });
        Origin { run: RUN, producer }
    }

    /// Must come before the messages leave.
    pub fn note_sent(&mut self, origin: Origin, count: u64) {
        self.accounts[usize::from(origin.producer)].answers.extend((0..count).map(|_| None));
    }

    pub fn note_answer(&mut self, origin: Origin, sequence: u64, accepted: bool) {
        let account = &mut self.accounts[usize::from(origin.producer)];
        account.answers[sequence as usize] = Some(accepted);
        account.confirmed += u64::from(accepted);
        if accepted && account.barred_from.is_some_and(|first| sequence >= first) {
            self.breach("confirmed in a minority", 1);
        }
    }

    pub fn note_delivery(&mut self, reader: &mut Reader, delivery: Delivery) {
        let was_sent = |stamp: &Stamp| {
            let account = self.accounts.get(usize::from(stamp.origin.producer));
            let account = account.filter(|it| it.queue == reader.queue && stamp.origin.run == RUN);
            account.is_some_and(|it| stamp.sequence < it.answers.len() as u64)
        };
        let Some(stamp) = delivery.head.and_then(Stamp::decode).filter(was_sent) else {
            return self.breach("invented", 1);
        };
        self.deliveries.record(&mut reader.trails[0], stamp, delivery.redelivered);
        if !delivery.redelivered {
            self.first_deliveries.record(&mut reader.trails[1], stamp, false);
        }
    }

    /// Nothing that the publishers on `nodes` send from now on may be confirmed. Frees all others.
    pub fn bar(&mut self, nodes: &[usize]) {
        for account in &mut self.accounts {
            let next = account.answers.len() as u64;
            account.barred_from = nodes.contains(&account.node).then_some(next);
        }
    }

    pub fn breach(&mut self, what: &str, count: u64) {
        if count > 0 {
            *self.breaches.entry(what.to_owned()).or_default() += count;
        }
    }

    pub fn confirmed(&self, node: usize, queue: usize) -> u64 {
        let accounts = self.accounts.iter().filter(|it| (it.node, it.queue) == (node, queue));
        accounts.map(|it| it.confirmed).sum()
    }

    pub fn arrived(&self) -> u64 {
        self.deliveries.arrived
    }

    /// How many messages were confirmed and have not been delivered.
    pub fn owed(&self, queue: usize) -> u64 {
        let accounts = self.accounts.iter().zip(0..).filter(|(it, _)| it.queue == queue);
        let owed_to = |(account, producer): (&Account, u16)| {
            let confirmed = account.answers.iter().zip(0..).filter(|(it, _)| **it == Some(true));
            let origin = Origin { run: RUN, producer };
            confirmed.filter(|(_, number)| !self.deliveries.has_seen(0, origin, *number)).count()
        };
        accounts.map(owed_to).sum::<usize>() as u64
    }

    pub fn summary(&self) -> String {
        let answers = || self.accounts.iter().flat_map(|account| &account.answers);
        let [confirmed, nacked, open] = [Some(true), Some(false), None]
            .map(|answer| grouped(answers().filter(|it| **it == answer).count() as u64));
        let [once, again] = [self.deliveries.arrived, self.deliveries.duplicated].map(grouped);
        format!(
            "publishes: {confirmed} confirmed, {nacked} nacked, {open} cut off with their \
             connection\ndeliveries: {once} messages, and {again} repeats"
        )
    }

    pub fn breaches(&mut self) -> Vec<String> {
        let Audit { duplicated, out_of_order, .. } = self.first_deliveries;
        self.breach("repeated without the mark `redelivered`", duplicated);
        self.breach("out of order", out_of_order);
        let breaches = std::mem::take(&mut self.breaches);
        breaches.into_iter().map(|(what, count)| format!("{count} {what}")).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Three messages were sent to queue 0, and the last was nacked.
    fn after(deliveries: &[(u64, bool)]) -> Books {
        let (mut books, mut reader) = (Books::new(), Reader::new(0));
        let origin = books.open_account(0, 0);
        books.note_sent(origin, 3);
        (0..3).for_each(|sequence| books.note_answer(origin, sequence, sequence < 2));
        for &(sequence, redelivered) in deliveries {
            let head = Some(Stamp { origin, sequence, due: 0 }.encode());
            let delivery = Delivery { subscription: 0, tag: 1, redelivered, head };
            books.note_delivery(&mut reader, delivery);
        }
        books
    }

    #[test]
    fn only_confirmed_messages_are_owed() {
        assert_eq!(after(&[(1, false)]).owed(0), 1);
        assert_eq!(after(&[(0, true), (1, false)]).owed(0), 0);
    }

    #[test]
    fn each_broken_promise_is_named() {
        assert!(after(&[(1, false), (0, true), (1, true)]).breaches().is_empty());
        assert_eq!(after(&[(3, false)]).breaches(), ["1 invented"]);
        assert_eq!(after(&[(1, false), (0, false)]).breaches(), ["1 out of order"]);
        assert!(after(&[(0, false), (0, false)]).breaches()[0].starts_with("1 repeated"));
    }

    #[test]
    fn a_minority_may_confirm_only_what_was_sent_before_the_cut() {
        let mut books = Books::new();
        let origin = books.open_account(2, 0);
        books.note_sent(origin, 1);
        books.bar(&[2]);
        books.note_sent(origin, 1);
        (0..2).for_each(|sequence| books.note_answer(origin, sequence, true));

        assert_eq!(books.breaches(), ["1 confirmed in a minority"]);
    }
}
