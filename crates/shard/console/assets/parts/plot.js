// Lines over time.

import { h, svg } from "../dom.js";
import * as format from "../format.js";

const MIN_SPAN_MS = 30_000;
const HEIGHT = 100;

/** @typedef {{name: string, points: Point[], color: "first" | "second" | "third"}} Line */

/** @param {Line[]} lines */
export function plot(lines) {
  const points = lines.flatMap((line) => line.points);
  const end = Math.max(0, ...points.map(([time]) => time));
  const span = Math.max(MIN_SPAN_MS, ...points.map(([time]) => end - time));
  const top = roundUp(Math.max(...points.map(([, value]) => value), 2));
  const place = (/** @type {Point} */ [time, value]) => [
    (1 - (end - time) / span) * 100,
    (1 - value / top) * HEIGHT,
  ];
  const rules = [0, HEIGHT / 2, HEIGHT].map((y) =>
    svg("path", { class: "rule", d: `M0 ${y}H100` }),
  );
  const shapes = lines.map((line) => curve(line, line.points.map(place)));
  const picture = {
    viewBox: `0 0 100 ${HEIGHT}`,
    preserveAspectRatio: "none",
    "aria-hidden": "true",
  };
  const labels = (/** @type {string} */ axis, /** @type {string[]} */ texts) =>
    h(
      "div",
      { class: axis, "aria-hidden": "true" },
      texts.map((text) => h("span", {}, text)),
    );
  return h(
    "figure",
    { class: "plot" },
    h("figcaption", {}, lines.map(legend)),
    labels("y", [top, top / 2, 0].map(format.short)),
    svg("svg", picture, rules, shapes),
    labels("x", [`${format.duration(span)} ago`, "now"]),
  );
}

/** @param {Line} line @param {number[][]} places */
function curve({ color }, places) {
  if (places.length === 0) return null;
  const path = `M${places.join("L")}`;
  const area = svg("path", { class: "area", d: `${path}V${HEIGHT}H${places[0][0]}Z` });
  return svg("g", { class: color }, area, svg("path", { class: "line", d: path }));
}

/** @param {Line} line */
function legend({ name, points, color }) {
  const latest = points.at(-1);
  return h(
    "span",
    { class: color },
    `${name} `,
    h("b", {}, latest ? format.number(latest[1]) : "–"),
  );
}

/** The next round number, whose half is round too. @param {number} value */
function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * ([1, 2, 3, 4, 6, 8].find((step) => step * power >= value) ?? 10);
}
