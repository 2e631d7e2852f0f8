//! Verbs that look at, delete or move chosen messages.

use hyper::Method;
use serde_json::{Value, json};

use super::Outcome;
use super::call::{Call, items};
use super::verb::{Verb, verb};

pub const VERBS: &[Verb] = &[
    verb(
        "list_messages [-p] QUEUE [COLUMN...] [--selector=SQL] [--offset=N] [--count=N] [--truncate=BYTES]",
        "List a queue's first 100 ready messages, or others, and disturb none",
        |c| browse(c, "queues/{vhost}/{QUEUE}/messages"),
    )
    .columns(
        "id age_ms routing_key payload_bytes payload | payload_encoding exchange redelivered
        properties headers=properties/headers",
    ),
    verb("delete_messages [-p] QUEUE [ID...] [--all] [--selector=SQL]", "Delete ready messages", |c| {
        act(c, "Deleted", "queues/{vhost}/{QUEUE}/messages/delete", json!({}))
    }),
    verb("move_messages [-p] QUEUE TARGET [ID...] [--all] [--selector=SQL]", "Move them to another queue", |c| {
        act(c, "Moved", "queues/{vhost}/{QUEUE}/messages/move", json!({"queue": c.text("TARGET")}))
    }),
    verb(
        "redrive_messages [-p] QUEUE [ID...] [--all] [--selector=SQL]",
        "Move dead letters back to the queues in which they died",
        |c| act(c, "Sent back", "queues/{vhost}/{QUEUE}/messages/redrive", json!({})),
    ),
    verb(
        "list_delayed [-p] EXCHANGE [COLUMN...] [--selector=SQL] [--offset=N] [--count=N] [--truncate=BYTES]",
        "List the first 100 messages that wait in a delayed exchange, or others",
        |c| browse(c, "exchanges/{vhost}/{EXCHANGE}/delayed"),
    )
    .columns(
        "id due_in_ms routing_key payload_bytes payload | payload_encoding age_ms properties
        headers=properties/headers",
    ),
    verb("cancel_delayed [-p] EXCHANGE [ID...] [--all] [--selector=SQL]", "Delete delayed messages", |c| {
        act(c, "Cancelled", "exchanges/{vhost}/{EXCHANGE}/delayed/cancel", json!({}))
    }),
];

const COUNT_DEFAULT: usize = 100;
const PAGE_MAX: usize = 1000;

fn browse(call: &Call, path: &str) -> Outcome {
    let columns = call.columns()?;
    let offset: usize = call.number("offset")?.unwrap_or(0);
    let count = call.number("count")?.unwrap_or(COUNT_DEFAULT);
    let truncate: Option<usize> = call.number("truncate")?;
    let selector = call.optional("selector");
    let mut messages = Vec::new();
    // Large bodies make a page short, so only an empty one is the end.
    while messages.len() < count {
        let request = call.request(Method::GET, path)?.query("offset", offset + messages.len());
        let request = request.query("count", PAGE_MAX.min(count - messages.len()));
        let request =
            truncate.iter().fold(request, |request, size| request.query("truncate", size));
        let request = selector.iter().fold(request, |request, it| request.query("selector", it));
        match items(call.client.send(request)?)? {
            page if page.is_empty() => break,
            page => messages.extend(page),
        }
    }
    call.output.table(&columns, &messages)
}

fn act(call: &Call, done: &str, path: &str, mut body: Value) -> Outcome {
    match (call.many("ID"), call.flag("all")) {
        (ids, true) if ids.is_empty() => body["all"] = true.into(),
        (ids, false) if !ids.is_empty() => body["ids"] = ids.into(),
        _ => return Err("give either the messages' ids or --all".into()),
    }
    call.optional("selector").into_iter().for_each(|selector| body["selector"] = selector.into());
    let answer = call.client.send(call.request(Method::POST, path)?.json(&body))?;
    let count = answer["count"].as_u64().ok_or("the broker's answer has no count")?;
    let mut words = format!("{done} {count} message{}", if count == 1 { "" } else { "s" });
    if let Some(skipped @ 1..) = answer["skipped"].as_u64() {
        words += &format!(" and skipped {skipped}");
    }
    call.output.remark(&words, answer)
}
