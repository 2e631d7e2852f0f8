//! What differs between a shovel, a federated exchange and a federated queue: what each sets up at
//! its source, when it consumes, and what it writes into a message.

mod exchange;
mod queue;
mod shovel;

use std::fmt::Debug;

use super::client::{Client, Delivery, Failure, Request};
use super::window::Window;
use super::{Key, Plan, Role, Site, Uri};
use crate::base::Time;
use crate::message::{Array, Message, Properties, Table, TableBuf, Value};
use crate::topology::Binding;

pub trait Duty: Debug + Send {
    fn target_setup(&self) -> Vec<Request> {
        Vec::new()
    }

    /// Called at each step while the source is connected. `target` is there if that is ready.
    fn steer(
        &mut self,
        source: &mut Client,
        target: Option<&Uri>,
        window: &Window,
        site: &mut Site<'_>,
    ) -> Course;

    fn admit(&mut self, delivery: Delivery, window: &Window, now: Time) -> Fate;

    /// The window is as it was before the loss.
    fn lose_source(&mut self, failure: &Failure, window: &Window);

    /// A binding from the link's own exchange has come or gone.
    fn observe(&mut self, _binding: &Binding, _is_bound: bool) {}

    /// For a link that is no longer wanted.
    fn clean_up(&self, _source: &mut Client) {}

    /// How many messages it has yet to move, if it is to end.
    fn remaining(&self, _window: &Window) -> Option<u64> {
        None
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Course {
    Starting,
    /// With when it wants to steer again.
    Running {
        due: Time,
    },
    Finished,
}

pub enum Fate {
    Forward(Message),
    Drop,
    /// Unacked, to go back to its queue. All that come after it must be left too.
    Leave,
}

/// Marks the queues and exchanges that a link makes for itself.
pub const INTERNAL_PURPOSE: &str = "x-internal-purpose";

pub fn new(key: &Key, plan: &Plan) -> Box<dyn Duty> {
    match (plan.clone(), key.clone()) {
        (Plan::Shovel(shovel), key) => Box::new(shovel::Shovelling::new(key.owner, shovel)),
        (Plan::Federation(upstream), key) if key.owner.role == Role::Queue => {
            Box::new(queue::Pulling::new(key, upstream))
        }
        (Plan::Federation(upstream), key) => Box::new(exchange::Following::new(key, upstream)),
    }
}

fn text(text: &str) -> Value<'_> {
    Value::Text(text.as_bytes())
}

/// The array under a key, or an empty one.
fn trail<'a>(table: Table<'a>, key: &str) -> Array<'a> {
    table.get(key).and_then(Value::array).unwrap_or_default()
}

/// A copy of `table` in which the array under `key` is `first` and then `rest`.
fn with_trail<'a>(
    table: Table<'_>,
    key: &str,
    first: Table<'a>,
    rest: impl Iterator<Item = Value<'a>>,
) -> TableBuf {
    let mut trail = Vec::new();
    [Value::Table(first)].into_iter().chain(rest).for_each(|hop| hop.write(&mut trail));
    let mut table = table.without(|found| found == key.as_bytes());
    table.push(key, Value::Array(Array(&trail)));
    table
}

/// For a message that is bound for one queue, which `CC` would send to others too.
fn disarm_cc(headers: Table<'_>) -> Option<TableBuf> {
    let keys = headers.get("CC")?;
    let mut headers = headers.without(|key| matches!(key, b"CC" | b"x-original-cc"));
    headers.push("x-original-cc", keys);
    Some(headers)
}

fn rewritten<'a>(
    message: &Message,
    mut properties: Properties<'a>,
    headers: Option<Table<'a>>,
) -> Fate {
    let (exchange, key) = message.route();
    headers.into_iter().for_each(|headers| properties.set_headers(headers));
    Fate::Forward(message.rewritten(exchange, key, &properties))
}

/// The message as a federation link passes it on. A user of one broker is nobody on another.
fn federated(message: &Message, headers: &TableBuf, trusts_user_id: bool) -> Fate {
    let mut properties = message.properties();
    if !trusts_user_id {
        properties.remove_user_id();
    }
    rewritten(message, properties, Some(headers.table()))
}
