//! RabbitMQ's management node: requests in the shape of HTTP, for queues, exchanges and bindings.

use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64;

use super::deliver::{Feed, Outgoing};
use super::publish::Head;
use super::{Session, Then};
use crate::amqp10::address::is_name;
use crate::amqp10::fault::{Fault, PRECONDITION_FAILED};
use crate::amqp10::output::State;
use crate::amqp10::{NODE, Remote};
use crate::base::{Kind, Name, Refusal, Right};
use crate::front::Context;
use crate::mail::{Answer, Ask};
use crate::message::amqp10::{
    Datum, Put, Sections, code, escape, field, put_table, table_of, unescape,
};
use crate::message::{Table, TableBuf, Value};
use crate::routing::ExchangeType;
use crate::topology::{
    Arguments, Binding, Destination, ExchangeSpec, Order, QueueDeclaration, QueueSpec, Vhost,
};

#[derive(Debug)]
pub struct Job {
    /// The link for the reply.
    handle: u32,
    /// The request's id, encoded.
    correlation: Vec<u8>,
    /// The queue that is being counted, and the status to reply with.
    counting: Option<(Arc<QueueSpec>, &'static str)>,
}

/// What a request comes to.
enum Step {
    Reply(&'static str, Vec<u8>),
    Order(Order),
    Ask(Arc<QueueSpec>, Ask),
}

/// A client that takes no replies may not pile them up.
const REPLIES_MAX: usize = 256;

impl Session {
    pub(super) fn manage(
        &mut self,
        head: Head,
        pair: &Name,
        request: &Sections<'_>,
        remote: &mut Remote,
        cx: &mut Context,
    ) -> Result<(), Fault> {
        let is_pair = |feed: &Feed| matches!(feed, Feed::Replies(name) if name == pair);
        let link =
            self.senders.iter().find(|(_, it)| is_pair(&it.feed) && it.waiting.len() < REPLIES_MAX);
        let Some((&handle, _)) = link else {
            let text = format!("no link named '{pair}' is taking replies from the management node");
            self.reject(head, &Fault::new(PRECONDITION_FAILED, text), remote, cx);
            return Ok(());
        };
        self.conclude(head, State::Accepted, remote);
        let mut correlation = Vec::new();
        correlation.datum(request.properties[field::MESSAGE_ID]);
        let step = interpret(request, remote, cx);
        self.take_step(Job { handle, correlation, counting: None }, step, remote, cx)
    }

    pub(super) fn managed(
        &mut self,
        mut job: Job,
        answer: Result<Answer, Refusal>,
        remote: &mut Remote,
        cx: &mut Context,
    ) -> Result<(), Fault> {
        let step = answer.and_then(|answer| match (answer, job.counting.take()) {
            (Answer::Declared { queue, existed }, _) => {
                job.counting = Some((queue.clone(), if existed { "200" } else { "201" }));
                Ok(Step::Ask(queue, Ask::Inspect))
            }
            (Answer::Counts { messages, consumers }, Some((queue, status))) => {
                Ok(Step::Reply(status, describe_queue(&queue, messages, consumers)))
            }
            (Answer::Gone, Some((queue, _))) => Err(Refusal::NotFound(queue.subject())),
            (Answer::Gone, None) => Ok(removed(0)),
            (Answer::Removed(count), _) => Ok(removed(count)),
            _ => Ok(done()),
        });
        self.take_step(job, step, remote, cx)
    }

    fn take_step(
        &mut self,
        mut job: Job,
        step: Result<Step, Refusal>,
        remote: &mut Remote,
        cx: &mut Context,
    ) -> Result<(), Fault> {
        let reply = step.and_then(|step| match step {
            Step::Reply(status, body) => Ok(Some((status, body))),
            Step::Order(order) => remote.peer.order(self.id, order, cx).map(|()| None),
            Step::Ask(queue, ask) => {
                if matches!(ask, Ask::Inspect) {
                    job.counting.get_or_insert_with(|| (queue.clone(), "200"));
                }
                cx.post.ask(Some(self.id), queue.reference(), ask);
                Ok(None)
            }
        });
        let (status, body) = match reply {
            Ok(Some(reply)) => reply,
            Ok(None) => {
                self.wait(1, Then::Manage(job));
                return Ok(());
            }
            // RabbitMQ's clients know a lack of permission by the end of the session.
            Err(refusal @ (Refusal::Forbidden { .. } | Refusal::TopicForbidden { .. })) => {
                return Err(refusal.into());
            }
            Err(refusal) => (status_of(&refusal), encoded(|out| out.string(refusal.to_string()))),
        };
        let mut reply = Vec::new();
        reply.descriptor(code::PROPERTIES).list(|out| {
            out.null().null().null().string(status).null().raw(&job.correlation);
            6
        });
        reply.descriptor(code::APPLICATION_PROPERTIES).map(|out| {
            out.string("http:response").string("1.1");
            1
        });
        reply.descriptor(code::VALUE).raw(&body);
        self.offer(job.handle, Outgoing::Reply(reply), remote, cx);
        Ok(())
    }
}

fn interpret(
    request: &Sections<'_>,
    remote: &mut Remote,
    cx: &mut Context,
) -> Result<Step, Refusal> {
    let text =
        |index: usize| request.properties[index].text().and_then(|it| str::from_utf8(it).ok());
    let (method, target) = (text(field::SUBJECT).unwrap_or(""), text(field::TO).unwrap_or(""));
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    let body = request.value().unwrap_or(Datum::NULL);
    if body.bytes.len() > cx.config.limits.frame_size {
        return Err(Refusal::LimitReached {
            what: "request size",
            limit: cx.config.limits.frame_size,
        });
    }
    body.check(cx.config.limits.table_depth + 1)?;
    let (peer, fields) = (&mut remote.peer, table_of(body));
    let (vhost, by) = (&cx.topology[peer.vhost], Some(peer.id));
    let queue = |segment, right| {
        let name = name(segment)?;
        vhost.permit(&peer.profile.user, right, Kind::Queue, &name)?;
        vhost.queue_for(&name, by).cloned()
    };
    Ok(match (method, &path.split('/').collect::<Vec<_>>()[..]) {
        ("GET", ["", "queues", segment]) => {
            Step::Ask(vhost.queue(&name(segment)?)?.clone(), Ask::Inspect)
        }
        ("PUT", ["", "queues", segment]) => {
            let declaration =
                QueueDeclaration { by, ..read_queue(name(segment)?, &fields, vhost)? };
            peer.has_exclusive_queues |= declaration.exclusive;
            cx.counts.queue_declares += 1;
            Step::Order(Order::DeclareQueue(declaration))
        }
        ("DELETE", ["", "queues", segment]) => match queue(segment, Right::Configure) {
            Err(Refusal::NotFound(_)) => removed(0),
            found => Step::Ask(found?, Ask::Delete { if_unused: false, if_empty: false }),
        },
        ("DELETE", ["", "queues", segment, "messages"]) => {
            Step::Ask(queue(segment, Right::Read)?, Ask::Purge)
        }
        ("PUT", ["", "exchanges", segment]) => {
            Step::Order(Order::DeclareExchange(read_exchange(name(segment)?, &fields, vhost)?))
        }
        ("DELETE", ["", "exchanges", segment]) => {
            Step::Order(Order::DeleteExchange { name: name(segment)?, if_unused: false })
        }
        ("POST", ["", "bindings"]) => Step::Order(Order::Bind(read_binding(&fields, vhost)?, by)),
        ("GET", ["", "bindings"]) => {
            let found = find_bindings(&query.replace('+', "%20"), '&', vhost)?;
            Step::Reply(
                "200",
                encoded(|out| {
                    out.list(|out| found.iter().map(|it| describe_binding(it, out)).count() as u32)
                }),
            )
        }
        ("DELETE", ["", "bindings", segment]) => {
            let is_meant =
                |binding: &&Binding| segment.ends_with(&format!(";args={}", digest(binding)));
            let found = find_bindings(segment, ';', vhost)?.into_iter().find(is_meant);
            found.map_or(done(), |binding| Step::Order(Order::Unbind(binding.clone(), by)))
        }
        _ => return Err(Refusal::Invalid(format!("{method} {path} is not supported"))),
    })
}

fn read_queue(name: Name, fields: &TableBuf, vhost: &Vhost) -> Result<QueueDeclaration, Refusal> {
    let of = vhost.subject(Kind::Queue, name.clone());
    let fields = known(
        Arguments { of: &of, table: fields.table() },
        &["durable", "exclusive", "auto_delete"],
    )?;
    Ok(QueueDeclaration {
        name,
        durable: fields.flag("durable")? || fields.table.get("durable").is_none(),
        exclusive: fields.flag("exclusive")?,
        auto_delete: fields.flag("auto_delete")?,
        arguments: arguments(fields)?,
        ..QueueDeclaration::default()
    })
}

fn read_exchange(name: Name, fields: &TableBuf, vhost: &Vhost) -> Result<ExchangeSpec, Refusal> {
    let of = vhost.subject(Kind::Exchange, name.clone());
    let keys = ["type", "durable", "internal", "auto_delete"];
    let fields = known(Arguments { of: &of, table: fields.table() }, &keys)?;
    let kind = fields.text("type")?.unwrap_or("direct".into());
    let kind = ExchangeType::parse(kind.as_bytes()).ok_or(Refusal::UnknownExchangeType(kind))?;
    Ok(ExchangeSpec {
        durable: fields.flag("durable")? || fields.table.get("durable").is_none(),
        auto_delete: fields.flag("auto_delete")?,
        internal: fields.flag("internal")?,
        arguments: arguments(fields)?,
        ..ExchangeSpec::built_in(&vhost.name, &name, kind)
    })
}

fn read_binding(fields: &TableBuf, vhost: &Vhost) -> Result<Binding, Refusal> {
    let source = fields.table().get("source").and_then(Value::text).unwrap_or_default();
    let of = vhost.subject(Kind::Exchange, source);
    let keys = ["source", "destination_queue", "destination_exchange", "binding_key"];
    let fields = known(Arguments { of: &of, table: fields.table() }, &keys)?;
    let [source, queue, exchange, key] = keys.map(|key| fields.text(key));
    let destination = destination(queue?, exchange?)?;
    let (source, key) = (source?.unwrap_or_default(), key?.unwrap_or_default());
    Ok(Binding::new(source, destination, key, arguments(fields)?.table()))
}

/// Those that differ at most in their arguments from what a query or a location names.
fn find_bindings<'a>(
    query: &str,
    separator: char,
    vhost: &'a Vhost,
) -> Result<Vec<&'a Binding>, Refusal> {
    let get = |wanted: &str| {
        let mut pairs = query.split(separator).filter_map(|pair| pair.split_once('='));
        pairs
            .find(|(key, _)| *key == wanted)
            .and_then(|(_, it)| Some(Name::from(&*unescape(it.as_bytes())?)))
    };
    let (source, key) = (get("src").unwrap_or_default(), get("key").unwrap_or_default());
    let all = vhost.bindings_to(&destination(get("dstq"), get("dste"))?).map(|binding| &**binding);
    Ok(all.filter(|binding| (&binding.source, &binding.key) == (&source, &key)).collect())
}

fn destination(queue: Option<Name>, exchange: Option<Name>) -> Result<Destination, Refusal> {
    let destination = queue.map(Destination::Queue).xor(exchange.map(Destination::Exchange));
    destination
        .ok_or(Refusal::Precondition("a binding needs a queue or an exchange as its destination"))
}

fn known<'a>(fields: Arguments<'a>, keys: &[&str]) -> Result<Arguments<'a>, Refusal> {
    let is_known = |key: &[u8]| key == b"arguments" || keys.iter().any(|it| it.as_bytes() == key);
    match fields.table.iter().find(|(key, _)| !is_known(key)) {
        Some((key, _)) => Err(Refusal::Invalid(format!("unknown field '{}'", Name::from(key)))),
        None => Ok(fields),
    }
}

fn arguments(fields: Arguments<'_>) -> Result<TableBuf, Refusal> {
    let table = fields.read("arguments", "a map", |it| {
        it.table().or((it == Value::Void).then_some(Table(&[])))
    })?;
    Ok(TableBuf(table.unwrap_or_default().0.into()))
}

fn name(segment: &str) -> Result<Name, Refusal> {
    let name = unescape(segment.as_bytes()).filter(|name| is_name(name) && !name.is_empty());
    let refusal = Refusal::Precondition("a name takes 1 to 255 bytes, and no line break");
    name.map(|name| Name::from(&*name)).ok_or(refusal)
}

fn describe_queue(queue: &QueueSpec, messages: u32, consumers: u32) -> Vec<u8> {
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
            out.string("leader")
                .string(NODE)
                .string("replicas")
                .strings([NODE.as_bytes()].into_iter());
            put_table(queue.arguments.table(), out.string("arguments"));
            11
        })
    })
}

fn describe_binding(binding: &Binding, out: &mut Vec<u8>) {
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

fn digest(binding: &Binding) -> String {
    match binding.arguments().0 {
        [] => String::new(),
        arguments => format!("{:x}", xxh3_64(arguments)),
    }
}

fn status_of(refusal: &Refusal) -> &'static str {
    match refusal {
        Refusal::ReservedName(..) | Refusal::DefaultExchange | Refusal::TooManyQueues { .. } => {
            "403"
        }
        Refusal::NotFound(_) => "404",
        Refusal::Inequivalent { .. } | Refusal::InvalidArgument { .. } => "409",
        _ => "400",
    }
}

fn removed(count: u32) -> Step {
    let entry = |out: &mut Vec<u8>| {
        out.string("message_count").ulong(count.into());
        1
    };
    Step::Reply("200", encoded(|out| out.map(entry)))
}

fn done() -> Step {
    Step::Reply("204", encoded(Put::null))
}

fn encoded(put: impl FnOnce(&mut Vec<u8>) -> &mut Vec<u8>) -> Vec<u8> {
    std::mem::take(put(&mut Vec::new()))
}
