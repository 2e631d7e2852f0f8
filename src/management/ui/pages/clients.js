// Connections, their channels, and consumers.

import { get, path } from "../api.js";
import { badges, facts, h, panel, refill } from "../dom.js";
import { bytes, pairs, rate, span } from "../format.js";
import { column, number, pagedTable, text } from "../table.js";
import * as parts from "./parts.js";

/** @import { Row } from "../api.js" */
/** @import { Page } from "../app.js" */

const flow = (/** @type {Row} */ details) => `${bytes(details.rate)}/s`;

const COLUMNS = [
  column("Name", (row) => parts.connectionLink(row.name), "name"),
  column("Client", (row) => `${row.user_provided_name ?? row.client_properties.product ?? ""}`),
  text("User", "user"),
  text("Vhost", "vhost"),
  column("State", (row) => badges(row.state, row.ssl && "TLS"), "state"),
  number("Channels", "channels"),
  number("From it", "recv_oct_details", flow, "recv_oct_details.rate"),
  number("To it", "send_oct_details", flow, "send_oct_details.rate"),
];

const CHANNEL_COLUMNS = [
  text("Channel", "number"),
  column("Mode", (row) => badges(row.confirm && "confirms", row.transactional && "transactions")),
  number("Consumers", "consumer_count"),
  number("Prefetch", "prefetch_count"),
  number("Unacked", "messages_unacknowledged"),
  number("Unconfirmed", "messages_unconfirmed"),
  number("Publishes", "message_stats.publish_details", rate, "message_stats.publish_details.rate"),
  number(
    "Deliveries",
    "message_stats.deliver_get_details",
    rate,
    "message_stats.deliver_get_details.rate",
  ),
];

/** @type {Page} */
export const connections = (view) => [
  panel("Connections", pagedTable(view, "connections", COLUMNS)),
];

/** @type {Page} */
export const consumers = (view) => [
  panel("Consumers", pagedTable(view, "consumers", parts.CONSUMER_COLUMNS)),
];

/** @type {Page} */
export async function connection(view) {
  const [target, about] = [path`connections/${view.names[0]}`, h("div", {})];
  const { name, vhost } = await get(target);
  view.live(async () => void refill(about, describe(await get(target))));
  return [
    parts.title(name, vhost, parts.deleteButton(view, target, "Close this connection?", "Close")),
    panel("Details", about),
    panel("Channels", pagedTable(view, `${target}/channels`, CHANNEL_COLUMNS)),
  ];
}

/** @param {Row} connection */
function describe(connection) {
  return facts({
    User: `${connection.user}, by ${connection.auth_mechanism}`,
    State: connection.state,
    "Open for": span(Math.max(Date.now() - connection.connected_at, 0)),
    Shard: connection.shard,
    Heartbeat: connection.timeout ? `${connection.timeout} s` : "off",
    TLS: connection.ssl && `${connection.ssl_protocol}, ${connection.ssl_cipher}`,
    Certificate: connection.peer_cert_subject,
    Client: pairs(connection.client_properties),
  });
}
