// Moving a queue's messages, as from a dead-letter queue back to where they failed.

import { gather, get, MAX_PAGE, post } from "../api.js";
import { h } from "../dom.js";
import * as format from "../format.js";
import { dialog, toast } from "../parts/dialog.js";
import { reasonChoice } from "./dead-letters.js";

/** @param {string} queue */
export async function move(queue) {
  const to = h("input", { placeholder: "Where each has failed, by its x-death" });
  const [search, reason] = [h("input"), reasonChoice(() => {})];
  const fields = [
    h("label", {}, "To the queue", to),
    h("label", {}, "Only those with this text", search),
    reason,
  ];
  const title = `Move the messages of ${queue}?`;
  if (!(await dialog(title, fields, [["Move", "primary"]], "Cancel"))) return null;

  // Only those that are there now, or one that fails again would go round and round.
  const filter = { queue, search: search.value || null, reason: reason.value || null };
  const load = (/** @type {Cursor} */ cursor) =>
    get("/subscriptions/messages", { ...filter, ...cursor });
  const { items } = await gather(load, { after: null, limit: Infinity });
  let [moved, unaddressed] = [0, 0];
  for (let start = 0; start < items.length; start += MAX_PAGE) {
    toast(`${format.number(start)} of ${format.number(items.length)} done…`);
    const ids = items.slice(start, start + MAX_PAGE);
    const reply = await post("/subscriptions/move", { queue, ids, to: to.value || null });
    moved += reply.count;
    unaddressed += reply.unaddressed;
  }
  const left = ` ${format.number(unaddressed)} stayed, since their x-death names no other queue.`;
  return `Moved ${format.count(moved, "message")}.${unaddressed ? left : ""}`;
}
