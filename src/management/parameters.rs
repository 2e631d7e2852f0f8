//! Global parameters, and a vhost's: its shovels and upstreams, and in exports also its limits and
//! operator policies.

use serde_json::{Value, json};

use super::call::{Call, created, done};
use super::failure::{Failure, Fallible, OrMissing, Reply};
use super::fields::{Fields, missing, short};
use super::guard::Tag;
use super::{policies, vhosts};
use crate::links::{self, Uri};
use crate::topology::{
    CLUSTER_NAME, Change, Command, Component, Edit, PolicyKind, Topology, Vhost,
};

const OPERATOR_POLICY: &str = "operator_policy";
const LIMITS: &str = "vhost-limits";

pub async fn list(call: Call) -> Reply {
    call.list(chosen(&call)?).await
}

pub async fn show(call: Call) -> Reply {
    call.show(chosen(&call)?.pop().or_missing()?)
}

pub async fn put(call: Call) -> Reply {
    let existed = !chosen(&call)?.is_empty();
    apply(&call, edits(&call.name("component"), &call.name("name"), &call.fields()?)?).await?;
    created(existed)
}

pub async fn delete(call: Call) -> Reply {
    chosen(&call)?.first().or_missing()?;
    let removals = match Component::parse(&call.name("component")) {
        Some(component) => vec![Edit::Parameter(component, call.name("name"), None)],
        None if call.selects("component", LIMITS) => {
            vhosts::LIMITS.map(|limit| Edit::Limit(limit, None)).into()
        }
        None => vec![Edit::Policy(PolicyKind::Operator, call.name("name"), None)],
    };
    apply(&call, removals).await?;
    done()
}

pub async fn list_globals(call: Call) -> Reply {
    let rows = describe_globals(&call.api.topology()).collect();
    call.list(rows).await
}

pub async fn show_global(call: Call) -> Reply {
    let topology = call.api.topology();
    call.show(describe_globals(&topology).find(|it| it["name"] == *call.name("name")).or_missing()?)
}

pub async fn put_global(call: Call) -> Reply {
    call.put(global(&call.name("name"), &call.fields()?)?).await
}

pub async fn delete_global(call: Call) -> Reply {
    call.delete(Change::Global(call.name("name"), None)).await
}

pub async fn set_cluster_name(call: Call) -> Reply {
    let name = json!(call.fields()?.name("name")?).to_string();
    call.put(Change::Global(CLUSTER_NAME.into(), Some(name.into()))).await?;
    done()
}

pub fn edits(component: &str, name: &str, fields: &Fields) -> Fallible<Vec<Edit>> {
    match component {
        OPERATOR_POLICY => {
            Ok(vec![policies::edit(PolicyKind::Operator, name, &fields.object("value")?)?])
        }
        LIMITS => {
            let limits = vhosts::all_limits(&fields.object("value")?, vhosts::LIMITS)?;
            Ok(limits.map(|(limit, to)| Edit::Limit(limit, to)).into())
        }
        _ => {
            let unknown = || Failure::bad(format!("component {component} not found"));
            let component = Component::parse(component).ok_or_else(unknown)?;
            let value = fields.get("value").ok_or_else(|| missing("value"))?;
            links::check(component, value.clone()).map_err(Failure::bad)?;
            let (name, json) = (short("a parameter's name", name)?, value.to_string().into());
            Ok(vec![Edit::Parameter(component, name, Some(json))])
        }
    }
}

pub fn global(name: &str, fields: &Fields) -> Fallible<Change> {
    let value = fields.0.get("value").ok_or_else(|| missing("value"))?;
    Ok(Change::Global(short("a parameter's name", name)?, Some(value.to_string().into())))
}

pub fn describe(vhost: &Vhost) -> impl Iterator<Item = Value> {
    let row = |component, name: Value, value: Value| json!({"vhost": vhost.name, "component": component, "name": name, "value": value});
    let limits =
        (!vhost.limits.is_empty()).then(|| row(LIMITS, "limits".into(), json!(vhost.limits)));
    let policies = policies::describe(vhost, PolicyKind::Operator).map(move |policy| {
        let value =
            ["pattern", "apply-to", "priority", "definition"].map(|key| (key, policy[key].clone()));
        row(OPERATOR_POLICY, policy["name"].clone(), value.into_iter().collect())
    });
    let links = vhost.parameters.iter().map(move |((component, name), json)| {
        row(component.name(), json!(name), serde_json::from_str(json).unwrap_or_default())
    });
    policies.chain(limits).chain(links)
}

/// A parameter as those see it who may not know other brokers' passwords.
pub fn without_logins(mut value: Value) -> Value {
    hide_logins(&mut value, false);
    value
}

fn hide_logins(value: &mut Value, is_uri: bool) {
    match value {
        Value::String(text) if is_uri => {
            *text = text.parse::<Uri>().map(|uri| uri.shown().to_string()).unwrap_or_default()
        }
        Value::Array(items) => items.iter_mut().for_each(|item| hide_logins(item, is_uri)),
        Value::Object(fields) => {
            fields.iter_mut().for_each(|(key, it)| hide_logins(it, key.ends_with("uri")))
        }
        _ => {}
    }
}

pub fn describe_globals(topology: &Topology) -> impl Iterator<Item = Value> {
    topology.globals.iter().map(|(name, value)| {
        json!({"name": name, "value": serde_json::from_str::<Value>(value).unwrap_or_default()})
    })
}

fn chosen(call: &Call) -> Fallible<Vec<Value>> {
    let topology = call.api.topology();
    let own = call.vhosts(&topology)?.into_iter().filter(|vhost| call.owns(vhost));
    let is_chosen = |row: &Value| {
        ["component", "name"]
            .iter()
            .all(|part| call.selects(part, row[part].as_str().unwrap_or_default()))
    };
    let show = if call.caller.is(Tag::Administrator) { |row| row } else { without_logins };
    Ok(own.flat_map(describe).filter(is_chosen).map(show).collect())
}

async fn apply(call: &Call, edits: Vec<Edit>) -> Fallible<bool> {
    let commands = edits.into_iter().map(|edit| Command::Set(Change::In(call.name("vhost"), edit)));
    call.command(Command::Batch(commands.collect())).await
}
