//! What a receiving client's source asks for: a queue's consumer, a browser or a subscription.

use std::sync::Arc;

use fe2o3_amqp_types::definitions::SenderSettleMode;
use fe2o3_amqp_types::messaging::{
    DistributionMode, Outcome, Source, TerminusDurability, TerminusExpiryPolicy,
};
use fe2o3_amqp_types::performatives::Attach;
use fe2o3_amqp_types::primitives::Value as Field;
use serde_amqp::descriptor::Descriptor;

use super::Session;
use super::attach::{Joining, Progress, destination, lifetime};
use super::browse::Browser;
use super::sender::{Feed, Sender};
use super::subscription::{Subscribed, is_unshared};
use crate::amqp10::Remote;
use crate::amqp10::address::{Address, MANAGEMENT};
use crate::amqp10::fault::{Fault, INVALID_FIELD, NOT_IMPLEMENTED};
use crate::amqp10::frame;
use crate::base::{Kind, Name, Refusal, Right};
use crate::front::{ConsumerReport, Context};
use crate::mail::{Answer, Ask, Subscription};
use crate::message::{Array, SELECTOR, STREAM_OFFSET, Selector, TableBuf, Value};
use crate::topology::{QueueSpec, QueueType};

/// A source's filters and its link's properties.
#[derive(Debug, Default)]
struct Wishes {
    selector: Option<Name>,
    /// The others, as a consumer's arguments.
    arguments: TableBuf,
}

const SELECTOR_FILTER: (u64, &str) = (0x468c_0000_0004, "apache.org:selector-filter:string");
const NO_LOCAL_FILTER: (u64, &str) = (0x468c_0000_0003, "apache.org:no-local-filter:list");
const STREAM_FILTERS: [(&str, &str); 3] = [
    ("rabbitmq:stream-offset-spec", STREAM_OFFSET),
    ("rabbitmq:stream-filter", "x-stream-filter"),
    ("rabbitmq:stream-match-unfiltered", "x-stream-match-unfiltered"),
];

impl Session {
    pub(super) fn join_sender(
        &mut self,
        Joining { attach, handle }: &mut Joining,
        remote: &mut Remote,
        cx: &mut Context,
    ) -> Result<Progress, Fault> {
        let Some(source) = attach.source.as_deref_mut() else {
            return self.find_subscription(*handle, attach, remote, cx);
        };
        if source.dynamic && !self.nodes.contains_key(handle) {
            if destination(&source.capabilities).is_some_and(|kind| kind.is_topic()) {
                return Err(Fault::new(NOT_IMPLEMENTED, "a temporary topic must be a target"));
            }
            let (name, address) =
                self.declare_dynamic(*handle, &source.capabilities, remote, cx)?;
            (source.address, source.dynamic_node_properties) = (Some(address), Some(lifetime()));
            return Ok(Progress::Waits(name));
        }
        let text = source.address.as_deref().unwrap_or_default();
        if text == MANAGEMENT {
            attach.snd_settle_mode = SenderSettleMode::Settled;
            self.senders
                .insert(*handle, Sender::new(Feed::Replies(attach.name.as_str().into()), attach));
            return Ok(Progress::Attached);
        }
        let address = Address::parse(text, destination(&source.capabilities))?;
        let mut wishes = Wishes::read(source, remote)?;
        let is_browser = source.distribution_mode == Some(DistributionMode::Copy);
        let (name, is_durable) = match address.queue() {
            Some(name) if self.declare_implied(&address, remote, cx)? => {
                return Ok(Progress::Waits(name.clone()));
            }
            Some(name) => (name.clone(), false),
            None => {
                let link = (*handle, &*attach.name);
                match self.subscribe(link, source, &address, wishes.selector.take(), remote, cx)? {
                    Subscribed::NotYet(name) => return Ok(Progress::Waits(name)),
                    Subscribed::Through { queue, is_durable } => (queue, is_durable),
                }
            }
        };
        if !is_durable {
            source.durable = TerminusDurability::None;
            source.expiry_policy = TerminusExpiryPolicy::LinkDetach;
        }
        let queue = readable(&name, remote, cx)?;
        if is_browser && address.queue().is_some() && queue.kind() != QueueType::Stream {
            if !wishes.arguments.0.is_empty() {
                return Err(Fault::new(INVALID_FIELD, "only a stream takes a stream filter"));
            }
            attach.snd_settle_mode = SenderSettleMode::Settled;
            self.has_browsers = true;
            let browser = Feed::Browser(Browser::new(queue, wishes.selector));
            self.senders.insert(*handle, Sender::new(browser, attach));
            return Ok(Progress::Attached);
        }
        let sender = self.consume(queue, wishes, attach, remote, cx)?;
        self.handles.extend(sender.consumer().map(|about| (about.id, *handle)));
        self.senders.insert(*handle, Sender { is_durable, is_jms: address.is_jms, ..sender });
        Ok(Progress::Consumes)
    }

    /// The queue has answered.
    pub(super) fn consuming(
        &mut self,
        joining: Joining,
        answer: Result<Answer, Refusal>,
        remote: &mut Remote,
        cx: &mut Context,
    ) {
        if !matches!(answer, Ok(Answer::Gone) | Err(_)) {
            let handle = joining.handle;
            self.attached(joining, remote, cx);
            return self.review_link(handle, remote, cx);
        }
        self.senders.swap_remove(&joining.handle);
        self.handles.retain(|_, handle| *handle != joining.handle);
        match answer {
            // It was on its way out. Soon it is missing, and can be declared again.
            Ok(_) => self.join(joining, remote, cx),
            Err(refusal) => self.refuse(joining, &refusal.into(), remote, cx),
        }
    }

    fn consume(
        &mut self,
        queue: Arc<QueueSpec>,
        Wishes { selector, mut arguments }: Wishes,
        attach: &Attach,
        remote: &mut Remote,
        cx: &mut Context,
    ) -> Result<Sender, Fault> {
        selector.inspect(|text| arguments.push(SELECTOR, Value::Text(text.as_bytes())));
        if let Some(priority) =
            attach.properties.as_ref().and_then(|it| it.get("rabbitmq:priority"))
        {
            push_argument("x-priority", priority, &mut arguments)?;
        }
        let (id, reference, peer) = (cx.new_consumer(), queue.reference(), &mut remote.peer);
        // A stream's reader must ack, which the link does for a client that will not.
        let no_ack = attach.snd_settle_mode == SenderSettleMode::Settled
            && queue.kind() != QueueType::Stream;
        let exclusive = is_unshared(&queue);
        let (tag, timeout) =
            (attach.name.as_str().into(), peer.ack_timeout(&queue, &arguments, cx)?);
        let about =
            ConsumerReport { id, tag, queue, no_ack, exclusive, prefetch: 0, timeout, arguments };
        let arguments = about.arguments.clone();
        let sender = Sender::new(Feed::Consumer(Box::new(about)), attach);
        let terms = sender.terms();
        let subscription =
            Subscription { id, channel: self.id, no_ack, exclusive, arguments, terms };
        cx.post.ask(Some(self.id), reference, Ask::Consume(Box::new(subscription)));
        peer.owe(reference.shard, 0);
        if reference.durable {
            self.acked_on.insert(reference.shard);
            peer.acked_on.insert(reference.shard);
        }
        Ok(sender)
    }
}

impl Wishes {
    /// A filter that is not known is refused, since the client would get what it did not want.
    fn read(source: &Source, remote: &Remote) -> Result<Self, Fault> {
        let (mut wishes, mut selector, mut is_no_local) = (Self::default(), None, false);
        for (key, filter) in source.filter.iter().flat_map(|filters| filters.iter()) {
            let unknown =
                || Fault::new(NOT_IMPLEMENTED, format!("filter '{}' is not supported", key.0));
            let filter = match filter {
                Field::Null => continue,
                Field::Described(filter) => filter,
                _ => return Err(unknown()),
            };
            let is = |(code, name): (u64, &str)| match &filter.descriptor {
                Descriptor::Code(own) => *own == code,
                Descriptor::Name(own) => own.as_str() == name,
            };
            match (&filter.value, STREAM_FILTERS.iter().find(|(name, _)| is((u64::MAX, name)))) {
                (value, Some((_, argument))) => {
                    push_argument(argument, value, &mut wishes.arguments)?
                }
                (Field::String(text), _) if is(SELECTOR_FILTER) && selector.is_none() => {
                    selector = Some(text.as_str())
                }
                _ if is(NO_LOCAL_FILTER) => is_no_local = true,
                _ => return Err(unknown()),
            }
        }
        let parse = |text| Selector::parse(text).map_err(|bad| Fault::new(INVALID_FIELD, bad));
        let text = selector.unwrap_or_default();
        wishes.selector = parse(text)?.map(|_| text.into());
        if is_no_local {
            let text = Selector::excluding(remote.origin, text);
            wishes.selector = parse(&text)?.map(|_| text.as_str().into());
        }
        Ok(wishes)
    }
}

/// What becomes of a delivery that the client gives no outcome.
pub fn default_outcome(attach: &Attach) -> Option<frame::Outcome> {
    Some(match attach.source.as_ref()?.default_outcome.as_ref()? {
        Outcome::Accepted(_) => frame::Outcome::Accepted,
        Outcome::Rejected(_) => frame::Outcome::Rejected,
        Outcome::Released(_) => frame::Outcome::Released,
        Outcome::Modified(modified) => frame::Outcome::Modified {
            failed: modified.delivery_failed == Some(true),
            undeliverable: modified.undeliverable_here == Some(true),
            annotates: false,
        },
        Outcome::Declared(_) => return None,
    })
}

/// The queue, if the user may read it. A queue for direct replies needs no permission of its owner.
pub fn readable(name: &Name, remote: &Remote, cx: &Context) -> Result<Arc<QueueSpec>, Refusal> {
    let (peer, vhost) = (&remote.peer, &cx.topology[remote.peer.vhost]);
    let queue = vhost.queue_for(name, Some(peer.id));
    if !queue.as_ref().is_ok_and(|queue| queue.is_internal() && queue.owner.is_some()) {
        vhost.permit(&peer.profile.user, Right::Read, Kind::Queue, name)?;
    }
    queue.cloned()
}

fn push_argument(key: &str, field: &Field, arguments: &mut TableBuf) -> Result<(), Fault> {
    fn simple(field: &Field) -> Option<Value<'_>> {
        Some(match field {
            Field::Bool(flag) => Value::Bool(*flag),
            Field::Int(int) => Value::Int((*int).into()),
            Field::Uint(int) => Value::Int((*int).into()),
            Field::Long(int) => Value::Int(*int),
            Field::Ulong(int) => Value::Int((*int).try_into().ok()?),
            Field::Timestamp(time) => {
                Value::Timestamp((time.milliseconds() / 1000).try_into().ok()?)
            }
            Field::String(text) => Value::Text(text.as_bytes()),
            Field::Symbol(text) => Value::Text(text.as_bytes()),
            _ => return None,
        })
    }
    let mut values = Vec::new();
    let value = match field {
        Field::List(items) => {
            (items.iter().try_for_each(|it| simple(it).map(|it| it.write(&mut values))))
                .map(|()| Value::Array(Array(&values)))
        }
        _ => simple(field),
    };
    let unfit = || Fault::new(INVALID_FIELD, format!("{key} cannot have a value of that type"));
    arguments.push(key, value.ok_or_else(unfit)?);
    Ok(())
}
