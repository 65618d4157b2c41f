// Message groups that wait for pieces.

import { get, post } from "../api.js";
import * as format from "../format.js";
import { act, dialog } from "../parts/dialog.js";
import { badge, button, card, code, empty, queueLink } from "../parts/layout.js";
import { pagedTable } from "../parts/table.js";

/** @param {string | null} queue @returns {Pane} */
export function groups(queue) {
  const list = queue === null ? queues() : openGroups(queue);
  const title = queue === null ? "Groups" : `Open groups of ${format.name(queue)}`;
  return { title, content: card(null, list.element), refresh: list.refresh };
}

function queues() {
  return pagedTable({
    columns: [
      { title: "Queue", cell: ({ name }) => queueLink("groups", name) },
      { title: "Timeout", minor: true, cell: timeout },
      { title: "Pieces waiting", kind: "number", cell: ({ backlog }) => format.number(backlog) },
      { title: "Oldest", kind: "number", cell: ({ oldest }) => format.age(oldest) },
    ],
    key: (row) => row.name,
    load: (cursor) => get("/subscriptions", { ...cursor, having: "groups" }),
    empty: () =>
      empty(
        "No queue collects groups",
        "A queue declared with ",
        code("x-group-mode: complete"),
        " holds each group's pieces until all are there.",
      ),
  });
}

/** @param {Subscription} subscription */
function timeout(subscription) {
  const ms = subscription.arguments["x-group-timeout"];
  return typeof ms === "number" ? format.duration(ms) : "none";
}

/** @param {string} queue @param {string} id */
async function fail(queue, id) {
  const what = "Its pieces become dead letters, which can be redriven.";
  if (
    !(await dialog(
      `Fail the group ${format.name(id)} of ${format.name(queue)}?`,
      what,
      [["Fail", "danger"]],
      "Cancel",
    ))
  )
    return null;
  const { count } = await post("/groups/fail", { queue, id });
  return `Dead-lettered ${format.count(count, "piece")}.`;
}

/** @param {string} queue */
function openGroups(queue) {
  return pagedTable({
    columns: [
      { title: "Group", cell: ({ id }) => id },
      { title: "Missing", cell: ({ gaps }) => badge(gaps, "warn") },
      {
        title: "Pieces",
        kind: "number",
        cell: ({ pieces, size }) => `${pieces} of ${size ?? "?"}`,
      },
      { title: "Age", kind: "number", cell: ({ ageMs }) => format.duration(ageMs) },
      {
        title: "Action",
        kind: "tight",
        cell: ({ id }) => button("Fail", () => act(() => fail(queue, id)), "danger"),
      },
    ],
    key: (row) => row.id,
    load: (cursor) => get("/groups", { ...cursor, queue }),
    empty: () => empty("No group is open", "No group in this queue waits for a piece."),
  });
}
