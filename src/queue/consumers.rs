//! A queue's consumers, and whose turn it is.

use std::collections::VecDeque;

use super::outlets::{OutletKey, Outlets};
use crate::base::{ChannelId, IndexMap, QueueId};
use crate::mail::{ConsumerId, Subscription, Terms};

#[derive(Debug, Default)]
pub struct Consumers {
    all: IndexMap<ConsumerId, Consumer>,
    /// Those who may have credit. One who turns out to have none, or to be gone, is dropped.
    rota: VecDeque<ConsumerId>,
    exclusive: bool,
}

#[derive(Debug)]
pub struct Consumer {
    pub id: ConsumerId,
    pub channel: ChannelId,
    pub outlet: OutletKey,
    pub no_ack: bool,
    pub terms: Terms,
    pub unacked: u32,
    place: Place,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Place {
    Rota,
    /// In line for its connection's delivery credit.
    Outlet,
    /// Until an ack or new terms come.
    Resting,
}

/// A channel remembers each unacked delivery, so even "no limit" has one.
const UNACKED_MAX: u32 = 1 << 20;

impl Consumers {
    pub fn len(&self) -> usize {
        self.all.len()
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    /// Fails if the newcomer or an incumbent wants the queue to itself.
    pub fn add(&mut self, subscription: Subscription, outlets: &mut Outlets) -> bool {
        let Subscription { id, channel, no_ack, exclusive, terms, .. } = subscription;
        if !self.is_empty() && (exclusive || self.exclusive) {
            return false;
        }
        self.exclusive = exclusive;
        let outlet = outlets.key(channel.connection);
        self.all.insert(
            id,
            Consumer { id, channel, outlet, no_ack, terms, unacked: 0, place: Place::Rota },
        );
        self.rota.push_back(id);
        true
    }

    pub fn remove(&mut self, id: ConsumerId) -> bool {
        let removed = self.all.swap_remove(&id).is_some();
        if self.rota.len() > 2 * self.all.len() {
            self.rota.retain(|id| self.all.contains_key(id));
        }
        removed
    }

    pub fn drain(&mut self) -> impl Iterator<Item = Consumer> + use<> {
        std::mem::take(self).all.into_values()
    }

    /// Changes a consumer in a way that may give it credit.
    #[inline]
    pub fn refresh(&mut self, id: ConsumerId, change: impl FnOnce(&mut Consumer)) {
        let Some(consumer) = self.all.get_mut(&id) else { return };
        change(consumer);
        if consumer.place == Place::Resting {
            consumer.place = Place::Rota;
            self.rota.push_back(id);
        }
    }

    pub fn leave_outlet(&mut self, id: ConsumerId) {
        self.refresh(id, |consumer| consumer.place = Place::Resting);
    }

    /// The consumer whose turn it is, among those with credit.
    #[inline]
    pub fn next(&mut self, queue: QueueId, outlets: &mut Outlets) -> Option<&mut Consumer> {
        loop {
            let id = *self.rota.front()?;
            if let Some((index, _, consumer)) = self.all.get_full_mut(&id) {
                let outlet = &mut outlets[consumer.outlet];
                if !consumer.has_credit() {
                    consumer.place = Place::Resting;
                } else if !outlet.has_room() {
                    consumer.place = Place::Outlet;
                    outlet.waiting.push_back((queue, id));
                } else {
                    return Some(&mut self.all[index]);
                }
            }
            self.rota.pop_front();
        }
    }

    /// Sends the consumer that `next` gave to the back of the line.
    #[inline]
    pub fn end_turn(&mut self) {
        if self.rota.len() > 1 {
            self.rota.rotate_left(1);
        }
    }
}

impl Consumer {
    #[inline]
    fn has_credit(&self) -> bool {
        let Terms { prefetch, shared, paused } = &self.terms;
        let limit = if *prefetch == 0 { UNACKED_MAX } else { u32::from(*prefetch) };
        let within_limits = || self.unacked < limit && shared.as_ref().is_none_or(|s| s.has_room());
        !paused && (self.no_ack || within_limits())
    }
}
