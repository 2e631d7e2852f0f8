// Builds elements. Text only ever becomes a text node, so no name or message can be markup.

/** @typedef {Node | string | number | false | null | undefined} Child */

/** @template {keyof HTMLElementTagNameMap} K
 * @param {K} tag @param {Record<string, unknown>} properties @param {...Child} children */
export function h(tag, properties, ...children) {
  const element = document.createElement(tag);
  Object.assign(element, properties);
  return fill(element, ...children);
}

/** Replaces an element's children, unless they would look the same or are being selected.
 * @template {Element} E @param {E} element @param {...Child} children */
export function refill(element, ...children) {
  const fresh = fill(document.createElement("div"), ...children);
  const selection = getSelection();
  const isSelected = selection?.type === "Range" && element.contains(selection.anchorNode);
  if (!isSelected && fresh.innerHTML !== element.innerHTML) {
    element.replaceChildren(...fresh.childNodes);
  }
  return element;
}

/** @template {Element} E @param {E} element @param {...Child} children */
export function fill(element, ...children) {
  const shown = children.filter((child) => child !== false && child != null);
  element.replaceChildren(...shown.map((child) => (child instanceof Node ? child : `${child}`)));
  return element;
}

/** @param {string} route @param {string} text */
export const link = (route, text) => h("a", { href: `#/${route}` }, text);

/** @param {string} title @param {...Child} children */
export const panel = (title, ...children) =>
  h("section", { ariaLabel: title }, h("h2", {}, title), ...children);

/** @param {...(string | false | null | undefined)} names */
export const badges = (...names) =>
  h("span", {}, ...names.map((name) => name && h("span", { className: "badge" }, name)));

/** @param {Record<string, Child>} entries Those without a value are left out. */
export function facts(entries) {
  const shown = Object.entries(entries).filter(([, value]) => value || value === 0);
  return h("dl", {}, ...shown.flatMap(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]));
}

/** @param {Record<string, Child>} entries */
export function figures(entries) {
  const figure = (/** @type {[string, Child]} */ [name, value]) =>
    h("div", {}, h("strong", {}, value), h("span", {}, name));
  return h("div", { className: "figures" }, ...Object.entries(entries).map(figure));
}
