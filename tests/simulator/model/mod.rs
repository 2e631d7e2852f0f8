//! What the clients know, and so what the broker owes them.
//!
//! The model follows each copy of a message, one in each queue that it may have reached. A copy
//! must be there if it is owed and has no excuse, must not be if it is gone, and otherwise may be.
//! An audit settles every doubt, so nothing uncertain outlives a restart.

mod audit;
mod order;
mod queue;
mod transaction;

use std::rc::Rc;

use tracing::debug;

use crate::dice::Dice;
use crate::plan::{Plan, QueueId};
use crate::world::Witness;
use queue::{Copy, Place, Queue};
use transaction::Transaction;

pub use audit::{Found, Stock};
pub use order::Order;
pub use queue::Presence;
pub use transaction::TransactionId;

#[derive(Clone)]
pub struct Model {
    pub plan: Rc<Plan>,
    queues: Vec<Queue>,
    transactions: Vec<Transaction>,
    messages: u32,
    clock: Tick,
    /// The broker is closing channels, and their clients may not have heard yet.
    is_stopping: bool,
}

/// Orders what the clients do and hear.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tick(u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct MessageId(pub u32);

pub type CopyId = (QueueId, MessageId);

#[derive(Clone, Copy, Debug)]
pub enum Route {
    Queue(QueueId),
    FanOut,
}

#[derive(Clone, Copy, Debug)]
pub struct Publication {
    pub id: MessageId,
    pub route: Route,
    pub size: usize,
    pub persistent: bool,
}

/// A consumer, or one `basic.get`.
#[derive(Clone, Copy, Debug)]
pub struct Reading {
    pub queue: QueueId,
    pub no_ack: bool,
    since: Tick,
}

impl Route {
    pub const FAN_OUT_EXCHANGE: &str = "amq.fanout";
}

impl Witness for Model {
    fn stop(&mut self) {
        self.is_stopping = true;
    }

    fn is_stopping(&self) -> bool {
        self.is_stopping
    }
}

impl Model {
    pub fn new(plan: Rc<Plan>) -> Self {
        let queues = vec![Queue::default(); plan.queues.len()];
        let (transactions, clock) = Default::default();
        Self { plan, queues, transactions, messages: 0, clock, is_stopping: false }
    }

    pub fn tick(&mut self) -> Tick {
        self.clock.0 += 1;
        self.clock
    }

    pub fn messages(&self) -> u32 {
        self.messages
    }

    /// Makes up a message that is being sent. `channel` is any tick that names its channel.
    pub fn compose(&mut self, route: Route, channel: Tick, dice: &mut Dice) -> Publication {
        self.messages += 1;
        let (size, persistent) = (self.plan.body_size(dice), self.plan.is_persistent(dice));
        let message = Publication { id: MessageId(self.messages), route, size, persistent };
        debug!(?message, "publish");
        let now = self.tick();
        for (queue, id) in self.copies_of(&message) {
            let is_routed = match route {
                Route::Queue(_) => self.queues[queue.0].is_declared(),
                Route::FanOut => self.queues[queue.0].is_bound,
            };
            let excused_at = (!is_routed).then_some(now);
            let copy = Copy { excused_at, ..Copy::new(persistent, channel, now) };
            self.queues[queue.0].copies.insert(id, copy);
        }
        message
    }

    pub fn confirmed(&mut self, message: &Publication) {
        debug!(?message.id, "confirmed");
        let now = self.tick();
        for id in self.copies_of(message) {
            let copy = self.copy(id);
            (copy.is_owed, copy.confirmed_at) = (true, Some(now));
        }
    }

    pub fn begin_reading(&mut self, queue: QueueId, no_ack: bool) -> Reading {
        self.queues[queue.0].add_reader(no_ack);
        Reading { queue, no_ack, since: self.tick() }
    }

    /// Every delivery to it has been heard. A client that vanishes never gets this far.
    pub fn end_reading(&mut self, reading: Reading) {
        self.queues[reading.queue.0].remove_reader(reading.no_ack);
    }

    /// Its channel has closed, and dropped what was on the way. Without acks, that is lost.
    pub fn cut_off_reading(&mut self, reading: Reading) {
        if reading.no_ack {
            let now = self.tick();
            self.queues[reading.queue.0].excuse(self.is_stopping, now);
        }
        self.end_reading(reading);
    }

    /// `order` has seen the channel's earlier deliveries from this queue.
    pub fn delivered(&mut self, to: Reading, found: Found, order: &mut Order) {
        let id = (to.queue, found.id);
        if self.is_stopping {
            return self.glimpsed(id);
        }
        debug!(?id, found.redelivered, "delivered");
        self.witness(id, found.redelivered, to.since);
        let copy = self.copy(id);
        let is_free = matches!(copy.place, Place::Queued | Place::Returned);
        assert!(is_free, "{id:?} is delivered while another has it: {copy:?}");
        if !found.redelivered {
            order.admit(id, copy);
        }
        copy.excused_at.take_if(|excused_at| *excused_at < to.since);
        (copy.place, copy.was_delivered) = (Place::Held, true);
    }

    /// A delivery on a channel that is closing. It may be long out of date.
    pub fn glimpsed(&mut self, id: CopyId) {
        debug!(?id, "glimpsed");
        self.copy(id).was_delivered = true;
    }

    /// An ack or a reject has been sent.
    pub fn settled(&mut self, id: CopyId) {
        debug!(?id, "settled");
        let now = self.tick();
        let copy = self.copy(id);
        (copy.place, copy.excused_at) = (Place::Settled, Some(now));
    }

    /// A `close-ok` or a `commit-ok` vouches for the settling.
    pub fn settled_for_good(&mut self, id: CopyId) {
        debug!(?id, "settled for good");
        let copy = self.copy(id);
        (copy.place, copy.gone_at) = (Place::Settled, Some(Tick::default()));
    }

    /// The client has let go of it, and it may go back to its queue at any time.
    pub fn returned(&mut self, id: CopyId) {
        debug!(?id, "returned");
        self.copy(id).place = Place::Returned;
    }

    /// Checks what must hold of any copy that the broker shows to a request made at `asked_at`.
    fn witness(&mut self, id: CopyId, redelivered: bool, asked_at: Tick) {
        self.infer_outcomes(id);
        let copy = self.copy(id);
        assert!(copy.gone_at.is_none_or(|gone| gone > asked_at), "{id:?} is back: {copy:?}");
        assert!(redelivered || !copy.was_delivered, "{id:?} lacks `redelivered`: {copy:?}");
    }

    fn copies_of(&self, message: &Publication) -> Vec<CopyId> {
        let takes = |queue: &QueueId| match message.route {
            Route::Queue(only) => *queue == only,
            Route::FanOut => self.plan.queue(*queue).fans_out,
        };
        self.plan.queue_ids().filter(takes).map(|queue| (queue, message.id)).collect()
    }

    fn copy(&mut self, id @ (queue, message): CopyId) -> &mut Copy {
        let copy = self.queues[queue.0].copies.get_mut(&message);
        copy.unwrap_or_else(|| panic!("{id:?} was never sent there, or an audit found it gone"))
    }
}
