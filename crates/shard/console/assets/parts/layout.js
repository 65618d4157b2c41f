// The small pieces that pages are made of.

import { h } from "../dom.js";
import * as format from "../format.js";
import * as place from "../place.js";

const TYPING_PAUSE_MS = 200;

/** @param {string | null} title @param {Content[]} content */
export const card = (title, ...content) =>
  h(
    "section",
    { class: "card", "aria-label": title },
    title !== null && h("h2", {}, title),
    content,
  );

/** Says that there is nothing to show, and how that comes to change. @param {string} title @param {Content[]} help */
export const empty = (title, ...help) =>
  h("div", { class: "empty" }, h("strong", {}, title), h("p", {}, help));

/** @param {string} text */
export const code = (text) => h("code", {}, text);

/** A sentence from a shard, which puts commands in backticks. @param {string} text */
export const prose = (text) =>
  text.split("`").map((part, index) => (index % 2 ? code(part) : part));

/** @param {string[]} texts */
export const warnings = (texts) =>
  h(
    "ul",
    { class: "notice warn" },
    texts.map((text) => h("li", {}, prose(text))),
  );

/** @param {string} text @param {"good" | "warn" | "bad" | "plain"} tone */
export const badge = (text, tone = "plain") => h("span", { class: `badge ${tone}` }, text);

/** @param {string} label @param {() => unknown} onclick @param {"primary" | "danger" | "link" | null} look */
export const button = (label, onclick, look = null) =>
  h("button", { type: "button", class: look, onclick }, format.name(label));

/** @param {Content[]} content */
export const toolbar = (...content) => h("div", { class: "toolbar" }, content);

/** @param {string} path @param {string} queue @param {Content} content */
export const queueLink = (path, queue, content = format.name(queue)) =>
  h("a", { href: `#/${path}?${new URLSearchParams({ queue })}` }, content);

/** @param {[string, string][]} figures */
export function tiles(figures) {
  const tile = (/** @type {string[]} */ [name, value]) =>
    h("div", { class: "card" }, h("dt", {}, name), h("dd", {}, value));
  return h("dl", { class: "tiles" }, figures.map(tile));
}

/** @param {[string, Content][]} entries */
export const facts = (entries) =>
  h(
    "dl",
    { class: "facts" },
    entries.map(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]),
  );

/** Its text is the URL's `search`. @param {string} label @param {() => unknown} changed */
export function searchBox(label, changed) {
  let timer = 0;
  const search = () => {
    if (!box.isConnected) return;
    place.change({ search: [box.value], after: [] }, !place.params().has("search"));
    changed();
  };
  const oninput = () => {
    clearTimeout(timer);
    timer = setTimeout(search, TYPING_PAUSE_MS);
  };
  const attributes = {
    "aria-label": label,
    "aria-keyshortcuts": "/",
    value: place.params().get("search"),
    oninput,
  };
  const box = h("input", { type: "search", placeholder: `${label}  ( / )`, ...attributes });
  return box;
}

/** @param {string} label @param {[string, string][]} options values and their names */
export function choice(label, options) {
  return h(
    "select",
    { "aria-label": label },
    options.map(([value, name]) => h("option", { value }, name)),
  );
}

/** Makes a choice the URL's parameter of this name. @param {string} name @param {HTMLSelectElement} select @param {() => unknown} changed */
export function inUrl(name, select, changed) {
  select.value = place.params().get(name) ?? select.value;
  select.addEventListener("change", () => {
    place.change({ [name]: [select.value], after: [] });
    changed();
  });
  return select;
}
