// Shovels and federation: how each link is doing, and the parameters that make them.

import { call, path } from "../api.js";
import { badges, h, panel } from "../dom.js";
import { actionForm } from "../form.js";
import { pairs } from "../format.js";
import { column, number, pagedTable, text } from "../table.js";
import { editor, exchangeLink, queueLink, vhostField } from "./parts.js";

/** @import { Row } from "../api.js" */
/** @import { Page } from "../app.js" */
/** @import { Field } from "../form.js" */
/** @import { View } from "../view.js" */

const ACK_MODE = { label: "Ack mode", value: ["on-confirm", "on-publish", "no-ack"] };
const MORE = { label: "More fields", value: {} };
const COUNTS = [number("Forwarded", "forwarded"), number("Pending", "pending")];

/** @type {Page} */
export async function links(view) {
  const place = { vhost: await vhostField(), name: { label: "Name" } };
  const isAdministrator = view.may("administrator");
  return [
    panel("Shovels", shovels(view), isAdministrator && shovelForm(view, place)),
    panel("Federation links", federation(view)),
    isAdministrator && upstreams(view, place),
  ];
}

/** @param {View} view */
function shovels(view) {
  const end = (/** @type {string} */ title, /** @type {string} */ side) =>
    column(title, (row) => {
      const [queue, exchange] = [row[`${side}_queue`], row[`${side}_exchange`]];
      const what = queue === undefined ? exchange && `exchange ${exchange}` : `queue ${queue}`;
      return `${what ?? ""}\n${row[`${side}_uri`]}`.trim();
    });
  const actions = (/** @type {Row} */ { vhost, name, type }) => {
    const target = path`shovels/vhost/${vhost ?? "/"}/${name}`;
    const remove = view.button("Delete", () => call("DELETE", target), `Delete ${name}?`);
    const mayRemove = type === "dynamic" && view.may("administrator");
    return h("span", {}, restartButton(view, target), mayRemove && remove);
  };
  return pagedTable(view, "shovels", [
    text("Name", "name"),
    text("Vhost", "vhost"),
    end("From", "src"),
    end("To", "dest"),
    column("State", (row) => state(row.state, row.reason), "state"),
    ...COUNTS,
    column("", actions),
  ]);
}

/** @param {View} view @param {Record<string, Field>} place */
function shovelForm(view, place) {
  const fields = {
    ...place,
    "src-uri": { label: "From URI", value: "amqp://" },
    from: { label: "From a", value: ["queue", "exchange"] },
    source: { label: "Source" },
    "dest-uri": { label: "To URI", value: "amqp://" },
    to: { label: "To a", value: ["queue", "exchange"] },
    target: { label: "Target" },
    "ack-mode": ACK_MODE,
    more: MORE,
  };
  return actionForm(view, "Set shovel", fields, (it) => {
    const { vhost, name, from, source, to, target, more, ...rest } = it;
    const value = { ...rest, [`src-${from}`]: source, [`dest-${to}`]: target, ...more };
    return call("PUT", path`parameters/shovel/${vhost}/${name}`, { value });
  });
}

/** @param {View} view */
function federation(view) {
  const own = (/** @type {Row} */ row) =>
    (row.type === "queue" ? queueLink : exchangeLink)(row.vhost, row.name);
  const restart = (/** @type {Row} */ { vhost, id, node }) =>
    restartButton(view, path`federation-links/vhost/${vhost}/${id}/${node}`);
  return pagedTable(view, "federation-links", [
    column("Name", own, "name"),
    text("Vhost", "vhost"),
    text("Type", "type"),
    column("Upstream", (row) => `${row.upstream}\n${row.uri}`, "upstream"),
    column("State", (row) => state(row.status, row.error), "status"),
    ...COUNTS,
    column("", restart),
  ]);
}

/** @param {View} view @param {Record<string, Field>} place */
function upstreams(view, place) {
  // Somebody may be looking over the administrator's shoulder.
  const shown = (/** @type {Row} */ { value: { uri, ...rest } }) =>
    pairs({
      uri: [uri]
        .flat()
        .join(" ")
        .replace(/\/\/\S*@/g, "//"),
      ...rest,
    });
  return editor(view, "Upstreams", "upstream", {
    list: "parameters/federation-upstream",
    item: (it) => path`parameters/federation-upstream/${it.vhost}/${it.name}`,
    body: (it) => ({ value: { uri: it.uri, "ack-mode": it.mode, ...it.more } }),
    columns: [text("Name", "name"), text("Vhost", "vhost"), column("Definition", shown)],
    fields: { ...place, uri: { label: "URI" }, mode: ACK_MODE, more: MORE },
  });
}

/** @param {string} name @param {string} [reason] */
const state = (name, reason) => h("span", {}, badges(name), reason);

/** @param {View} view @param {string} target */
const restartButton = (view, target) =>
  view.may("policymaker") && view.button("Restart", () => call("DELETE", `${target}/restart`));
