// Users and their permissions, vhosts, and policies.

import { call, get, path } from "../api.js";
import { badges, h, panel } from "../dom.js";
import { actionForm } from "../form.js";
import { pairs } from "../format.js";
import { column, number, pagedTable, text } from "../table.js";
import { editor, vhostField } from "./parts.js";

/** @import { Row } from "../api.js" */
/** @import { Page } from "../app.js" */
/** @import { View } from "../view.js" */

const everything = (/** @type {string} */ label) => ({ label, value: ".*" });

/** @type {Page} */
export async function users(view) {
  const place = { vhost: await vhostField(), user: { label: "User" } };
  const rights = { write: everything("Write"), read: everything("Read") };
  const [who, may] = [
    [text("User", "user"), text("Vhost", "vhost")],
    [text("Write", "write"), text("Read", "read")],
  ];
  return [
    editor(view, "Users", "user", {
      list: "users",
      item: (it) => path`users/${it.name}`,
      columns: [
        text("Name", "name"),
        column("Tags", (row) => badges(...row.tags)),
        column("Password", (row) => (row.password_hash ? "set" : "none")),
        column("Limits", (row) => pairs(row.limits)),
      ],
      fields: {
        name: { label: "Name" },
        password: { label: "Password", type: "password" },
        tags: { label: "Tags, with commas", value: "" },
      },
    }),
    editor(view, "Permissions", "permission", {
      list: "permissions",
      item: (it) => path`permissions/${it.vhost}/${it.user}`,
      columns: [...who, text("Configure", "configure"), ...may],
      fields: { ...place, configure: everything("Configure"), ...rights },
    }),
    editor(view, "Topic permissions", "topic permission", {
      list: "topic-permissions",
      item: (it) => path`topic-permissions/${it.vhost}/${it.user}`,
      removal: (it) => path`topic-permissions/${it.vhost}/${it.user}/${it.exchange}`,
      columns: [...who, text("Exchange", "exchange"), ...may],
      fields: { ...place, exchange: { label: "Exchange" }, ...rights },
    }),
  ];
}

/** @type {Page} */
export async function vhosts(view) {
  const fields = {
    vhost: await vhostField(),
    limit: { label: "Limit", value: ["max-connections", "max-queues"] },
    value: { label: "Value, or -1 for none", type: "number" },
  };
  const limit = actionForm(view, "Set a limit", fields, (it) =>
    call("PUT", path`vhost-limits/${it.vhost}/${it.limit}`, it),
  );
  const limits = [text("Vhost", "vhost"), column("Limits", (row) => pairs(row.value))];
  return [
    editor(view, "Vhosts", "vhost", {
      list: "vhosts",
      item: (it) => path`vhosts/${it.name}`,
      columns: [
        text("Name", "name"),
        text("Description", "description"),
        text("Default queue type", "default_queue_type"),
        number("Ready", "messages_ready"),
        number("Unacked", "messages_unacknowledged"),
      ],
      fields: {
        name: { label: "Name" },
        description: { label: "Description", value: "" },
        default_queue_type: { label: "Default queue type", value: ["classic", "quorum", "stream"] },
      },
    }),
    panel("Limits", pagedTable(view, "vhost-limits", limits), limit),
    panel("Definitions", definitions(view)),
  ];
}

/** @type {Page} */
export async function policies(view) {
  const kinds = ["queues", "classic_queues", "quorum_queues", "streams", "exchanges", "all"];
  const fields = {
    vhost: await vhostField(),
    name: { label: "Name" },
    pattern: { label: "Pattern" },
    "apply-to": { label: "Apply to", value: kinds },
    priority: { label: "Priority", type: "number", value: "0" },
    definition: { label: "Definition", value: {} },
  };
  const columns = [
    text("Name", "name"),
    text("Vhost", "vhost"),
    text("Pattern", "pattern"),
    text("Applies to", "apply-to"),
    text("Priority", "priority"),
    column("Definition", (row) => pairs(row.definition)),
  ];
  const of = (/** @type {string} */ list) => {
    return {
      list,
      columns,
      fields,
      item: (/** @type {Row} */ it) => list + path`/${it.vhost}/${it.name}`,
    };
  };
  return [
    editor(view, "Policies", "policy", of("policies")),
    editor(view, "Operator policies", "operator policy", of("operator-policies")),
  ];
}

/** @param {View} view */
function definitions(view) {
  const save = view.button("Export", async () => {
    const json = JSON.stringify(await get("definitions"), null, 2);
    const href = URL.createObjectURL(new Blob([json], { type: "application/json" }));
    h("a", { href, download: "definitions.json" }).click();
    URL.revokeObjectURL(href);
  });
  const file = h("input", { type: "file", accept: ".json", ariaLabel: "Definitions file" });
  const load = view.button("Import", async () => {
    if (!file.files?.length) throw new Error("Choose a file first.");
    await call("POST", "definitions", file.files[0]);
  });
  return h("div", { className: "toolbar" }, h("span", {}, file, load), save);
}
