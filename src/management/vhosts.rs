//! Virtual hosts and their limits.

use std::sync::Arc;

use serde_json::{Value, json};

use super::call::{Call, created, done};
use super::failure::{Failure, Fallible, OrMissing, Reply};
use super::fields::{Fields, missing, short};
use super::gather::{Flows, Totals};
use super::rates::{self, DEPTH_NAMES, TRAFFIC_NAMES, with_rates};
use super::{Api, json, lock, queues};
use crate::base::{Event, Name};
use crate::topology::{
    Change, Command, Edit, Limit, Permission, QueueType, Topology, Vhost, VhostSpec,
};

/// What goes on in some vhosts, from the counts of their queues and exchanges.
pub struct Activity {
    pub totals: Totals,
    pub depth: Value,
    pub message_stats: Value,
}

pub const LIMITS: [Limit; 2] = [Limit::Connections, Limit::Queues];

pub async fn list(call: Call) -> Reply {
    call.list(describe_all(&call).await?).await
}

pub async fn show(call: Call) -> Reply {
    call.show(describe_all(&call).await?.remove(0))
}

pub async fn put(call: Call) -> Reply {
    let name = call.name("vhost");
    let (change, existed) = {
        let topology = call.api.topology();
        (change(&name, &call.fields()?, &topology)?, topology.vhost(&name).is_ok())
    };
    let everything =
        Edit::Permission(call.caller.name.clone(), Some(Arc::new(Permission::everything())));
    let for_creator =
        (!existed && call.caller.user.is_some()).then(|| Change::In(name, everything));
    call.command(Command::Batch(
        [change].into_iter().chain(for_creator).map(Command::Set).collect(),
    ))
    .await?;
    created(existed)
}

pub async fn delete(call: Call) -> Reply {
    call.vhost(&call.api.topology())?;
    call.delete(Change::Vhost(call.name("vhost"), None)).await
}

pub async fn protect(call: Call) -> Reply {
    set_protection(call, true).await
}

pub async fn unprotect(call: Call) -> Reply {
    set_protection(call, false).await
}

pub async fn limits(call: Call) -> Reply {
    let rows = {
        let topology = call.api.topology();
        let limited = call.vhosts(&topology)?.into_iter().filter(|vhost| !vhost.limits.is_empty());
        limited.map(|vhost| json!({"vhost": vhost.name, "value": vhost.limits})).collect()
    };
    call.list(rows).await
}

pub async fn put_limit(call: Call) -> Reply {
    set_limit(&call, limit_value(&call.fields()?, "value")?).await
}

pub async fn delete_limit(call: Call) -> Reply {
    set_limit(&call, None).await
}

/// What is not given stays as it is. Exports give some of it only under `metadata`.
pub fn change(name: &str, given: &Fields, topology: &Topology) -> Fallible<Change> {
    let mut fields = given.object("metadata")?;
    fields.0.extend(given.0.clone().into_iter().filter(|(_, value)| !value.is_null()));
    if fields.flag("tracing")? == Some(true) {
        return Err(Failure::bad("tracing is not supported"));
    } else if name.is_empty() {
        return Err(Failure::bad("a vhost's name may not be empty"));
    }
    let old = topology.vhost(name).map(|vhost| VhostSpec::clone(&vhost.spec)).unwrap_or_default();
    let kind =
        fields.read("default_queue_type", "classic, quorum or stream", |value| {
            match value.as_str()? {
                "" | "undefined" => Some(old.default_queue_type),
                kind => QueueType::parse(kind.as_bytes()),
            }
        })?;
    let spec = VhostSpec {
        description: fields.text("description")?.map_or(old.description, Into::into),
        tags: fields.tags("tags")?.unwrap_or(old.tags),
        default_queue_type: kind.unwrap_or(old.default_queue_type),
        is_protected: fields.flag("protected_from_deletion")?.unwrap_or(old.is_protected),
        ..old
    };
    Ok(Change::Vhost(short("a vhost's name", name)?, Some(Arc::new(spec))))
}

pub fn describe(vhost: &Vhost) -> Value {
    let VhostSpec { description, tags, default_queue_type, is_protected, .. } = &*vhost.spec;
    let mut fields = json!({
        "description": description,
        "tags": tags,
        "default_queue_type": default_queue_type.name(),
        "protected_from_deletion": is_protected,
    });
    fields["metadata"] = fields.clone();
    fields["name"] = json!(vhost.name);
    fields
}

/// The limit of this name, which must be one of those given.
pub fn limit_named(name: &str, among: [Limit; 2]) -> Fallible<Limit> {
    let found = among.into_iter().find(|limit| json!(limit) == name);
    found.ok_or_else(|| Failure::bad(format!("{name} is not one of the limits {}", json!(among))))
}

/// A negative limit is none.
pub fn limit_value(fields: &Fields, key: &str) -> Fallible<Option<usize>> {
    Ok(fields.int(key)?.ok_or_else(|| missing(key))?.try_into().ok())
}

/// Each of the limits `among`, as an object of limits has it.
pub fn all_limits(fields: &Fields, among: [Limit; 2]) -> Fallible<[(Limit, Option<usize>); 2]> {
    let mut limits = among.map(|limit| (limit, None));
    for name in fields.0.keys() {
        let limit = limit_named(name, among)?;
        limits[usize::from(limit == among[1])].1 = limit_value(fields, name)?;
    }
    Ok(limits)
}

pub async fn activity(api: &Api, vhosts: &[Name], flows: &Flows) -> Activity {
    let specs: Vec<_> = {
        let topology = api.topology();
        vhosts
            .iter()
            .filter_map(|name| topology.vhost(name).ok())
            .flat_map(queues::listed)
            .collect()
    };
    let reports = api.queue_reports(&specs, |queue| (Totals::of(queue), queue.traffic)).await;
    let (totals, rates) = (Totals::sum(reports.iter().map(|it| it.0)), lock(&api.rates));
    let mut traffic = rates::sum(reports.iter().map(|it| rates::traffic(it.1)));
    let mut traffic_rates = rates::sum(specs.iter().map(|it| rates.queue_traffic.of(&it.id)));
    // Queues count copies, and exchanges count publishes.
    let flows = flows.iter().filter(|((vhost, _), _)| vhosts.contains(vhost));
    traffic[Event::Publish as usize] = flows.clone().map(|(_, flow)| flow[0]).sum();
    traffic_rates[Event::Publish as usize] = flows.map(|(key, _)| rates.exchanges.of(key)[0]).sum();
    let depth_rates = rates::sum(specs.iter().map(|it| rates.queue_depth.of(&it.id)));
    Activity {
        totals,
        depth: with_rates(DEPTH_NAMES, rates::depth(totals), depth_rates),
        message_stats: queues::message_stats(with_rates(TRAFFIC_NAMES, traffic, traffic_rates)),
    }
}

async fn describe_all(call: &Call) -> Fallible<Vec<Value>> {
    let vhosts: Vec<_> = call
        .vhosts(&call.api.topology())?
        .into_iter()
        .map(|it| (it.name.clone(), describe(it)))
        .collect();
    let (flows, mut rows) = (call.api.flows().await, Vec::new());
    for (name, mut row) in vhosts {
        let Activity { depth, message_stats, .. } = activity(&call.api, &[name], &flows).await;
        json::extend(&mut row, depth);
        let mut state = json!({&call.api.node: "running"});
        for (node, member) in &call.api.topology().members {
            state[&*member.name] =
                if call.api.reaches(*node) { "running" } else { "nodedown" }.into();
        }
        json::extend(
            &mut row,
            json!({"message_stats": message_stats, "tracing": false, "cluster_state": state}),
        );
        rows.push(row);
    }
    Ok(rows)
}

async fn set_protection(call: Call, is_protected: bool) -> Reply {
    let old = call.vhost(&call.api.topology())?.spec.clone();
    let spec = Arc::new(VhostSpec { is_protected, ..VhostSpec::clone(&old) });
    call.put(Change::Vhost(call.name("vhost"), Some(spec))).await
}

async fn set_limit(call: &Call, value: Option<usize>) -> Reply {
    call.api.topology().vhost(&call.name("vhost")).or_missing()?;
    let edit = Edit::Limit(limit_named(&call.name("limit"), LIMITS)?, value);
    call.command(Command::Set(Change::In(call.name("vhost"), edit))).await?;
    done()
}
