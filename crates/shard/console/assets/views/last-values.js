// The last-value cache.

import { get, post } from "../api.js";
import { update } from "../dom.js";
import * as format from "../format.js";
import { act, confirmed, dialog } from "../parts/dialog.js";
import { button, card, code, empty, searchBox, toolbar } from "../parts/layout.js";
import { DETAIL_BYTES, describe, PREVIEW_BYTES, preview } from "../parts/message.js";
import { pagedTable } from "../parts/table.js";
import { params } from "../place.js";

/** @returns {Pane} */
export function lastValues() {
  const prefix = searchBox("Keys that start with", () => list.reload());
  const list = pagedTable({
    columns: [
      { title: "Key", cell: ({ key }) => button(key, () => act(() => inspect(key)), "link") },
      { title: "Routing key", minor: true, cell: ({ message }) => message?.routingKey ?? "" },
      { title: "Value", kind: "code", cell: ({ message }) => preview(message) },
      {
        title: "Published",
        minor: true,
        kind: "number",
        cell: ({ message }) => format.age(message?.time ?? null),
      },
    ],
    key: (row) => row.key,
    load: (cursor) =>
      get("/last-values", { ...cursor, prefix: params().get("search"), bodyBytes: PREVIEW_BYTES }),
    empty: () =>
      params().has("search")
        ? empty("No key starts with that", "Letter case counts here.")
        : empty("No keys found", "A message that is published with the key header is kept here."),
  });
  const tools = toolbar(prefix);

  /** @param {AddressStatus} status */
  async function refresh(status) {
    tools.hidden = status.lastValues === null;
    if (!tools.hidden) return list.refresh();
    const help = [
      "Set ",
      code("spec.lastValue"),
      " to give new subscribers each key's latest message.",
    ];
    update(list.element, empty("This address keeps no last values", help));
  }

  return { title: "Last values", content: [tools, card(null, list.element)], refresh };
}

/** @param {string} key */
async function inspect(key) {
  const { message } = await get("/last-values/show", { key, bodyBytes: DETAIL_BYTES });
  const wanted = await dialog(format.name(key), describe(message), [["Remove", "danger"]]);
  if (!wanted || !(await confirmed("Remove", `the key ${format.name(key)}`))) return null;
  const { count } = await post("/last-values/remove", { key });
  return `Removed ${format.count(count, "key")}.`;
}
