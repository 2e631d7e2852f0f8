//! Verbs about shovels and federation links. `set_parameter` and `set_policy` make them.

use hyper::Method;

use super::Outcome;
use super::call::{Call, items};
use super::verb::{Verb, verb};

pub const VERBS: &[Verb] = &[
    verb("shovel_status [COLUMN...]", "List shovels", |c| c.list("shovels")).columns(
        "vhost name type state source=src_uri destination=dest_uri forwarded termination_reason=reason
        | source_queue=src_queue source_exchange=src_exchange destination_queue=dest_queue
        destination_exchange=dest_exchange pending remaining last_changed=timestamp node",
    ),
    verb("restart_shovel [-p] SHOVEL", "Have a shovel connect afresh", |c| {
        c.delete("shovels/vhost/{vhost}/{SHOVEL}/restart")
    }),
    verb("delete_shovel [-p] SHOVEL", "Stop a shovel and delete its parameter", |c| {
        c.delete("shovels/vhost/{vhost}/{SHOVEL}")
    }),
    verb("federation_status [COLUMN...] [--only-down]", "List federation links", |c| {
        c.list(if c.flag("only-down") { "federation-links/state/down" } else { "federation-links" })
    })
    .columns(
        "id vhost type name upstream uri status forwarded error
        | exchange upstream_exchange queue upstream_queue pending last_changed=timestamp node",
    ),
    verb("restart_federation_link ID", "Have a federation link connect afresh", restart_link),
];

fn restart_link(call: &Call) -> Outcome {
    let (id, links) = (call.text("ID"), items(call.get("federation-links")?)?);
    let link = links.iter().find(|link| link["id"] == id);
    let link = link.ok_or_else(|| format!("not found: federation link {id:?}"))?;
    let [vhost, node] = ["vhost", "node"].map(|field| link[field].as_str().unwrap_or_default());
    let request = call.request(Method::DELETE, "federation-links/vhost")?.segment(vhost);
    call.change(request.segment(id).segment(node).segment("restart"))
}
