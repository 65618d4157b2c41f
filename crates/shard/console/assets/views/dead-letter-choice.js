// Which of a queue's dead letters the buttons act on: those that are ticked, on any page, or all
// that match, which is a choice of its own.

import { gather, get, Refused } from "../api.js";
import { h, update } from "../dom.js";
import * as format from "../format.js";
import { button } from "../parts/layout.js";

/** @typedef {{ids: string[], rows: number, notes: string[]}} Chosen */

/**
 * @param {string} queue
 * @param {() => Record<string, string | null>} filter
 * @param {HTMLButtonElement[]} buttons They work only while something is chosen.
 */
export function deadLetterChoice(queue, filter, buttons) {
  /** @type {Set<string>} */
  const ticked = new Set();
  const all = h("input", { type: "checkbox" });
  all.addEventListener("change", () => clear(all.checked));
  const tally = h("span", { class: "muted" });

  function show() {
    for (const box of document.querySelectorAll("td input")) {
      if (box instanceof HTMLInputElement) box.checked = all.checked || ticked.has(box.value);
    }
    for (const each of buttons) each.disabled = !all.checked && ticked.size === 0;
    update(
      tally,
      ticked.size > 0 && [
        `${format.number(ticked.size)} ticked `,
        button("Clear", () => clear(), "link"),
      ],
    );
  }

  function clear(isAll = false) {
    ticked.clear();
    all.checked = isAll;
    show();
  }

  /** @param {string} id */
  function tick(id) {
    if (all.checked) {
      // What is left is what the user sees ticked.
      for (const box of document.querySelectorAll("td input"))
        ticked.add(box.getAttribute("value") ?? "");
      all.checked = false;
    }
    if (!ticked.delete(id)) ticked.add(id);
    show();
  }

  /** Those of the chosen rows that are still there. */
  async function resolve() {
    if (all.checked) {
      const query = filter();
      const load = (/** @type {Cursor} */ cursor) => get("/dead-letters", { ...query, ...cursor });
      return withGroups((await gather(load, { after: null, limit: Infinity })).items, 0);
    }
    const look = (/** @type {string} */ id) =>
      get("/dead-letters/show", { queue, id, bodyBytes: 0 }).catch((error) => {
        if (!(error instanceof Refused && error.status === 404)) throw error;
        ticked.delete(id);
        return null;
      });
    const found = await Promise.all([...ticked].map(look));
    show();
    const rows = found.filter((row) => row !== null);
    return withGroups(rows, found.length - rows.length);
  }

  show();
  return {
    controls: [tally, h("label", { class: "inline" }, all, "All that match")],
    box: (/** @type {string} */ id) =>
      h("input", {
        type: "checkbox",
        value: id,
        "aria-label": `Choose ${id}`,
        onchange: () => tick(id),
      }),
    show,
    clear,
    resolve,
  };
}

/**
 * A group's rows go together, so one id stands for them all.
 * @param {DeadLetter[]} chosen
 * @param {number} gone How many more were chosen, and have been removed since.
 * @returns {Chosen}
 */
export function withGroups(chosen, gone) {
  if (chosen.length === 0) {
    throw new Error(
      gone ? "What you ticked has been redriven or purged since." : "No dead letter matches.",
    );
  }
  const distinct = [...new Map(chosen.map((row) => [row.group?.first ?? row.id, row])).values()];
  const rows = distinct.reduce((sum, row) => sum + (row.group?.rows ?? 1), 0);
  const notes = [
    rows > chosen.length &&
      `You chose ${format.number(chosen.length)}. The other ${format.number(rows - chosen.length)} failed in the same group, which stays together.`,
    gone > 0 && `${format.number(gone)} more that you ticked have been redriven or purged since.`,
  ];
  return {
    ids: distinct.map((row) => row.id),
    rows,
    notes: notes.filter((note) => note !== false),
  };
}
