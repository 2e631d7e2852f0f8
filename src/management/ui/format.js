// Numbers and times as people read them.

const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const brief = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

/** @param {number} [value] */
export const count = (value) => whole.format(value ?? 0);
/** @param {number} value */
export const compact = (value) => brief.format(value);
/** @param {{rate: number}} [details] */
export const rate = (details) => `${compact(details?.rate ?? 0)}/s`;
/** @param {number} share */
export const percent = (share) => `${Math.round(share * 100)}%`;
/** @param {number} value */
export const bytes = (value) => scaled(value, { B: 1, KiB: 2 ** 10, MiB: 2 ** 20, GiB: 2 ** 30 });
/** @param {number} ms */
export const span = (ms) => scaled(ms, { ms: 1, s: 1e3, min: 6e4, h: 36e5, d: 864e5 });

/** @param {Record<string, unknown>} object */
export function pairs(object) {
  const text = (/** @type {unknown} */ value) =>
    typeof value === "string" ? value : JSON.stringify(value);
  return Object.entries(object)
    .map(([key, value]) => `${key}: ${text(value)}`)
    .join("\n");
}

/** @param {number} value @param {Record<string, number>} units From the smallest up. */
function scaled(value, units) {
  const all = Object.entries(units);
  const [unit, size] = all.findLast(([, size]) => value >= size) ?? all[0];
  return `${Number((value / size).toPrecision(3))} ${unit}`;
}
