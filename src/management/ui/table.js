// Tables. A long one is filtered, sorted and paged by the broker, so its length costs nothing here.

import { get } from "./api.js";
import { h, refill } from "./dom.js";
import { count } from "./format.js";

/** @import { Row } from "./api.js" */
/** @import { Child } from "./dom.js" */
/** @import { View } from "./view.js" */
/** @typedef {{title: string, cell: (row: Row) => Child, sort?: string, isNumber?: boolean}} Column */

const PAGE_SIZE = 50;

/** @param {string} title @param {Column["cell"]} cell @param {string} [sort] @returns {Column} */
export const column = (title, cell, sort) => ({ title, cell, sort });
/** @param {string} title @param {string} field @returns {Column} */
export const text = (title, field) => column(title, (row) => row[field], field);

/** @param {string} title @param {string} field May reach into objects, with dots.
 * @param {(value: any) => string} show @param {string} sort @returns {Column} */
export function number(title, field, show = count, sort = field) {
  const cell = (/** @type {Row} */ row) =>
    show(field.split(".").reduce((it, key) => it?.[key], row));
  return { title, cell, sort, isNumber: true };
}

/** @param {Column[]} columns @param {Row[]} rows @param {(column: Column) => Child} heading */
export function table(columns, rows, heading = (column) => column.title) {
  if (rows.length === 0) return h("p", { className: "none" }, "None.");
  const style = (/** @type {Column} */ it) => ({ className: it.isNumber ? "number" : "" });
  const line = (/** @type {Row} */ row) =>
    h("tr", {}, ...columns.map((it) => h("td", style(it), it.cell(row))));
  const head = h("tr", {}, ...columns.map((it) => h("th", style(it), heading(it))));
  const whole = h("table", {}, h("thead", {}, head), h("tbody", {}, ...rows.map(line)));
  return h("div", { className: "scroll" }, whole);
}

/** @param {View} view @param {string} target @param {Column[]} columns */
export function pagedTable(view, target, columns) {
  const query = { page: 1, name: "", sort: "", sort_reverse: false };
  const [rows, pager] = [h("div", {}), h("span", { className: "pager" })];
  let asked = 0;

  const change = (/** @type {Partial<typeof query>} */ changes) => {
    Object.assign(query, { page: 1 }, changes);
    update().catch((error) => view.fail(error));
  };
  const heading = (/** @type {Column} */ { title, sort, isNumber = false }) => {
    const sort_reverse = query.sort === sort ? !query.sort_reverse : isNumber;
    const arrow = query.sort === sort && (query.sort_reverse ? " ↓" : " ↑");
    return sort
      ? h("button", { onclick: () => change({ sort, sort_reverse }) }, title, arrow)
      : title;
  };
  const step = (
    /** @type {string} */ label,
    /** @type {number} */ page,
    /** @type {number} */ last,
  ) => h("button", { disabled: page < 1 || page > last, onclick: () => change({ page }) }, label);

  /** @returns {Promise<void>} */
  async function update() {
    const ticket = ++asked;
    const entries = Object.entries({ ...query, page_size: PAGE_SIZE });
    const search = new URLSearchParams(entries.map(([key, value]) => [key, `${value}`]));
    const found = await get(`${target}?${search}`).catch((error) => {
      if (query.page === 1) throw error;
    });
    if (ticket !== asked) return;
    // The list has shrunk, and the page is no longer there.
    if (!found) return change({});
    const { items, page, page_count: last, filtered_count: total } = found;
    refill(rows, table(columns, items, heading));
    const place = `Page ${count(page)} of ${count(Math.max(last, 1))} · ${count(total)} in all`;
    refill(pager, place, step("Previous", page - 1, last), step("Next", page + 1, last));
  }

  view.live(update);
  const filter = h("input", { type: "search", placeholder: "Filter by name", ariaLabel: "Filter" });
  filter.oninput = () => change({ name: filter.value });
  return h("div", {}, h("div", { className: "toolbar" }, filter, pager), rows);
}
