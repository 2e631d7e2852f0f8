//! What each request to the management node asks for.

use super::Step;
use super::reply::{describe_binding, digest, done, encoded, removed};
use crate::amqp10::Remote;
use crate::amqp10::address::is_name;
use crate::base::{Kind, Name, Refusal, Right};
use crate::front::Context;
use crate::mail::Ask;
use crate::message::amqp10::{Datum, Put, Sections, field, table_of, unescape};
use crate::message::{Table, TableBuf, Value};
use crate::routing::ExchangeType;
use crate::topology::{
    Arguments, Binding, Destination, ExchangeSpec, Order, QueueDeclaration, Vhost,
};

const BAD_NAME: Refusal = Refusal::Precondition("a name takes 1 to 255 bytes, and no line break");

pub fn interpret(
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
    let [source, queue, exchange, key] = keys.map(|key| match fields.text(key)? {
        Some(name) if key != "binding_key" && !is_name(&name) => Err(BAD_NAME),
        text => Ok(text),
    });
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
    name.map(|name| Name::from(&*name)).ok_or(BAD_NAME)
}
