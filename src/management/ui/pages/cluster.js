// The nodes of the cluster, as this one sees them.

import { call, get, path } from "../api.js";
import { badges, h, panel, refill } from "../dom.js";
import { bytes } from "../format.js";
import { column, number, table, text } from "../table.js";

/** @import { Row } from "../api.js" */
/** @import { View } from "../view.js" */

/** @type {import("../app.js").Page} */
export function cluster(view) {
  const members = h("div", {});
  view.live(async () => {
    const [whole, nodes] = await Promise.all([get("cluster"), get("nodes")]);
    if (!whole.clustered) return void refill(members, "This broker is in no cluster.");
    const rows = whole.members.map((/** @type {Row} */ member) => ({
      ...nodes.find((/** @type {Row} */ node) => node.name === member.name),
      ...member,
    }));
    const alarm = h("p", { className: "alarm" }, "Most of the nodes are out of reach.");
    const rebalance = view.button("Rebalance", () => call("POST", "rebalance/queues"));
    const actions = view.may("administrator") && rebalance;
    refill(members, !whole.has_majority && alarm, table(columns(view, whole), rows), actions);
  });
  return [panel("Nodes", members)];
}

/** @param {View} view @param {Row} whole */
function columns(view, whole) {
  const state = (/** @type {Row} */ node) =>
    badges(
      node.running ? "running" : "out of reach",
      node.being_drained && "drained",
      !whole.voters.includes(node.name) && "joining",
      node.name === whole.leader && "leads the topology",
    );
  const size = (/** @type {number | undefined} */ value) => (value ? bytes(value) : "–");
  return [
    text("Name", "name"),
    text("Address", "address"),
    column("State", state),
    number("Replicas", "replicas"),
    number("Memory", "mem_used", size),
    number("Free disk", "disk_free", size),
    column("", (node) => view.may("administrator") && maintenance(view, node)),
  ];
}

/** @param {View} view @param {Row} node */
function maintenance(view, node) {
  const target = path`cluster/members/${node.name}/drain`;
  if (node.being_drained) return view.button("Revive", () => call("DELETE", target));
  return view.button("Drain", () => call("PUT", target), `Close the clients of ${node.name}?`);
}
