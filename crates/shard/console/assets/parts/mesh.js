// The shards on a ring, with an arrow for each forwarding link.

import { svg } from "../dom.js";
import * as format from "../format.js";
import { rates } from "../history.js";

const [WIDTH, HEIGHT] = [560, 400];
/** With more shards than this there is no room for figures, which the table has too. */
const DETAILED_SHARDS = 4;

/** @typedef {Shard & {x: number, y: number}} Placed */

/** @param {Shard[]} shards */
export function mesh(shards) {
  const detailed = shards.length <= DETAILED_SHARDS;
  const radius = detailed ? 56 : Math.min(30, 420 / shards.length);
  const placed = arrange(shards, radius);
  const links = placed.flatMap((from) =>
    (from.report?.peers ?? []).map((link) => {
      const to = placed.find((shard) => shard.ordinal === link.ordinal);
      return to ? arrow(from, to, link, radius, shards.length < DETAILED_SHARDS) : null;
    }),
  );
  const label = `${format.count(shards.length, "shard")}, and the links between them`;
  const picture = {
    class: "mesh",
    viewBox: `0 0 ${WIDTH} ${HEIGHT}`,
    role: "img",
    "aria-label": label,
  };
  return svg(
    "svg",
    picture,
    links,
    placed.map((shard) => node(shard, radius, detailed)),
  );
}

/** @param {Shard[]} shards @param {number} radius @returns {Placed[]} */
function arrange(shards, radius) {
  const start = shards.length === 2 ? Math.PI : -Math.PI / 2;
  const angles = shards.map((_, index) => start + (2 * Math.PI * index) / shards.length);
  /** Stretches the ring to the picture's edges. @param {number[]} values @param {number} size */
  const fit = (values, size) => {
    const [low, high, margin] = [Math.min(...values), Math.max(...values), radius + 14];
    const share = (/** @type {number} */ value) =>
      high - low < 0.01 ? 0.5 : (value - low) / (high - low);
    return values.map((value) => margin + share(value) * (size - 2 * margin));
  };
  const [xs, ys] = [fit(angles.map(Math.cos), WIDTH), fit(angles.map(Math.sin), HEIGHT)];
  return shards.map((shard, index) => ({ ...shard, x: xs[index], y: ys[index] }));
}

/** @param {Placed} from @param {Placed} to @param {Link} link @param {number} radius @param {boolean} labelled */
function arrow(from, to, link, radius, labelled) {
  const length = Math.hypot(to.x - from.x, to.y - from.y);
  const angle = (Math.atan2(to.y - from.y, to.x - from.x) * 180) / Math.PI;
  // Each direction keeps to its own side, like traffic.
  const [start, end, side] = [radius + 8, length - radius - 8, radius / 5];
  const healthy = link.inSync && link.linked;
  const flowing = (rates.get(from.ordinal)?.forwardedBytes ?? 0) > 0;
  const state = healthy ? "lag" : link.inSync ? "no link," : "out of sync,";
  const text = `${state} ${format.bytes(link.lagBytes)}`;
  const upright = Math.abs(angle) > 90 ? " rotate(180)" : "";
  const label = { transform: `translate(${length / 2} ${side + 16})${upright}` };
  return svg(
    "g",
    {
      class: `link ${healthy ? (flowing ? "flowing" : "idle") : "broken"}`,
      "data-key": `${from.ordinal} to ${to.ordinal}`,
      transform: `translate(${from.x} ${from.y}) rotate(${angle})`,
    },
    svg("title", {}, `Shard ${from.ordinal} to shard ${to.ordinal}: ${text}`),
    svg("path", { class: "track", d: `M${start} ${side}H${end}m-7 -4l7 4l-7 4` }),
    svg("path", { class: "flow", d: `M${start} ${side}H${end - 10}` }),
    labelled && svg("text", label, text),
  );
}

/** @param {Placed} shard @param {number} radius @param {boolean} detailed */
function node({ ordinal, report, x, y }, radius, detailed) {
  const phase = report?.phase ?? "unreachable";
  const rate = rates.get(ordinal);
  const lines =
    phase === "serving" && rate
      ? [`in ${format.short(rate.published)}/s`, `out ${format.short(rate.delivered)}/s`]
      : [phase];
  const texts = detailed
    ? [
        svg("text", { class: "name", y: -16 }, `shard ${ordinal}`),
        lines.map((line, index) => svg("text", { y: 6 + 17 * index }, line)),
      ]
    : svg("text", { class: "name" }, String(ordinal));
  return svg(
    "g",
    { class: `node ${tone(report)}`, "data-key": ordinal, transform: `translate(${x} ${y})` },
    svg("title", {}, `Shard ${ordinal}: ${phase}`),
    svg("circle", { r: radius }),
    texts,
  );
}

/** @param {ShardReport | null} report */
export const tone = (report) => (report ? (report.phase === "serving" ? "good" : "warn") : "bad");
