// The whole address at a glance.

import { get } from "../api.js";
import { h, update } from "../dom.js";
import * as format from "../format.js";
import { rates, series } from "../history.js";
import { badge, card, warnings } from "../parts/layout.js";
import { mesh, tone } from "../parts/mesh.js";
import { plot } from "../parts/plot.js";
import { table } from "../parts/table.js";
import { vhostUrl } from "../parts/vhosts.js";
import { noSubscriptions, SUBSCRIPTION_COLUMNS } from "./subscriptions.js";

const BACKLOGS_SHOWN = 5;

/** @type {Column<Shard>[]} */
const SHARD_COLUMNS = [
  { title: "Shard", cell: ({ ordinal }) => String(ordinal) },
  { title: "State", cell: ({ report }) => badge(report?.phase ?? "unreachable", tone(report)) },
  { title: "Disk", cell: ({ report }) => report && disk(report) },
  {
    title: "Connections",
    minor: true,
    kind: "number",
    cell: ({ report }) => report && format.number(report.connections),
  },
  { title: "Published/s", minor: true, kind: "number", cell: (shard) => rate(shard, "published") },
  { title: "Delivered/s", minor: true, kind: "number", cell: (shard) => rate(shard, "delivered") },
  {
    title: "Most lag to a peer",
    minor: true,
    kind: "number",
    cell: ({ report }) =>
      report && format.bytes(Math.max(0, ...report.peers.map((peer) => peer.lagBytes))),
  },
];

/** @type {Column<VirtualHost>[]} */
const VHOST_COLUMNS = [
  {
    title: "Name",
    cell: ({ name }) => h("a", { href: vhostUrl(name, "subscriptions") }, format.name(name)),
  },
  { title: "Subscriptions", kind: "number", cell: (row) => format.number(row.subscriptions) },
  { title: "Backlog", kind: "number", cell: (row) => format.number(row.backlog) },
  { title: "Dead letters", kind: "number", cell: (row) => format.number(row.deadLetters) },
];

/** @returns {Pane} */
export function overview() {
  const [top, backlogs, shards] = [h("div", { class: "stack" }), h("div"), h("div")];

  /** @param {AddressStatus} status */
  async function refresh(status) {
    const flow = plot([
      { name: "Published", points: series.published, color: "first" },
      { name: "Delivered", points: series.delivered, color: "second" },
    ]);
    const waiting = plot([
      { name: "Backlog", points: series.backlog, color: "first" },
      { name: "Dead letters", points: series.deadLetters, color: "third" },
    ]);
    // Shards count traffic as a whole, which is not a queue's owner's to see.
    const pictures = status.administersAddress
      ? [
          card("Flow between shards", mesh(status.shards)),
          card("Messages a second", flow),
          card("Messages waiting", waiting),
        ]
      : [card("Messages waiting in your queues", waiting)];
    const vhosts = table(VHOST_COLUMNS, status.virtualHosts, (row) => row.name);
    const several = status.virtualHosts.length > 1 && card("Virtual hosts", vhosts);
    update(top, health(status), h("div", { class: "pictures" }, pictures), several);
    update(
      shards,
      table(
        status.administersAddress ? SHARD_COLUMNS : SHARD_COLUMNS.slice(0, 3),
        status.shards,
        (shard) => String(shard.ordinal),
      ),
    );
    const { items } = await get("/subscriptions", { sort: "backlog", limit: BACKLOGS_SHOWN });
    update(
      backlogs,
      items.length ? table(SUBSCRIPTION_COLUMNS, items, (row) => row.name) : noSubscriptions(),
    );
  }

  const content = [top, card("Largest backlogs", backlogs), card("Shards", shards)];
  return { title: "Overview", content, refresh };
}

/** @param {AddressStatus} status */
function health({ problems, shards, copies, view }) {
  if (problems.length > 0) return warnings(problems);
  const members = format.count((view?.members ?? shards).length, "shard");
  const storing = `A message is confirmed once ${copies} of ${members}`;
  const verb = copies === 1 ? "has" : "have";
  return h(
    "p",
    { class: "notice good" },
    h("b", {}, "Healthy. "),
    `${storing} ${verb} it on disk.`,
    view && view.members.length > 1 ? ` Shard ${view.leader} leads.` : "",
  );
}

/** @param {ShardReport} report */
function disk({ diskUsedBytes, diskLimitBytes }) {
  const gauge = h("progress", {
    value: diskUsedBytes,
    max: diskLimitBytes,
    "aria-label": "Disk used",
  });
  return [gauge, `${format.bytes(diskUsedBytes)} of ${format.bytes(diskLimitBytes)}`];
}

/** @param {Shard} shard @param {"published" | "delivered"} name */
function rate({ ordinal }, name) {
  const value = rates.get(ordinal)?.[name];
  return value === undefined ? "–" : format.number(value);
}
