//! The bodies and the statuses of the management node's replies.

use xxhash_rust::xxh3::xxh3_64;

use super::Step;
use crate::amqp10::NODE;
use crate::base::{Kind, Refusal};
use crate::message::amqp10::{Put, escape, put_table};
use crate::topology::{Binding, QueueSpec, Topology};

/// The `leader` is the node that should lead, which after a failover may not be the one that does.
pub fn describe_queue(
    queue: &QueueSpec,
    messages: u32,
    consumers: u32,
    topology: &Topology,
) -> Vec<u8> {
    let name = |node| topology.members.get(&node).map_or(NODE, |member| &*member.name);
    let (leader, replicas) = match &queue.placement {
        Some(placement) => (name(placement.home), placement.nodes().map(name).collect()),
        None => (NODE, vec![NODE]),
    };
    encoded(|out| {
        out.map(|out| {
            out.string("name").string(&*queue.name).string("vhost").string(&*queue.vhost);
            out.string("type").string(queue.kind().name()).string("durable").bool(queue.durable);
            out.string("auto_delete").bool(queue.auto_delete);
            out.string("exclusive").bool(queue.owner.is_some());
            out.string("message_count")
                .ulong(messages.into())
                .string("consumer_count")
                .uint(consumers);
            out.string("leader").string(leader);
            out.string("replicas").strings(replicas.iter().map(|name| name.as_bytes()));
            put_table(queue.arguments.table(), out.string("arguments"));
            11
        })
    })
}

pub fn describe_binding(binding: &Binding, out: &mut Vec<u8>) {
    let (kind, name) = binding.destination.parts();
    let [source, to, key] = [&binding.source, name, &binding.key].map(|name| escape(name));
    let letter = if kind == Kind::Queue { 'q' } else { 'e' };
    let location =
        format!("/bindings/src={source};dst{letter}={to};key={key};args={}", digest(binding));
    out.map(|out| {
        out.string("source").string(&*binding.source).string("binding_key").string(&*binding.key);
        out.string(format!("destination_{kind}"))
            .string(&**name)
            .string("location")
            .string(location);
        put_table(binding.arguments(), out.string("arguments"));
        5
    });
}

pub fn digest(binding: &Binding) -> String {
    match binding.arguments().0 {
        [] => String::new(),
        arguments => format!("{:x}", xxh3_64(arguments)),
    }
}

pub fn status_of(refusal: &Refusal) -> &'static str {
    match refusal {
        Refusal::ReservedName(..) | Refusal::DefaultExchange | Refusal::TooManyQueues { .. } => {
            "403"
        }
        Refusal::NotFound(_) => "404",
        Refusal::Inequivalent { .. } | Refusal::InvalidArgument { .. } => "409",
        _ => "400",
    }
}

pub fn removed(count: u32) -> Step {
    let entry = |out: &mut Vec<u8>| {
        out.string("message_count").ulong(count.into());
        1
    };
    Step::Reply("200", encoded(|out| out.map(entry)))
}

pub fn done() -> Step {
    Step::Reply("204", encoded(Put::null))
}

pub fn encoded(put: impl FnOnce(&mut Vec<u8>) -> &mut Vec<u8>) -> Vec<u8> {
    std::mem::take(put(&mut Vec::new()))
}
