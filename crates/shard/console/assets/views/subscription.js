// One queue: why it is behind, and what is at its head.

import { get, MAX_PAGE, post } from "../api.js";
import { h, update } from "../dom.js";
import * as format from "../format.js";
import { append } from "../history.js";
import { act, confirmed, dialog } from "../parts/dialog.js";
import {
  button,
  card,
  empty,
  facts,
  queueLink,
  tiles,
  toolbar,
  warnings,
} from "../parts/layout.js";
import { DETAIL_BYTES, describe, preview } from "../parts/message.js";
import { plot } from "../parts/plot.js";
import { table } from "../parts/table.js";
import { closer } from "./connections.js";
import { move } from "./move.js";
import { rewind } from "./rewind.js";

const PEEKED = 10;
const ARRIVALS = "Any that arrive before you answer go too.";

/** @type {Column<Message>[]} */
const MESSAGE_COLUMNS = [
  {
    title: "ID",
    kind: "code",
    cell: (row) =>
      button(row.id, () => act(() => dialog(row.id, describe(row)).then(() => null)), "link"),
  },
  { title: "Published", cell: ({ time }) => format.age(time) },
  { title: "Routing key", cell: ({ routingKey }) => routingKey },
  { title: "Body", kind: "code", cell: preview },
];

/** @type {Column<Delayed>[]} */
const DELAYED_COLUMNS = [
  { title: "Due", cell: ({ due }) => `in ${format.duration(Date.parse(due) - Date.now())}` },
  ...MESSAGE_COLUMNS,
];

/** @type {Column<Consumer>[]} */
const CONSUMER_COLUMNS = [
  { title: "Name", cell: ({ connection, name }) => (connection ? (name ?? "–") : "a tail") },
  { title: "Connection", minor: true, kind: "code", cell: ({ connection }) => connection ?? "–" },
  { title: "From", minor: true, cell: ({ remote }) => remote ?? "–" },
  { title: "Unacked", kind: "number", cell: ({ unacked }) => format.number(unacked) },
  {
    title: "Prefetch",
    minor: true,
    kind: "number",
    cell: ({ prefetch }) => (prefetch ? format.number(prefetch) : "no limit"),
  },
  { title: "Action", kind: "tight", cell: (row) => row.connection && closer(row.connection, row) },
];

/** @param {Subscription} subscription */
export function kind({ exclusive, autoDelete, durable }) {
  if (exclusive) return "exclusive";
  if (autoDelete) return "auto-delete";
  return durable ? "durable" : "transient";
}

/** @param {string} queue @returns {Pane} */
export function subscription(queue) {
  const [summary, takers, head] = [h("div", { class: "stack" }), h("div"), h("div")];
  const later = h("div");
  const name = format.name(queue);
  const rewinder = button("Rewind", () => act(() => rewind(queue)));
  rewinder.hidden = true;
  /** @type {Point[]} */
  const backlog = [];

  async function refresh() {
    const detail = await get("/subscriptions/show", { queue });
    append(backlog, detail.backlog);
    rewinder.hidden = !detail.mayRewind;
    update(summary, summarize(detail, backlog));
    const messages = await get("/subscriptions/peek", {
      queue,
      limit: PEEKED,
      bodyBytes: DETAIL_BYTES,
    });
    const caughtUp = empty("Nothing is waiting", "Every message has been acknowledged.");
    update(head, messages.length ? table(MESSAGE_COLUMNS, messages, (row) => row.id) : caughtUp);
    update(later, detail.delayed > 0 && (await delayedCard(queue, detail.delayed)));
    const consumers = await get("/subscriptions/consumers", { queue });
    const nobody = empty("No consumer is connected", "Messages wait here until one takes them.");
    const key = (/** @type {Consumer} */ row) => String(row.connection);
    update(takers, consumers.length ? table(CONSUMER_COLUMNS, consumers, key) : nobody);
  }

  async function purge() {
    const { backlog } = await get("/subscriptions/show", { queue });
    const consumers = await get("/subscriptions/consumers", { queue, limit: MAX_PAGE });
    const held = consumers.reduce((sum, consumer) => sum + consumer.unacked, 0);
    const what = `${format.count(Math.max(0, backlog - held), "message")} of ${name}`;
    const staying = held > 0 && `Consumers hold ${format.number(held)} more, which stay.`;
    if (!(await confirmed("Purge", what, ARRIVALS, staying))) return null;
    const { count } = await post("/subscriptions/purge", { queue });
    return `Purged ${format.count(count, "message")}.`;
  }

  async function remove() {
    const now = await get("/subscriptions/show", { queue });
    const what = `${name}, with ${format.count(now.backlog + now.delayed, "message")} and ${format.count(now.deadLetters, "dead letter")}`;
    const cancelled =
      now.consumers > 0 && `That cancels ${format.count(now.consumers, "consumer")}.`;
    if (!(await confirmed("Delete", what, ARRIVALS, cancelled))) return null;
    await post("/subscriptions/delete", { queue });
    location.hash = "#/subscriptions";
    return `Deleted ${name}.`;
  }

  const actions = toolbar(
    queueLink("dead-letters", queue, "Its dead letters"),
    queueLink("groups", queue, "Its open groups"),
    h("span", { class: "spacer" }),
    button("Move", () => act(() => move(queue))),
    rewinder,
    button("Purge", () => act(purge), "danger"),
    button("Delete", () => act(remove), "danger"),
  );
  const content = [
    actions,
    summary,
    card("Consumers", takers),
    card("Oldest messages", head),
    later,
  ];
  return { title: name, content, refresh };
}

/** @param {string} queue @param {number} count */
async function delayedCard(queue, count) {
  const next = await get("/subscriptions/delayed", {
    queue,
    limit: PEEKED,
    bodyBytes: DETAIL_BYTES,
  });
  async function purge() {
    if (
      !(await confirmed(
        "Purge",
        `${format.count(count, "delayed message")} of ${format.name(queue)}`,
        ARRIVALS,
      ))
    )
      return null;
    const purged = await post("/subscriptions/purge", { queue, delayed: true });
    return `Purged ${format.count(purged.count, "delayed message")}.`;
  }
  const actions = toolbar(
    h("span", { class: "spacer" }),
    button("Purge delayed", () => act(purge), "danger"),
  );
  // The button must not keep the listener of an earlier count.
  actions.dataset.key = String(count);
  return card("Due next", [table(DELAYED_COLUMNS, next, (row) => row.id), actions]);
}

/** @param {SubscriptionDetail} detail @param {Point[]} points */
function summarize(detail, points) {
  const lines = (/** @type {string[]} */ texts) =>
    texts.length ? texts.map((text) => h("div", { class: "code" }, text)) : "none";
  const bindings = detail.bindings.map((binding) =>
    [
      `${format.name(binding.exchange)}:`,
      format.name(binding.key),
      ...format.pairs(binding.arguments),
    ].join(" "),
  );
  /** @type {[string, Content][]} */
  const policy = [
    ["In force", lines(format.pairs(detail.inForce))],
    ["Without effect here", lines(detail.keysWithoutEffect)],
  ];
  const settings = facts([
    ["Kind", kind(detail)],
    ["Bindings", lines(bindings)],
    ["Arguments", lines(format.pairs(detail.arguments))],
    ["Policy", detail.policy ?? "none"],
    ...(detail.policy === null ? [] : policy),
  ]);
  const backlog = plot([{ name: "Backlog", points, color: "first" }]);
  return [
    detail.notes.length > 0 && warnings(detail.notes),
    tiles([
      ["Backlog", format.number(detail.backlog)],
      ["Delayed", format.number(detail.delayed)],
      ["Oldest", format.age(detail.oldest)],
      ["Consumers", format.number(detail.consumers)],
      ["Dead letters", format.number(detail.deadLetters)],
      ["Home", `shard ${detail.home}`],
    ]),
    h("div", { class: "halves" }, card("Messages waiting", backlog), card("Settings", settings)),
  ];
}
