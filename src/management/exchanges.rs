//! Exchanges.

use std::sync::Arc;

use serde_json::{Value, json};

use super::call::{Call, created, deleted};
use super::failure::{Fallible, OrMissing, Reply};
use super::fields::{Fields, short};
use super::gather::Flows;
use super::rates::with_rates;
use super::{Api, json, lock};
use crate::base::{Name, Refusal};
use crate::routing::ExchangeType;
use crate::topology::{DEFAULT_EXCHANGE, ExchangeSpec, Order, Vhost};

pub async fn list(call: Call) -> Reply {
    let mut specs = Vec::new();
    for vhost in call.vhosts(&call.api.topology())? {
        specs.extend(vhost.exchanges().cloned().chain([default_exchange(vhost)]));
    }
    specs.sort_unstable_by(|a, b| (&a.vhost, &a.name).cmp(&(&b.vhost, &b.name)));
    let flows = call.api.flows().await;
    call.list_of(specs, |spec| spec.name.clone(), |spec| describe(spec, &flows, &call.api)).await
}

pub async fn show(call: Call) -> Reply {
    let spec = find(&call)?;
    let mut exchange = describe(&spec, &call.api.flows().await, &call.api);
    json::extend(&mut exchange, json!({"incoming": [], "outgoing": []}));
    call.show(exchange)
}

pub async fn put(call: Call) -> Reply {
    let depth_max = call.api.shards.config().limits.table_depth;
    let order = declaration(call.name("vhost"), &name(&call, "name"), &call.fields()?, depth_max)?;
    created(call.order(order).await?)
}

pub async fn delete(call: Call) -> Reply {
    let order = Order::DeleteExchange {
        name: find(&call)?.name.clone(),
        if_unused: call.flag("if-unused"),
    };
    deleted(call.order(order).await?)
}

/// The exchange that a part of the path names.
pub fn name(call: &Call, part: &str) -> Name {
    Some(call.name(part)).filter(|name| &**name != DEFAULT_EXCHANGE).unwrap_or_default()
}

pub fn find(call: &Call) -> Fallible<Arc<ExchangeSpec>> {
    let (topology, name) = (call.api.topology(), name(call, "name"));
    let vhost = call.vhost(&topology)?;
    if name.is_empty() {
        Ok(default_exchange(vhost))
    } else {
        vhost.exchange(&name).or_missing().cloned()
    }
}

pub fn declaration(vhost: Name, name: &str, fields: &Fields, depth_max: usize) -> Fallible<Order> {
    let kind = fields.text("type")?.unwrap_or("direct");
    Ok(Order::DeclareExchange(ExchangeSpec {
        vhost,
        name: Name::declared(&short("an exchange's name", name)?),
        kind: ExchangeType::parse(kind.as_bytes())
            .ok_or(Refusal::UnknownExchangeType(kind.into()))?,
        durable: fields.flag("durable")?.unwrap_or(false),
        auto_delete: fields.flag("auto_delete")?.unwrap_or(false),
        internal: fields.flag("internal")?.unwrap_or(false),
        arguments: fields.table("arguments", depth_max)?,
        policies: Default::default(),
    }))
}

pub fn definition(spec: &ExchangeSpec) -> Value {
    json!({
        "name": spec.name,
        "vhost": spec.vhost,
        "type": spec.kind.name(),
        "durable": spec.durable,
        "auto_delete": spec.auto_delete,
        "internal": spec.internal,
        "arguments": json::from_table(spec.arguments.table()),
    })
}

fn describe(spec: &ExchangeSpec, flows: &Flows, api: &Api) -> Value {
    let (mut exchange, key) = (definition(spec), (spec.vhost.clone(), spec.name.clone()));
    if let Some(policy) = &spec.policies.regular {
        exchange["policy"] = json!(policy.name);
    }
    if let Some(flow) = flows.get(&key) {
        let rates = lock(&api.rates).exchanges.of(&key);
        exchange["message_stats"] = with_rates(["publish_in", "publish_out"], *flow, rates);
    }
    exchange
}

fn default_exchange(vhost: &Vhost) -> Arc<ExchangeSpec> {
    Arc::new(ExchangeSpec::built_in(&vhost.name, "", ExchangeType::Direct))
}
