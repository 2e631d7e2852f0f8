//! Delivery credit: how much each connection has been sent and has not yet written to its socket.

use std::collections::VecDeque;

use crate::base::{ConnectionId, HashMap, QueueId};
use crate::mail::ConsumerId;

/// What the queues of one shard may have on their way to one connection.
pub const DELIVERY_WINDOW: usize = 512 << 10;

#[derive(Debug, Default)]
pub struct Outlets(HashMap<ConnectionId, Outlet>);

#[derive(Debug, Default)]
pub struct Outlet {
    pub unwritten: usize,
    /// Served in turn as credit returns, so that one deep queue cannot starve the others.
    pub waiting: VecDeque<(QueueId, ConsumerId)>,
}

impl Outlets {
    #[inline]
    pub fn of(&mut self, connection: ConnectionId) -> &mut Outlet {
        self.0.entry(connection).or_default()
    }

    pub fn remove(&mut self, connection: ConnectionId) {
        self.0.remove(&connection);
    }
}

impl Outlet {
    #[inline]
    pub fn has_room(&self) -> bool {
        self.unwritten < DELIVERY_WINDOW
    }

    /// The consumer whose turn it is, if there is room for it.
    pub fn next_waiting(&mut self) -> Option<(QueueId, ConsumerId)> {
        if self.has_room() { self.waiting.pop_front() } else { None }
    }
}
