// A message, in a table's cell and in full.

import { h } from "../dom.js";
import * as format from "../format.js";
import { facts } from "./layout.js";

/** How much of a body to load for a cell, and for a dialog. */
export const PREVIEW_BYTES = 120;
export const DETAIL_BYTES = 64 * 1024;

/** @param {Message | null} message */
export function preview(message) {
  if (!message) return "";
  if (message.encoding === "text") return message.body + (message.truncated ? "…" : "");
  return h("span", { class: "muted" }, `binary, ${format.bytes(message.sizeBytes)}`);
}

/** @param {Message | null} message @param {[string, Content][]} more Facts to put first. */
export function describe(message, more = []) {
  if (!message) return [facts(more), h("p", {}, "The message has not reached this shard yet.")];
  const lines = (/** @type {Record<string, unknown>} */ table) =>
    format.pairs(table).map((pair) => h("div", { class: "code" }, pair));
  const shown = message.truncated ? ", of which only the start is shown" : "";
  return [
    facts([
      ...more,
      ["Published", message.time],
      ["Exchange", message.exchange || "(default)"],
      ["Routing key", message.routingKey],
      ["Properties", lines(message.properties)],
      ["Headers", lines(message.headers)],
      ["Body", format.bytes(message.sizeBytes) + shown],
    ]),
    h(
      "pre",
      { tabindex: 0 },
      message.encoding === "text" ? message.body : hexDump(atob(message.body)),
    ),
  ];
}

/** @param {string} bytes One character for each. */
function hexDump(bytes) {
  const lines = bytes.match(/.{1,16}/gs) ?? [];
  const dump = lines.map((line, index) => {
    const hex = [...line].map((byte) => byte.charCodeAt(0).toString(16).padStart(2, "0")).join(" ");
    const offset = (index * 16).toString(16).padStart(8, "0");
    return `${offset}  ${hex.padEnd(48)} ${line.replace(/[^!-~]/g, ".")}`;
  });
  return dump.join("\n");
}
