//! Verbs about the broker as a whole.

use serde_json::{Value, json};

use super::Outcome;
use super::call::Call;
use super::output::field;
use super::verb::{Verb, verb};

pub const AWAIT_STARTUP: &str = "await_startup";

pub const VERBS: &[Verb] = &[
    verb("status", "Show the broker's version, memory, disk, alarms and totals", status),
    verb("ping", "Succeed if the broker answers", ping),
    verb(AWAIT_STARTUP, "Wait until the broker answers", ping),
    verb("set_cluster_name NAME", "Set the name that clients are told", |c| {
        c.put("cluster-name", json!({"name": c.text("NAME")}))
    }),
];

const FACTS: [(&str, &str); 17] = [
    ("node", "overview/node"),
    ("cluster_name", "overview/cluster_name"),
    ("leveret_version", "overview/leveret_version"),
    ("rabbitmq_version", "overview/rabbitmq_version"),
    ("pid", "node/os_pid"),
    ("uptime_ms", "node/uptime"),
    ("memory_used", "node/mem_used"),
    ("memory_limit", "node/mem_limit"),
    ("memory_alarm", "node/mem_alarm"),
    ("disk_free", "node/disk_free"),
    ("disk_free_limit", "node/disk_free_limit"),
    ("disk_free_alarm", "node/disk_free_alarm"),
    ("connections", "overview/object_totals/connections"),
    ("channels", "overview/object_totals/channels"),
    ("consumers", "overview/object_totals/consumers"),
    ("queues", "overview/object_totals/queues"),
    ("messages", "overview/queue_totals/messages"),
];

/// As in rabbitmqctl, a name may leave out its `@host`.
pub fn check_node(call: &Call, wanted: &str) -> Outcome {
    let overview = call.get("overview")?;
    let node = overview["node"].as_str().unwrap_or_default();
    match node == wanted || node.split('@').next() == Some(wanted) {
        true => Ok(()),
        false => {
            Err(format!("this broker is {node:?}, not {wanted:?}; --url picks another").into())
        }
    }
}

fn status(call: &Call) -> Outcome {
    let both = json!({"overview": call.get("overview")?, "node": call.get("nodes")?[0]});
    let mut facts = FACTS.map(|(name, path)| (name, field(&both, path).clone())).to_vec();
    facts.push(("shards", both["overview"]["shards"].as_array().map(Vec::len).into()));
    let listeners = both["overview"]["listeners"].as_array().into_iter().flatten();
    facts.push(("listeners", listeners.filter_map(listener).collect()));
    call.output.record(facts)
}

fn listener(listener: &Value) -> Option<String> {
    let (protocol, address) = (listener["protocol"].as_str()?, listener["ip_address"].as_str()?);
    Some(format!("{protocol} on {address} port {}", listener["port"]))
}

fn ping(call: &Call) -> Outcome {
    call.get("whoami")?;
    call.output.remark("Ping succeeded", json!({}))
}
