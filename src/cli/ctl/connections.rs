//! Verbs about connections, channels and consumers. A name stands in for rabbitmqctl's pid.

use std::time::Duration;

use hyper::Method;
use serde_json::json;

use super::Outcome;
use super::call::Call;
use super::client::if_found;
use super::verb::{Column, Verb, verb};

pub const VERBS: &[Verb] = &[
    verb("list_connections [COLUMN...]", "List connections", |c| c.list("connections")).columns(
        "user peer_host peer_port state | pid=name name user_provided_name vhost host port protocol
        auth_mechanism channels channel_max frame_max timeout client_properties connected_at
        recv_oct send_oct ssl ssl_protocol ssl_cipher peer_cert_subject peer_cert_issuer shard",
    ),
    verb("list_channels [COLUMN...]", "List channels", |c| c.list("channels")).columns(
        "pid=name user consumer_count messages_unacknowledged | name number vhost state
        connection=connection_details/name transactional confirm messages_unconfirmed
        messages_uncommitted acks_uncommitted prefetch_count",
    ),
    verb("list_consumers [-p] [COLUMN...]", "List consumers", |c| c.list("consumers/{vhost}"))
        .columns(
            "queue_name=queue/name channel_pid=channel_details/name consumer_tag ack_required
            prefetch_count active arguments | activity_status exclusive",
        ),
    verb("close_connection CONNECTION [EXPLANATION]", "Close the one with this pid or name", |c| {
        c.change(c.request(Method::DELETE, "connections/{CONNECTION}")?.reason(explanation(c)))
    }),
    verb(
        "close_all_connections [-p] [EXPLANATION] [--global] [--limit=N] [--per-connection-delay=MS]",
        "Close the connections to one virtual host, or to all",
        close_all,
    ),
    verb("close_all_user_connections USERNAME [EXPLANATION]", "Close a user's connections", |c| {
        let request = c.request(Method::DELETE, "connections/username/{USERNAME}")?;
        c.change(request.reason(explanation(c)))
    }),
];

fn explanation<'a>(call: &'a Call) -> &'a str {
    call.optional("EXPLANATION").unwrap_or("Closed by an operator")
}

fn close_all(call: &Call) -> Outcome {
    let limit = call.number("limit")?.unwrap_or(usize::MAX);
    let delay = call.number("per-connection-delay")?.map(Duration::from_millis);
    let path = if call.is_global()? { "connections" } else { "vhosts/{vhost}/connections" };
    let mut count = 0;
    for connection in call.rows(path, &[Column { name: "name", path: "name" }])?.iter().take(limit)
    {
        let request = call.request(Method::DELETE, "connections")?.reason(explanation(call));
        let request =
            request.named("connection", connection["name"].as_str().unwrap_or_default())?;
        count += if_found(call.client.send(request))?.iter().count();
        delay.into_iter().for_each(|delay| call.client.pause(delay));
    }
    let words = format!("Closed {count} connection{}", if count == 1 { "" } else { "s" });
    call.output.remark(&words, json!({"count": count}))
}
