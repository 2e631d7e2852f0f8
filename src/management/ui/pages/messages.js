// The message browser, for a queue or for a delayed exchange. Looking disturbs nothing.

import { call, get } from "../api.js";
import { badges, facts, fill, h } from "../dom.js";
import { bytes, count, pairs, span } from "../format.js";
import { column, number, table } from "../table.js";

/** @import { Row } from "../api.js" */
/** @import { View } from "../view.js" */
/** @typedef {(verb: string, done: string, more?: Row) => Promise<string>} Apply */

const PAGE_SIZE = 20;
const BODY_SHOWN = 4096;
const PREVIEW_LENGTH = 70;

/** @param {View} view @param {string} target */
export function queueBrowser(view, target) {
  const to = h("input", { placeholder: "Queue to move to", ariaLabel: "Queue to move to" });
  return browser(view, target, number("Age", "age_ms", span), (apply) => [
    view.button("Delete messages", () => apply("delete", "deleted"), "Delete them for good?"),
    view.button("Send back", () => apply("redrive", "sent back to where they died")),
    view.button("Move", () => apply("move", "moved", { queue: to.value })),
    to,
  ]);
}

/** @param {View} view @param {string} target */
export function delayedBrowser(view, target) {
  return browser(view, target, number("Due in", "due_in_ms", span), (apply) => [
    view.button("Cancel messages", () => apply("cancel", "cancelled"), "Cancel them for good?"),
  ]);
}

/** It reloads only when asked, so that rows hold still while they are being chosen.
 * @param {View} view @param {string} target @param {import("../table.js").Column} time
 * @param {(apply: Apply) => Node[]} actions */
function browser(view, target, time, actions) {
  const [rows, pager] = [h("div", {}), h("span", { className: "pager" })];
  const everything = h("input", { type: "checkbox" });
  const filter = h("input", {
    placeholder: "Selector, such as colour = 'blue'",
    ariaLabel: "Selector",
    onchange: () => load(0, filter.value).catch((error) => view.fail(error)),
  });
  /** @type {Set<string>} */
  const chosen = new Set();
  // Those of the rows that are shown.
  let [offset, selector] = [0, ""];

  const checkbox = (/** @type {Row} */ { id }) => {
    const onchange = () => chosen.delete(id) || chosen.add(id);
    return h("input", { type: "checkbox", ariaLabel: "Choose", onchange });
  };
  const columns = [
    column("", checkbox),
    column("Message", describe),
    column("Routing key", (row) => row.routing_key),
    number("Size", "payload_bytes", bytes),
    time,
  ];
  const step = (/** @type {string} */ label, /** @type {number} */ to, disabled = false) =>
    h("button", { disabled, onclick: () => load(to).catch((error) => view.fail(error)) }, label);

  /** @param {number} from @returns {Promise<void>} */
  async function load(from, wanted = selector) {
    const page = `offset=${from}&count=${PAGE_SIZE}&truncate=${BODY_SHOWN}`;
    /** @type {Row[]} */
    const found = await get(`${target}?${page}&selector=${encodeURIComponent(wanted)}`);
    if (found.length === 0 && from > 0) return load(0);
    const [end, behind] = [from + found.length, found.at(-1)?.message_count ?? 0];
    [offset, selector] = [from, wanted];
    everything.checked = false;
    chosen.clear();
    fill(rows, table(columns, found));
    fill(
      pager,
      end > 0 && `${count(from + 1)}–${count(end)}${selector ? "" : ` of ${count(end + behind)}`}`,
      step("Reload", from),
      step("Previous", Math.max(from - PAGE_SIZE, 0), from === 0),
      step("Next", end, behind === 0 || found.length < PAGE_SIZE),
    );
  }

  /** @type {Apply} */
  async function apply(verb, done, more) {
    if (chosen.size === 0 && !everything.checked) throw new Error("Choose some messages first.");
    const choice = everything.checked ? { all: true, selector } : { ids: [...chosen] };
    const changing = call("POST", `${target}/${verb}`, { ...choice, ...more });
    const { count: changed, skipped } = await changing.finally(() => load(offset));
    return `${count(changed)} ${done}${skipped ? `, and ${count(skipped)} had nowhere to go` : ""}.`;
  }

  const reload = () => load(offset);
  reload().catch((error) => fill(rows, h("p", { className: "none" }, error.message)));
  const tools = h("span", {}, h("label", {}, everything, "All, on every page"), ...actions(apply));
  const toolbar = h("div", { className: "toolbar" }, tools, filter, pager);
  return { reload, element: h("div", {}, toolbar, rows) };
}

/** @param {Row} message */
function describe({ payload, payload_encoding: encoding, payload_bytes: size, ...message }) {
  const { headers = {}, ...properties } = message.properties;
  const death = headers["x-last-death-reason"];
  const marks = badges(
    encoding === "base64" && encoding,
    message.redelivered && "redelivered",
    death && `${death}`,
  );
  const summary = h(
    "summary",
    {},
    h("code", {}, payload.slice(0, PREVIEW_LENGTH) || "(empty)"),
    marks,
  );
  const details = facts({
    Exchange: message.exchange || "(default)",
    Properties: pairs(properties),
    Headers: pairs(headers),
    [size > BODY_SHOWN ? `First ${bytes(BODY_SHOWN)}` : "Body"]: h("code", {}, payload),
  });
  return h("details", {}, summary, details);
}
