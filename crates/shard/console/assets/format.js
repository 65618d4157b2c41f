// Numbers, sizes and times as people read them.

const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

/** @param {number} value */
export const number = (value) => whole.format(value);

/** @param {number} value */
export const short = (value) => compact.format(Math.round(value * 10) / 10);

/** @param {number} value @param {string} noun */
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;

/** @param {number} value */
export function bytes(value) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const power = Math.min(Math.floor(Math.log2(Math.max(value, 1)) / 10), units.length - 1);
  return `${Number((value / 1024 ** power).toFixed(power ? 1 : 0))} ${units[power]}`;
}

/** @param {number} ms */
export function duration(ms) {
  const seconds = Math.max(0, Math.round(ms / 1000));
  if (seconds < 120) return `${seconds} s`;
  if (seconds < 7200) return `${Math.floor(seconds / 60)} min`;
  if (seconds < 172_800) return `${Math.floor(seconds / 3600)} h`;
  return `${Math.floor(seconds / 86_400)} d`;
}

/** @param {string | null} time */
export const age = (time) => (time ? `${duration(Date.now() - Date.parse(time))} ago` : "–");

/** @param {unknown} value */
export const text = (value) => (typeof value === "string" ? value : JSON.stringify(value));

/** @param {Record<string, unknown>} table */
export const pairs = (table) =>
  Object.entries(table).map(([name, value]) => `${name}=${text(value)}`);

/** @param {unknown} error */
export const problem = (error) => (error instanceof Error ? error.message : String(error));
