// What failed, by queue, and sending it again.

import { get, post } from "../api.js";
import { h } from "../dom.js";
import * as format from "../format.js";
import { inBatches } from "../parts/batches.js";
import { act, confirmed, dialog } from "../parts/dialog.js";
import {
  badge,
  button,
  card,
  choice,
  empty,
  inUrl,
  queueLink,
  searchBox,
  toolbar,
} from "../parts/layout.js";
import { DETAIL_BYTES, describe, PREVIEW_BYTES, preview } from "../parts/message.js";
import { pagedTable } from "../parts/table.js";
import { params } from "../place.js";
import { deadLetterChoice, withGroups } from "./dead-letter-choice.js";

/** @typedef {import("./dead-letter-choice.js").Chosen} Chosen */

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
  const search = searchBox("Search by queue", () => list.reload());
  const list = pagedTable({
    columns: [
      { title: "Queue", cell: ({ name }) => queueLink("dead-letters", name) },
      { title: "Dead letters", kind: "number", cell: (row) => format.number(row.deadLetters) },
    ],
    key: (row) => row.name,
    load: (cursor) =>
      get("/subscriptions", { ...cursor, having: "deadLetters", search: params().get("search") }),
    empty: () =>
      params().has("search")
        ? empty(
            "No queue with dead letters has that in its name",
            "To search the messages, open their queue.",
          )
        : nothingFailed(),
  });
  const content = [toolbar(search), card(null, list.element)];
  return { title: "Dead letters", content, refresh: list.refresh };
}

export function reasonChoice() {
  const reasons = REASONS.map((name) => /** @type {[string, string]} */ ([name, name]));
  return choice("Reason", [["", "Any reason"], ...reasons]);
}

/** @param {string} queue @returns {Pane} */
function ofQueue(queue) {
  // Rows that a new filter hides must not stay ticked unseen.
  const refilter = () => {
    chosen.clear();
    return list.reload();
  };
  const search = searchBox("Search keys, headers and bodies", refilter);
  const reason = inUrl("reason", reasonChoice(), refilter);
  const filter = () => ({ queue, search: params().get("search"), reason: params().get("reason") });
  const isFiltered = () => Boolean(filter().search ?? filter().reason);

  /** @param {typeof purge} change */
  const apply = (change) => () =>
    act(async () => {
      const outcome = await change(queue, await chosen.resolve());
      if (outcome !== null) chosen.clear();
      return outcome;
    });
  const buttons = [
    button("Redrive", apply(redrive), "primary"),
    button("Purge", apply(purge), "danger"),
  ];
  const chosen = deadLetterChoice(queue, filter, buttons);
  const list = pagedTable({
    columns: columns(queue, chosen.box),
    key: (row) => row.id,
    load: (cursor) => get("/dead-letters", { ...filter(), ...cursor, bodyBytes: PREVIEW_BYTES }),
    empty: () => (isFiltered() ? empty("Nothing matches", "Try a wider filter.") : nothingFailed()),
    shown: chosen.show,
  });

  // A search may read every row, so it is repeated only when there are more or fewer.
  let total = -1;
  async function refresh() {
    const { deadLetters } = await get("/subscriptions/show", { queue });
    if (deadLetters !== total || !isFiltered()) await list.refresh();
    total = deadLetters;
  }

  const actions = toolbar(search, reason, h("span", { class: "spacer" }), chosen.controls, buttons);
  return {
    title: `Dead letters of ${format.name(queue)}`,
    content: [actions, card(null, list.element)],
    refresh,
  };
}

/** @param {string} queue @param {(id: string) => Content} box @returns {Column<DeadLetter>[]} */
function columns(queue, box) {
  return [
    {
      title: "Tick",
      kind: "tight",
      cell: ({ id }) => box(id),
    },
    {
      title: "ID",
      kind: "code",
      cell: ({ id }) => button(id, () => act(() => inspect(queue, id)), "link"),
    },
    { title: "Failed", minor: true, cell: ({ time }) => format.age(time) },
    {
      title: "Reason",
      cell: ({ reason, detail, group }) => [
        badge(reason, "bad"),
        group && [" ", badge(`group of ${group.rows}`)],
        ` ${detail}`,
      ],
    },
    {
      title: "Deliveries",
      minor: true,
      kind: "number",
      cell: ({ deliveries }) => format.number(deliveries),
    },
    { title: "Routing key", minor: true, cell: ({ message }) => message?.routingKey ?? "" },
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
  if (answer === "Purge") return purge(queue, withGroups([row], 0));
  return answer === "Redrive" ? redrive(queue, withGroups([row], 0)) : null;
}

/** @param {string} queue @param {Chosen} chosen */
async function redrive(queue, { ids, rows, notes }) {
  const field = h("input", { placeholder: format.name(queue) });
  const title = `Redrive ${format.count(rows, "dead letter")}?`;
  const content = [notes.map((note) => h("p", {}, note)), h("label", {}, "To the queue", field)];
  if (!(await dialog(title, content, [["Redrive", "primary"]], "Cancel"))) return null;
  const to = field.value || null;
  const sent = await inBatches(ids, "dead letter", (ids) =>
    post("/dead-letters/redrive", { queue, to, ids }),
  );
  return `Sent ${sent} to ${format.name(to ?? queue)}.`;
}

/** @param {string} queue @param {Chosen} chosen */
async function purge(queue, { ids, rows, notes }) {
  const what = `${format.count(rows, "dead letter")} of ${format.name(queue)}`;
  if (!(await confirmed("Purge", what, ...notes))) return null;
  return `Purged ${await inBatches(ids, "dead letter", (ids) => post("/dead-letters/purge", { queue, ids }))}.`;
}
