//! The state of shovels and federation links, under the paths of RabbitMQ's plugins.

use std::time::{Duration, SystemTime};

use serde_json::{Value, json};

use super::call::{Call, done};
use super::failure::{Fallible, OrMissing, Reply};
use super::fellows::Source;
use super::guard::Tag;
use super::{Api, json, parameters};
use crate::links::{LinkReport, Owner, Plan, Role, State};
use crate::topology::{Change, Component, Edit};

pub async fn shovels(call: Call) -> Reply {
    let links = call.everywhere(Source::Links).await?;
    call.list(links.into_iter().filter(|link| link.get("state").is_some()).collect()).await
}

/// Its definition, and its state beside that.
pub async fn shovel(call: Call) -> Reply {
    let mut shovel = call.everywhere(Source::Links).await?.pop().or_missing()?;
    let topology = call.api.topology();
    let mut own = parameters::describe(call.vhost(&topology)?);
    let definition = own.find(|it| it["component"] == "shovel" && it["name"] == shovel["name"]);
    definition.into_iter().for_each(|it| json::extend(&mut shovel, parameters::without_logins(it)));
    call.show(shovel)
}

pub async fn delete_shovel(call: Call) -> Reply {
    let vhost = call.vhost(&call.api.topology())?.name.clone();
    call.delete(Change::In(vhost, Edit::Parameter(Component::Shovel, call.name("name"), None)))
        .await
}

pub async fn federation<const ONLY_DOWN: bool>(call: Call) -> Reply {
    let is_listed = |link: &Value| link.get("status").is_some_and(|it| !ONLY_DOWN || it == "error");
    call.list(call.everywhere(Source::Links).await?.into_iter().filter(is_listed).collect()).await
}

pub async fn restart(call: Call) -> Reply {
    call.own_vhost(&call.api.topology())?;
    call.everywhere(Source::RestartLink).await?.pop().or_missing()?;
    done()
}

pub async fn own(call: &Call) -> Fallible<Vec<Value>> {
    Ok(visible(call).await?.iter().map(|report| describe(report, &call.api)).collect())
}

/// Returns a row for each.
pub async fn restart_own(call: &Call) -> Fallible<Vec<Value>> {
    let chosen = visible(call).await?;
    for (report, shard) in
        chosen.iter().flat_map(|it| call.api.shards.ids().map(move |id| (it, id)))
    {
        let id = report.key.id();
        call.api.shards.visit(shard, move |shard| shard.restart_link(&id)).await;
    }
    Ok(vec![Value::Null; chosen.len()])
}

/// What RabbitMQ calls a link's state.
pub fn state(report: &LinkReport) -> &'static str {
    match (report.state, is_shovel(report)) {
        (State::Starting, _) => "starting",
        (State::Blocked, true) => "blocked",
        (State::Rebuffed, true) => "flow",
        (State::Running | State::Blocked | State::Rebuffed, _) => "running",
        (State::Failed, false) => "error",
        (State::Failed, true) => "terminated",
        (State::Finished, _) => "finished",
    }
}

fn is_shovel(report: &LinkReport) -> bool {
    matches!(*report.plan, Plan::Shovel(_))
}

/// A shovel of the configuration file is in no vhost, and only administrators see it.
async fn visible(call: &Call) -> Fallible<Vec<LinkReport>> {
    let vhosts: Vec<_> =
        call.vhosts(&call.api.topology())?.iter().map(|it| it.name.clone()).collect();
    let mut reports = call.api.link_reports().await;
    reports.retain(|report| match report.key.owner.role {
        Role::StaticShovel => call.caller.is(Tag::Administrator),
        _ => vhosts.binary_search(&report.key.owner.vhost).is_ok(),
    });
    // A path names a shovel by its name, and a federation link by its id.
    reports.retain(|it| match is_shovel(it) {
        true => call.selects("name", &it.key.owner.name) && !call.path.contains_key("id"),
        false => call.selects("id", &it.key.id()) && !call.path.contains_key("name"),
    });
    reports.sort_unstable_by(|a, b| a.key.cmp(&b.key));
    Ok(reports)
}

fn describe(report: &LinkReport, api: &Api) -> Value {
    let LinkReport { key, source, target, error, .. } = report;
    let Owner { role, vhost, name } = &key.owner;
    let since = SystemTime::UNIX_EPOCH + Duration::from_micros(report.since.0);
    let mut link = json!({
        "node": api.node,
        "name": name,
        "vhost": (*role != Role::StaticShovel).then_some(vhost),
        "timestamp": humantime::format_rfc3339_seconds(since).to_string().replace('T', " ").replace('Z', ""),
        "forwarded": report.forwarded,
        "pending": report.pending,
    });
    let own = match &*report.plan {
        Plan::Shovel(shovel) => {
            shovel.ends().for_each(|(field, name)| link[field.replace('-', "_")] = json!(name));
            let is_held_up = matches!(report.state, State::Blocked | State::Rebuffed);
            json!({
                "type": if *role == Role::Shovel { "dynamic" } else { "static" },
                "state": state(report),
                "blocked_status": if is_held_up { state(report) } else { "running" },
                "reason": error,
                "remaining": report.remaining.map_or(json!("unlimited"), Value::from),
                "src_uri": source, "src_protocol": "amqp091",
                "dest_uri": target, "dest_protocol": "amqp091",
            })
        }
        Plan::Federation(upstream) => {
            let kind = if *role == Role::Queue { "queue" } else { "exchange" };
            json!({
                "type": kind,
                kind: name,
                format!("upstream_{kind}"): key.origin,
                "consumer_tag": (*role == Role::Queue).then(|| upstream.consumer_tag(&key.upstream)),
                "upstream": key.upstream,
                "id": key.id(),
                "status": state(report),
                "error": error,
                "uri": source,
            })
        }
    };
    json::extend(&mut link, own);
    link.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
    link
}
