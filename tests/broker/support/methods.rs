//! AMQP's methods as types, and the plainest form of each to start a struct update from.

use std::fmt::Debug;

use amq_protocol::protocol::{AMQPClass, basic, channel, confirm, connection, exchange, queue, tx};
use amq_protocol::types::{AMQPValue, FieldTable};

pub trait Method: Clone + Debug {
    fn into_class(self) -> AMQPClass;
    fn from_class(class: &AMQPClass) -> Option<Self>;
}

/// A method that the broker answers.
pub trait Request: Method {
    type Reply: Method;
}

macro_rules! methods {
    ($module:ident in $class:ident: $($name:ident $(=> $reply:ident)?),+) => {$(
        impl Method for $module::$name {
            fn into_class(self) -> AMQPClass {
                AMQPClass::$class($module::AMQPMethod::$name(self))
            }

            fn from_class(class: &AMQPClass) -> Option<Self> {
                match class {
                    AMQPClass::$class($module::AMQPMethod::$name(method)) => Some(method.clone()),
                    _ => None,
                }
            }
        }
        $(
            methods!($module in $class: $reply);
            impl Request for $module::$name {
                type Reply = $module::$reply;
            }
        )?
    )+};
}

methods!(connection in Connection: Start, StartOk => Tune, TuneOk, Open => OpenOk, Close => CloseOk);
methods!(channel in Channel: Open => OpenOk, Flow => FlowOk, Close => CloseOk);
methods!(exchange in Exchange: Declare => DeclareOk, Delete => DeleteOk);
methods!(exchange in Exchange: Bind => BindOk, Unbind => UnbindOk);
methods!(queue in Queue: Declare => DeclareOk, Delete => DeleteOk, Purge => PurgeOk);
methods!(queue in Queue: Bind => BindOk, Unbind => UnbindOk);
methods!(basic in Basic: Qos => QosOk, Consume => ConsumeOk, Cancel => CancelOk);
methods!(basic in Basic: Publish, Return, Deliver, Get, GetOk, GetEmpty);
methods!(basic in Basic: Ack, Nack, Reject, Recover => RecoverOk);
methods!(confirm in Confirm: Select => SelectOk);
methods!(tx in Tx: Select => SelectOk, Commit => CommitOk, Rollback => RollbackOk);

pub fn transient_queue(name: &str) -> queue::Declare {
    queue::Declare { queue: name.into(), ..Default::default() }
}

pub fn durable_queue(name: &str) -> queue::Declare {
    queue::Declare { durable: true, ..transient_queue(name) }
}

pub fn exclusive_queue(name: &str) -> queue::Declare {
    queue::Declare { exclusive: true, ..transient_queue(name) }
}

pub fn passive_queue(name: &str) -> queue::Declare {
    queue::Declare { passive: true, ..transient_queue(name) }
}

pub fn purge(name: &str) -> queue::Purge {
    queue::Purge { queue: name.into(), nowait: false }
}

pub fn delete_queue(name: &str) -> queue::Delete {
    queue::Delete { queue: name.into(), ..Default::default() }
}

pub fn transient_exchange(name: &str, kind: &str) -> exchange::Declare {
    exchange::Declare { exchange: name.into(), kind: kind.into(), ..Default::default() }
}

pub fn durable_exchange(name: &str, kind: &str) -> exchange::Declare {
    exchange::Declare { durable: true, ..transient_exchange(name, kind) }
}

pub fn passive_exchange(name: &str) -> exchange::Declare {
    exchange::Declare { passive: true, ..transient_exchange(name, "direct") }
}

pub fn delete_exchange(name: &str) -> exchange::Delete {
    exchange::Delete { exchange: name.into(), ..Default::default() }
}

pub fn bind(exchange: &str, key: &str, queue: &str) -> queue::Bind {
    let [exchange, routing_key, queue] = [exchange, key, queue].map(Into::into);
    queue::Bind { exchange, routing_key, queue, ..Default::default() }
}

pub fn unbind(exchange: &str, key: &str, queue: &str) -> queue::Unbind {
    let [exchange, routing_key, queue] = [exchange, key, queue].map(Into::into);
    queue::Unbind { exchange, routing_key, queue, ..Default::default() }
}

pub fn bind_exchange(source: &str, key: &str, destination: &str) -> exchange::Bind {
    let [source, routing_key, destination] = [source, key, destination].map(Into::into);
    exchange::Bind { source, routing_key, destination, ..Default::default() }
}

pub fn unbind_exchange(source: &str, key: &str, destination: &str) -> exchange::Unbind {
    let [source, routing_key, destination] = [source, key, destination].map(Into::into);
    exchange::Unbind { source, routing_key, destination, ..Default::default() }
}

pub fn prefetch(prefetch_count: u16) -> basic::Qos {
    basic::Qos { prefetch_count, global: false }
}

pub fn consume(queue: &str) -> basic::Consume {
    consume_as("", queue)
}

pub fn consume_as(tag: &str, queue: &str) -> basic::Consume {
    basic::Consume { queue: queue.into(), consumer_tag: tag.into(), ..Default::default() }
}

pub fn consume_no_ack(queue: &str) -> basic::Consume {
    basic::Consume { no_ack: true, ..consume(queue) }
}

pub fn cancel(tag: &str) -> basic::Cancel {
    basic::Cancel { consumer_tag: tag.into(), nowait: false }
}

pub fn get(queue: &str) -> basic::Get {
    basic::Get { queue: queue.into(), no_ack: false }
}

pub fn ack(delivery_tag: u64) -> basic::Ack {
    basic::Ack { delivery_tag, multiple: false }
}

pub fn ack_through(delivery_tag: u64) -> basic::Ack {
    basic::Ack { delivery_tag, multiple: true }
}

pub fn requeue(delivery_tag: u64) -> basic::Reject {
    basic::Reject { delivery_tag, requeue: true }
}

pub fn discard(delivery_tag: u64) -> basic::Reject {
    basic::Reject { delivery_tag, requeue: false }
}

pub fn table<'a>(fields: impl IntoIterator<Item = (&'a str, AMQPValue)>) -> FieldTable {
    let mut table = FieldTable::default();
    for (name, value) in fields {
        table.insert(name.into(), value);
    }
    table
}

pub fn text(value: &str) -> AMQPValue {
    AMQPValue::LongString(value.into())
}

pub fn texts(values: &[&str]) -> AMQPValue {
    AMQPValue::FieldArray(values.iter().copied().map(text).collect::<Vec<_>>().into())
}
