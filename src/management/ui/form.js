// Forms, described by their fields.

import { h } from "./dom.js";

/** @import { Row } from "./api.js" */
/** @import { View } from "./view.js" */

/** `value` says what kind of field it is: a flag, a choice among strings, a JSON object or text.
 * @typedef {{label: string, value?: string | boolean | string[] | Row, type?: string}} Field */

/** Text with no `value` must be filled in.
 * @param {string} verb @param {Record<string, Field>} fields
 * @param {(read: () => Row) => void} submit */
export function form(verb, fields, submit) {
  const inputs = Object.entries(fields).map(([key, field]) => ({
    key,
    field,
    input: control(field),
  }));
  const read = () =>
    Object.fromEntries(inputs.map(({ key, field, input }) => [key, valueOf(field, input)]));
  const onsubmit = (/** @type {Event} */ event) => {
    event.preventDefault();
    submit(read);
  };
  const labels = inputs.map(({ field, input }) =>
    h("label", {}, h("span", {}, field.label), input),
  );
  return h("form", { onsubmit, ariaLabel: verb }, ...labels, h("button", {}, verb));
}

/** A form that is folded away until it is wanted.
 * @param {View} view @param {string} verb @param {Record<string, Field>} fields
 * @param {(values: Row) => Promise<unknown>} action */
export function actionForm(view, verb, fields, action) {
  const submit = (/** @type {() => Row} */ read) => view.act(async () => action(read()));
  return h("details", {}, h("summary", {}, verb), form(verb, fields, submit));
}

/** @param {Field} field */
function control({ label: ariaLabel, value, type = "text" }) {
  if (typeof value === "boolean") return h("input", { type: "checkbox", checked: value });
  if (Array.isArray(value)) {
    return h("select", { ariaLabel }, ...value.map((it) => h("option", { value: it }, it)));
  }
  if (typeof value === "object") {
    return h("textarea", { value: JSON.stringify(value, null, 2), rows: 4, spellcheck: false });
  }
  return h("input", { type, value: value ?? "", required: value === undefined });
}

/** @param {Field} field @param {ReturnType<typeof control>} input */
function valueOf({ label }, input) {
  if (input instanceof HTMLInputElement && input.type === "checkbox") return input.checked;
  if (!(input instanceof HTMLTextAreaElement)) return input.value;
  try {
    return JSON.parse(input.value || "{}");
  } catch (cause) {
    throw new Error(`${label} is not JSON: ${cause}`, { cause });
  }
}
