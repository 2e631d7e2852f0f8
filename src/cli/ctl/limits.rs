//! Verbs about the limits of virtual hosts and users. The API takes one limit at a time.

use hyper::Method;
use serde_json::{Map, Value, json};

use super::Outcome;
use super::call::{Call, items};
use super::output::{harmless, write_out};
use super::verb::{Verb, verb};

pub const VERBS: &[Verb] = &[
    verb("list_vhost_limits [-p] [--global]", "Show a virtual host's limits, or list all", |c| {
        if c.is_global()? { c.list("vhost-limits") } else { show(c, VHOST) }
    })
    .columns("vhost limits=value"),
    verb("set_vhost_limits [-p] LIMITS", "Replace them, as in {\"max-queues\": 100}", |c| {
        let new = given(c)?;
        set(c, VHOST, &new)?;
        clear(c, VHOST, |name| !new.contains_key(name))
    }),
    verb("clear_vhost_limits [-p]", "Lift them", |c| clear(c, VHOST, |_| true)),
    verb(
        "list_user_limits [USERNAME] [--global]",
        "Show a user's limits, or list all",
        |c| match (c.optional("USERNAME"), c.flag("global")) {
            (Some(_), false) => show(c, USER),
            (None, true) => c.list("user-limits"),
            _ => Err("give either a user's name or --global".into()),
        },
    )
    .columns("user limits=value"),
    verb("set_user_limits USERNAME LIMITS", "Set some, as in {\"max-channels\": 100}", |c| {
        set(c, USER, &given(c)?)?;
        c.output.done()
    }),
    verb("clear_user_limits USERNAME LIMIT", "Lift max-connections, max-channels or all", |c| {
        match c.text("LIMIT") {
            "all" => clear(c, USER, |_| true),
            one @ ("max-connections" | "max-channels") => clear(c, USER, |name| name == one),
            _ => Err("LIMIT must be max-connections, max-channels or all".into()),
        }
    }),
];

const VHOST: &str = "vhost-limits/{vhost}";
const USER: &str = "user-limits/{USERNAME}";

type Limits = Map<String, Value>;

fn given(call: &Call) -> Result<Limits, String> {
    match call.json("LIMITS")? {
        Value::Object(limits) if limits.values().all(Value::is_i64) => Ok(limits),
        _ => Err("LIMITS must be a JSON object of whole numbers".into()),
    }
}

fn current(call: &Call, path: &str) -> Result<Limits, Box<dyn std::error::Error>> {
    let entries = items(call.get(path)?)?;
    Ok(entries.first().and_then(|entry| entry["value"].as_object()).cloned().unwrap_or_default())
}

/// rabbitmqctl prints these as JSON, whatever the formatter.
fn show(call: &Call, path: &str) -> Outcome {
    write_out(harmless(&Value::from(current(call, path)?).to_string()) + "\n")
}

fn set(call: &Call, path: &str, limits: &Limits) -> Outcome {
    for (name, value) in limits {
        let request = call.request(Method::PUT, path)?.named("limit", name)?;
        call.client.send(request.json(&json!({"value": value})))?;
    }
    Ok(())
}

fn clear(call: &Call, path: &str, is_chosen: impl Fn(&str) -> bool) -> Outcome {
    for name in current(call, path)?.keys().filter(|name| is_chosen(name)) {
        call.client.send(call.request(Method::DELETE, path)?.named("limit", name)?)?;
    }
    call.output.done()
}
