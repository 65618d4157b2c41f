// Dialogs, and the way in which every change is made and reported.

import { byId, h, update } from "../dom.js";
import * as format from "../format.js";

const TOAST_MS = 10_000;
let toastTimer = 0;

/**
 * Gives the label of the button that was pressed, or "" for Escape and Cancel.
 * @param {string} title
 * @param {Content} content
 * @param {[string, "primary" | "danger"][]} actions
 * @param {string} dismiss
 * @returns {Promise<string>}
 */
export function dialog(title, content, actions = [], dismiss = "Close") {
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

/** @param {string} verb @param {string} what */
export async function confirmed(verb, what) {
  const warning = h("p", {}, "This cannot be undone.");
  return (await dialog(`${verb} ${what}?`, warning, [[verb, "danger"]], "Cancel")) === verb;
}

/**
 * Runs what the user asked for, and shows how it went.
 * @param {() => Promise<string | null>} work Gives what to say, or null if nothing was changed.
 */
export async function act(work) {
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
  toastTimer = setTimeout(() => update(byId("toast")), TOAST_MS);
}
