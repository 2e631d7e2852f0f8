//! One node's dealings with a queue: its consumers, and the deliveries that it holds.

use std::collections::BTreeMap;

use crate::base::{ChannelId, ConnectionId, NodeId, QueueId, QueueRef};
use crate::cluster::Cx;
use crate::cluster::wire::Reply;
use crate::mail::{
    Accepted, Ask, ConsumerId, Delivery, MessageId, Move, Notice, Settlement, Verdict,
};
use crate::queue::Host;

#[derive(Debug)]
pub struct Session {
    /// The proxy's number for it.
    pub id: u32,
    /// What the queue knows it by. Each consumer has another serial, and so credit of its own.
    connection: ConnectionId,
    consumers: BTreeMap<ConsumerId, Outlet>,
    /// With the bytes of their bodies.
    unsettled: BTreeMap<(Option<ConsumerId>, MessageId), u32>,
    queue: Option<QueueRef>,
}

#[derive(Debug)]
struct Outlet {
    connection: ConnectionId,
    unwritten: usize,
}

impl Session {
    pub fn new(queue: QueueId, node: NodeId, id: u32, cx: &mut Cx<'_>) -> Self {
        let (shard, slot) = (cx.site.inner.home, cx.site.next_number());
        cx.site.sessions.insert(slot, queue);
        let (consumers, unsettled, queue) = Default::default();
        Self {
            id,
            connection: ConnectionId { node, shard, slot, serial: 0 },
            consumers,
            unsettled,
            queue,
        }
    }

    pub fn address(&self, ticket: u32) -> ChannelId {
        ChannelId { connection: self.connection, number: 0, serial: ticket }
    }

    pub fn ask(&mut self, queue: QueueId, ticket: u32, mut ask: Ask, cx: &mut Cx<'_>) {
        let mut unused = None;
        match &mut ask {
            Ask::Consume(subscription) | Ask::ConsumeAmong(_, subscription) => {
                let connection = ConnectionId { serial: cx.site.next_number(), ..self.connection };
                subscription.channel = ChannelId { connection, ..self.address(0) };
                let outlet = Outlet { connection, unwritten: 0 };
                unused = self.consumers.insert(subscription.id, outlet);
            }
            Ask::Cancel { consumer, .. } => unused = self.consumers.remove(consumer),
            _ => {}
        }
        cx.host.ask(Some(self.address(ticket)), queue, ask, &mut cx.site.inner);
        unused.inspect(|outlet| cx.host.disconnected(outlet.connection));
    }

    pub fn credit(&mut self, consumer: ConsumerId, weight: usize, cx: &mut Cx<'_>) {
        if let Some(outlet) = self.consumers.get_mut(&consumer).filter(|it| it.unwritten >= weight)
        {
            outlet.unwritten -= weight;
            cx.host.credit(outlet.connection, weight, &mut cx.site.inner);
        }
    }

    /// Passes over any delivery that the session does not hold.
    pub fn settle(&mut self, settlement: &Settlement, host: &mut Host) {
        let Settlement { consumer, first, count, verdict, .. } = *settlement;
        let ids = (consumer, first)..(consumer, MessageId(first.0.saturating_add(count.into())));
        let held = self.unsettled.extract_if(ids, |_, _| true);
        settle_all(self.queue, held, verdict, host);
    }

    /// For a move that settles these: takes them if it holds them all, and says whether it did.
    pub fn take_all(&mut self, settlements: &[Settlement]) -> bool {
        let ids = |it: &Settlement| {
            let consumer = it.consumer;
            (it.first.0..).take(it.count as usize).map(move |id| (consumer, MessageId(id)))
        };
        let holds = |it: &Settlement| {
            it.queue.session == self.id && ids(it).all(|id| self.unsettled.contains_key(&id))
        };
        let holds_all = settlements.iter().all(holds);
        if holds_all {
            settlements.iter().flat_map(ids).for_each(|id| _ = self.unsettled.remove(&id));
        }
        holds_all
    }

    pub fn translate(&mut self, notice: Notice) -> Option<Reply> {
        notice.deliveries().iter().for_each(|delivery| self.hold(delivery));
        Some(match notice {
            Notice::Deliver(_, delivery) => {
                let weight = delivery.message.weight();
                let outlet = delivery.consumer.and_then(|id| self.consumers.get_mut(&id));
                outlet.into_iter().for_each(|outlet| outlet.unwritten += weight);
                Reply::Deliver(delivery, weight)
            }
            Notice::Accepted(Accepted { first, count, rejected, .. }) => {
                Reply::Accepted { first, count, rejected }
            }
            Notice::Answer(to, answer) => Reply::Answer(to.serial, answer),
            Notice::Cancelled(_, consumer) => Reply::Cancelled(consumer),
            Notice::Drained(_, consumer, until) => Reply::Drained(consumer, until),
            Notice::Prepared { .. } | Notice::Landed(_) => return None,
        })
    }

    /// Cancels its consumers and requeues what it holds.
    pub fn end(mut self, queue: QueueId, keep_queue: bool, cx: &mut Cx<'_>) {
        for consumer in self.consumers.keys().copied() {
            cx.host.ask(None, queue, Ask::Cancel { consumer, keep_queue }, &mut cx.site.inner);
        }
        let held = std::mem::take(&mut self.unsettled);
        settle_all(self.queue, held.into_iter(), Verdict::Fail, cx.host);
        self.release(cx);
    }

    pub fn release(&self, cx: &mut Cx<'_>) {
        self.consumers.values().for_each(|outlet| cx.host.disconnected(outlet.connection));
        cx.site.sessions.remove(&self.connection.slot);
    }

    fn hold(&mut self, delivery: &Delivery) {
        if delivery.needs_ack {
            self.queue = Some(delivery.queue);
            self.unsettled.insert((delivery.consumer, delivery.id), delivery.body_bytes);
        }
    }
}

fn settle_all(
    queue: Option<QueueRef>,
    held: impl Iterator<Item = ((Option<ConsumerId>, MessageId), u32)>,
    verdict: Verdict,
    host: &mut Host,
) {
    let (Some(queue), mut runs) = (queue, Move::default()) else { return };
    for ((consumer, first), bytes) in held {
        runs.settle(Settlement {
            queue,
            consumer,
            first,
            count: 1,
            body_bytes: bytes.into(),
            verdict,
        });
    }
    runs.settlements.iter().for_each(|run| host.settle(run));
}
