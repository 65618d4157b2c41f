// Dialogs, and the way in which every change is made and reported.

import { byId, h, update } from "../dom.js";
import * as format from "../format.js";

const TOAST_MS = 10_000;
let toastTimer = 0;
/** Counts the pages that were left, and says on which the user last asked for something. */
let [pagesLeft, askedOn] = [0, 0];

/** A question belongs to its page: one that is open goes, and one that is being prepared never comes. */
export function leavePage() {
  pagesLeft += 1;
  for (const open of document.querySelectorAll("dialog")) open.close("");
}

/**
 * Gives the label of the button that was pressed, or "" for Escape and Cancel.
 * @param {string} title
 * @param {Content} content
 * @param {[string, "primary" | "danger"][]} actions
 * @param {string} dismiss
 * @returns {Promise<string>}
 */
export function dialog(title, content, actions = [], dismiss = "Close") {
  if (askedOn !== pagesLeft) return Promise.resolve("");
  const buttons = actions.map(([label, look]) => h("button", { value: label, class: look }, label));
  const cancel = h("button", { type: "button", onclick: () => element.close() }, dismiss);
  const form = h("form", { method: "dialog", class: "stack" }, h("h2", {}, title), content);
  // Coming first, Cancel gets the focus unless there is a field, so Enter destroys nothing.
  form.append(h("footer", { class: "toolbar" }, cancel, buttons));
  const element = h("dialog", { "aria-label": title }, form);
  document.body.append(element);
  element.showModal();
  return new Promise((resolve) => {
    element.addEventListener("close", () => {
      element.remove();
      resolve(element.returnValue);
    });
  });
}

/** @param {string} verb @param {string} what @param {Content[]} details */
export async function confirmed(verb, what, ...details) {
  const lines = [...details, "This cannot be undone."]
    .filter(Boolean)
    .map((line) => h("p", {}, line));
  return (await dialog(`${verb} ${what}?`, lines, [[verb, "danger"]], "Cancel")) === verb;
}

/**
 * Runs what the user asked for, and shows how it went.
 * @param {() => Promise<string | null>} work Gives what to say, or null if nothing was changed.
 */
export async function act(work) {
  askedOn = pagesLeft;
  try {
    const outcome = await work();
    if (outcome === null) return;
    toast(outcome);
  } catch (error) {
    toast(format.problem(error), "bad");
  }
  dispatchEvent(new Event("changed"));
}

/** @param {string} text @param {"bad" | ""} tone */
export function toast(text, tone = "") {
  clearTimeout(toastTimer);
  byId("toast").className = tone;
  update(byId("toast"), text);
  // A failure stays until the next action, since it may say how far that got.
  if (tone === "") toastTimer = setTimeout(() => update(byId("toast")), TOAST_MS);
}

// The second click of a double click, or a key that is held down, does nothing twice.
for (const kind of ["click", "keydown"]) {
  /** @param {Event} event */
  const once = (event) => {
    const isRepeat =
      event instanceof KeyboardEvent
        ? event.repeat && event.key === "Enter" && !(event.target instanceof HTMLTextAreaElement)
        : event instanceof MouseEvent &&
          event.detail > 1 &&
          event.target instanceof Element &&
          event.target.matches("button:not(.pager *)");
    if (!isRepeat) return;
    event.preventDefault();
    event.stopPropagation();
  };
  addEventListener(kind, once, { capture: true });
}
