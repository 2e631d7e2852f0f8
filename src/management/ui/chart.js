// Live charts. They start empty and keep the last few minutes.

import { h } from "./dom.js";
import { compact, count, span } from "./format.js";

/** @import { Row } from "./api.js" */

const COLOURS = ["#2f7dd1", "#e07b1a", "#2a9d6a", "#c2456f", "#8660c9", "#8a8f2a", "#1f9fb3"];
const POINTS_MAX = 150;
const WINDOW_MIN_SECONDS = 60;
const HEIGHT = 170;
/** With more lines than this, a legend would be bigger than its chart. */
const LEGEND_MAX = 8;

export class Chart {
  element = h("div", { className: "chart" });
  /** @type {import("uplot") | undefined} */
  #plot;
  /** @type {{at: number, values: (number | null)[]}[]} */
  #points = [];

  /** @param {(value: number) => string} show @param {number} [top] The least top of the scale. */
  constructor(show = compact, top = 1) {
    this.show = show;
    this.top = top;
    const fit = () => this.#plot?.setSize({ width: this.element.clientWidth, height: HEIGHT });
    new ResizeObserver(fit).observe(this.element);
  }

  /** @param {Record<string, number | null>} lines The same keys each time. */
  add(lines) {
    const point = { at: Date.now() / 1000, values: Object.values(lines) };
    const points = (this.#points = [...this.#points.slice(-POINTS_MAX), point]);
    this.#plot ??= this.#draw(Object.keys(lines));
    const series = point.values.map((_, line) => points.map(({ values }) => values[line]));
    this.#plot.setData([points.map(({ at }) => at), ...series]);
  }

  /** @param {string[]} labels */
  #draw(labels) {
    const axis = {
      stroke: "#7d8590",
      grid: { stroke: "#7d859026", width: 1 },
      ticks: { show: false },
    };
    const clock = (/** @type {number} */ at) => new Date(at * 1000).toLocaleTimeString("en-GB");
    /** @type {import("uplot").Options} */
    const options = {
      width: this.element.clientWidth,
      height: HEIGHT,
      legend: { show: labels.length <= LEGEND_MAX, live: false },
      cursor: { show: false },
      scales: {
        x: { range: (_, first, last) => [Math.min(first, last - WINDOW_MIN_SECONDS), last] },
        y: { range: (_, __, max) => [0, Math.max(max * 1.1 || 0, this.top)] },
      },
      axes: [
        { ...axis, space: 90, size: 30, values: (_, ticks) => ticks.map(clock) },
        { ...axis, size: 62, values: (_, ticks) => ticks.map(this.show) },
      ],
      series: [
        {},
        ...labels.map((label, line) => {
          return {
            label,
            stroke: COLOURS[line % COLOURS.length],
            width: 2,
            points: { show: false },
          };
        }),
      ],
    };
    return new uPlot(options, [[]], this.element);
  }
}

/** The charts that a queue and the whole broker both have. */
export class TrafficCharts {
  rates = new Chart();
  backlog = new Chart();
  waits = new Chart(span);
  /** @type {{at: number, stats: Row, histogram?: Row} | undefined} */
  #last;

  /** @param {Row} stats @param {Row} depth @param {Row} [histogram] */
  add(stats, depth, histogram) {
    const [last, at] = [this.#last, performance.now() / 1000];
    this.#last = { at, stats, histogram };
    const rate = (/** @type {string} */ key) =>
      last
        ? Math.max(stats[key] - last.stats[key], 0) / (at - last.at)
        : stats[`${key}_details`].rate;
    const since = (/** @type {string} */ key) => histogram?.[key] - last?.histogram?.[key];
    this.rates.add({
      Published: rate("publish"),
      Delivered: rate("deliver_get"),
      Acked: rate("ack"),
    });
    this.backlog.add({ Ready: depth.messages_ready, Unacked: depth.messages_unacknowledged });
    this.waits.add({ Mean: since("count") > 0 ? since("sum_ms") / since("count") : null });
  }
}

/** @param {Row} histogram */
export function bars({ buckets, count: total }) {
  const bar = (/** @type {Row} */ { le_ms, count: value }) => [
    h("span", {}, le_ms === null ? "longer" : `up to ${span(le_ms)}`),
    h("progress", { value, max: Math.max(total, 1) }),
    h("span", { className: "number" }, count(value)),
  ];
  return h("div", { className: "bars" }, ...buckets.flatMap(bar));
}
