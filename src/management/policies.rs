//! Policies and operator policies.

use std::sync::Arc;

use serde_json::{Value, json};

use super::call::Call;
use super::failure::{Fallible, OrMissing, Reply};
use super::fields::{Fields, short};
use super::json;
use crate::topology::{Change, Edit, Policy, PolicyKind, Vhost};

/// A definition's values are numbers, strings or lists of them.
const DEFINITION_DEPTH_MAX: usize = 2;

pub async fn list<const FOR_OPERATORS: bool>(call: Call) -> Reply {
    let rows = {
        let topology = call.api.topology();
        let own = call.vhosts(&topology)?.into_iter().filter(|vhost| call.owns(vhost));
        own.flat_map(|vhost| describe(vhost, kind(FOR_OPERATORS))).collect()
    };
    call.list(rows).await
}

pub async fn show<const FOR_OPERATORS: bool>(call: Call) -> Reply {
    let topology = call.api.topology();
    let mut policies = describe(call.own_vhost(&topology)?, kind(FOR_OPERATORS));
    call.show(policies.find(|policy| policy["name"] == *call.name("name")).or_missing()?)
}

pub async fn put<const FOR_OPERATORS: bool>(call: Call) -> Reply {
    let vhost = call.own_vhost(&call.api.topology())?.name.clone();
    call.put(Change::In(vhost, edit(kind(FOR_OPERATORS), &call.name("name"), &call.fields()?)?))
        .await
}

pub async fn delete<const FOR_OPERATORS: bool>(call: Call) -> Reply {
    let vhost = call.own_vhost(&call.api.topology())?.name.clone();
    call.delete(Change::In(vhost, Edit::Policy(kind(FOR_OPERATORS), call.name("name"), None))).await
}

pub fn edit(kind: PolicyKind, name: &str, fields: &Fields) -> Fallible<Edit> {
    let policy = Policy {
        name: short("a policy's name", name)?,
        pattern: fields.pattern("pattern")?,
        apply_to: fields.choice("apply-to")?.unwrap_or_default(),
        priority: fields.int("priority")?.unwrap_or(0),
        definition: fields.table("definition", DEFINITION_DEPTH_MAX)?,
    };
    Ok(Edit::Policy(kind, policy.name.clone(), Some(Arc::new(policy))))
}

pub fn describe(vhost: &Vhost, kind: PolicyKind) -> impl Iterator<Item = Value> {
    vhost.policies.iter().filter(move |((own, _), _)| *own == kind).map(|(_, policy)| {
        json!({
            "vhost": vhost.name,
            "name": policy.name,
            "pattern": policy.pattern.as_str(),
            "apply-to": policy.apply_to,
            "priority": policy.priority,
            "definition": json::from_table(policy.definition.table()),
        })
    })
}

fn kind(for_operators: bool) -> PolicyKind {
    if for_operators { PolicyKind::Operator } else { PolicyKind::Regular }
}
