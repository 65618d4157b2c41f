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
      { title: "ID", kind: "code", cell: ({ id }) => id },
      { title: "User", cell: ({ user }) => user ?? "–" },
      { title: "Virtual host", cell: ({ vhost }) => vhost ?? "–" },
      { title: "From", cell: ({ remote, tls }) => [`${remote} `, tls && badge("TLS")] },
      { title: "State", cell: ({ state }) => badge(state, state === "running" ? "good" : "warn") },
      { title: "Consumers", kind: "number", cell: (row) => format.number(row.consumers) },
      { title: "Unacked", kind: "number", cell: (row) => format.number(row.unacked) },
      { title: "Published", kind: "number", cell: (row) => format.number(row.published) },
      { title: "Delivered", kind: "number", cell: (row) => format.number(row.delivered) },
      { title: "Opened", kind: "number", cell: ({ opened }) => format.age(opened) },
      { title: "Action", kind: "tight", cell: ({ id }) => closer(id) },
    ],
    key: (row) => row.id,
    load: (cursor) => get("/connections", { ...cursor }),
    empty: () => empty("No client is connected", "Any AMQP client may connect to any shard."),
  });
  return { title: "Connections", content: card(null, list.element), refresh: list.refresh };
}

/** A button that closes a connection. @param {string} id */
export const closer = (id) => button("Close", () => act(() => close(id)), "link");

/** @param {string} id */
async function close(id) {
  if (!(await confirmed("Close", `connection ${id}`))) return null;
  const { count } = await post("/connections/close", { id });
  return `Closed ${format.count(count, "connection")}.`;
}
