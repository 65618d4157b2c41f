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

/** Characters that would vanish, or reorder the text, or pass for a space. */
const UNSEEN = /(?![\n\t ])[\p{Cc}\p{Cf}\p{Z}]/gu;

/** @param {string} character */
function picture(character) {
  const code = character.codePointAt(0) ?? 0;
  return code < 32
    ? String.fromCodePoint(0x2400 + code)
    : `⟨U+${code.toString(16).toUpperCase().padStart(4, "0")}⟩`;
}

/** All text on the page goes through this. @param {string} text */
export const visible = (text) => text.replace(UNSEEN, picture);

/** A whole value on one line, with the spaces at its ends shown. @param {string} text */
export const name = (text) =>
  visible(text)
    .replace(/[\n\t]/g, picture)
    .replace(/^ +|(?<! ) +$/g, (spaces) => "␣".repeat(spaces.length));

/** Text has quotes where it could be taken for something else, as on the command line. @param {unknown} value */
function text(value) {
  if (typeof value !== "string" || value === "" || value !== value.trim())
    return JSON.stringify(value);
  try {
    JSON.parse(value);
    return JSON.stringify(value);
  } catch {
    return value;
  }
}

/** @param {Record<string, unknown>} table */
export const pairs = (table) =>
  Object.entries(table).map(([key, value]) => name(`${key}=${text(value)}`));

/** @param {unknown} error */
export const problem = (error) => (error instanceof Error ? error.message : String(error));
