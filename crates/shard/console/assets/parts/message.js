// A message, in a table's cell and in full.

import { h } from "../dom.js";
import * as format from "../format.js";
import { facts } from "./layout.js";

/** How much of a body to load for a cell, and for a dialog. */
export const PREVIEW_BYTES = 120;
export const DETAIL_BYTES = 64 * 1024;

/** Protobuf is often valid UTF-8 by chance. @param {Message} message */
const isText = ({ encoding, body }) => encoding === "text" && !/(?![\n\r\t])\p{Cc}/u.test(body);

/** @param {Message | null} message */
export function preview(message) {
  if (!message) return "";
  if (isText(message)) return message.body + (message.truncated ? "…" : "");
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
      ["Exchange", format.name(message.exchange) || "(default)"],
      ["Routing key", format.name(message.routingKey)],
      ["Properties", lines(message.properties)],
      ["Headers", lines(message.headers)],
      ["Body", format.bytes(message.sizeBytes) + shown],
    ]),
    h("pre", { tabindex: 0 }, isText(message) ? message.body : hexDump(message)),
    message.encoding === "text" && otherView(message),
  ];
}

/** It is drawn only when it is asked for. @param {Message} message */
function otherView(message) {
  const draw = () =>
    details.append(h("pre", { tabindex: 0 }, isText(message) ? hexDump(message) : message.body));
  const details = h("details", {}, h("summary", {}, isText(message) ? "As hex" : "As text"));
  details.addEventListener("toggle", draw, { once: true });
  return details;
}

/** @param {Message} message */
function hexDump({ encoding, body }) {
  // One character for each byte.
  const bytes =
    encoding === "text"
      ? Array.from(new TextEncoder().encode(body), (byte) => String.fromCharCode(byte)).join("")
      : atob(body);
  const lines = bytes.match(/.{1,16}/gs) ?? [];
  const dump = lines.map((line, index) => {
    const hex = [...line].map((byte) => byte.charCodeAt(0).toString(16).padStart(2, "0")).join(" ");
    const offset = (index * 16).toString(16).padStart(8, "0");
    return `${offset}  ${hex.padEnd(48)} ${line.replace(/[^!-~]/g, ".")}`;
  });
  return dump.join("\n");
}
