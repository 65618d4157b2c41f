// Tables. A long list is only ever loaded a page at a time.

import { gather } from "../api.js";
import { h, update } from "../dom.js";
import * as format from "../format.js";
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
  const titles = columns.map(({ title, kind }) =>
    h("th", { scope: "col", class: kind ?? null }, title),
  );
  const cells = (/** @type {T} */ row) =>
    columns.map(({ cell, kind }) => h("td", { class: kind ?? null }, cell(row)));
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
 */
export function pagedTable({ columns, key, load, empty }) {
  const element = h("div", {}, h("p", { class: "empty" }, "Loading…"));
  /** Where each page up to the one shown starts. @type {(string | null)[]} */
  let starts = [null];
  /** @type {string | null} */
  let next = null;
  let loads = 0;

  async function refresh() {
    const turn = ++loads;
    const page = await gather(load, { after: starts.at(-1) ?? null, limit: PAGE_ROWS });
    if (turn !== loads) return;
    if (page.items.length === 0 && starts.length > 1) return turnTo(starts.slice(0, -1));
    next = page.next;
    update(element, page.items.length ? table(columns, page.items, key) : empty(), pager());
  }

  /** @param {(string | null)[]} wanted @returns {Promise<void>} */
  function turnTo(wanted) {
    starts = wanted;
    next = null;
    return refresh().catch((error) => toast(format.problem(error), "bad"));
  }

  function pager() {
    const back = button("Previous", () => starts.length > 1 && turnTo(starts.slice(0, -1)));
    const on = button("Next", () => next !== null && turnTo([...starts, next]));
    back.disabled = starts.length === 1;
    on.disabled = next === null;
    const place = h("span", { class: "muted" }, `Page ${starts.length}`);
    return !(back.disabled && on.disabled) && h("footer", { class: "toolbar" }, place, back, on);
  }

  return { element, refresh, restart: () => turnTo([null]) };
}
