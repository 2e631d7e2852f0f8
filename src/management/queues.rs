//! Queues.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

use super::call::{Call, created, done};
use super::failure::{Failure, Fallible, OrMissing, Reply};
use super::fellows::Source;
use super::fields::{Fields, short};
use super::gather::{Status, Totals};
use super::listing::{Listing, SortKey};
use super::rates::{self, DEPTH_NAMES, TRAFFIC_NAMES, with_rates};
use super::{Api, browse, cluster, json, lock};
use crate::base::{Kind, Name, Refusal, Right, Waits};
use crate::mail::{Answer, Ask};
use crate::message;
use crate::queue::QueueReport;
use crate::topology::{Order, QUEUE_TYPE, QueueDeclaration, QueueSpec, QueueType, Vhost};

pub async fn list(call: Call) -> Reply {
    let (api, mut listing) = (&*call.api, Listing::new(&call)?);
    let mut specs: Vec<_> = call.vhosts(&api.topology())?.into_iter().flat_map(listed).collect();
    listing.filter(&mut specs, |spec, is_wanted| is_wanted(&spec.name))?;
    let field = listing.sort_field().unwrap_or("vhost");
    let keyed = sort_keys(api, &specs, field).await.into_iter().zip(specs).collect();
    let page =
        listing.select(keyed, |a, b| a.name.cmp(&b.name).then_with(|| a.vhost.cmp(&b.vhost)))?;
    let statuses = api.statuses(&page).await;
    let rows = page.into_iter().zip(statuses).collect();
    listing.reply(rows, |(spec, status)| describe(&spec, &status, api)).await
}

pub async fn show(call: Call) -> Reply {
    let (api, spec) = (&*call.api, find(&call, None)?);
    let status = api.statuses(std::slice::from_ref(&spec)).await.remove(0);
    let (report, is_down) = (status.report, status.node.is_none() && spec.placement.is_some());
    let oldest = if is_down { None } else { oldest(api, &spec).await? };
    let has_clients = report.consumers > 0 || spec.owner.is_some();
    let mut consumers =
        if has_clients { call.everywhere(Source::QueueClients).await? } else { vec![] };
    let owner = consumers.extract_if(.., |it| it.get("consumer_tag").is_none()).next();
    let tag_of = |flag| consumers.iter().find(|it| it[flag] == true).map(|it| &it["consumer_tag"]);
    let mut queue = describe(&spec, &status, api);
    let details = json!({
        "oldest_message_age_ms": oldest.map(|age| age.as_millis() as u64),
        "time_in_queue": histogram(&report.waits),
        "exclusive_consumer_tag": tag_of("exclusive"),
        "single_active_consumer_tag": report.single_active.and(tag_of("active")),
        "consumer_details": consumers,
        "incoming": [],
        "deliveries": [],
    });
    json::extend(&mut queue, details);
    owner.into_iter().for_each(|owner| queue["owner_pid_details"] = owner);
    call.show(queue)
}

pub async fn put(call: Call) -> Reply {
    let depth_max = call.api.shards.config().limits.table_depth;
    let queue = declaration(&call.name("name"), &call.fields()?, depth_max)?;
    created(call.order(Order::DeclareQueue(queue)).await?)
}

pub async fn delete(call: Call) -> Reply {
    let ask = Ask::Delete { if_unused: call.flag("if-unused"), if_empty: call.flag("if-empty") };
    remove(&call, Right::Configure, ask).await
}

pub async fn purge(call: Call) -> Reply {
    remove(&call, Right::Read, Ask::Purge).await
}

pub async fn pause<const IS_PAUSED: bool>(call: Call) -> Reply {
    let queue = find(&call, None)?.name.clone();
    call.order(Order::Pause { queue, is_paused: IS_PAUSED }).await?;
    done()
}

pub async fn change_arguments(call: Call) -> Reply {
    let (queue, fields) = (find(&call, None)?.name.clone(), call.fields()?);
    fields.get("arguments").ok_or_else(|| super::fields::missing("arguments"))?;
    let arguments = fields.table("arguments", call.api.shards.config().limits.table_depth)?;
    call.order(Order::ChangeArguments { queue, arguments }).await?;
    done()
}

/// The queue that the path names. To act on it, the caller needs a right, and it must be shared.
pub fn find(call: &Call, needs: Option<Right>) -> Fallible<Arc<QueueSpec>> {
    let (topology, name) = (call.api.topology(), call.name("name"));
    let vhost = call.vhost(&topology)?;
    let spec = vhost.queue(&name).ok().filter(|spec| !spec.is_internal()).or_missing()?;
    if let Some(right) = needs {
        call.caller.permit(vhost, right, Kind::Queue, &name)?;
        vhost.queue_for(&name, None)?;
    }
    Ok(spec.clone())
}

pub fn listed(vhost: &Vhost) -> impl Iterator<Item = Arc<QueueSpec>> {
    vhost.queues().filter(|spec| !spec.is_internal()).cloned()
}

pub fn declaration(name: &str, fields: &Fields, depth_max: usize) -> Fallible<QueueDeclaration> {
    let name = Name::declared(&short("a queue's name", name)?);
    if name.is_empty() || fields.flag("exclusive")? == Some(true) {
        return Err(Failure::bad(
            "a queue without a name, or an exclusive one, needs a connection",
        ));
    }
    let mut arguments = fields.table("arguments", depth_max)?;
    let kind = fields.text("type")?.or(fields.text("queue_type")?).filter(|kind| !kind.is_empty());
    if let Some(kind) = kind.filter(|_| arguments.table().get(QUEUE_TYPE).is_none()) {
        arguments.push(QUEUE_TYPE, message::Value::Text(kind.as_bytes()));
    }
    Ok(QueueDeclaration {
        name,
        durable: fields.flag("durable")?.unwrap_or(false),
        auto_delete: fields.flag("auto_delete")?.unwrap_or(false),
        arguments,
        ..QueueDeclaration::default()
    })
}

pub fn definition(spec: &QueueSpec) -> Value {
    let mut arguments = json::from_table(spec.arguments.table());
    arguments[QUEUE_TYPE] = spec.kind().name().into();
    json!({
        "name": spec.name,
        "vhost": spec.vhost,
        "durable": spec.durable,
        "auto_delete": spec.auto_delete,
        "arguments": arguments,
    })
}

pub fn histogram(waits: &Waits) -> Value {
    let bucket = |(index, count)| json!({"le_ms": Waits::BOUNDS_MS.get(index), "count": count});
    let buckets: Value = waits.buckets.iter().enumerate().map(bucket).collect();
    json!({"count": waits.count(), "sum_ms": waits.sum().as_millis() as u64, "buckets": buckets})
}

/// Drops the counts that only channels keep.
pub fn message_stats(mut stats: Value) -> Value {
    if let Some(fields) = stats.as_object_mut() {
        fields.retain(|key, _| !key.starts_with("confirm") && !key.contains("unroutable"));
    }
    stats
}

async fn oldest(api: &Api, spec: &QueueSpec) -> Fallible<Option<Duration>> {
    loop {
        match api.ask(spec.reference(), Ask::Oldest).await {
            Ok(Answer::Oldest(age)) => return Ok(age),
            Ok(Answer::Paging) => tokio::time::sleep(browse::DISK_PAUSE).await,
            Err(Refusal::Unavailable(_)) => return Ok(None),
            _ => return Err(Failure::missing()),
        }
    }
}

fn describe(spec: &QueueSpec, status: &Status, api: &Api) -> Value {
    let report = &status.report;
    let (mut queue, rates) = (definition(spec), lock(&api.rates));
    let traffic =
        with_rates(TRAFFIC_NAMES, rates::traffic(report.traffic), rates.queue_traffic.of(&spec.id));
    let state = json!({
        "type": spec.kind().name(),
        "exclusive": spec.owner.is_some(),
        "state": if spec.is_paused { "paused" } else { "running" },
        "node": api.node,
        "shard": spec.shard,
        "policy": spec.policies.regular.as_ref().map(|policy| &policy.name),
        "operator_policy": spec.policies.operator.as_ref().map(|policy| &policy.name),
        "effective_policy_definition": json::from_table(spec.policies.definition().table()),
        "message_stats": message_stats(traffic),
    });
    json::extend(&mut queue, state);
    let depth = rates::depth(Totals::of(*report));
    json::extend(&mut queue, with_rates(DEPTH_NAMES, depth, rates.queue_depth.of(&spec.id)));
    COUNTS.iter().for_each(|(name, count)| queue[name] = count(report).into());
    if spec.kind() != QueueType::Classic {
        json::extend(
            &mut queue,
            json!({"leader": api.node, "members": [api.node], "online": [api.node]}),
        );
    }
    if spec.placement.is_some() {
        json::extend(&mut queue, cluster::describe(spec, status, &api.topology()));
    }
    match spec.options().delivery_limit {
        Some(limit) => queue["delivery_limit"] = limit.into(),
        None if spec.kind() == QueueType::Quorum => queue["delivery_limit"] = "unlimited".into(),
        None => {}
    }
    queue
}

type Count = fn(&QueueReport) -> u64;

const COUNTS: [(&str, Count); 5] = [
    ("consumers", |it| it.consumers),
    ("messages_delayed", |it| it.delayed),
    ("message_bytes", |it| it.ready_bytes + it.unacked_bytes),
    ("message_bytes_ready", |it| it.ready_bytes),
    ("message_bytes_unacknowledged", |it| it.unacked_bytes),
];

/// The usual fields need no JSON, which for 100,000 queues would take a second.
async fn sort_keys(api: &Api, specs: &[Arc<QueueSpec>], field: &str) -> Vec<SortKey> {
    let number = |count: u64| SortKey::Number(count as f64);
    let stat = field.strip_prefix("message_stats.").unwrap_or_default();
    let traffic = |name| TRAFFIC_NAMES.iter().position(|known| Some(*known) == name);
    let of_spec =
        |key: &dyn Fn(&QueueSpec) -> SortKey| specs.iter().map(|spec| key(spec)).collect();
    if let Some(index) = DEPTH_NAMES.iter().position(|name| *name == field) {
        api.queue_reports(specs, move |it| number(rates::depth(Totals::of(it))[index])).await
    } else if let Some(&(_, count)) = COUNTS.iter().find(|(name, _)| *name == field) {
        api.queue_reports(specs, move |it| number(count(&it))).await
    } else if let Some(index) = traffic(Some(stat)) {
        api.queue_reports(specs, move |it| number(rates::traffic(it.traffic)[index])).await
    } else if let Some(index) = traffic(stat.strip_suffix("_details.rate")) {
        let rates = lock(&api.rates);
        of_spec(&|spec| SortKey::Number(rates.queue_traffic.of(&spec.id)[index].into()))
    } else if let Some(key) = spec_key(field) {
        of_spec(&key)
    } else {
        specs
            .iter()
            .zip(api.statuses(specs).await)
            .map(|(spec, it)| SortKey::of(&describe(spec, &it, api), field))
            .collect()
    }
}

fn spec_key(field: &str) -> Option<fn(&QueueSpec) -> SortKey> {
    Some(match field {
        "name" => |_| SortKey::Absent,
        "vhost" => |spec| SortKey::Text(spec.vhost.clone()),
        "type" => |spec| SortKey::Number(f64::from(spec.kind() as u8)),
        "state" => |spec| SortKey::Number(u8::from(!spec.is_paused).into()),
        "durable" => |spec| SortKey::Number(u8::from(spec.durable).into()),
        "auto_delete" => |spec| SortKey::Number(u8::from(spec.auto_delete).into()),
        "exclusive" => |spec| SortKey::Number(u8::from(spec.owner.is_some()).into()),
        "policy" => |spec| {
            spec.policies
                .regular
                .as_ref()
                .map_or(SortKey::Absent, |it| SortKey::Text(it.name.clone()))
        },
        "shard" => |spec| SortKey::Number(spec.shard.0.into()),
        _ => return None,
    })
}

async fn remove(call: &Call, needs: Right, ask: Ask) -> Reply {
    let spec = find(call, Some(needs))?;
    match call.api.ask(spec.reference(), ask).await? {
        Answer::Gone => Err(Refusal::NotFound(spec.subject()).into()),
        _ => done(),
    }
}
