// The small pieces that pages are made of.

import { h } from "../dom.js";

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
  h("button", { type: "button", class: look, onclick }, label);

/** @param {Content[]} content */
export const toolbar = (...content) => h("div", { class: "toolbar" }, content);

/** @param {string} path @param {string} queue @param {Content} content */
export const queueLink = (path, queue, content = queue) =>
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

/** @param {string} label @param {() => unknown} changed */
export function searchBox(label, changed) {
  let timer = 0;
  const oninput = () => {
    clearTimeout(timer);
    timer = setTimeout(changed, TYPING_PAUSE_MS);
  };
  const attributes = { "aria-label": label, "aria-keyshortcuts": "/", oninput };
  return h("input", { type: "search", placeholder: `${label}  ( / )`, ...attributes });
}

/** @param {string} label @param {[string, string][]} options values and their names @param {() => unknown} onchange */
export function choice(label, options, onchange) {
  const items = options.map(([value, name]) => h("option", { value }, name));
  return h("select", { "aria-label": label, onchange }, items);
}
