// The whole broker at a glance.

import { get } from "../api.js";
import { Chart, TrafficCharts } from "../chart.js";
import { facts, figures, h, panel, refill } from "../dom.js";
import { bytes, compact, count, percent, rate, span } from "../format.js";
import { number, table } from "../table.js";

/** @import { Row } from "../api.js" */

// They outlive the page, so that coming back shows what they had.
const traffic = new TrafficCharts();
const load = new Chart(percent);

const SHARD_COLUMNS = [
  number("Shard", "id"),
  number("Load", "load", percent),
  number("Connections", "connections"),
  number("Queues", "queues"),
  number("Mail/s", "mail_rate", compact),
  number("Sync", "sync_ms", span),
  number("Batch", "batch_bytes", bytes),
];

/** @type {import("../app.js").Page} */
export function overview(view) {
  const [summary, shards, node] = [h("div", {}), h("div", {}), h("div", {})];
  const seesAll = view.may("monitoring");
  view.live(async () => {
    const [all, nodes] = await Promise.all([get("overview"), seesAll && get("nodes")]);
    traffic.add(all.message_stats, all.queue_totals, all.time_in_queue);
    refill(summary, nodes && alarm(nodes[0]), totals(all));
    if (!nodes) return;
    const loads = all.shards.map((/** @type {Row} */ it) => [`Shard ${it.id}`, it.load]);
    load.add(Object.fromEntries(loads));
    refill(shards, table(SHARD_COLUMNS, all.shards));
    refill(node, describe(nodes[0], all));
  });
  const panels = [
    panel("Messages a second", traffic.rates.element),
    panel("Backlog", traffic.backlog.element),
    seesAll && panel("Time in queue", traffic.waits.element),
    seesAll && panel("Shard load", load.element),
    seesAll && panel("Shards", shards),
    seesAll && panel("Node", node),
  ];
  return [summary, h("div", { className: "grid" }, ...panels)];
}

/** @param {Row} overview */
function totals({ message_stats: stats, queue_totals: depth, object_totals: objects }) {
  return figures({
    Published: rate(stats.publish_details),
    Delivered: rate(stats.deliver_get_details),
    Ready: count(depth.messages_ready),
    Unacked: count(depth.messages_unacknowledged),
    Queues: count(objects.queues),
    Connections: count(objects.connections),
    Consumers: count(objects.consumers),
  });
}

/** @param {Row} node */
function alarm(node) {
  const short = (node.mem_alarm && "memory") || (node.disk_free_alarm && "disk space");
  return short && h("p", { className: "alarm" }, `Publishers are blocked: ${short} is short.`);
}

/** @param {Row} node @param {Row} overview */
function describe(node, overview) {
  const port = (/** @type {Row} */ it) => `${it.protocol} ${it.ip_address}:${it.port}`;
  return facts({
    Name: `${node.name}, Leveret ${overview.leveret_version}, up for ${span(node.uptime)}`,
    Memory: `${bytes(node.mem_used)} of ${bytes(node.mem_limit)}`,
    Disk: `${bytes(node.disk_free)} free`,
    Ports: overview.listeners.map(port).join(", "),
  });
}
