// Giving a queue retained messages again.

import { get, post } from "../api.js";
import { h } from "../dom.js";
import * as format from "../format.js";
import { confirmed, dialog, toast } from "../parts/dialog.js";

/** @param {string} queue */
export async function rewind(queue) {
  const to = h("input", { required: true, placeholder: "2h, 2026-01-31T09:00:00Z, or first" });
  const field = h("label", {}, "Back to", to);
  if (!(await dialog(`Rewind ${format.name(queue)}`, field, [["Count", "primary"]], "Cancel")))
    return null;
  toast("Counting…");
  const forecast = await get("/subscriptions/forecast", { queue, to: to.value });
  const messages = (forecast.exact ? "" : "more than ") + format.count(forecast.count, "message");
  toast("");
  if (!(await confirmed("Rewind", `${format.name(queue)}, so that ${messages} will come again`)))
    return null;
  await post("/subscriptions/rewind", { queue, to: forecast.to });
  return `Rewound ${format.name(queue)} by ${messages}.`;
}
