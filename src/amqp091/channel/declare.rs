//! The exchange and queue classes. Changes go to the topology's writer, and counts to the queue.

use std::sync::Arc;

use amq_protocol::protocol::{exchange, queue};
use amq_protocol::types::{FieldTable, ShortString};

use super::{Channel, NOT_FOR_BROKERS, Then};
use crate::amqp091::method::{self, Method};
use crate::base::{Kind, Name, Refusal, Right};
use crate::front::{Context, Peer};
use crate::mail::Ask;
use crate::routing::ExchangeType;
use crate::topology::{
    Binding, Destination, ExchangeSpec, Order, QueueDeclaration, QueueSpec, REPLY_TO,
};

impl Channel {
    pub(super) fn exchange(
        &mut self,
        method: exchange::AMQPMethod,
        peer: &mut Peer,
        cx: &mut Context,
    ) -> Result<(), Refusal> {
        use exchange::AMQPMethod::*;
        let declare_ok = DeclareOk(exchange::DeclareOk {});
        let (order, nowait, reply) = match method {
            Declare(declare) if declare.passive => {
                let name = name(&declare.exchange);
                if name.is_empty() {
                    return Err(Refusal::DefaultExchange);
                }
                cx.topology[peer.vhost].exchange(&name)?;
                self.reply_after(0, declare.nowait, declare_ok, peer);
                return Ok(());
            }
            Declare(declare) => {
                let unknown = || Refusal::UnknownExchangeType(declare.kind.as_str().into());
                let spec = ExchangeSpec {
                    vhost: peer.profile.vhost.clone(),
                    name: name(&declare.exchange),
                    kind: ExchangeType::parse(declare.kind.as_str().as_bytes())
                        .ok_or_else(unknown)?,
                    durable: declare.durable,
                    auto_delete: declare.auto_delete,
                    internal: declare.internal,
                    arguments: method::table(&declare.arguments, cx.config.limits.table_depth)?,
                    policies: Default::default(),
                };
                (Order::DeclareExchange(spec), declare.nowait, declare_ok)
            }
            Delete(exchange::Delete { exchange, if_unused, nowait }) => {
                let order = Order::DeleteExchange { name: name(&exchange), if_unused };
                (order, nowait, DeleteOk(exchange::DeleteOk {}))
            }
            Bind(exchange::Bind { destination, source, routing_key, nowait, arguments }) => {
                let destination = Destination::Exchange(name(&destination));
                let binding = binding(&source, destination, routing_key.as_str(), &arguments, cx)?;
                (Order::Bind(binding, Some(peer.id)), nowait, BindOk(exchange::BindOk {}))
            }
            Unbind(exchange::Unbind { destination, source, routing_key, nowait, arguments }) => {
                let destination = Destination::Exchange(name(&destination));
                let binding = binding(&source, destination, routing_key.as_str(), &arguments, cx)?;
                (Order::Unbind(binding, Some(peer.id)), nowait, UnbindOk(exchange::UnbindOk {}))
            }
            _ => return Err(NOT_FOR_BROKERS),
        };
        peer.order(self.id, order, cx)?;
        self.reply_after(1, nowait, reply, peer);
        Ok(())
    }

    pub(super) fn queue(
        &mut self,
        method: queue::AMQPMethod,
        peer: &mut Peer,
        cx: &mut Context,
    ) -> Result<(), Refusal> {
        use queue::AMQPMethod::*;
        if self.intercept(&method, peer, cx)? {
            return Ok(());
        }
        match method {
            // Spring AMQP asks this to learn whether direct reply-to works.
            Declare(queue::Declare { queue, nowait, .. }) if queue.as_str() == REPLY_TO => {
                self.reply_after(0, nowait, declare_ok(REPLY_TO, 0, 1), peer);
            }
            // Declaring a reply address is how a server asks whether its requester is still there.
            Declare(declare) if declare.queue.as_str().starts_with(REPLY_TO) => {
                let spec = cx.topology[peer.vhost].queue(&name(&declare.queue))?.clone();
                self.inspect(&spec, None, declare.nowait, cx);
            }
            Declare(declare) if declare.passive => {
                let spec = self.find_queue(&declare.queue, None, peer, cx)?;
                self.inspect(&spec, None, declare.nowait, cx);
            }
            Declare(queue::Declare {
                queue,
                durable,
                exclusive,
                auto_delete,
                nowait,
                arguments,
                ..
            }) => {
                let arguments = method::table(&arguments, cx.config.limits.table_depth)?;
                let (mut name, by) = (name(&queue), Some(peer.id));
                let is_generated = name.is_empty();
                if is_generated {
                    name = Name::generate("amq.gen-", &mut cx.random);
                }
                cx.counts.queue_declares += 1;
                peer.has_exclusive_queues |= exclusive;
                let declaration = QueueDeclaration {
                    name,
                    is_generated,
                    durable,
                    exclusive,
                    auto_delete,
                    arguments,
                    by,
                };
                self.declare_queue(declaration, nowait, peer, cx)?;
            }
            Bind(queue::Bind { queue, exchange, routing_key, nowait, arguments }) => {
                let binding =
                    self.queue_binding(&exchange, &queue, &routing_key, &arguments, cx)?;
                peer.order(self.id, Order::Bind(binding, Some(peer.id)), cx)?;
                self.reply_after(1, nowait, BindOk(queue::BindOk {}), peer);
            }
            Unbind(queue::Unbind { queue, exchange, routing_key, arguments }) => {
                let binding =
                    self.queue_binding(&exchange, &queue, &routing_key, &arguments, cx)?;
                peer.order(self.id, Order::Unbind(binding, Some(peer.id)), cx)?;
                self.reply_after(1, false, UnbindOk(queue::UnbindOk {}), peer);
            }
            Purge(purge) => {
                let spec = self.find_queue(&purge.queue, Some(Right::Read), peer, cx)?;
                cx.post.ask(Some(self.id), spec.reference(), Ask::Purge);
                self.wait(1, purge.nowait, Then::Purge(spec.name.clone()));
            }
            Delete(queue::Delete { queue, if_unused, if_empty, nowait }) => {
                match self.find_queue(&queue, Some(Right::Configure), peer, cx) {
                    Err(Refusal::NotFound(..)) => self.reply_after(0, nowait, delete_ok(0), peer),
                    found => {
                        cx.post.ask(
                            Some(self.id),
                            found?.reference(),
                            Ask::Delete { if_unused, if_empty },
                        );
                        self.wait(1, nowait, Then::Delete);
                    }
                }
            }
            _ => return Err(NOT_FOR_BROKERS),
        }
        Ok(())
    }

    pub(super) fn declare_queue(
        &mut self,
        declaration: QueueDeclaration,
        nowait: bool,
        peer: &Peer,
        cx: &mut Context,
    ) -> Result<(), Refusal> {
        peer.order(self.id, Order::DeclareQueue(declaration.clone()), cx)?;
        self.wait(1, nowait, Then::Declare(declaration));
        Ok(())
    }

    pub(super) fn inspect(
        &mut self,
        spec: &QueueSpec,
        declaration: Option<QueueDeclaration>,
        nowait: bool,
        cx: &mut Context,
    ) {
        cx.post.ask(Some(self.id), spec.reference(), Ask::Inspect);
        self.wait(1, nowait, Then::Inspect(spec.name.clone(), declaration));
    }

    pub(super) fn find_queue(
        &self,
        queue: &ShortString,
        needs: Option<Right>,
        peer: &Peer,
        cx: &Context,
    ) -> Result<Arc<QueueSpec>, Refusal> {
        let (vhost, name) = (&cx.topology[peer.vhost], self.queue_name(queue)?);
        needs
            .map_or(Ok(()), |right| vhost.permit(&peer.profile.user, right, Kind::Queue, &name))?;
        vhost.queue_for(&name, Some(peer.id)).cloned()
    }

    /// An empty name stands for the queue that this channel declared last.
    fn queue_name(&self, queue: &ShortString) -> Result<Name, Refusal> {
        match queue.as_str() {
            "" => self.last_declared.clone().ok_or(Refusal::NoQueueDeclared),
            _ => Ok(name(queue)),
        }
    }

    fn queue_binding(
        &self,
        exchange: &ShortString,
        queue: &ShortString,
        key: &ShortString,
        arguments: &FieldTable,
        cx: &Context,
    ) -> Result<Binding, Refusal> {
        let name = self.queue_name(queue)?;
        let both_empty = queue.as_str().is_empty() && key.as_str().is_empty();
        let key = if both_empty { &name } else { key.as_str() };
        binding(exchange, Destination::Queue(name.clone()), key, arguments, cx)
    }
}

pub fn declare_ok(name: &str, message_count: u32, consumer_count: u32) -> Method {
    let declared = queue::DeclareOk { queue: method::short(name), message_count, consumer_count };
    queue::AMQPMethod::DeclareOk(declared).into()
}

pub fn purge_ok(message_count: u32) -> Method {
    queue::AMQPMethod::PurgeOk(queue::PurgeOk { message_count }).into()
}

pub fn delete_ok(message_count: u32) -> Method {
    queue::AMQPMethod::DeleteOk(queue::DeleteOk { message_count }).into()
}

fn name(given: &ShortString) -> Name {
    Name::declared(given.as_str())
}

fn binding(
    source: &ShortString,
    destination: Destination,
    key: &str,
    arguments: &FieldTable,
    cx: &Context,
) -> Result<Binding, Refusal> {
    let arguments = method::table(arguments, cx.config.limits.table_depth)?;
    Ok(Binding::new(name(source), destination, key.into(), arguments.table()))
}
