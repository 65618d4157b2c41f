// Tables. A long list is only ever loaded a page at a time.

import { gather } from "../api.js";
import { h, update } from "../dom.js";
import * as format from "../format.js";
import * as place from "../place.js";
import { toast } from "./dialog.js";
import { button } from "./layout.js";

const PAGE_ROWS = 50;

/**
 * @template T
 * @param {Column<T>[]} columns
 * @param {T[]} rows
 * @param {(row: T) => string} key
 */
export function table(columns, rows, key) {
  const look = (/** @type {Column<T>} */ { kind, minor }) => ({
    class: [kind, minor && "minor"].filter(Boolean).join(" ") || null,
  });
  const shown = (/** @type {Content} */ cell) =>
    typeof cell === "string" ? format.name(cell) : cell;
  const titles = columns.map((column) => h("th", { scope: "col", ...look(column) }, column.title));
  const cells = (/** @type {T} */ row) =>
    columns.map((column) => h("td", look(column), shown(column.cell(row))));
  const body = rows.map((row) => h("tr", { "data-key": key(row) }, cells(row)));
  const whole = h("table", {}, h("thead", {}, h("tr", {}, titles)), h("tbody", {}, body));
  return h("div", { class: "scroll", "data-key": "table" }, whole);
}

/**
 * @template T
 * @param {object} list
 * @param {Column<T>[]} list.columns
 * @param {(row: T) => string} list.key
 * @param {(cursor: Cursor) => Promise<Page<T>>} list.load
 * @param {() => Content} list.empty
 * @param {() => void} [list.shown] Called whenever the rows have been drawn.
 */
export function pagedTable({ columns, key, load, empty, shown }) {
  const element = h("div", {}, h("p", { class: "empty" }, "Loading…"));
  /** Where each page after the first starts, up to the one shown. */
  const starts = () => place.params().getAll("after");
  /** @type {string | null} */
  let next = null;
  let loads = 0;

  async function refresh() {
    const turn = ++loads;
    const page = await gather(load, { after: starts().at(-1) ?? null, limit: PAGE_ROWS });
    if (turn !== loads || !element.isConnected) return;
    if (page.items.length === 0 && starts().length > 0) return turnTo(starts().slice(0, -1), false);
    next = page.next;
    // Above the rows, the pager is a few Tabs from the search box however many there are.
    update(element, pager(), page.items.length ? table(columns, page.items, key) : empty());
    shown?.();
  }

  /** @returns {Promise<void>} */
  function reload() {
    next = null;
    return refresh().catch((error) => toast(format.problem(error), "bad"));
  }

  /** @param {string[]} after */
  function turnTo(after, isNewStep = true) {
    place.change({ after }, isNewStep);
    return reload();
  }

  function pager() {
    const back = button("Previous", () => starts().length > 0 && turnTo(starts().slice(0, -1)));
    const on = button("Next", () => next !== null && turnTo([...starts(), next]));
    back.disabled = starts().length === 0;
    on.disabled = next === null;
    const number = h("span", { class: "muted" }, `Page ${starts().length + 1}`);
    return (
      !(back.disabled && on.disabled) && h("header", { class: "toolbar pager" }, number, back, on)
    );
  }

  return { element, refresh, reload };
}
