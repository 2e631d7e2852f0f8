//! A queue's consumers, and whose turn it is.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::ops::{Index, IndexMut};

use super::outlets::{OutletKey, Outlets};
use super::stream::Reader;
use crate::base::{ChannelId, IndexMap, QueueId};
use crate::mail::{ConsumerId, Subscription, Terms};

#[derive(Debug, Default)]
pub struct Consumers {
    all: IndexMap<ConsumerId, Consumer>,
    /// Those who may have credit, highest priority first. One who turns out to have none, or to be
    /// gone, is dropped from it.
    rota: VecDeque<(i64, ConsumerId)>,
    exclusive: bool,
    joined: u64,
    single: Option<Single>,
    /// Those who want to hear when there is nothing more for them.
    pub draining: Vec<ConsumerId>,
}

/// The state of a queue with a single active consumer.
#[derive(Debug, Default)]
struct Single {
    active: Option<ConsumerId>,
    /// Whether a standby of higher priority takes over, as it does on a quorum queue.
    heeds_priority: bool,
    /// The active one gets no more, and hands over once it has settled what it holds.
    is_outranked: bool,
}

#[derive(Debug)]
pub struct Consumer {
    pub id: ConsumerId,
    pub channel: ChannelId,
    pub outlet: OutletKey,
    pub no_ack: bool,
    pub terms: Terms,
    pub unacked: u32,
    pub delivered: u64,
    pub is_selective: bool,
    pub reader: Option<Box<Reader>>,
    priority: i64,
    joined: u64,
    is_standby: bool,
    place: Place,
}

/// Where a consumer is kept, until one joins or leaves.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Seat(usize);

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
    pub fn set_single_active(&mut self, is_on: bool, heeds_priority: bool) {
        if is_on != self.single.is_some() {
            self.single = is_on.then(|| Single { heeds_priority, ..Single::default() });
            let ids: Vec<_> = self.all.keys().copied().collect();
            ids.into_iter().for_each(|id| self.refresh(id, |consumer| consumer.is_standby = is_on));
            self.elect();
        }
    }

    pub fn single_active(&self) -> Option<ConsumerId> {
        self.single.as_ref()?.active.filter(|active| self.all.contains_key(active))
    }

    pub fn len(&self) -> usize {
        self.all.len()
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    /// Fails if the newcomer or an incumbent wants the queue to itself.
    pub fn add(
        &mut self,
        subscription: Subscription,
        priority: i64,
        reader: Option<Box<Reader>>,
        is_selective: bool,
        outlets: &mut Outlets,
    ) -> bool {
        let Subscription { id, channel, no_ack, exclusive, terms, .. } = subscription;
        let is_standby = self.single.is_some();
        if (exclusive && is_standby) || (!self.is_empty() && (exclusive || self.exclusive)) {
            return false;
        }
        (self.exclusive, self.joined) = (exclusive, self.joined + 1);
        let (outlet, joined, place) =
            (outlets.key(channel.connection), self.joined, Place::Resting);
        self.all.insert(
            id,
            Consumer {
                id,
                channel,
                outlet,
                no_ack,
                terms,
                unacked: 0,
                delivered: 0,
                is_selective,
                reader,
                priority,
                joined,
                is_standby,
                place,
            },
        );
        self.refresh(id, |_| {});
        let active = self.single.as_ref().and_then(|single| self.all.get(&single.active?));
        if active.is_none_or(|active| active.priority < priority) {
            self.elect();
        }
        true
    }

    /// For each consumer whose priority is not negative, whether it has credit.
    pub fn ordinary_credits(&self) -> impl Iterator<Item = bool> {
        self.all.values().filter(|consumer| consumer.priority >= 0).map(Consumer::has_credit)
    }

    pub fn are_all_gone(&self) -> bool {
        self.joined > 0 && self.is_empty()
    }

    pub fn remove(&mut self, id: ConsumerId) {
        self.all.swap_remove(&id);
        if self.rota.len() > 2 * self.all.len() {
            self.rota.retain(|(_, id)| self.all.contains_key(id));
        }
        if self
            .single
            .as_ref()
            .is_some_and(|single| single.is_outranked || single.active == Some(id))
        {
            self.elect();
        }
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
            join(&mut self.rota, (consumer.priority, id));
        }
    }

    #[inline]
    pub fn settled(&mut self, id: ConsumerId, count: u32) {
        self.refresh(id, |consumer| consumer.unacked -= count);
        if self.single.as_ref().is_some_and(|single| single.is_outranked) {
            self.elect();
        }
    }

    /// An ack wakes its own consumer before the channel offers the shared prefetch to each in turn.
    /// So that one goes back in line, or it would get every delivery.
    pub fn tune(&mut self, id: ConsumerId, terms: Terms) {
        if terms.shared.is_some() && self.rota.front().is_some_and(|(_, first)| *first == id) {
            self.end_turn();
        }
        if terms.link.is_some_and(|link| link.drains) && !self.draining.contains(&id) {
            self.draining.push(id);
        }
        self.refresh(id, |consumer| consumer.terms = terms);
    }

    pub fn leave_outlet(&mut self, id: ConsumerId) {
        self.refresh(id, |consumer| consumer.place = Place::Resting);
    }

    /// The consumer whose turn it is, among those with credit.
    #[inline]
    pub fn next(&mut self, queue: QueueId, outlets: &mut Outlets) -> Option<Seat> {
        loop {
            let (_, id) = *self.rota.front()?;
            if let Some((index, _, consumer)) = self.all.get_full_mut(&id) {
                let outlet = &mut outlets[consumer.outlet];
                if !consumer.has_credit() {
                    consumer.place = Place::Resting;
                } else if !outlet.has_room() {
                    consumer.place = Place::Outlet;
                    outlet.waiting.push_back((queue, id));
                } else {
                    return Some(Seat(index));
                }
            }
            self.rota.pop_front();
        }
    }

    pub fn seat(&self, id: ConsumerId) -> Option<Seat> {
        self.all.get_index_of(&id).map(Seat)
    }

    /// A particular consumer, if it has credit and takes any message.
    pub fn with_credit(&self, id: ConsumerId, outlets: &Outlets) -> Option<Seat> {
        let (index, _, consumer) = self.all.get_full(&id)?;
        (consumer.has_credit() && !consumer.is_selective && outlets[consumer.outlet].has_room())
            .then_some(Seat(index))
    }

    /// Sends the consumer that `next` gave behind its equals.
    #[inline]
    pub fn end_turn(&mut self) {
        if self.rota.len() > 1
            && let Some(first) = self.rota.pop_front()
        {
            join(&mut self.rota, first);
        }
    }

    /// Takes the consumer that `next` gave off the rota, until it is refreshed.
    pub fn rest(&mut self, seat: Seat) {
        self[seat].place = Place::Resting;
        self.rota.pop_front();
    }

    fn elect(&mut self) {
        let Some(single) = &mut self.single else { return };
        let rank = |consumer: &&Consumer| {
            (if single.heeds_priority { consumer.priority } else { 0 }, Reverse(consumer.joined))
        };
        let best = self.all.values().max_by_key(rank).map(|best| best.id);
        single.is_outranked = false;
        if let Some(active) = single.active.and_then(|active| self.all.get_mut(&active))
            && Some(active.id) != best
        {
            (active.is_standby, single.is_outranked) = (true, active.unacked > 0);
        }
        if let Some(best) = best.filter(|_| !single.is_outranked) {
            single.active = Some(best);
            self.refresh(best, |consumer| consumer.is_standby = false);
        }
    }
}

impl Index<Seat> for Consumers {
    type Output = Consumer;

    #[inline]
    fn index(&self, seat: Seat) -> &Consumer {
        &self.all[seat.0]
    }
}

impl IndexMut<Seat> for Consumers {
    #[inline]
    fn index_mut(&mut self, seat: Seat) -> &mut Consumer {
        &mut self.all[seat.0]
    }
}

impl Consumer {
    /// Draws on the channel's shared prefetch, which a queue on another shard may have emptied.
    #[inline]
    pub fn claim_credit(&self) -> bool {
        self.no_ack || self.terms.shared.as_ref().is_none_or(|shared| shared.try_take())
    }

    #[inline]
    pub fn has_credit(&self) -> bool {
        let Terms { prefetch, shared, paused, link } = &self.terms;
        let limit = if *prefetch == 0 { UNACKED_MAX } else { u32::from(*prefetch) };
        let within_limits = || self.unacked < limit && shared.as_ref().is_none_or(|s| s.has_room());
        let is_spent = link.is_some_and(|link| self.delivered >= link.until);
        !paused && !self.is_standby && !is_spent && (self.no_ack || within_limits())
    }
}

#[inline]
fn join(rota: &mut VecDeque<(i64, ConsumerId)>, entry: (i64, ConsumerId)) {
    match rota.back() {
        Some((last, _)) if *last < entry.0 => {
            rota.insert(rota.partition_point(|(priority, _)| *priority >= entry.0), entry);
        }
        _ => rota.push_back(entry),
    }
}
