// Moving a queue's messages, as from a dead-letter queue back to where they failed.

import { gather, get, post } from "../api.js";
import { h } from "../dom.js";
import * as format from "../format.js";
import { inBatches } from "../parts/batches.js";
import { dialog } from "../parts/dialog.js";
import { reasonChoice } from "./dead-letters.js";

/** @param {string} queue */
export async function move(queue) {
  const to = h("input", { placeholder: "Where each has failed, by its x-death" });
  const [search, reason] = [h("input"), reasonChoice()];
  const fields = [
    h("label", {}, "To the queue", to),
    h("label", {}, "Only those with this text", search),
    reason,
  ];
  const title = `Move messages of ${format.name(queue)}`;
  if (!(await dialog(title, fields, [["Count", "primary"]], "Cancel"))) return null;

  // Only those that are there now, or one that fails again would go round and round.
  const filter = { queue, search: search.value || null, reason: reason.value || null };
  const load = (/** @type {Cursor} */ cursor) =>
    get("/subscriptions/messages", { ...filter, ...cursor });
  const { items } = await gather(load, { after: null, limit: Infinity });
  if (items.length === 0) throw new Error("No message matches.");
  const where = to.value ? `to ${format.name(to.value)}` : "back to where they failed";
  const question = `Move ${format.count(items.length, "message")} of ${format.name(queue)} ${where}?`;
  if (
    !(await dialog(question, "Those that a consumer holds stay.", [["Move", "primary"]], "Cancel"))
  )
    return null;
  let unaddressed = 0;
  const moved = await inBatches(items, "message", async (ids) => {
    const reply = await post("/subscriptions/move", { queue, ids, to: to.value || null });
    unaddressed += reply.unaddressed;
    return reply;
  });
  const left = ` ${format.number(unaddressed)} stayed, since their x-death names no other queue.`;
  return `Moved ${moved}.${unaddressed ? left : ""}`;
}
