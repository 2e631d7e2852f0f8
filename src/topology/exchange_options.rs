//! What an exchange's arguments ask of it.

use super::policy::ALTERNATE_EXCHANGE;
use super::{Arguments, ExchangeSpec};
use crate::base::{Name, Refusal};
use crate::message::{TableBuf, Value};
use crate::routing::{ExchangeType, Fence, HashSource};

const KNOWN: [&str; 4] = [ALTERNATE_EXCHANGE, DELAYED_TYPE, "hash-header", "hash-property"];
const DELAYED_TYPE: &str = "x-delayed-type";
/// No client can name a queue with a line break in it.
const WAITING_ROOM_PREFIX: &str = "delayed\n";
/// The waiting room of no exchange. Each of its messages goes on to the one that it was sent to.
pub const COMMON_WAITING_ROOM: &str = WAITING_ROOM_PREFIX;

impl ExchangeSpec {
    pub(super) fn check(&self) -> Result<(), Refusal> {
        let arguments = Arguments { of: &self.subject(), table: self.arguments.table() };
        arguments.text(ALTERNATE_EXCHANGE)?;
        match self.routing_type() {
            ExchangeType::Delayed => {
                Err(arguments.invalid(DELAYED_TYPE, "expected the type of exchange to route as"))
            }
            ExchangeType::ConsistentHash => HashSource::parse(arguments.table)
                .map(drop)
                .map_err(|(argument, reason)| arguments.invalid(argument, reason)),
            ExchangeType::FederationUpstream => Fence::parse(arguments.table)
                .map(drop)
                .map_err(|argument| arguments.invalid(argument, "expected an integer")),
            _ => Ok(()),
        }
    }

    pub(super) fn check_same(&self, new: &Self) -> Result<(), Refusal> {
        let held = Arguments { of: &self.subject(), table: self.arguments.table() };
        let kind = |spec: &Self| Some(Value::Text(spec.kind.name().as_bytes()));
        held.same("type", kind(self), kind(new))?;
        held.same_flag("durable", self.durable, new.durable)?;
        held.same_flag("auto_delete", self.auto_delete, new.auto_delete)?;
        held.same_flag("internal", self.internal, new.internal)?;
        held.same_as(new.arguments.table(), KNOWN.into_iter())
    }

    /// A delayed exchange routes as the type that its arguments name.
    pub(super) fn routing_type(&self) -> ExchangeType {
        let named = || ExchangeType::parse(self.arguments.table().get(DELAYED_TYPE)?.text()?);
        (self.kind == ExchangeType::Delayed).then(named).flatten().unwrap_or(self.kind)
    }

    /// The hidden queue in which a delayed exchange's messages wait.
    pub fn waiting_room(&self) -> Option<Name> {
        let name = || format!("{WAITING_ROOM_PREFIX}{}", self.name).as_str().into();
        (self.kind == ExchangeType::Delayed).then(name)
    }

    /// The argument prevails over a policy.
    pub(super) fn alternate(&self) -> Option<Name> {
        let named = |table: &TableBuf| Some(table.table().get(ALTERNATE_EXCHANGE)?.text()?.into());
        named(&self.arguments).or_else(|| named(&self.policies.regular.as_ref()?.definition))
    }
}

pub(super) fn is_waiting_room(queue: &str) -> bool {
    delayed_exchange_of(queue).is_some()
}

/// The exchange that a queue of this name is the waiting room of.
pub(super) fn delayed_exchange_of(queue: &str) -> Option<&str> {
    queue.strip_prefix(WAITING_ROOM_PREFIX)
}
