//! Purges, deletes and automatic acks, which take messages out of a queue without a client hearing
//! which.

use tracing::debug;

use super::{Ledger, Message};
use crate::plan::QueueId;

impl Ledger {
    pub fn begin_leak(&mut self, queue: QueueId) {
        debug!(now = self.now.0, ?queue, "a leak begins");
        self.tally.add("purges and consumers with automatic acks", 1);
        self.leaks.push(queue);
    }

    /// Excuses whatever may have been ready in the queue by now.
    pub fn end_leak(&mut self, queue: QueueId) {
        debug!(now = self.now.0, ?queue, "a leak ends");
        self.leaks.remove(self.leaks.iter().position(|it| *it == queue).expect("it has begun"));
        self.excuse(queue, |_| false);
    }

    /// The queue has been deleted and declared again. The dead letters that it had made are owed.
    pub fn replaced(&mut self, queue: QueueId) {
        debug!(now = self.now.0, ?queue, "replaced");
        let is_letter = |message: &Message| message.stay.queue == queue && message.is_dead();
        let letters = self.messages.iter().filter(|it| is_letter(it) && self.is_owed(it)).count();
        self.tally.add("queues deleted", 1);
        self.tally.add("dead letters owed by a deleted queue", letters as u64);
        self.excuse(queue, is_letter);
    }

    fn excuse(&mut self, queue: QueueId, is_spared: impl Fn(&Message) -> bool) {
        for message in self.messages.iter_mut().filter(|message| !is_spared(message)) {
            let stay = &message.stay;
            let is_held = stay.holder.is_some() && !self.is_stopping;
            let is_on_the_way = self.plan.chain(stay.queue).any(|it| it == queue);
            message.is_excused |= is_on_the_way && !is_held && stay.earliest <= self.now;
        }
    }
}
