// A test publish.

import { parse, post } from "../api.js";
import { h } from "../dom.js";
import * as format from "../format.js";
import { act } from "../parts/dialog.js";
import { card, toolbar } from "../parts/layout.js";
import { currentVhost } from "../parts/vhosts.js";

/** @returns {Pane} */
export function publish() {
  const key = h("input", { placeholder: "fx.eur.usd" });
  const exchange = h("input", { placeholder: "the address's own" });
  const headers = h("textarea", {
    rows: 3,
    class: "code",
    placeholder: 'lots=3, or as JSON, lots:="3"; one a line',
  });
  const body = h("textarea", { rows: 8, class: "code" });

  const oninput = () => {
    key.disabled = exchange.disabled = queue.value !== "";
  };
  const queue = h("input", { placeholder: "its name", oninput });
  const direct = h("label", { hidden: true }, "Or to one queue alone", queue);
  const submit = h("button", { class: "primary" }, "Publish");
  let isSending = false;

  async function send() {
    const message = {
      routingKey: queue.value || key.value,
      headers: parseHeaders(headers.value),
      body: body.value,
    };
    const result = await post("/publish", {
      exchange: queue.value ? "" : exchange.value || null,
      messages: [message],
    });
    if (result.rejected) throw new Error("A full queue refused the message.");
    if (result.unroutable && queue.value)
      throw new Error(`There is no queue ${format.name(queue.value)}.`);
    return result.unroutable ? "Confirmed, but no subscription matches it." : "Confirmed.";
  }

  const onsubmit = async (/** @type {Event} */ event) => {
    event.preventDefault();
    if (isSending) return;
    isSending = true;
    await act(send);
    isSending = false;
  };
  const form = h(
    "form",
    { class: "stack", onsubmit },
    h(
      "div",
      { class: "halves" },
      h("label", {}, "Routing key", key),
      h("label", {}, "Exchange", exchange),
      direct,
    ),
    h("label", {}, "Headers", headers),
    h("label", {}, "Body", body),
    toolbar(
      submit,
      h("span", { class: "muted" }, "This is a real message: every matching subscription gets it."),
    ),
  );
  const refresh = async (/** @type {AddressStatus} */ status) => {
    direct.hidden = !currentVhost(status)?.rights.publishToQueues;
  };
  return { title: "Publish", content: card(null, form), refresh };
}

/** @param {string} text */
function parseHeaders(text) {
  const lines = text.split(/\r?\n/).filter((line) => line.trim());
  return Object.fromEntries(lines.map(parseHeader));
}

/** As on the command line: whole numbers, true and false keep their type, and := takes JSON. @param {string} line */
function parseHeader(line) {
  const [, name, isJson, value] = line.match(/^\s*([^=]*?)\s*(:?)=(.*)$/) ?? [];
  if (!name) throw new Error(`Write the header "${line}" as name=value, or name:=JSON.`);
  const isInteger =
    /^\s*(0|-?[1-9]\d*)\s*$/.test(value) && BigInt.asIntN(64, BigInt(value)) === BigInt(value);
  if (!(isJson || isInteger || /^\s*(true|false)\s*$/.test(value))) return [name, value];
  try {
    return [name, parse(value)];
  } catch {
    throw new Error(`JSON must follow := in the header "${line}"; text needs quotes there.`);
  }
}
