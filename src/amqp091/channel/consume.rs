//! Consumers, prefetch and `basic.get`.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use amq_protocol::protocol::basic::{self, AMQPMethod};
use amq_protocol::protocol::channel;

use super::sharded::Goal;
use super::{Channel, Mode, NOT_FOR_BROKERS, Then};
use crate::amqp091::method::{self, Method};
use crate::base::{ChannelId, HashMap, IndexMap, Kind, Name, QueueRef, Refusal, Right};
use crate::front::{ConsumerReport, Context, Peer};
use crate::mail::{Ask, ConsumerId, Delivery, Post, SharedPrefetch, Subscription, Terms};
use crate::topology::{Command, Order, QueueDeclaration, QueueSpec, REPLY_TO};

#[derive(Debug, Default)]
pub struct Consumers {
    by_id: IndexMap<ConsumerId, Consumer>,
    by_tag: HashMap<Name, ConsumerId>,
    /// What a new consumer gets.
    terms: Terms,
    /// The consumer of direct replies, and its address.
    replies: Option<(ConsumerId, Name)>,
    /// For each queue, a consumer that the broker cancelled. An auto-delete queue goes only when
    /// the channel does.
    dismissed: IndexMap<QueueRef, ConsumerId>,
    /// Who hears first of free prefetch. It moves on, so that no queue can starve the others.
    first_to_hear: usize,
}

#[derive(Debug)]
struct Consumer {
    /// The tag behind its length, as each delivery carries it.
    encoded_tag: Box<[u8]>,
    queue: QueueRef,
    about: Box<ConsumerReport>,
}

impl Consumers {
    pub fn reply_address(&self) -> Option<&Name> {
        self.replies.as_ref().map(|(_, address)| address)
    }

    /// The prefetch of new consumers, and those that there are.
    pub fn report(&self) -> (u16, Vec<ConsumerReport>) {
        let all = self.by_id.values().map(|consumer| ConsumerReport::clone(&consumer.about));
        (self.terms.prefetch, all.filter(|about| !about.queue.is_internal()).collect())
    }

    pub fn timeout(&self, id: Option<ConsumerId>) -> Option<Duration> {
        Some(self.by_id.get(&id?)?.about.timeout)
    }

    #[inline]
    pub fn free_prefetch(&mut self, count: u32, post: &mut Post) {
        if self.terms.shared.as_ref().is_some_and(|shared| count > 0 && shared.give_back(count)) {
            self.send_terms(None, post);
        }
    }

    /// Returns how many answers `from` will get.
    fn send_terms(&mut self, from: Option<ChannelId>, post: &mut Post) -> usize {
        let len = self.by_id.len();
        self.first_to_hear = (self.first_to_hear + 1) % len.max(1);
        for (id, consumer) in self.by_id.iter().cycle().skip(self.first_to_hear).take(len) {
            let terms = Terms { prefetch: consumer.about.prefetch, ..self.terms.clone() };
            post.ask(from, consumer.queue, Ask::Tune(*id, terms));
        }
        len
    }

    /// For one that its queue has not taken.
    pub fn withdraw(&mut self, id: ConsumerId) {
        self.remove(id);
    }

    fn remove(&mut self, id: ConsumerId) -> Option<Consumer> {
        let consumer = self.by_id.swap_remove(&id)?;
        self.by_tag.remove(&consumer.about.tag);
        self.replies.take_if(|(replies, _)| *replies == id);
        Some(consumer)
    }
}

impl Channel {
    pub(super) fn basic(
        &mut self,
        method: AMQPMethod,
        peer: &mut Peer,
        cx: &mut Context,
    ) -> Result<(), Refusal> {
        match method {
            AMQPMethod::Qos(qos) => {
                self.set_prefetch(qos.prefetch_count, qos.global, peer, cx);
                self.say(AMQPMethod::QosOk(basic::QosOk {}), peer);
            }
            AMQPMethod::Consume(consume) if consume.queue.as_str() == REPLY_TO => {
                if !consume.no_ack {
                    return Err(Refusal::Precondition("reply consumer cannot acknowledge"));
                } else if self.consumers.replies.is_some() {
                    return Err(Refusal::Precondition("reply consumer already set"));
                }
                peer.has_exclusive_queues = true;
                let order = Order::DeclareQueue(QueueDeclaration {
                    name: Name::generate(&format!("{REPLY_TO}."), &mut cx.random),
                    is_generated: true,
                    exclusive: true,
                    auto_delete: true,
                    by: Some(peer.id),
                    ..QueueDeclaration::default()
                });
                cx.post.command(Some(self.id), Command::In(peer.profile.vhost.clone(), order));
                self.wait(1, consume.nowait, Then::ConsumeReplies(consume));
            }
            AMQPMethod::Consume(consume)
                if let Some(name) = self.sharded(&consume.queue, peer, cx) =>
            {
                let nowait = consume.nowait;
                self.search(name, Goal::consume(consume), nowait, peer, cx)?;
            }
            AMQPMethod::Consume(consume) => {
                let spec = self.find_queue(&consume.queue, Some(Right::Read), peer, cx)?;
                self.consume(consume, &spec, Ask::Consume, peer, cx)?;
            }
            AMQPMethod::Cancel(basic::Cancel { consumer_tag, nowait }) => {
                let Some(&consumer) = self.consumers.by_tag.get(consumer_tag.as_str().as_bytes())
                else {
                    self.reply_after(0, nowait, cancel_ok(consumer_tag.as_str()), peer);
                    return Ok(());
                };
                let queue = self.consumers.by_id[&consumer].queue;
                cx.post.ask(Some(self.id), queue, Ask::Cancel { consumer, keep_queue: false });
                self.wait(1, nowait, Then::Cancel(consumer));
            }
            AMQPMethod::Get(get) if let Some(name) = self.sharded(&get.queue, peer, cx) => {
                self.search(name, Goal::Get { no_ack: get.no_ack }, false, peer, cx)?;
            }
            AMQPMethod::Get(get) => {
                let spec = self.find_queue(&get.queue, Some(Right::Read), peer, cx)?;
                self.get(&spec, get.no_ack, peer, cx);
            }
            AMQPMethod::Recover(basic::Recover { requeue: true }) => {
                self.recover(cx);
                self.say(AMQPMethod::RecoverOk(basic::RecoverOk {}), peer);
            }
            AMQPMethod::RecoverAsync(basic::RecoverAsync { requeue: true }) => self.recover(cx),
            AMQPMethod::Recover(_) | AMQPMethod::RecoverAsync(_) => {
                return Err(Refusal::NotImplemented("requeue=false"));
            }
            // Some clients answer the broker's cancel, though it asks for no answer.
            AMQPMethod::CancelOk(_) => {}
            _ => return Err(NOT_FOR_BROKERS),
        }
        Ok(())
    }

    #[inline]
    pub fn deliver(&mut self, delivery: &Delivery, peer: &mut Peer, cx: &mut Context) {
        let consumers = &mut self.consumers;
        let Some(consumer) = delivery.consumer.and_then(|id| consumers.by_id.get(&id)) else {
            delivery.bounce(&mut cx.post);
            return consumers.free_prefetch(delivery.counted.into(), &mut cx.post);
        };
        if let Some(shared) = &consumers.terms.shared
            && delivery.needs_ack
            && !delivery.counted
        {
            shared.held.fetch_add(1, Relaxed);
        }
        let (tag, number) = (self.unacked.issue(delivery, peer), self.id.number);
        peer.output.deliver(
            number,
            &consumer.encoded_tag,
            tag,
            delivery.redelivered,
            &delivery.message,
            delivery.shows_offset.then(|| delivery.id.seq()),
        );
        self.count_delivery(delivery, cx);
    }

    pub(super) fn got(
        &mut self,
        delivery: &Delivery,
        remaining: u32,
        peer: &mut Peer,
        cx: &mut Context,
    ) {
        let tag = self.unacked.issue(delivery, peer);
        peer.output.get_ok(self.id.number, tag, delivery.redelivered, remaining, &delivery.message);
        self.count_delivery(delivery, cx);
    }

    #[inline]
    fn count_delivery(&mut self, delivery: &Delivery, cx: &mut Context) {
        for traffic in [&mut self.traffic, &mut cx.counts.traffic] {
            traffic.count_delivery(
                delivery.consumer.is_some(),
                delivery.needs_ack,
                delivery.redelivered,
            );
        }
    }

    /// `flow-ok` follows the deliveries that were already on their way.
    pub(super) fn flow(&mut self, active: bool, peer: &mut Peer, cx: &mut Context) {
        self.consumers.terms.paused = !active;
        let answers = self.consumers.send_terms(Some(self.id), &mut cx.post);
        self.reply_after(
            answers,
            false,
            channel::AMQPMethod::FlowOk(channel::FlowOk { active }),
            peer,
        );
    }

    pub(super) fn consume_replies(
        &mut self,
        consume: basic::Consume,
        spec: &Arc<QueueSpec>,
        peer: &mut Peer,
        cx: &mut Context,
    ) -> Result<(), Refusal> {
        self.consumers.replies =
            Some((self.consume(consume, spec, Ask::Consume, peer, cx)?, spec.name.clone()));
        Ok(())
    }

    pub(super) fn consume_ok(&self, consumer: ConsumerId) -> Method {
        let consumer_tag = method::short(&self.consumers.by_id[&consumer].about.tag);
        AMQPMethod::ConsumeOk(basic::ConsumeOk { consumer_tag }).into()
    }

    pub(super) fn cancel_ok(&mut self, consumer: ConsumerId) -> Method {
        let leaver = self.consumers.remove(consumer).expect("a leaving consumer stays until now");
        cancel_ok(&leaver.about.tag)
    }

    /// The consumer's queue is gone.
    pub(super) fn cancelled(&mut self, consumer: ConsumerId, peer: &mut Peer) {
        let then = self.waiting.as_ref().map(|waiting| &waiting.then);
        if matches!(then, Some(Then::Cancel(leaving)) if *leaving == consumer) {
            return;
        }
        if let Some(Consumer { about, .. }) = self.consumers.remove(consumer)
            && peer.client.hears_cancel
        {
            self.say(
                AMQPMethod::Cancel(basic::Cancel {
                    consumer_tag: method::short(&about.tag),
                    nowait: true,
                }),
                peer,
            );
        }
    }

    /// Cancels the consumers that may no longer read, and gives the others their present timeouts.
    pub fn review(&mut self, peer: &mut Peer, cx: &mut Context) {
        let (vhost, mut barred) = (&cx.topology[peer.vhost], Vec::new());
        for Consumer { about, .. } in self.consumers.by_id.values_mut() {
            let queue = vhost.queue(&about.queue.name).ok().filter(|it| it.id == about.queue.id);
            let Some(queue) = queue.filter(|queue| !queue.is_internal()) else { continue };
            about.queue = queue.clone();
            about.timeout = peer.ack_timeout(queue, &about.arguments, cx).unwrap_or(about.timeout);
            if vhost.permit(&peer.profile.user, Right::Read, Kind::Queue, &queue.name).is_err() {
                barred.push(about.id);
            }
        }
        // One that has yet to hear `consume-ok` is looked at again right after.
        let then = self.waiting.as_ref().map(|waiting| &waiting.then);
        barred.retain(|id| !matches!(then, Some(Then::Consume(_, joining)) if joining == id));
        barred.into_iter().for_each(|consumer| self.dismiss(consumer, peer, cx));
    }

    /// Cancels a consumer of the broker's own accord.
    pub(super) fn dismiss(&mut self, consumer: ConsumerId, peer: &mut Peer, cx: &mut Context) {
        if let Some(Consumer { queue, .. }) = self.consumers.by_id.get(&consumer) {
            // The queue must outlive this, or the deliveries that go back to it would be lost.
            cx.post.ask(None, *queue, Ask::Cancel { consumer, keep_queue: true });
            self.consumers.dismissed.insert(*queue, consumer);
            self.cancelled(consumer, peer);
        }
    }

    /// Returns how many answers `from` will get.
    pub fn cancel_all(
        &mut self,
        from: Option<ChannelId>,
        keep_queue: bool,
        cx: &mut Context,
    ) -> usize {
        let Consumers { by_id, dismissed, .. } = std::mem::take(&mut self.consumers);
        let answers = by_id.len() + dismissed.len();
        for (queue, consumer) in by_id.into_iter().map(|(id, it)| (it.queue, id)).chain(dismissed) {
            cx.post.ask(from, queue, Ask::Cancel { consumer, keep_queue });
        }
        answers
    }

    pub(super) fn get(
        &mut self,
        spec: &QueueSpec,
        no_ack: bool,
        peer: &mut Peer,
        cx: &mut Context,
    ) {
        let queue = spec.reference();
        self.note_source(queue, peer);
        cx.post.ask(Some(self.id), queue, Ask::Get { no_ack });
        self.wait(1, false, Then::Get(spec.name.clone()));
    }

    pub(super) fn consume(
        &mut self,
        consume: basic::Consume,
        spec: &Arc<QueueSpec>,
        ask: impl FnOnce(Box<Subscription>) -> Ask,
        peer: &mut Peer,
        cx: &mut Context,
    ) -> Result<ConsumerId, Refusal> {
        let basic::Consume { consumer_tag, no_ack, exclusive, nowait, .. } = consume;
        let limit = cx.config.limits.consumers;
        let mut tag = Name::from(consumer_tag.as_str());
        if tag.is_empty() {
            tag = Name::generate("amq.ctag-", &mut cx.random);
        } else if self.consumers.by_tag.contains_key(&tag) {
            return Err(Refusal::DuplicateTag(tag));
        }
        if self.consumers.by_id.len() >= limit {
            return Err(Refusal::LimitReached { what: "consumers per channel", limit });
        }
        let arguments = method::table(&consume.arguments, cx.config.limits.table_depth)?;
        let timeout = peer.ack_timeout(spec, &arguments, cx)?;
        let (id, queue, terms) =
            (cx.new_consumer(), spec.reference(), self.consumers.terms.clone());
        let encoded_tag = [&[tag.len() as u8], tag.as_bytes()].concat().into();
        self.consumers.by_tag.insert(tag.clone(), id);
        let about = Box::new(ConsumerReport {
            id,
            tag,
            queue: spec.clone(),
            no_ack,
            exclusive,
            prefetch: terms.prefetch,
            timeout,
            arguments: arguments.clone(),
        });
        self.consumers.by_id.insert(id, Consumer { encoded_tag, queue, about });
        self.note_source(queue, peer);
        peer.owe(queue.shard, 0);
        let subscription =
            Subscription { id, channel: self.id, no_ack, exclusive, arguments, terms };
        cx.post.ask(Some(self.id), queue, ask(Box::new(subscription)));
        self.wait(1, nowait, Then::Consume(spec.name.clone(), id));
        Ok(id)
    }

    fn set_prefetch(&mut self, count: u16, global: bool, peer: &Peer, cx: &mut Context) {
        let terms = &mut self.consumers.terms;
        if !global {
            terms.prefetch = count;
            if peer.client.changes_running_prefetch {
                self.consumers
                    .by_id
                    .values_mut()
                    .for_each(|consumer| consumer.about.prefetch = count);
                self.consumers.send_terms(None, &mut cx.post);
            }
        } else if count > 0 || terms.shared.is_some() {
            let shared = terms.shared.get_or_insert_with(|| {
                let mut held = self.unacked.of_consumers();
                if let Mode::Transacting(transaction) = &self.mode {
                    held += transaction.settled_for_consumers();
                }
                Arc::new(SharedPrefetch { held: held.into(), ..SharedPrefetch::default() })
            });
            shared.limit.store(count.into(), Relaxed);
            self.consumers.send_terms(None, &mut cx.post);
        }
    }

    fn note_source(&mut self, queue: QueueRef, peer: &mut Peer) {
        if queue.durable {
            self.acked_on.insert(queue.shard);
            peer.acked_on.insert(queue.shard);
        }
    }
}

fn cancel_ok(tag: &str) -> Method {
    AMQPMethod::CancelOk(basic::CancelOk { consumer_tag: method::short(tag) }).into()
}
