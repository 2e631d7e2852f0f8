//! Holds everything that the queues contain against what they owe.

use std::collections::BTreeSet;

use super::queue::{Copy, Place, Presence, Queue};
use super::{CopyId, MessageId, Model, Order};
use crate::plan::QueueId;

/// Each queue's messages in order, or `None` if there is no such queue.
pub type Stock = Vec<Option<Vec<Found>>>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Found {
    pub id: MessageId,
    pub redelivered: bool,
}

impl Model {
    /// Checks what a restart has left, and takes that as the truth from here on.
    pub fn restarted(&mut self, stock: &Stock) {
        let plan = self.plan.clone();
        for (queue, _) in self.queues.iter_mut().zip(&plan.queues).filter(|(_, of)| !of.durable) {
            queue.presence = Presence::Absent;
        }
        self.audit(stock, |copy| copy.persistent);

        for (index, found) in stock.iter().enumerate() {
            let old = std::mem::take(&mut self.queues[index]);
            let Some(found) = found else { continue };
            let channel = self.tick();
            let survivors = found.iter().map(|Found { id, .. }| {
                let (now, was_delivered) = (self.tick(), old.copies[id].was_delivered);
                let copy = Copy::new(true, channel, now);
                (*id, Copy { confirmed_at: Some(now), is_owed: true, was_delivered, ..copy })
            });
            let mut queue = Queue::default();
            (queue.presence, queue.is_bound) = (Presence::Present, old.is_bound);
            queue.copies = survivors.collect();
            self.queues[index] = queue;
        }
        self.is_stopping = false;
    }

    /// Checks what a running broker has given up, transient messages too. It is all settled now.
    pub fn drained(&mut self, stock: &Stock) {
        self.audit(stock, |_| true);
        self.queues.iter_mut().for_each(|queue| queue.copies.clear());
    }

    fn audit(&mut self, stock: &Stock, survives: impl Fn(&Copy) -> bool) {
        let mut present = BTreeSet::new();
        for (queue, found) in self.plan.queue_ids().zip(stock) {
            self.end_doubts(queue, found.is_some());
            let (mut order, now) = (Order::default(), self.tick());
            for found in found.iter().flatten() {
                let id = (queue, found.id);
                assert!(present.insert(id), "{id:?} is there twice");
                self.witness(id, found.redelivered, now);
                assert!(survives(self.copy(id)), "{id:?} is transient, and has come back");
                order.admit(id, self.copy(id));
            }
        }
        // Only its transaction can have taken a copy that it settled, and then that owes the rest.
        for (_, copy) in self.missing(&present, &survives) {
            if let Place::Committing(transaction) = copy.place {
                self.decide(transaction, true);
            }
        }
        let lost = self.missing(&present, &survives);
        assert!(lost.is_empty(), "{} messages are lost, the first {:?}", lost.len(), lost[0]);
        self.transactions.clear();
    }

    /// Allows for whatever was going on when the clients last heard.
    fn end_doubts(&mut self, id: QueueId, exists: bool) {
        let (now, queue) = (self.tick(), &mut self.queues[id.0]);
        match queue.presence {
            Presence::Present => assert!(exists, "{id:?} is lost"),
            Presence::Absent => assert!(!exists, "{id:?} has come back"),
            Presence::Coming | Presence::Leaving(_) => {}
        }
        if !exists || queue.purge.is_some() || queue.no_ack_readers > 0 {
            queue.excuse(!exists || self.is_stopping, now);
        }
    }

    fn missing(
        &self,
        present: &BTreeSet<CopyId>,
        survives: impl Fn(&Copy) -> bool,
    ) -> Vec<(CopyId, Copy)> {
        let copies = (self.plan.queue_ids().zip(&self.queues))
            .flat_map(|(id, queue)| queue.copies.iter().map(move |(of, copy)| ((id, *of), copy)));
        copies
            .filter(|(_, copy)| copy.is_owed && copy.excused_at.or(copy.gone_at).is_none())
            .filter(|(id, copy)| survives(copy) && !present.contains(id))
            .map(|(id, copy)| (id, copy.clone()))
            .collect()
    }
}
