//! Hands ready messages to getters and to consumers with credit.

use super::backlog::{Backlog, Head};
use super::{Queue, Site};
use crate::base::QueueRef;
use crate::mail::{Answer, Delivery, MessageId, Notice, Post};
use crate::message::Message;
use crate::store::{Copies, Store};

/// A queue's share of a turn.
const DELIVERIES_MAX: usize = 1024;

impl Queue {
    /// If the message must be logged, it is added to `copies`.
    #[inline]
    pub(super) fn enqueue(
        &mut self,
        message: Message,
        copies: &mut Copies,
        site: &mut Site,
        post: &mut Post,
    ) {
        let queue = self.spec.reference();
        // A message that nobody will ask about again need not touch the store.
        if self.backlog.ready() == 0
            && !(queue.durable && message.traits().persistent)
            && let Some(consumer) = self.consumers.next(queue.id, &mut site.outlets)
            && consumer.no_ack
        {
            site.outlets[consumer.outlet].unwritten += message.weight();
            let delivery = Delivery {
                queue,
                consumer: Some(consumer.id),
                id: MessageId(0),
                body_bytes: 0,
                needs_ack: false,
                redelivered: false,
                counted: false,
                message,
            };
            post.notices
                .push(consumer.channel.shard(), Notice::Deliver(consumer.channel, delivery));
            return self.consumers.end_turn();
        }
        self.backlog.push(message, site.now, &mut site.store, copies);
        self.dispatch(site, post);
    }

    #[inline]
    pub(super) fn dispatch(&mut self, site: &mut Site, post: &mut Post) {
        if !self.getters.is_empty() {
            self.serve_getters(site, post);
        }
        let queue = self.spec.reference();
        for _ in 0..DELIVERIES_MAX {
            if self.backlog.ready() == 0 {
                return;
            }
            let Some(consumer) = self.consumers.next(queue.id, &mut site.outlets) else { return };
            let Some(head) = deliverable(&mut self.backlog, &mut site.store) else { return };
            let shared = consumer.terms.shared.as_ref().filter(|_| !consumer.no_ack);
            if shared.is_some_and(|shared| !shared.try_take()) {
                continue;
            }
            let mut delivery = hand_over(&mut self.backlog, queue, head, consumer.no_ack, site);
            (delivery.consumer, delivery.counted) = (Some(consumer.id), shared.is_some());
            consumer.unacked += u32::from(delivery.needs_ack);
            site.outlets[consumer.outlet].unwritten += delivery.message.weight();
            post.notices
                .push(consumer.channel.shard(), Notice::Deliver(consumer.channel, delivery));
            self.consumers.end_turn();
        }
        site.runnable.insert(queue.id);
    }

    /// Whether a message that came now would leave at once.
    pub(super) fn has_idle_consumer(&mut self, site: &mut Site) -> bool {
        self.backlog.ready() == 0 && self.consumers.next(self.spec.id, &mut site.outlets).is_some()
    }

    fn serve_getters(&mut self, site: &mut Site, post: &mut Post) {
        while let Some(&(getter, no_ack)) = self.getters.front() {
            let answer = match deliverable(&mut self.backlog, &mut site.store) {
                Some(head) => {
                    let queue = self.spec.reference();
                    let delivery = hand_over(&mut self.backlog, queue, head, no_ack, site);
                    Answer::Got { delivery, remaining: self.count() }
                }
                None if self.backlog.ready() == 0 => Answer::Empty,
                None => return,
            };
            post.answer(Some(getter), Ok(answer));
            self.getters.pop_front();
        }
    }
}

/// The head, if it may leave now.
#[inline]
fn deliverable(backlog: &mut Backlog, store: &mut Store) -> Option<Head> {
    let head = backlog.head(store)?;
    let lane = backlog.lane(head.id.lane());
    (!head.message.traits().persistent || store.may_deliver(lane, head.id.seq())).then_some(head)
}

#[inline]
fn hand_over(
    backlog: &mut Backlog,
    queue: QueueRef,
    Head { id, redelivered, message }: Head,
    no_ack: bool,
    site: &mut Site,
) -> Delivery {
    backlog.take(id);
    if no_ack {
        backlog.settle(id.lane(), id.seq()..id.seq() + 1, &mut site.store);
    }
    let (body_bytes, needs_ack) = (message.body().len() as u32, !no_ack);
    Delivery {
        queue,
        consumer: None,
        id,
        body_bytes,
        needs_ack,
        redelivered,
        counted: false,
        message,
    }
}
