// A test publish.

import { post } from "../api.js";
import { h } from "../dom.js";
import { act } from "../parts/dialog.js";
import { card, toolbar } from "../parts/layout.js";

/** @returns {Pane} */
export function publish() {
  const key = h("input", { placeholder: "fx.eur.usd" });
  const exchange = h("input", { placeholder: "the address's own" });
  const headers = h("textarea", { rows: 3, class: "code", placeholder: "name=value, one a line" });
  const body = h("textarea", { rows: 8, class: "code" });

  async function send() {
    const message = {
      routingKey: key.value,
      headers: parseHeaders(headers.value),
      body: body.value,
    };
    const result = await post("/publish", {
      exchange: exchange.value || null,
      messages: [message],
    });
    if (result.rejected) throw new Error("A full queue refused the message.");
    return result.unroutable ? "Confirmed, but no subscription matches it." : "Confirmed.";
  }

  const onsubmit = (/** @type {Event} */ event) => {
    event.preventDefault();
    return act(send);
  };
  const form = h(
    "form",
    { class: "stack", onsubmit },
    h(
      "div",
      { class: "halves" },
      h("label", {}, "Routing key", key),
      h("label", {}, "Exchange", exchange),
    ),
    h("label", {}, "Headers", headers),
    h("label", {}, "Body", body),
    toolbar(
      h("button", { class: "primary" }, "Publish"),
      h("span", { class: "muted" }, "This is a real message: every matching subscription gets it."),
    ),
  );
  return { title: "Publish", content: card(null, form) };
}

/** As on the command line, whole numbers, true and false keep their type. @param {string} text */
function parseHeaders(text) {
  const lines = text.split("\n").filter((line) => line.trim());
  const entries = lines.map((line) => {
    const [, name, value] = line.match(/^([^=]+)=(.*)$/) ?? [];
    if (!name) throw new Error(`Write the header "${line}" as name=value.`);
    return [
      name.trim(),
      /^(true|false|0|-?[1-9]\d{0,14})$/.test(value) ? JSON.parse(value) : value,
    ];
  });
  return Object.fromEntries(entries);
}
