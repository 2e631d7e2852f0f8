// What several pages show.

import { call, get, path } from "../api.js";
import { h, link, panel } from "../dom.js";
import { actionForm } from "../form.js";
import { pairs } from "../format.js";
import { column, pagedTable, text } from "../table.js";

/** @import { Row } from "../api.js" */
/** @import { Field } from "../form.js" */
/** @import { Column } from "../table.js" */
/** @import { View } from "../view.js" */

/** @param {string} vhost @param {string} name */
export const queueLink = (vhost, name) => link(path`queues/${vhost}/${name}`, name);

/** @param {string} vhost @param {string} name */
export const exchangeLink = (vhost, name) =>
  link(path`exchanges/${vhost}/${name || "amq.default"}`, name || "(default)");

/** @param {string} name */
export const connectionLink = (name) => link(path`connections/${name}`, name);

/** @param {string} name @param {string} vhost @param {...import("../dom.js").Child} actions */
export function title(name, vhost, ...actions) {
  const heading = h("h1", {}, name, h("small", {}, ` in ${vhost}`));
  return h("div", { className: "toolbar" }, heading, h("span", {}, ...actions));
}

/** A field that chooses among the vhosts that the user may see. */
export async function vhostField() {
  /** @type {Row[]} */
  const all = await get("vhosts?columns=name");
  return { label: "Vhost", value: all.map(({ name }) => name) };
}

export const CONSUMER_COLUMNS = [
  text("Tag", "consumer_tag"),
  column("Queue", ({ queue }) => queueLink(queue.vhost, queue.name), "queue.name"),
  column("Connection", (row) => connectionLink(row.channel_details.connection_name)),
  column("Acks", (row) => (row.ack_required ? "manual" : "automatic")),
  column("Prefetch", (row) => row.prefetch_count || "no limit", "prefetch_count"),
  text("Status", "activity_status"),
];

/** @param {View} view */
export function bindingColumns(view) {
  const unbind = (/** @type {Row} */ row) => {
    const { vhost, source, destination_type: type, destination, properties_key: key } = row;
    const target = path`bindings/${vhost}/e/${source}/${type[0]}/${destination}/${key}`;
    return view.button("Unbind", () => call("DELETE", target), `Unbind ${destination}?`);
  };
  const far = (/** @type {Row} */ row) =>
    (row.destination_type === "queue" ? queueLink : exchangeLink)(row.vhost, row.destination);
  return [
    column("From", (row) => exchangeLink(row.vhost, row.source), "source"),
    column("To", far, "destination"),
    text("Routing key", "routing_key"),
    column("Arguments", (row) => pairs(row.arguments)),
    column("", (row) => row.source !== "" && unbind(row)),
  ];
}

export const BINDING_FIELDS = {
  routing_key: { label: "Routing key", value: "" },
  arguments: { label: "Arguments", value: {} },
};

/** @param {View} view @param {string} vhost @param {string} exchange @param {string} [key]
 * @param {() => Promise<void>} [then] */
export function publishForm(view, vhost, exchange, key, then) {
  const fields = {
    ...(key === undefined && { routing_key: BINDING_FIELDS.routing_key }),
    payload: { label: "Body", value: "" },
    properties: { label: "Properties", value: { delivery_mode: 2, headers: {} } },
  };
  return actionForm(view, "Publish a message", fields, async (values) => {
    const message = { routing_key: key, payload_encoding: "string", ...values };
    const { routed } = await call("POST", path`exchanges/${vhost}/${exchange}/publish`, message);
    await then?.();
    return routed ? "Published." : "Published, but it reached no queue.";
  });
}

/** A button that deletes the page's thing, and goes back to the list of its kind.
 * @param {View} view @param {string} target @param {string} question */
export function deleteButton(view, target, question, label = "Delete") {
  const remove = async () => {
    await call("DELETE", target);
    view.close();
    location.hash = `#/${target.split("/")[0]}`;
  };
  return view.button(label, remove, question);
}

/** A list whose things can be added, changed and deleted.
 * @param {View} view @param {string} title @param {string} noun
 * @param {{list: string, item: (row: Row) => string, removal?: (row: Row) => string,
 *   body?: (row: Row) => Row, columns: Column[], fields: Record<string, Field>}} kind */
export function editor(
  view,
  title,
  noun,
  { list, item, removal = item, body = (it) => it, columns, fields },
) {
  const remove = (/** @type {Row} */ row) =>
    view.button(
      "Delete",
      () => call("DELETE", removal(row)),
      `Delete the ${noun} ${row.name ?? `of ${row.user}`}, and all that it holds?`,
    );
  const set = actionForm(view, `Set ${noun}`, fields, (it) => call("PUT", item(it), body(it)));
  return panel(title, pagedTable(view, list, [...columns, column("", remove)]), set);
}
