// The list of queues, and one queue.

import { call, get, path } from "../api.js";
import { bars, TrafficCharts } from "../chart.js";
import { badges, facts, figures, fill, h, panel, refill } from "../dom.js";
import { actionForm } from "../form.js";
import { bytes, count, pairs, rate, span } from "../format.js";
import { column, number, pagedTable, table, text } from "../table.js";
import { queueBrowser } from "./messages.js";
import * as parts from "./parts.js";

/** @import { Row } from "../api.js" */
/** @import { Page } from "../app.js" */

const CONSUMERS_SHOWN = 100;

const COLUMNS = [
  column("Name", (row) => parts.queueLink(row.vhost, row.name), "name"),
  text("Vhost", "vhost"),
  column("Kind", marks, "type"),
  number("Ready", "messages_ready"),
  number("Unacked", "messages_unacknowledged"),
  number("Consumers", "consumers"),
  number("In", "message_stats.publish_details", rate, "message_stats.publish_details.rate"),
  number(
    "Out",
    "message_stats.deliver_get_details",
    rate,
    "message_stats.deliver_get_details.rate",
  ),
];

/** @type {Page} */
export async function queues(view) {
  const fields = {
    vhost: await parts.vhostField(),
    name: { label: "Name" },
    type: { label: "Type", value: ["classic", "quorum", "stream"] },
    durable: { label: "Durable", value: true },
    arguments: { label: "Arguments", value: {} },
  };
  const add = actionForm(view, "Add a queue", fields, (it) =>
    call("PUT", path`queues/${it.vhost}/${it.name}`, it),
  );
  return [panel("Queues", pagedTable(view, "queues", COLUMNS), add)];
}

/** @type {Page} */
export async function queue(view) {
  const [vhost, name] = view.names;
  const target = path`queues/${vhost}/${name}`;
  const [summary, about, waits, consumers] = [1, 2, 3, 4].map(() => h("div", {}));
  const [charts, pause] = [new TrafficCharts(), h("span", {})];
  const { arguments: current } = await get(target);
  const browser = queueBrowser(view, `${target}/messages`);

  view.live(async () => {
    const it = await get(target);
    const [label, verb] = it.state === "paused" ? ["Resume", "resume"] : ["Pause", "pause"];
    charts.add(it.message_stats, it);
    refill(
      pause,
      view.button(label, () => call("PUT", `${target}/${verb}`)),
    );
    refill(summary, totals(it));
    refill(about, describe(it));
    fill(waits, bars(it.time_in_queue));
    refill(consumers, table(parts.CONSUMER_COLUMNS, it.consumer_details.slice(0, CONSUMERS_SHOWN)));
  });

  const purge = () => call("DELETE", `${target}/contents`).then(browser.reload);
  const change = actionForm(
    view,
    "Change arguments",
    { arguments: { label: "Arguments", value: current } },
    (it) => call("PUT", `${target}/arguments`, it),
  );
  const bind = actionForm(
    view,
    "Add a binding",
    { source: { label: "From exchange" }, ...parts.BINDING_FIELDS },
    (it) => call("POST", path`bindings/${vhost}/e/${it.source}/q/${name}`, it),
  );
  return [
    parts.title(
      name,
      vhost,
      pause,
      view.button("Purge", purge, `Drop every ready message of ${name}?`),
      parts.deleteButton(view, target, `Delete ${name} and its messages?`),
    ),
    summary,
    h(
      "div",
      { className: "grid" },
      panel("Messages a second", charts.rates.element),
      panel("Backlog", charts.backlog.element),
      panel("Details", about, change),
      panel("Time in queue", waits),
    ),
    panel(
      "Messages",
      browser.element,
      parts.publishForm(view, vhost, "amq.default", name, browser.reload),
    ),
    panel("Consumers", consumers),
    panel("Bindings", pagedTable(view, `${target}/bindings`, parts.bindingColumns(view)), bind),
  ];
}

/** @param {Row} queue */
function marks({ type, durable, exclusive, auto_delete: autoDelete, state }) {
  const life = (exclusive && "exclusive") || (!durable && "transient");
  return badges(type, life, autoDelete && "auto-delete", state === "paused" && state);
}

/** @param {Row} queue */
function totals(queue) {
  return figures({
    Ready: count(queue.messages_ready),
    Unacked: count(queue.messages_unacknowledged),
    "Waiting to retry": count(queue.messages_delayed),
    Size: bytes(queue.message_bytes),
    Oldest: queue.oldest_message_age_ms === null ? "–" : span(queue.oldest_message_age_ms),
    Consumers: count(queue.consumers),
  });
}

/** @param {Row} queue @param {string} node */
function replica(queue, node) {
  if (node === queue.leader) return `${node} (leader)`;
  return queue.online.includes(node) ? node : `${node} (behind or down)`;
}

/** @param {Row} queue */
function describe(queue) {
  return facts({
    Kind: marks(queue),
    Node: queue.node,
    Replicas: queue.members?.map((/** @type {string} */ it) => replica(queue, it)).join(", "),
    Shard: queue.shard,
    Owner: queue.owner_pid_details && parts.connectionLink(queue.owner_pid_details.name),
    Arguments: pairs(queue.arguments),
    Policy: queue.policy,
    "Operator policy": queue.operator_policy,
    "From policies": pairs(queue.effective_policy_definition),
  });
}
