// What failed, by queue, and sending it again.

import { gather, get, MAX_PAGE, post } from "../api.js";
import { h } from "../dom.js";
import * as format from "../format.js";
import { act, confirmed, dialog, toast } from "../parts/dialog.js";
import {
  badge,
  button,
  card,
  choice,
  empty,
  queueLink,
  searchBox,
  toolbar,
} from "../parts/layout.js";
import { DETAIL_BYTES, describe, PREVIEW_BYTES, preview } from "../parts/message.js";
import { pagedTable } from "../parts/table.js";

/** @type {Reasons} */
const REASONS = [
  "rejected",
  "delivery_limit",
  "expired",
  "maxlen",
  "group_timeout",
  "group_failed",
  "bad_sequence",
  "late_sequence",
];

const nothingFailed = () =>
  empty(
    "No dead letters",
    "A message comes here when a consumer rejects it, or fails on it too often. " +
      "From here you can redrive or purge it.",
  );

/** @param {string | null} queue @returns {Pane} */
export function deadLetters(queue) {
  return queue === null ? byQueue() : ofQueue(queue);
}

/** @returns {Pane} */
function byQueue() {
  const search = searchBox("Search by queue", () => list.restart());
  const list = pagedTable({
    columns: [
      { title: "Queue", cell: ({ name }) => queueLink("dead-letters", name) },
      { title: "Dead letters", kind: "number", cell: (row) => format.number(row.deadLetters) },
    ],
    key: (row) => row.name,
    load: (cursor) =>
      get("/subscriptions", { ...cursor, having: "deadLetters", search: search.value || null }),
    empty: nothingFailed,
  });
  const content = [toolbar(search), card(null, list.element)];
  return { title: "Dead letters", content, refresh: list.refresh };
}

/** @param {() => void} onChange */
export function reasonChoice(onChange) {
  const reasons = REASONS.map((name) => /** @type {[string, string]} */ ([name, name]));
  return choice("Reason", [["", "Any reason"], ...reasons], onChange);
}

/** @param {string} queue @returns {Pane} */
function ofQueue(queue) {
  const search = searchBox("Search keys, headers and bodies", () => list.restart());
  const reason = reasonChoice(() => list.restart());
  const filter = () => ({ queue, search: search.value || null, reason: reason.value || null });
  const list = pagedTable({
    columns: columns(queue),
    key: (row) => row.id,
    load: (cursor) => get("/dead-letters", { ...filter(), ...cursor, bodyBytes: PREVIEW_BYTES }),
    empty: () =>
      search.value || reason.value
        ? empty("Nothing matches", "Try a wider filter.")
        : nothingFailed(),
  });

  /** The ticked rows, or else all that match. */
  async function chosen() {
    const ticked = [...list.element.querySelectorAll("input")].filter((box) => box.checked);
    if (ticked.length > 0) return ticked.map((box) => box.value);
    const query = filter();
    const all = await gather((cursor) => get("/dead-letters", { ...query, ...cursor }), {
      after: null,
      limit: Number.POSITIVE_INFINITY,
    });
    if (all.items.length === 0) throw new Error("No dead letter matches.");
    return all.items.map((row) => row.id);
  }

  // A search may read every row, so it is repeated only when there are more or fewer.
  let total = -1;
  async function refresh() {
    const { deadLetters } = await get("/subscriptions/show", { queue });
    if (deadLetters !== total || !(search.value || reason.value)) await list.refresh();
    total = deadLetters;
  }

  const actions = toolbar(
    search,
    reason,
    h("span", { class: "spacer muted" }, "For the ticked rows, or else all that match:"),
    button("Redrive", () => act(async () => redrive(queue, await chosen())), "primary"),
    button("Purge", () => act(async () => purge(queue, await chosen())), "danger"),
  );
  return {
    title: `Dead letters of ${queue}`,
    content: [actions, card(null, list.element)],
    refresh,
  };
}

/** @param {string} queue @returns {Column<DeadLetter>[]} */
function columns(queue) {
  return [
    {
      title: "Tick",
      kind: "tight",
      cell: ({ id }) => h("input", { type: "checkbox", value: id, "aria-label": `Choose ${id}` }),
    },
    {
      title: "ID",
      kind: "code",
      cell: ({ id }) => button(id, () => act(() => inspect(queue, id)), "link"),
    },
    { title: "Failed", cell: ({ time }) => format.age(time) },
    { title: "Reason", cell: ({ reason, detail }) => [badge(reason, "bad"), ` ${detail}`] },
    { title: "Deliveries", kind: "number", cell: ({ deliveries }) => format.number(deliveries) },
    { title: "Routing key", cell: ({ message }) => message?.routingKey ?? "" },
    { title: "Body", kind: "code", cell: ({ message }) => preview(message) },
  ];
}

/** @param {string} queue @param {string} id */
async function inspect(queue, id) {
  const row = await get("/dead-letters/show", { queue, id, bodyBytes: DETAIL_BYTES });
  const content = describe(row.message, [
    ["Reason", `${row.reason} ${row.detail}`],
    ["Failed", row.time],
    ["Deliveries", format.number(row.deliveries)],
  ]);
  const answer = await dialog(`Dead letter ${id}`, content, [
    ["Purge", "danger"],
    ["Redrive", "primary"],
  ]);
  if (answer === "Purge") return purge(queue, [id]);
  return answer === "Redrive" ? redrive(queue, [id]) : null;
}

/** @param {string} queue @param {string[]} ids */
async function redrive(queue, ids) {
  const to = h("input", { value: queue, required: true });
  const title = `Redrive ${format.count(ids.length, "dead letter")}?`;
  const field = h("label", {}, "To the queue", to);
  if (!(await dialog(title, field, [["Redrive", "primary"]], "Cancel"))) return null;
  const request = { queue, to: to.value === queue ? null : to.value };
  return `Sent ${await inBatches("/dead-letters/redrive", request, ids)} to ${to.value}.`;
}

/** @param {string} queue @param {string[]} ids */
async function purge(queue, ids) {
  if (!(await confirmed("Purge", `${format.count(ids.length, "dead letter")} of ${queue}`)))
    return null;
  return `Purged ${await inBatches("/dead-letters/purge", { queue }, ids)}.`;
}

/** @param {"/dead-letters/redrive" | "/dead-letters/purge"} path @param {object} request @param {string[]} ids */
async function inBatches(path, request, ids) {
  let done = 0;
  for (let start = 0; start < ids.length; start += MAX_PAGE) {
    toast(`${format.number(start)} of ${format.number(ids.length)} done…`);
    done += (await post(path, { ...request, ids: ids.slice(start, start + MAX_PAGE) })).count;
  }
  return format.count(done, "dead letter");
}
