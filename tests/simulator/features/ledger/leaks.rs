//! Purges and automatic acks, which take messages out of a queue without a client hearing which.

use tracing::debug;

use super::Ledger;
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
        for message in &mut self.messages {
            let stay = &message.stay;
            let is_held = stay.holder.is_some() && !self.is_stopping;
            let is_on_the_way = self.plan.chain(stay.queue).any(|it| it == queue);
            message.is_excused |= is_on_the_way && !is_held && stay.earliest <= self.now;
        }
    }
}
