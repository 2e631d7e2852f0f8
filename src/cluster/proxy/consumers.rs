//! A proxy's consumers, which it subscribes again in each session, and their credit.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;

use super::Proxy;
use crate::base::{ConnectionId, HashMap, IndexSet, QueueId, Refusal};
use crate::cluster::Cx;
use crate::cluster::wire::Call;
use crate::mail::{
    Answer, Ask, ConsumerId, Delivery, LinkCredit, Notice, Subscription, Terms, Verdict,
};
use crate::message::{STREAM_OFFSET, Value};
use crate::queue::DELIVERY_WINDOW;

#[derive(Debug)]
pub struct Consumer {
    subscription: Subscription,
    /// Its channel has been told that it is subscribed.
    is_known: bool,
    /// The prefetch and the pause that the desk has been told.
    told: (u16, bool),
    /// How many deliveries it has had, and how many of them in earlier sessions.
    received: u64,
    received_before: u64,
    /// These wait for the channel's shared prefetch, which cannot be drawn on from another node.
    waiting: VecDeque<Delivery>,
    /// Delivery credit that has yet to go back to the desk.
    owed: usize,
    /// Where a stream's consumer goes on.
    offset: Option<u64>,
}

/// What each connection has been sent by this shard and has not yet written to its socket.
#[derive(Debug, Default)]
pub struct Outlets(HashMap<ConnectionId, Outlet>);

#[derive(Debug, Default)]
struct Outlet {
    unwritten: usize,
    waiting: IndexSet<(QueueId, ConsumerId)>,
}

impl Outlets {
    /// Returns the consumers whose credit may now go back.
    pub fn credit(
        &mut self,
        connection: ConnectionId,
        weight: usize,
    ) -> IndexSet<(QueueId, ConsumerId)> {
        let Some(outlet) = self.0.get_mut(&connection) else { return IndexSet::default() };
        outlet.unwritten = outlet.unwritten.saturating_sub(weight);
        std::mem::take(&mut outlet.waiting)
    }

    pub fn remove(&mut self, connection: ConnectionId) {
        self.0.remove(&connection);
    }
}

impl Proxy {
    /// Gives credit back, unless the consumer's connection is behind.
    pub fn repay(&mut self, id: ConsumerId, cx: &mut Cx<'_>) {
        let consumer = self.consumers.get_mut(&id).filter(|it| it.owed >= DELIVERY_WINDOW / 8);
        let Some(consumer) = consumer else { return };
        let outlet = cx.site.outlets.0.get_mut(&consumer.subscription.channel.connection);
        if let Some(outlet) = outlet.filter(|outlet| outlet.unwritten >= DELIVERY_WINDOW) {
            outlet.waiting.insert((self.queue.id, id));
        } else {
            let weight = std::mem::take(&mut consumer.owed);
            self.call(Call::Credit(id, weight), cx);
        }
    }

    /// Leaves `subscription` as the desk is to have it.
    pub(super) fn subscribe(&mut self, subscription: &mut Subscription, cx: &mut Cx<'_>) {
        cx.site.outlets.0.entry(subscription.channel.connection).or_default();
        let (own, waiting) = (subscription.clone(), VecDeque::new());
        let told = narrow(&mut subscription.terms);
        let consumer = Consumer {
            subscription: own,
            is_known: false,
            received: 0,
            received_before: 0,
            told,
            waiting,
            owed: 0,
            offset: None,
        };
        self.consumers.insert(subscription.id, consumer);
    }

    pub(super) fn resubscribe(&mut self, cx: &mut Cx<'_>) {
        let known = self.consumers.values_mut().filter(|consumer| consumer.is_known);
        for subscription in known.map(Consumer::again).collect::<Vec<_>>() {
            let drains = subscription.terms.link.is_some_and(|link| link.drains);
            let drain = drains.then(|| Ask::Tune(subscription.id, subscription.terms.clone()));
            for ask in [Ask::Consume(Box::new(subscription))].into_iter().chain(drain) {
                self.send_ask(None, ask, cx);
            }
        }
    }

    pub(super) fn subscribed(
        &mut self,
        id: ConsumerId,
        answer: &Result<Answer, Refusal>,
        cx: &mut Cx<'_>,
    ) {
        let Some(consumer) = self.consumers.get_mut(&id) else { return };
        match answer {
            Ok(Answer::Gone) | Err(_) if consumer.is_known => self.cancelled(id, cx),
            Ok(Answer::Gone | Answer::Counts { .. }) | Err(_) => self.unsubscribe(id, cx),
            Ok(Answer::Reading(offset)) => {
                (consumer.is_known, consumer.offset) = (true, Some(*offset))
            }
            Ok(_) => consumer.is_known = true,
        }
        if !self.consumers.contains_key(&id) && self.is_open() {
            // The desk has it in its books. Ticket 0 is nobody's.
            self.call(Call::Ask(0, Ask::Cancel { consumer: id, keep_queue: true }), cx);
        }
    }

    /// Leaves `terms` as the desk is to have them, and says whether they are news to it.
    pub(super) fn tune(&mut self, id: ConsumerId, terms: &mut Terms, cx: &mut Cx<'_>) -> bool {
        let Some(consumer) = self.consumers.get_mut(&id) else { return false };
        consumer.subscription.terms = terms.clone();
        consumer.pass_on(cx);
        let told = consumer.told;
        *terms = consumer.terms_for_desk();
        terms.link.is_some() || told != consumer.told
    }

    pub(super) fn deliver(&mut self, mut delivery: Delivery, weight: usize, cx: &mut Cx<'_>) {
        self.adopt(&mut delivery);
        let Some((id, consumer)) =
            delivery.consumer.and_then(|id| Some((id, self.consumers.get_mut(&id)?)))
        else {
            return delivery.bounce(cx.post);
        };
        (consumer.owed, consumer.received) = (consumer.owed + weight, consumer.received + 1);
        consumer.waiting.push_back(delivery);
        consumer.pass_on(cx);
        self.repay(id, cx);
    }

    pub(super) fn drained(&mut self, id: ConsumerId, until: u64, cx: &mut Cx<'_>) {
        let Some(consumer) = self.consumers.get_mut(&id) else { return };
        let Subscription { channel, terms, .. } = &mut consumer.subscription;
        let is_latest = |it: &&mut LinkCredit| {
            it.drains && it.until.saturating_sub(consumer.received_before) == until
        };
        if let Some(link) = terms.link.as_mut().filter(is_latest) {
            let LinkCredit { until, .. } =
                std::mem::replace(link, LinkCredit { until: consumer.received, drains: false });
            cx.post.notices.push(channel.shard(), Notice::Drained(*channel, id, until));
        }
    }

    pub(super) fn cancelled(&mut self, id: ConsumerId, cx: &mut Cx<'_>) {
        if let Some(Consumer { subscription, is_known: true, .. }) = self.consumers.get(&id) {
            let to = subscription.channel;
            cx.post.notices.push(to.shard(), Notice::Cancelled(to, id));
        }
        self.unsubscribe(id, cx);
    }

    pub(super) fn unsubscribe(&mut self, id: ConsumerId, cx: &mut Cx<'_>) {
        let Some(consumer) = self.consumers.shift_remove(&id) else { return };
        consumer.waiting.iter().for_each(|it| self.settle(it.settlement(Verdict::Unsent), cx));
        self.withdraw_subscription(id, cx);
    }

    pub(super) fn suspend_consumers(&mut self) {
        self.consumers.values_mut().for_each(|it| (it.waiting, it.owed) = Default::default());
    }
}

impl Consumer {
    fn pass_on(&mut self, cx: &mut Cx<'_>) {
        let Subscription { channel, terms, .. } = &self.subscription;
        let shared = |delivery: &Delivery| terms.shared.as_ref().filter(|_| delivery.needs_ack);
        while let Some(mut delivery) =
            self.waiting.pop_front_if(|next| shared(next).is_none_or(|shared| shared.try_take()))
        {
            delivery.counted = shared(&delivery).is_some();
            if delivery.shows_offset {
                self.offset = Some(delivery.id.seq() + 1);
            }
            if let Some(outlet) = cx.site.outlets.0.get_mut(&channel.connection) {
                outlet.unwritten += delivery.message.weight();
            }
            cx.post.notices.push(channel.shard(), Notice::Deliver(*channel, delivery));
        }
    }

    fn terms_for_desk(&mut self) -> Terms {
        let mut terms = self.subscription.terms.clone();
        terms
            .link
            .iter_mut()
            .for_each(|it| it.until = it.until.saturating_sub(self.received_before));
        self.told = narrow(&mut terms);
        terms
    }

    /// The subscription that goes on where the last session left off.
    fn again(&mut self) -> Subscription {
        self.received_before = self.received;
        let mut subscription =
            Subscription { terms: self.terms_for_desk(), ..self.subscription.clone() };
        if let Some(offset) = self.offset {
            let is_offset = |key: &[u8]| key == STREAM_OFFSET.as_bytes();
            subscription.arguments = subscription.arguments.table().without(is_offset);
            subscription.arguments.push(STREAM_OFFSET, Value::Int(offset as i64));
        }
        subscription
    }
}

/// Turns a channel's shared prefetch into a bound on this consumer's own.
fn narrow(terms: &mut Terms) -> (u16, bool) {
    let shared = terms.shared.take().map_or(0, |shared| shared.limit.load(Relaxed) as u16);
    terms.prefetch = [terms.prefetch, shared].into_iter().filter(|it| *it > 0).min().unwrap_or(0);
    (terms.prefetch, terms.paused)
}
