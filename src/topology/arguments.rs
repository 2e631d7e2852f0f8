//! The arguments of queues and exchanges: which are known, valid and equivalent.

use super::{ExchangeSpec, QueueDeclaration, QueueSpec};
use crate::base::{Kind, Name, Refusal};
use crate::message::{Table, Value};

/// What a queue's arguments ask of it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct QueueOptions {}

const QUEUE_ARGUMENTS: [&str; 2] = ["x-queue-mode", "x-queue-version"];
const EXCHANGE_ARGUMENTS: [&str; 1] = ["alternate-exchange"];

/// RabbitMQ acts on these, so ignoring them would mislead.
const UNSUPPORTED: [&str; 12] = [
    "x-message-ttl",
    "x-expires",
    "x-dead-letter-exchange",
    "x-dead-letter-routing-key",
    "x-max-length",
    "x-max-length-bytes",
    "x-overflow",
    "x-max-priority",
    "x-single-active-consumer",
    "x-delivery-limit",
    "x-max-age",
    "x-stream-max-segment-size-bytes",
];

impl QueueOptions {
    pub fn parse(name: &Name, table: Table<'_>) -> Result<Self, Refusal> {
        let arguments = Arguments { kind: Kind::Queue, name, table };
        if let Some(argument) = UNSUPPORTED.into_iter().find(|key| table.get(key).is_some()) {
            return Err(arguments.invalid(argument, "not supported"));
        }
        arguments.choice("x-queue-type", &[("classic", ())])?;
        // Every queue is lazy, so the mode changes nothing.
        arguments.choice("x-queue-mode", &[("default", ()), ("lazy", ())])?;
        Ok(Self {})
    }
}

pub fn check_exchange(spec: &ExchangeSpec) -> Result<(), Refusal> {
    let arguments =
        Arguments { kind: Kind::Exchange, name: &spec.name, table: spec.arguments.table() };
    arguments.text("alternate-exchange").map(drop)
}

pub fn check_same_exchange(current: &ExchangeSpec, new: &ExchangeSpec) -> Result<(), Refusal> {
    let held =
        Arguments { kind: Kind::Exchange, name: &new.name, table: current.arguments.table() };
    let kind = |spec: &ExchangeSpec| Some(Value::Text(spec.kind.name().as_bytes()));
    held.same("type", kind(current), kind(new))?;
    held.same_flag("durable", current.durable, new.durable)?;
    held.same_flag("auto_delete", current.auto_delete, new.auto_delete)?;
    held.same_flag("internal", current.internal, new.internal)?;
    held.same_as(new.arguments.table(), &EXCHANGE_ARGUMENTS)
}

pub fn check_same_queue(current: &QueueSpec, new: &QueueDeclaration) -> Result<(), Refusal> {
    let held = Arguments { kind: Kind::Queue, name: &new.name, table: current.arguments.table() };
    if current.owner.is_none() {
        held.same_flag("durable", current.durable, new.durable)?;
    }
    held.same_flag("auto_delete", current.auto_delete, new.auto_delete)?;
    held.same_as(new.arguments.table(), &QUEUE_ARGUMENTS)
}

/// An object's arguments, with its name for the refusals.
struct Arguments<'a> {
    kind: Kind,
    name: &'a Name,
    table: Table<'a>,
}

impl<'a> Arguments<'a> {
    fn read<T>(
        &self,
        key: &'static str,
        expected: &str,
        convert: impl FnOnce(Value<'a>) -> Option<T>,
    ) -> Result<Option<T>, Refusal> {
        let Some(value) = self.table.get(key) else { return Ok(None) };
        let refusal = || self.invalid(key, &format!("expected {expected}, not '{value}'"));
        convert(value).ok_or_else(refusal).map(Some)
    }

    fn text(&self, key: &'static str) -> Result<Option<Name>, Refusal> {
        let short = |value: Value<'a>| value.text().filter(|text| text.len() <= 255);
        self.read(key, "a string of at most 255 bytes", |value| short(value).map(Name::from))
    }

    fn choice<T: Copy>(&self, key: &'static str, of: &[(&str, T)]) -> Result<Option<T>, Refusal> {
        let names: Vec<_> = of.iter().map(|(name, _)| *name).collect();
        self.read(key, &names.join(" or "), |value| {
            let chosen = of.iter().find(|(name, _)| value == Value::Text(name.as_bytes()));
            chosen.map(|(_, choice)| *choice)
        })
    }

    fn invalid(&self, argument: &'static str, reason: &str) -> Refusal {
        let (kind, name) = (self.kind, self.name.clone());
        Refusal::InvalidArgument { kind, name, argument, reason: reason.into() }
    }

    fn same_as(&self, new: Table<'_>, keys: &[&str]) -> Result<(), Refusal> {
        keys.iter().try_for_each(|key| self.same(key, self.table.get(key), new.get(key)))
    }

    fn same_flag(&self, what: &str, current: bool, new: bool) -> Result<(), Refusal> {
        self.same(what, Some(Value::Bool(current)), Some(Value::Bool(new)))
    }

    fn same(&self, what: &str, current: Option<Value>, new: Option<Value>) -> Result<(), Refusal> {
        if current == new {
            return Ok(());
        }
        let show = |value: Option<Value>| value.map_or("none".into(), |value| format!("'{value}'"));
        Err(Refusal::Inequivalent {
            kind: self.kind,
            name: self.name.clone(),
            what: what.into(),
            received: show(new),
            current: show(current),
        })
    }
}
