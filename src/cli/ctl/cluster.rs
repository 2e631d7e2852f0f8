//! Verbs about the cluster, its nodes, and its queues' replicas.

use std::thread::sleep;
use std::time::Duration;

use hyper::Method;
use serde_json::{Value, json};

use super::Outcome;
use super::call::{Call, items};
use super::verb::{Verb, verb};

pub const VERBS: &[Verb] = &[
    verb("cluster_status [COLUMN...]", "List the nodes, as this one sees them", status)
        .columns("name address running drained=being_drained voter leads_topology replicas"),
    verb("join_cluster ADDRESS", "Have this new node join the cluster of the one at ADDRESS", join),
    verb("forget_cluster_node NODE [--force]", "Remove a node for good", |c| {
        let request = c.request(Method::DELETE, "cluster/members/{NODE}")?;
        c.change(request.query("force", c.flag("force").to_string()))
    }),
    verb("drain [NODE]", "Move a node's leaders away, and close its clients", |c| {
        drain(c, Method::PUT)
    }),
    verb("revive [NODE]", "Let a drained node serve again", |c| drain(c, Method::DELETE)),
    verb("rebalance", "Even out replicas and leaders", |c| {
        c.change(c.request(Method::POST, "rebalance/queues")?)
    }),
    verb("add_member [-p] QUEUE NODE", "Give a queue a replica on a node", |c| {
        replicas(c, Method::POST, "add")
    }),
    verb("delete_member [-p] QUEUE NODE", "Take a queue's replica off a node", |c| {
        replicas(c, Method::DELETE, "delete")
    }),
    verb("force_member [-p] QUEUE NODE", "Keep only what this node's replica has", |c| {
        replicas(c, Method::POST, "force")
    }),
    verb("check_if_node_is_quorum_critical", "Fail if a queue needs this node to go on", |c| {
        c.get("health/checks/node-is-quorum-critical")?;
        c.output.remark("Every queue has a majority without this node", json!({}))
    }),
];

const POLL_INTERVAL: Duration = Duration::from_millis(100);
const JOIN_POLLS: usize = 300;

fn status(call: &Call) -> Outcome {
    let mut cluster = call.get("cluster")?;
    let mut members = items(cluster["members"].take())?;
    if members.is_empty() {
        return call.output.remark("This broker is in no cluster", json!({"clustered": false}));
    }
    for member in &mut members {
        let voters = cluster["voters"].as_array();
        member["voter"] = voters.is_some_and(|voters| voters.contains(&member["name"])).into();
        member["leads_topology"] = (cluster["leader"] == member["name"]).into();
    }
    call.output.table(&call.columns()?, &members)
}

fn join(call: &Call) -> Outcome {
    let request = call.request(Method::POST, "cluster/join")?;
    call.client.send(request.json(&json!({"address": call.text("ADDRESS")})))?;
    for _ in 0..JOIN_POLLS {
        if call.get("cluster")?["clustered"] == Value::Bool(true) {
            return call.output.done();
        }
        sleep(POLL_INTERVAL);
    }
    Err("the node has not been admitted yet; it goes on trying, and its log says why".into())
}

fn drain(call: &Call, method: Method) -> Outcome {
    let own = call.get("cluster")?["node"].take();
    let node = call.optional("NODE").or(own.as_str()).unwrap_or_default();
    call.change(call.request(method, "cluster/members")?.named("node", node)?.segment("drain"))
}

fn replicas(call: &Call, method: Method, action: &str) -> Outcome {
    let request = call.request(method, "queues/quorum/{vhost}/{QUEUE}/replicas")?.segment(action);
    call.change(request.json(&json!({"node": call.text("NODE")})))
}
