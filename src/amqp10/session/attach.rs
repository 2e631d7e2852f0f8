//! Attaching a link. What it needs is declared first, and then the attach starts over.

use fe2o3_amqp_types::definitions::{Fields, ReceiverSettleMode, Role};
use fe2o3_amqp_types::messaging::{
    DeleteOnClose, Target, TargetArchetype, TerminusDurability, TerminusExpiryPolicy,
};
use fe2o3_amqp_types::performatives::Attach;
use fe2o3_amqp_types::primitives::{Array, Symbol};
use fe2o3_amqp_types::transaction::{Coordinator, TxnCapability};

use super::receiver::{Receiver, Sink};
use super::{Session, Then, frames};
use crate::amqp10::Remote;
use crate::amqp10::address::{Address, Destination, MANAGEMENT};
use crate::amqp10::fault::{Fault, INVALID_FIELD, NOT_IMPLEMENTED};
use crate::amqp10::output::has_symbol;
use crate::base::{Kind, Name, Refusal, Right};
use crate::front::Context;
use crate::message::{TableBuf, Value};
use crate::routing::ExchangeType;
use crate::topology::{
    Command, ExchangeSpec, JMS, Order, QueueDeclaration, REPLY_TO, RESERVED_PREFIX,
};

/// The client's attach, which is edited until it is the broker's reply.
#[derive(Debug)]
pub struct Joining {
    pub attach: Attach,
    pub handle: u32,
}

#[derive(Clone, Debug)]
pub enum Node {
    Queue(Name),
    Exchange(Name),
}

/// What an attach has come to.
pub enum Progress {
    Attached,
    /// A queue of this name is being declared or deleted.
    Waits(Name),
    /// Its queue has been asked for a consumer.
    Consumes,
}

/// Direct reply-to, as RabbitMQ's clients ask for it.
const VOLATILE: &str = "rabbitmq:volatile-queue";

impl Session {
    pub(super) fn attach(
        &mut self,
        attach: Attach,
        remote: &mut Remote,
        cx: &mut Context,
    ) -> Result<(), Fault> {
        let (handle, limit) = (attach.handle.0, cx.config.limits.consumers);
        if handle as usize >= limit {
            return Err(Refusal::LimitReached { what: "links per session", limit }.into());
        } else if self.receivers.contains_key(&handle)
            || self.senders.contains_key(&handle)
            || self.detached.contains(&handle)
        {
            return Err(Fault::new(
                "amqp:session:handle-in-use",
                format!("handle {handle} is in use"),
            ));
        }
        self.join(Joining { attach, handle }, remote, cx);
        Ok(())
    }

    pub(super) fn join(&mut self, mut joining: Joining, remote: &mut Remote, cx: &mut Context) {
        let progress = match joining.attach.role {
            _ if joining.attach.unsettled.as_ref().is_some_and(|map| !map.is_empty()) => {
                Err(Fault::new(NOT_IMPLEMENTED, "a link cannot resume its unsettled deliveries"))
            }
            Role::Sender => self.join_receiver(&mut joining, remote, cx),
            Role::Receiver => self.join_sender(&mut joining, remote, cx),
        };
        match progress {
            Ok(Progress::Attached) => self.attached(joining, remote, cx),
            Ok(Progress::Waits(queue)) => self.wait(1, Then::Attach(joining, queue)),
            Ok(Progress::Consumes) => self.wait(1, Then::Consume(joining)),
            Err(fault) => self.refuse(joining, &fault, remote, cx),
        }
    }

    pub(super) fn attached(&mut self, joining: Joining, remote: &mut Remote, cx: &mut Context) {
        let handle = joining.handle;
        self.say_attach(joining.attach, remote, cx);
        if let Some(receiver) = self.receivers.get_mut(&handle) {
            let credit = receiver.renew(handle, cx);
            self.say_flow(Some(credit), remote);
        }
    }

    /// An attach without the broker's terminus says that a detach with the reason follows.
    pub(super) fn refuse(
        &mut self,
        Joining { mut attach, handle }: Joining,
        fault: &Fault,
        remote: &mut Remote,
        cx: &mut Context,
    ) {
        match attach.role {
            Role::Sender => attach.target = None,
            Role::Receiver => attach.source = None,
        }
        self.say_attach(attach, remote, cx);
        self.fail_link(handle, fault, remote, cx);
    }

    /// Declares a queue that was named plainly and is not there, and says whether it did.
    pub(super) fn declare_implied(
        &self,
        address: &Address,
        remote: &Remote,
        cx: &mut Context,
    ) -> Result<bool, Refusal> {
        let Some(name) = address.queue() else { return Ok(false) };
        match cx.topology[remote.peer.vhost].queue(name) {
            Ok(_) => return Ok(false),
            Err(missing) if !address.is_plain || name.starts_with(RESERVED_PREFIX) => {
                return Err(missing);
            }
            Err(_) => cx.counts.queue_declares += 1,
        }
        let declaration = QueueDeclaration { durable: true, ..jms_queue(name, remote) };
        remote.peer.order(self.id, Order::DeclareQueue(declaration), cx).map(|()| true)
    }

    /// Declares a node that lasts as long as the link, and returns its name and its address.
    pub(super) fn declare_dynamic(
        &mut self,
        handle: u32,
        capabilities: &Option<Array<Symbol>>,
        remote: &mut Remote,
        cx: &mut Context,
    ) -> Result<(Name, String), Refusal> {
        let kind = destination(capabilities);
        if kind.is_some_and(Destination::is_topic) {
            let name = Name::generate("jms.temp-topic.", &mut cx.random);
            let spec =
                ExchangeSpec::built_in(&remote.peer.profile.vhost, &name, ExchangeType::Fanout);
            let order = Order::DeclareExchange(ExchangeSpec { durable: false, ..spec });
            remote.peer.order(self.id, order, cx)?;
            self.nodes.insert(handle, Node::Exchange(name.clone()));
            return Ok((name.clone(), Address::of_exchange(&name)));
        }
        let is_for_replies = has_symbol(capabilities, VOLATILE);
        let prefix = if is_for_replies { &format!("{REPLY_TO}.") } else { "amq.dyn-" };
        let name = Name::generate(prefix, &mut cx.random);
        let mut queue =
            QueueDeclaration { exclusive: true, is_generated: true, ..jms_queue(&name, remote) };
        if kind.is_none() {
            queue.arguments = TableBuf::default();
        }
        let (order, peer) = (Order::DeclareQueue(queue), &mut remote.peer);
        match is_for_replies {
            true => cx.post.command(Some(self.id), Command::In(peer.profile.vhost.clone(), order)),
            false => peer.order(self.id, order, cx)?,
        }
        peer.has_exclusive_queues = true;
        self.nodes.insert(handle, Node::Queue(name.clone()));
        Ok((name.clone(), Address::of_queue(&name)))
    }

    fn join_receiver(
        &mut self,
        Joining { attach, handle }: &mut Joining,
        remote: &mut Remote,
        cx: &mut Context,
    ) -> Result<Progress, Fault> {
        let sink = match attach.target.as_deref_mut() {
            None => return Err(Fault::new(INVALID_FIELD, "the link has no target")),
            Some(TargetArchetype::Coordinator(Coordinator { capabilities })) => {
                let offered = [TxnCapability::LocalTransactions, TxnCapability::MultiTxnsPerSsn];
                *capabilities = Some(Array(offered.into()));
                Sink::Coordinator
            }
            Some(TargetArchetype::Target(target))
                if target.dynamic && !self.nodes.contains_key(handle) =>
            {
                let (name, address) =
                    self.declare_dynamic(*handle, &target.capabilities, remote, cx)?;
                (target.address, target.dynamic_node_properties) =
                    (Some(address), Some(lifetime()));
                return Ok(Progress::Waits(name));
            }
            Some(TargetArchetype::Target(Target {
                address,
                capabilities,
                durable,
                expiry_policy,
                ..
            })) => {
                (*durable, *expiry_policy) =
                    (TerminusDurability::None, TerminusExpiryPolicy::LinkDetach);
                match address.as_deref() {
                    None => Sink::Relay,
                    Some(MANAGEMENT) => Sink::Management(attach.name.as_str().into()),
                    Some(text) => {
                        let address = Address::parse(text, destination(capabilities))?;
                        check_target(&address, remote, cx)?;
                        if self.declare_implied(&address, remote, cx)? {
                            return Ok(Progress::Waits(address.key));
                        }
                        Sink::Node(address)
                    }
                }
            }
        };
        self.receivers
            .insert(*handle, Receiver::new(sink, attach.initial_delivery_count.unwrap_or(0)));
        attach.rcv_settle_mode = ReceiverSettleMode::First;
        Ok(Progress::Attached)
    }

    fn say_attach(&mut self, attach: Attach, remote: &mut Remote, cx: &Context) {
        let is_sender = attach.role == Role::Receiver;
        let is_paired = |(key, _): &(Symbol, _)| key.as_str() == "paired";
        let paired: Fields = attach.properties.into_iter().flatten().filter(is_paired).collect();
        frames(self.id, &mut remote.peer).control(&Attach {
            role: if is_sender { Role::Sender } else { Role::Receiver },
            unsettled: None,
            incomplete_unsettled: false,
            initial_delivery_count: is_sender.then_some(0),
            max_message_size: Some(cx.config.limits.message_size as u64),
            offered_capabilities: None,
            desired_capabilities: None,
            properties: Some(paired).filter(|paired| !paired.is_empty()),
            ..attach
        });
    }
}

pub fn destination(capabilities: &Option<Array<Symbol>>) -> Option<Destination> {
    Destination::ALL.iter().find(|(_, name)| has_symbol(capabilities, name)).map(|(kind, _)| *kind)
}

/// The one lifetime that a dynamic node can have.
pub fn lifetime() -> Fields {
    let policy = serde_amqp::to_value(&DeleteOnClose {}).expect("an empty list encodes");
    Fields::from_iter([("lifetime-policy".into(), policy)])
}

pub fn jms_queue(name: &Name, remote: &Remote) -> QueueDeclaration {
    let arguments = TableBuf::from_iter([(JMS, Value::Bool(true))]);
    let (name, by) = (name.clone(), Some(remote.peer.id));
    QueueDeclaration { name, arguments, by, ..QueueDeclaration::default() }
}

fn check_target(address: &Address, remote: &Remote, cx: &Context) -> Result<(), Refusal> {
    let vhost = &cx.topology[remote.peer.vhost];
    vhost.permit(&remote.peer.profile.user, Right::Write, Kind::Exchange, &address.exchange)?;
    match address.queue().is_none().then(|| vhost.exchange(&address.exchange)).transpose()? {
        Some(exchange) if exchange.internal => Err(Refusal::InternalExchange(exchange.subject())),
        _ => Ok(()),
    }
}
