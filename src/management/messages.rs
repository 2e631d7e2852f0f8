//! Publishing and getting messages, and how a message looks as JSON.

use axum::http::StatusCode;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::call::Call;
use super::failure::{Failure, Fallible, Reply};
use super::fields::{Fields, missing};
use super::listing::Rows;
use super::{Api, exchanges, json, lock, queues};
use crate::base::{Event, Kind, Refusal, Right};
use crate::front::check_content;
use crate::mail::{Answer, Ask, Move, Origin, Request, Verdict, WRITER_SHARD};
use crate::message::{Message, Parts, Properties};

/// How to show bodies.
#[derive(Clone, Copy)]
pub struct Format {
    pub always_base64: bool,
    pub truncate: usize,
}

pub async fn publish(call: Call) -> Reply {
    let (api, message) =
        (&*call.api, compose(&call, &call.fields_beside(payload_len(&call.body))?)?);
    if let Some(shortage) = api.shards.visit(WRITER_SHARD, |shard| shard.counts().shortage).await {
        let reason = format!("publishers are blocked: {}", shortage.reason());
        return Err(Failure::new(StatusCode::SERVICE_UNAVAILABLE, "blocked", reason));
    }
    let mut route = Vec::new();
    {
        let topology = api.topology();
        let vhost = call.vhost(&topology)?;
        call.caller.permit(vhost, Right::Write, Kind::Exchange, &exchanges::name(&call, "name"))?;
        call.caller.check(|user| vhost.permit_routing_keys(user, &message))?;
        vhost.route_publish(&message, &message.routing_keys(), &mut route)?;
    }
    lock(&api.traffic)[Event::Publish] += 1;
    let is_routed = !route.is_empty();
    api.commit(Move { publishes: vec![(message, route.into())], ..Move::default() }).await?;
    call.show(json!({"routed": is_routed}))
}

pub async fn get(call: Call) -> Reply {
    let (api, fields, spec) = (&*call.api, call.fields()?, queues::find(&call, Some(Right::Read))?);
    let verdict = match fields.required("ackmode")? {
        "ack_requeue_false" => Verdict::Ack,
        "ack_requeue_true" => Verdict::Return,
        "reject_requeue_false" => Verdict::Reject,
        "reject_requeue_true" => Verdict::Fail,
        other => return Err(Failure::bad(format!("unknown ackmode {other}"))),
    };
    let count = fields.int("count")?.ok_or_else(|| missing("count"))?;
    let truncate = fields.int("truncate")?.and_then(|len| len.try_into().ok());
    let format = Format::new(Some(fields.required("encoding")?), truncate)?;

    let (mut rows, mut changes) = (Rows::new(&call), Move::default());
    while (rows.count as i64) < count && !rows.are_enough() {
        let got = api.ask(spec.reference(), Ask::Get { no_ack: false }).await;
        let (delivery, remaining) = match got {
            Ok(Answer::Got { delivery, remaining }) => (delivery, remaining),
            Err(refusal) if rows.count == 0 => return Err(refusal.into()),
            _ => break,
        };
        lock(&api.traffic).count_delivery(false, true, delivery.redelivered);
        rows.push(format.describe(&delivery.message, delivery.redelivered, remaining.into()));
        changes.settle(delivery.settlement(verdict));
    }
    api.commit(changes).await?;
    rows.reply()
}

impl Api {
    /// Returns once the changes are synced.
    pub async fn commit(&self, changes: Move) -> Result<(), Refusal> {
        let request = |from| Request::Move(Origin::Channel(from), changes);
        self.shards
            .request(|from, post| post.requests.push(post.home, request(from)))
            .await
            .map(drop)
    }
}

impl Format {
    pub fn new(encoding: Option<&str>, truncate: Option<usize>) -> Fallible<Self> {
        let always_base64 = match encoding {
            None | Some("auto") => false,
            Some("base64") => true,
            Some(_) => return Err(Failure::bad("encoding must be auto or base64")),
        };
        Ok(Self { always_base64, truncate: truncate.unwrap_or(usize::MAX) })
    }

    pub fn describe(self, message: &Message, redelivered: bool, remaining: u64) -> Value {
        let shown = message.traits().has_hidden_parts().then(|| message.shown());
        let (message, (exchange, key)) = (shown.as_ref().unwrap_or(message), message.route());
        let body = &message.body()[..message.body().len().min(self.truncate)];
        let (payload, encoding) = match str::from_utf8(body) {
            Ok(text) if !self.always_base64 => (text.to_owned(), "string"),
            _ => (BASE64_STANDARD.encode(body), "base64"),
        };
        let properties: Vec<_> =
            message.properties().named().map(|(name, it)| (name, json::from_value(it))).collect();
        json!({
            "exchange": String::from_utf8_lossy(exchange),
            "routing_key": String::from_utf8_lossy(key),
            "redelivered": redelivered,
            "message_count": remaining,
            "properties": if properties.is_empty() { json!([]) } else { Value::from_iter(properties) },
            "payload": payload,
            "payload_bytes": message.body().len(),
            "payload_encoding": encoding,
        })
    }
}

/// How much of a publish's body is its payload. Finding out takes no memory.
fn payload_len(body: &[u8]) -> usize {
    #[derive(serde::Deserialize)]
    struct Publish<'a> {
        #[serde(borrow)]
        payload: &'a RawValue,
    }
    let payload = serde_json::from_slice(body).map(|Publish { payload }| payload.get());
    payload.ok().filter(|payload| payload.starts_with('"')).map_or(0, str::len)
}

/// The message that a publish describes, checked as one from a channel is.
fn compose(call: &Call, fields: &Fields) -> Fallible<Message> {
    let (limits, payload) = (&call.api.shards.config().limits, fields.required("payload")?);
    let body = match fields.text("payload_encoding")?.unwrap_or("string") {
        "string" => payload.into(),
        "base64" => {
            BASE64_STANDARD.decode(payload).map_err(|error| Failure::bad(error).at("payload"))?
        }
        _ => return Err(Failure::bad("payload_encoding must be string or base64")),
    };
    let unsuitable =
        |name| Failure::bad(format!("the property {name} has a value of the wrong kind or size"));
    let named = fields.table("properties", limits.table_depth + 1)?;
    let properties = Properties::encode_named(named.table()).map_err(unsuitable)?;
    if properties.len() > limits.frame_size / 2 {
        return Err(Failure::bad("the properties would not fit in a frame"));
    }
    let may_impersonate = call.caller.user.as_ref().is_none_or(|user| user.has_tag("impersonator"));
    let content = (&properties[..], body.len() as u64);
    let (traits, _) = check_content(content, (&call.caller.name, may_impersonate), limits)?;
    let (exchange, key) = (exchanges::find(call)?.name.clone(), fields.name("routing_key")?);
    let route =
        [&[exchange.len() as u8], exchange.as_bytes(), &[key.len() as u8], key.as_bytes()].concat();
    Ok(Message::copied(Parts { traits, route: &route, properties: &properties, body: &body }))
}
