//! Verbs about policies and parameters.

use serde_json::json;

use super::Outcome;
use super::call::{Call, items};
use super::verb::{Verb, verb};

pub const VERBS: &[Verb] = &[
    verb("list_policies [-p]", "List policies", |c| c.list("policies/{vhost}")).columns(COLUMNS),
    verb(
        "set_policy [-p] POLICY PATTERN DEFINITION [--priority=N] [--apply-to=KIND]",
        "Set a policy, whose definition is JSON",
        |c| set(c, "policies/{vhost}/{POLICY}"),
    ),
    verb("clear_policy [-p] POLICY", "Delete a policy", |c| c.delete("policies/{vhost}/{POLICY}")),
    verb("list_operator_policies [-p]", "List operator policies", |c| {
        c.list("operator-policies/{vhost}")
    })
    .columns(COLUMNS),
    verb(
        "set_operator_policy [-p] POLICY PATTERN DEFINITION [--priority=N] [--apply-to=KIND]",
        "Set an operator policy",
        |c| set(c, "operator-policies/{vhost}/{POLICY}"),
    ),
    verb("clear_operator_policy [-p] POLICY", "Delete an operator policy", |c| {
        c.delete("operator-policies/{vhost}/{POLICY}")
    }),
    verb("list_parameters [-p]", "List parameters", list_parameters)
        .columns("component name value"),
    verb("set_parameter [-p] COMPONENT PARAMETER VALUE", "Set a parameter to some JSON", |c| {
        c.put(PARAMETER, json!({"value": c.json("VALUE")?}))
    }),
    verb("clear_parameter [-p] COMPONENT PARAMETER", "Delete a parameter", |c| c.delete(PARAMETER)),
    verb("list_global_parameters", "List global parameters", |c| c.list("global-parameters"))
        .columns("name value"),
    verb("set_global_parameter PARAMETER VALUE", "Set a global parameter to some JSON", |c| {
        c.put("global-parameters/{PARAMETER}", json!({"value": c.json("VALUE")?}))
    }),
    verb("clear_global_parameter PARAMETER", "Delete a global parameter", |c| {
        c.delete("global-parameters/{PARAMETER}")
    }),
];

const COLUMNS: &str = "vhost name pattern apply-to definition priority";
const PARAMETER: &str = "parameters/{COMPONENT}/{vhost}/{PARAMETER}";

fn set(call: &Call, path: &str) -> Outcome {
    let policy = json!({
        "pattern": call.text("PATTERN"),
        "definition": call.json("DEFINITION")?,
        "priority": call.number::<i64>("priority")?.unwrap_or(0),
        "apply-to": call.optional("apply-to").unwrap_or("all"),
    });
    call.put(path, policy)
}

/// The API lists a virtual host's parameters only by component.
fn list_parameters(call: &Call) -> Outcome {
    call.get("vhosts/{vhost}")?;
    let mut parameters = items(call.get("parameters")?)?;
    parameters.retain(|parameter| parameter["vhost"] == call.text("vhost"));
    call.output.table(&call.columns()?, &parameters)
}
