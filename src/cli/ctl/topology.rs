//! Verbs about queues, exchanges and bindings.

use hyper::Method;
use serde_json::json;

use super::Outcome;
use super::call::{Call, items};
use super::client::if_found;
use super::verb::{Column, Verb, verb};

pub const VERBS: &[Verb] = &[
    verb("list_queues [-p] [COLUMN...]", "List queues", list_queues).columns(
        "name messages | messages_ready messages_unacknowledged message_bytes message_bytes_ready
        message_bytes_unacknowledged consumers durable auto_delete exclusive
        arguments type state policy operator_policy effective_policy_definition
        owner_pid=owner_pid_details/name exclusive_consumer_tag single_active_consumer_tag shard
        oldest_message_age_ms node leader members online",
    ),
    verb("list_exchanges [-p] [COLUMN...]", "List exchanges", |c| c.list("exchanges/{vhost}"))
        .columns("name type | durable auto_delete internal arguments policy"),
    verb("list_bindings [-p] [COLUMN...]", "List bindings", list_bindings).columns(
        "source_name=source source_kind destination_name=destination
        destination_kind=destination_type routing_key arguments",
    ),
    verb("purge_queue [-p] QUEUE", "Delete a queue's ready messages", |c| {
        c.delete("queues/{vhost}/{QUEUE}/contents")
    }),
    verb("delete_queue [-p] QUEUE [--if-empty] [--if-unused]", "Delete a queue", |c| {
        let flags = ["if-empty", "if-unused"].into_iter().filter(|flag| c.flag(flag));
        let request = c.request(Method::DELETE, "queues/{vhost}/{QUEUE}")?;
        c.change(flags.fold(request, |request, flag| request.query(flag, true)))
    }),
    verb("pause_queue [-p] QUEUE", "Stop a queue's deliveries", |c| {
        c.put("queues/{vhost}/{QUEUE}/pause", json!({}))
    }),
    verb("resume_queue [-p] QUEUE", "Start a paused queue's deliveries again", |c| {
        c.put("queues/{vhost}/{QUEUE}/resume", json!({}))
    }),
    verb("set_queue_arguments [-p] QUEUE ARGUMENTS", "Replace its arguments, given as JSON", |c| {
        c.put("queues/{vhost}/{QUEUE}/arguments", json!({"arguments": c.json("ARGUMENTS")?}))
    }),
    verb(
        "list_time_in_queue [-p] [QUEUE]",
        "Show how long delivered messages had waited, in one queue or in the whole broker",
        list_time_in_queue,
    )
    .columns("le_ms count"),
];

/// The API gives these only for one queue at a time.
const DETAILS: [&str; 4] =
    ["oldest_message_age_ms", "owner_pid", "exclusive_consumer_tag", "single_active_consumer_tag"];

fn list_queues(call: &Call) -> Outcome {
    let columns = call.columns()?;
    let name = Column { name: "name", path: "name" };
    let mut queues = call.rows("queues/{vhost}", &[&columns[..], &[name]].concat())?;
    if columns.iter().any(|column| DETAILS.contains(&column.name)) {
        for queue in &mut queues {
            let request = call.request(Method::GET, "queues/{vhost}")?;
            let request = request.named("queue", queue["name"].as_str().unwrap_or_default())?;
            *queue = if_found(call.client.send(request))?.unwrap_or(queue.take());
        }
    }
    call.output.table(&columns, &queues)
}

fn list_bindings(call: &Call) -> Outcome {
    let columns = call.columns()?;
    let mut bindings = items(call.get("bindings/{vhost}")?)?;
    for binding in bindings.iter_mut().filter_map(|binding| binding.as_object_mut()) {
        binding.insert("source_kind".into(), "exchange".into());
    }
    call.output.table(&columns, &bindings)
}

fn list_time_in_queue(call: &Call) -> Outcome {
    let holder = match (call.optional("QUEUE"), call.vhost) {
        (Some(_), _) => call.get("queues/{vhost}/{QUEUE}")?,
        (None, None) => call.get("overview")?,
        (None, Some(_)) => return Err("--vhost needs a QUEUE here".into()),
    };
    call.output.table(&call.columns()?, &items(holder["time_in_queue"]["buckets"].clone())?)
}
