//! Delivery credit: how much each connection has been sent and has not yet written to its socket.

use std::collections::VecDeque;
use std::ops::{Index, IndexMut};

use slab::Slab;

use crate::base::{ConnectionId, HashMap, QueueId};
use crate::mail::ConsumerId;

/// What the queues of one shard may have on their way to one connection.
pub const DELIVERY_WINDOW: usize = 1 << 20;

#[derive(Debug, Default)]
pub struct Outlets {
    all: Slab<Outlet>,
    keys: HashMap<ConnectionId, OutletKey>,
}

/// Good until the connection is gone, which its consumers are first.
#[derive(Clone, Copy, Debug)]
pub struct OutletKey(usize);

#[derive(Debug, Default)]
pub struct Outlet {
    pub unwritten: usize,
    /// Served in turn as credit returns, so that one deep queue cannot starve the others.
    pub waiting: VecDeque<(QueueId, ConsumerId)>,
}

impl Outlets {
    pub fn key(&mut self, connection: ConnectionId) -> OutletKey {
        *self
            .keys
            .entry(connection)
            .or_insert_with(|| OutletKey(self.all.insert(Outlet::default())))
    }

    pub fn remove(&mut self, connection: ConnectionId) {
        if let Some(key) = self.keys.remove(&connection) {
            self.all.remove(key.0);
        }
    }
}

impl Index<OutletKey> for Outlets {
    type Output = Outlet;

    #[inline]
    fn index(&self, key: OutletKey) -> &Outlet {
        &self.all[key.0]
    }
}

impl IndexMut<OutletKey> for Outlets {
    #[inline]
    fn index_mut(&mut self, key: OutletKey) -> &mut Outlet {
        &mut self.all[key.0]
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
