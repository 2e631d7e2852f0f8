//! A queue's copies, and what declaring, purging and deleting it mean for them.
//!
//! One client makes all these changes, one at a time, while the others carry on.

use std::collections::BTreeMap;

use tracing::debug;

use super::{MessageId, Model, Tick, TransactionId};
use crate::plan::QueueId;

#[derive(Clone, Default)]
pub struct Queue {
    pub presence: Presence,
    pub is_bound: bool,
    pub copies: BTreeMap<MessageId, Copy>,
    pub purge: Option<Purge>,
    /// Those that may have deliveries on the way, and those of them that will not ack.
    readers: usize,
    pub no_ack_readers: usize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Presence {
    #[default]
    Absent,
    Coming,
    Present,
    /// With when the delete was sent.
    Leaving(Tick),
}

#[derive(Clone, Copy)]
pub struct Purge {
    sent_at: Tick,
    /// A reader may have had any copy out of the purge's reach.
    is_contested: bool,
}

#[derive(Clone, Debug)]
pub struct Copy {
    pub persistent: bool,
    pub channel: Tick,
    pub sent_at: Tick,
    pub sent_in: Option<TransactionId>,
    pub confirmed_at: Option<Tick>,
    pub place: Place,
    pub was_delivered: bool,
    pub is_owed: bool,
    /// When something last happened that may have taken it.
    pub excused_at: Option<Tick>,
    /// No request made after this may be shown it.
    pub gone_at: Option<Tick>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Place {
    /// No client has had it since the broker started.
    Queued,
    Held,
    Returned,
    Settled,
    /// Settled in a transaction whose outcome is not known.
    Committing(TransactionId),
}

impl Copy {
    pub fn new(persistent: bool, channel: Tick, sent_at: Tick) -> Self {
        Self {
            persistent,
            channel,
            sent_at,
            sent_in: None,
            confirmed_at: None,
            place: Place::Queued,
            was_delivered: false,
            is_owed: false,
            excused_at: None,
            gone_at: None,
        }
    }

    fn was_confirmed_before(&self, tick: Tick) -> bool {
        self.confirmed_at.is_some_and(|confirmed_at| confirmed_at < tick)
    }
}

impl Queue {
    /// Until a delete is answered, a crash may undo it, and so the queue must lose nothing.
    pub fn is_declared(&self) -> bool {
        matches!(self.presence, Presence::Present | Presence::Leaving(_))
    }

    pub fn add_reader(&mut self, no_ack: bool) {
        self.readers += 1;
        self.no_ack_readers += usize::from(no_ack);
        self.purge.iter_mut().for_each(|purge| purge.is_contested = true);
    }

    pub fn remove_reader(&mut self, no_ack: bool) {
        self.readers -= 1;
        self.no_ack_readers -= usize::from(no_ack);
    }

    pub fn excuse(&mut self, held_too: bool, now: Tick) {
        let copies = self.copies.values_mut().filter(|copy| held_too || copy.place != Place::Held);
        copies.for_each(|copy| copy.excused_at = Some(now));
    }

    fn forbid(&mut self, is_gone: impl Fn(&Copy) -> bool, now: Tick) {
        for copy in self.copies.values_mut().filter(|copy| is_gone(copy)) {
            copy.gone_at.get_or_insert(now);
        }
    }
}

impl Model {
    pub fn presence(&self, queue: QueueId) -> Presence {
        self.queues[queue.0].presence
    }

    pub fn lacks_binding(&self, queue: QueueId) -> bool {
        self.plan.queue(queue).fans_out && !self.queues[queue.0].is_bound
    }

    pub fn declaring(&mut self, queue: QueueId) {
        self.queues[queue.0].presence = Presence::Coming;
    }

    pub fn declared(&mut self, queue: QueueId) {
        debug!(?queue, "declared");
        self.queues[queue.0].presence = Presence::Present;
    }

    pub fn bound(&mut self, queue: QueueId) {
        self.queues[queue.0].is_bound = true;
    }

    pub fn purging(&mut self, queue: QueueId) {
        debug!(?queue, "purge");
        let (sent_at, queue) = (self.tick(), &mut self.queues[queue.0]);
        queue.purge = Some(Purge { sent_at, is_contested: queue.readers > 0 });
    }

    pub fn purged(&mut self, queue: QueueId) {
        debug!(?queue, "purged");
        let (now, queue) = (self.tick(), &mut self.queues[queue.0]);
        let Purge { sent_at, is_contested } = queue.purge.take().expect("a purge was sent");
        queue.excuse(self.is_stopping, now);
        if !is_contested {
            let was_ready = |copy: &Copy| copy.place == Place::Queued;
            queue.forbid(|copy| was_ready(copy) && copy.was_confirmed_before(sent_at), now);
        }
    }

    pub fn deleting(&mut self, queue: QueueId) {
        debug!(?queue, "delete");
        self.queues[queue.0].presence = Presence::Leaving(self.tick());
    }

    pub fn deleted(&mut self, queue: QueueId) {
        debug!(?queue, "deleted");
        let (now, queue) = (self.tick(), &mut self.queues[queue.0]);
        let Presence::Leaving(sent_at) = queue.presence else { panic!("no delete was sent") };
        (queue.presence, queue.is_bound) = (Presence::Absent, false);
        queue.excuse(true, now);
        // Any other copy may still be on its way, and reach the next queue of this name.
        queue.forbid(|copy| copy.was_delivered || copy.was_confirmed_before(sent_at), now);
    }
}
