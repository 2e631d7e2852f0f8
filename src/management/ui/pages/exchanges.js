// The list of exchanges, and one exchange with its bindings.

import { call, get, path } from "../api.js";
import { badges, facts, h, panel, refill } from "../dom.js";
import { actionForm } from "../form.js";
import { pairs, rate } from "../format.js";
import { column, number, pagedTable, text } from "../table.js";
import { delayedBrowser } from "./messages.js";
import * as parts from "./parts.js";

/** @import { Row } from "../api.js" */
/** @import { Page } from "../app.js" */

const COLUMNS = [
  column("Name", (row) => parts.exchangeLink(row.vhost, row.name), "name"),
  text("Vhost", "vhost"),
  column("Kind", marks, "type"),
  number("In", "message_stats.publish_in_details", rate, "message_stats.publish_in_details.rate"),
  number(
    "Out",
    "message_stats.publish_out_details",
    rate,
    "message_stats.publish_out_details.rate",
  ),
];

/** @type {Page} */
export async function exchanges(view) {
  /** @type {{exchange_types: Row[]}} */
  const { exchange_types: types } = await get("overview?columns=exchange_types");
  const fields = {
    vhost: await parts.vhostField(),
    name: { label: "Name" },
    type: { label: "Type", value: types.map(({ name }) => name) },
    durable: { label: "Durable", value: true },
    internal: { label: "Internal", value: false },
    arguments: { label: "Arguments", value: {} },
  };
  const add = actionForm(view, "Add an exchange", fields, (it) =>
    call("PUT", path`exchanges/${it.vhost}/${it.name}`, it),
  );
  return [panel("Exchanges", pagedTable(view, "exchanges", COLUMNS), add)];
}

/** @type {Page} */
export async function exchange(view) {
  const [vhost, name] = view.names;
  const [target, about] = [path`exchanges/${vhost}/${name}`, h("div", {})];
  const isDelayed = (await get(target)).type === "x-delayed-message";
  view.live(async () => void refill(about, describe(await get(target))));

  const fields = {
    type: { label: "To a", value: ["queue", "exchange"] },
    destination: { label: "Named" },
    ...parts.BINDING_FIELDS,
  };
  const bind = actionForm(view, "Add a binding", fields, (it) =>
    call("POST", path`bindings/${vhost}/e/${name}/${it.type[0]}/${it.destination}`, it),
  );
  const bindings = (/** @type {string} */ end) =>
    pagedTable(view, `${target}/bindings/${end}`, parts.bindingColumns(view));
  return [
    parts.title(
      name,
      vhost,
      !name.startsWith("amq.") && parts.deleteButton(view, target, `Delete ${name}?`),
    ),
    panel("Details", about, parts.publishForm(view, vhost, name)),
    isDelayed && panel("Delayed messages", delayedBrowser(view, `${target}/delayed`).element),
    panel("Bindings from it", bindings("source"), name !== "amq.default" && bind),
    panel("Bindings to it", bindings("destination")),
  ];
}

/** @param {Row} exchange */
function marks({ type, durable, internal, auto_delete: autoDelete }) {
  return badges(type, !durable && "transient", internal && "internal", autoDelete && "auto-delete");
}

/** @param {Row} exchange */
function describe(exchange) {
  return facts({
    Kind: marks(exchange),
    Arguments: pairs(exchange.arguments),
    Policy: exchange.policy,
    In: rate(exchange.message_stats?.publish_in_details),
    Out: rate(exchange.message_stats?.publish_out_details),
  });
}
