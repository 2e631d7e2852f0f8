//! The headers in which a dead letter carries its history.

use crate::base::Time;
use crate::message::{Array, Message, Table, TableBuf, Value};
use crate::store::Death;

const HISTORY: &str = "x-death";
const FIRST: [&str; 3] = ["x-first-death-queue", "x-first-death-reason", "x-first-death-exchange"];
const LAST: [&str; 3] = ["x-last-death-queue", "x-last-death-reason", "x-last-death-exchange"];

/// The message as it goes to `exchange`, under `key` or else its own.
pub fn record(
    message: &Message,
    queue: &str,
    death: Death,
    now: Time,
    exchange: &str,
    key: Option<&str>,
) -> Message {
    let (mut properties, (old_exchange, old_key)) = (message.properties(), message.route());
    let (queue, reason) = (Value::Text(queue.as_bytes()), Value::Text(reason(death)));
    let is_same = |entry: &Table<'_>| {
        (entry.get("queue"), entry.get("reason")) == (Some(queue), Some(reason))
    };
    let earlier = history(message).find(is_same);
    let mut latest =
        earlier.map(|entry| entry.without(|key| key == b"count")).unwrap_or_else(|| {
            let keys = [old_key].into_iter().chain(properties.headers().texts("CC"));
            let keys = encode(keys.map(Value::Text));
            let mut entry = TableBuf::from_iter([
                ("reason", reason),
                ("queue", queue),
                ("time", Value::Timestamp(now.0 / 1_000_000)),
                ("exchange", Value::Text(old_exchange)),
                ("routing-keys", Value::Array(Array(&keys))),
            ]);
            properties
                .expiration()
                .inspect(|ttl| entry.push("original-expiration", Value::Text(ttl)));
            entry
        });
    let count = earlier.and_then(|entry| entry.get("count")?.int()).unwrap_or(0);
    latest.push("count", Value::Int(count.saturating_add(1)));
    let others = history(message).filter(|entry| !is_same(entry));
    let entries = encode([latest.table()].into_iter().chain(others).map(Value::Table));

    let firsts = if message.traits().has_died { &[][..] } else { &FIRST };
    let blind = key.map(|_| "BCC");
    let replaced = firsts.iter().chain(&LAST).chain(&[HISTORY]).chain(&blind);
    let mut headers =
        properties.headers().without(|key| replaced.clone().any(|it| it.as_bytes() == key));
    headers.push(HISTORY, Value::Array(Array(&entries)));
    let values = [queue, reason, Value::Text(old_exchange)].into_iter().cycle();
    firsts.iter().chain(&LAST).zip(values).for_each(|(key, value)| headers.push(key, value));
    properties.set_headers(headers.table());
    properties.remove_expiration();
    let mut letter =
        message.rewritten(exchange.as_bytes(), key.map_or(old_key, str::as_bytes), &properties);
    letter.mark_dead();
    letter
}

/// The queues that the letter has been through since a client last rejected it. To go back to one
/// of them would be to go round for ever.
pub fn cycle(letter: &Message) -> impl Iterator<Item = &str> {
    let rejected = Some(Value::Text(reason(Death::Rejected)));
    let unattended = history(letter).take_while(move |entry| entry.get("reason") != rejected);
    unattended.filter_map(|entry| str::from_utf8(entry.get("queue")?.text()?).ok())
}

/// The queue in which a letter last died, and the letter under the route that it had then.
pub fn return_address(letter: &Message) -> Option<(&str, Message)> {
    let (properties, last) = (letter.properties(), history(letter).next()?);
    let [queue, exchange] = ["queue", "exchange"].map(|key| last.get(key).and_then(Value::text));
    let [exchange, key] =
        [exchange, last.texts("routing-keys").next()].map(|it| it.filter(|it| it.len() <= 255));
    Some((str::from_utf8(queue?).ok()?, letter.rewritten(exchange?, key?, &properties)))
}

pub fn has_died_in(message: &Message, queue: &str) -> bool {
    history(message).any(|entry| entry.get("queue") == Some(Value::Text(queue.as_bytes())))
}

/// Latest first. What a client has put in the header does not count.
fn history(message: &Message) -> impl Iterator<Item = Table<'_>> {
    let header = message.traits().has_died.then(|| message.properties().headers().get(HISTORY));
    header.flatten().and_then(Value::array).unwrap_or_default().iter().filter_map(Value::table)
}

fn reason(death: Death) -> &'static [u8] {
    match death {
        Death::Rejected => b"rejected",
        Death::Expired => b"expired",
        Death::MaxLength => b"maxlen",
        Death::DeliveryLimit => b"delivery_limit",
    }
}

fn encode<'a>(values: impl Iterator<Item = Value<'a>>) -> Vec<u8> {
    let mut bytes = Vec::new();
    values.for_each(|value| value.write(&mut bytes));
    bytes
}
