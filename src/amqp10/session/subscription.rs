//! Subscriptions to a topic. Each is a queue that is bound to it and takes what its selector wants.

use fe2o3_amqp_types::messaging::{Source, TerminusDurability, TerminusExpiryPolicy};
use fe2o3_amqp_types::performatives::Attach;

use super::Session;
use super::attach::{Node, Progress, jms_queue};
use super::sender::{Feed, Sender};
use super::source::readable;
use crate::amqp10::Remote;
use crate::amqp10::address::{Address, is_name};
use crate::amqp10::fault::{Fault, INVALID_FIELD, PRECONDITION_FAILED};
use crate::amqp10::output::has_symbol;
use crate::base::{Kind, Name, Right};
use crate::front::Context;
use crate::mail::Ask;
use crate::message::{SELECTOR, Table, Value};
use crate::topology::{Binding, Command, Destination, Order, QueueDeclaration, QueueSpec};

pub enum Subscribed {
    /// A queue of this name is being declared or deleted.
    NotYet(Name),
    Through {
        queue: Name,
        is_durable: bool,
    },
}

/// The arguments in which a subscription's queue remembers its source.
const TOPIC: &str = "x-jms-topic";
const SHARED: &str = "x-jms-shared";

impl Session {
    pub(super) fn subscribe(
        &mut self,
        (handle, link_name): (u32, &str),
        source: &Source,
        topic: &Address,
        selector: Option<Name>,
        remote: &mut Remote,
        cx: &mut Context,
    ) -> Result<Subscribed, Fault> {
        let is_durable = source.durable != TerminusDurability::None
            && source.expiry_policy == TerminusExpiryPolicy::Never;
        let [is_shared, is_global] =
            ["shared", "global"].map(|it| has_symbol(&source.capabilities, it));
        let is_private = !is_durable && !is_shared;
        let name = match self.nodes.get(&handle) {
            Some(Node::Queue(own)) => {
                return Ok(Subscribed::Through { queue: own.clone(), is_durable });
            }
            _ if is_private => Name::generate("amq.sub-", &mut cx.random),
            _ => queue_name(is_durable, link_name, is_global, remote)?,
        };
        let mut queue = QueueDeclaration {
            is_generated: is_private,
            durable: is_durable,
            exclusive: is_private,
            auto_delete: is_shared && !is_durable,
            ..jms_queue(&name, remote)
        };
        queue
            .arguments
            .push(TOPIC, Value::Text(source.address.as_deref().unwrap_or("").as_bytes()));
        queue.arguments.push(SHARED, Value::Bool(is_shared));
        selector.inspect(|text| queue.arguments.push(SELECTOR, Value::Text(text.as_bytes())));

        let (vhost, peer) = (&cx.topology[remote.peer.vhost], &mut remote.peer);
        let destination = Destination::Queue(name.clone());
        let binding =
            Binding::new(topic.exchange.clone(), destination, topic.binding_key(), Table(&[]));
        let bind = Order::Bind(binding, Some(peer.id));
        vhost.permit_order(&peer.profile.user, &bind)?;
        if let Ok(old) = vhost.queue(&name) {
            let differs = |key| old.arguments.table().get(key) != queue.arguments.table().get(key);
            if differs(SHARED) {
                let text = format!("{} is not the same kind of subscription", old.subject());
                return Err(Fault::new(PRECONDITION_FAILED, text));
            } else if !differs(TOPIC) && !differs(SELECTOR) {
                return Ok(Subscribed::Through { queue: name, is_durable });
            }
            // JMS starts a subscription afresh when its topic or its selector changes.
            vhost.permit(&peer.profile.user, Right::Configure, Kind::Queue, &name)?;
            cx.post.ask(
                Some(self.id),
                old.reference(),
                Ask::Delete { if_unused: true, if_empty: false },
            );
            return Ok(Subscribed::NotYet(name));
        }
        let declare = Order::DeclareQueue(queue);
        vhost.permit_order(&peer.profile.user, &declare)?;
        vhost.permit(&peer.profile.user, Right::Read, Kind::Queue, &name)?;
        let both = [declare, bind].map(|order| Command::In(vhost.name.clone(), order));
        cx.post.command(Some(self.id), Command::Batch(both.into()));
        cx.counts.queue_declares += 1;
        if is_private {
            peer.has_exclusive_queues = true;
            self.nodes.insert(handle, Node::Queue(name.clone()));
        }
        Ok(Subscribed::NotYet(name))
    }

    /// A link without a source looks up a durable subscription, usually to close it for good.
    pub(super) fn find_subscription(
        &mut self,
        handle: u32,
        attach: &mut Attach,
        remote: &mut Remote,
        cx: &mut Context,
    ) -> Result<Progress, Fault> {
        let is_global = has_symbol(&attach.desired_capabilities, "global");
        let queue = readable(&queue_name(true, &attach.name, is_global, remote)?, remote, cx)?;
        let topic = queue.arguments.table().get(TOPIC).map(|topic| topic.to_string());
        attach.source = Some(Box::new(Source {
            address: topic,
            durable: TerminusDurability::UnsettledState,
            expiry_policy: TerminusExpiryPolicy::Never,
            ..Source::default()
        }));
        let sender = Sender::new(Feed::Dormant(queue), attach);
        self.senders.insert(handle, Sender { is_durable: true, ..sender });
        Ok(Progress::Attached)
    }
}

/// Whether the queue is a subscription that may have one consumer only.
pub fn is_unshared(queue: &QueueSpec) -> bool {
    queue.arguments.table().get(SHARED) == Some(Value::Bool(false))
}

/// What follows a bar in a link's name only tells a shared subscription's links apart.
fn queue_name(
    is_durable: bool,
    link: &str,
    is_global: bool,
    remote: &Remote,
) -> Result<Name, Fault> {
    let kind = if is_durable { "durable" } else { "shared" };
    let client = if is_global { "" } else { &remote.container_id };
    let client = client.replace('%', "%25").replace('.', "%2E");
    let name = format!("jms.{kind}.{client}.{}", link.split('|').next().unwrap_or(link));
    match is_name(&name) {
        true => Ok(name.as_str().into()),
        false => Err(Fault::new(INVALID_FIELD, format!("'{name}' cannot be the name of a queue"))),
    }
}
