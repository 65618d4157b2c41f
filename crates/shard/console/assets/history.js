// What this tab has seen of the address, for rates and plots. Shards keep no history.

/** @typedef {{published: number, delivered: number, forwardedBytes: number}} Rates */

const KEPT_MS = 10 * 60_000;
/** Rates over less than this would be mostly noise. */
const MIN_INTERVAL_MS = 1000;

/** @type {Record<"published" | "delivered" | "backlog" | "deadLetters", Point[]>} */
export const series = { published: [], delivered: [], backlog: [], deadLetters: [] };

/** Each shard's latest rates, a second. @type {Map<number, Rates>} */
export const rates = new Map();

/** @type {{status: AddressStatus, time: number} | null} */
let previous = null;

/** @param {AddressStatus} status */
export function record(status) {
  const time = Date.now();
  if (previous && time - previous.time < MIN_INTERVAL_MS) return;
  append(series.backlog, status.backlog);
  append(series.deadLetters, status.deadLetters);
  if (previous) {
    measure(previous.status, status, (time - previous.time) / 1000);
    for (const name of /** @type {const} */ (["published", "delivered"])) {
      append(
        series[name],
        [...rates.values()].reduce((sum, rate) => sum + rate[name], 0),
      );
    }
  }
  previous = { status, time };
}

/** Adds the present value, and drops those that are too old. @param {Point[]} points @param {number} value */
export function append(points, value) {
  const now = Date.now();
  points.push([now, value]);
  points.splice(
    0,
    points.findIndex(([time]) => time >= now - KEPT_MS),
  );
}

/** @param {AddressStatus} before @param {AddressStatus} after @param {number} seconds */
function measure(before, after, seconds) {
  rates.clear();
  for (const { ordinal, report } of after.shards) {
    const old = before.shards.find((shard) => shard.ordinal === ordinal)?.report;
    if (!report || !old) continue;
    // A shard that restarts counts from zero again.
    /** @param {keyof Rates} name */
    const rate = (name) => Math.max(0, report[name] - old[name]) / seconds;
    rates.set(ordinal, {
      published: rate("published"),
      delivered: rate("delivered"),
      forwardedBytes: rate("forwardedBytes"),
    });
  }
}
