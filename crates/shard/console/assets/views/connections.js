// The clients of every shard.

import { get, post } from "../api.js";
import * as format from "../format.js";
import { act, confirmed } from "../parts/dialog.js";
import { badge, button, card, empty } from "../parts/layout.js";
import { pagedTable } from "../parts/table.js";

/** @returns {Pane} */
export function connections() {
  const list = pagedTable({
    columns: [
      { title: "Name", cell: (row) => row.name ?? row.product ?? "–" },
      { title: "ID", kind: "code", minor: true, cell: ({ id }) => id },
      { title: "User", minor: true, cell: ({ user }) => user ?? "–" },
      { title: "Virtual host", minor: true, cell: ({ vhost }) => vhost ?? "–" },
      {
        title: "From",
        minor: true,
        cell: ({ remote, tls }) => [`${remote} `, tls && badge("TLS")],
      },
      {
        title: "State",
        minor: true,
        cell: ({ state }) => badge(state, state === "running" ? "good" : "warn"),
      },
      {
        title: "Consumers",
        minor: true,
        kind: "number",
        cell: (row) => format.number(row.consumers),
      },
      { title: "Unacked", kind: "number", cell: (row) => format.number(row.unacked) },
      {
        title: "Published",
        minor: true,
        kind: "number",
        cell: (row) => format.number(row.published),
      },
      {
        title: "Delivered",
        minor: true,
        kind: "number",
        cell: (row) => format.number(row.delivered),
      },
      { title: "Opened", minor: true, kind: "number", cell: ({ opened }) => format.age(opened) },
      {
        title: "Action",
        kind: "tight",
        cell: (row) => closer(row.id, { ...row, name: row.name ?? row.product }),
      },
    ],
    key: (row) => row.id,
    load: (cursor) => get("/connections", { ...cursor }),
    empty: () => empty("No client is connected", "Any AMQP client may connect to any shard."),
  });
  return { title: "Connections", content: card(null, list.element), refresh: list.refresh };
}

/** @typedef {{name: string | null, remote: string | null, user?: string | null}} Client */

/** A button that closes a connection. @param {string} id @param {Client} client */
export const closer = (id, client) => button("Close", () => act(() => close(id, client)), "link");

/** @param {string} id @param {Client} client */
async function close(id, { name, remote, user }) {
  const who = `${format.name(name ?? "the client")} at ${remote}`;
  const details = `That is connection ${id}${user ? `, of the user ${format.name(user)}` : ""}. All of its consumers end, and what they hold is delivered again.`;
  if (!(await confirmed("Close", who, details))) return null;
  const { count } = await post("/connections/close", { id });
  return `Closed ${format.count(count, "connection")}.`;
}
