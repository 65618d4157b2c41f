// The list of queues.

import { get } from "../api.js";
import * as format from "../format.js";
import {
  badge,
  card,
  choice,
  code,
  empty,
  inUrl,
  queueLink,
  searchBox,
  toolbar,
} from "../parts/layout.js";
import { pagedTable } from "../parts/table.js";
import { params } from "../place.js";
import { kind, subscription } from "./subscription.js";

/** @type {Column<Subscription>[]} */
export const SUBSCRIPTION_COLUMNS = [
  { title: "Name", cell: ({ name }) => queueLink("subscriptions", name) },
  { title: "Kind", minor: true, cell: kind },
  { title: "Policy", minor: true, cell: ({ policy }) => policy ?? "–" },
  { title: "Home", minor: true, cell: ({ home }) => `shard ${home}` },
  {
    title: "Consumers",
    minor: true,
    kind: "number",
    cell: ({ consumers, backlog }) =>
      consumers === 0 && backlog > 0 ? badge("none", "warn") : format.number(consumers),
  },
  { title: "Backlog", kind: "number", cell: ({ backlog }) => format.number(backlog) },
  { title: "Delayed", minor: true, kind: "number", cell: ({ delayed }) => format.number(delayed) },
  { title: "Oldest", minor: true, kind: "number", cell: ({ oldest }) => format.age(oldest) },
  {
    title: "Dead letters",
    kind: "number",
    cell: ({ name, deadLetters }) =>
      deadLetters ? queueLink("dead-letters", name, badge(format.number(deadLetters), "bad")) : "0",
  },
];

export const noSubscriptions = () =>
  empty(
    "No subscriptions yet",
    "Declare and bind a queue from any AMQP client, or run ",
    code("topicmesh tail --durable NAME"),
    ". You see the queues that your login may administer.",
  );

/** @param {string | null} queue @returns {Pane} */
export function subscriptions(queue) {
  if (queue !== null) return subscription(queue);
  const search = searchBox("Search by name", () => list.reload());
  const orders = choice("Order", [
    ["name", "By name"],
    ["backlog", "Largest backlogs"],
    ["deadLetters", "Most dead letters"],
  ]);
  const sort = inUrl("sort", orders, () => list.reload());
  const list = pagedTable({
    columns: SUBSCRIPTION_COLUMNS,
    key: (row) => row.name,
    load: (cursor) =>
      get("/subscriptions", {
        ...cursor,
        search: params().get("search"),
        sort: params().get("sort"),
      }),
    empty: () =>
      params().has("search") ? empty("No name contains that", "Try less text.") : noSubscriptions(),
  });
  const content = [toolbar(search, sort), card(null, list.element)];
  return { title: "Subscriptions", content, refresh: list.refresh };
}
