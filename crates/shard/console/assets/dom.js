// Builds and updates the page. Strings only ever become text nodes.

import { visible } from "./format.js";

/** @typedef {Record<string, string | number | boolean | null | ((event: Event) => unknown)>} Attributes */

/**
 * An attribute named `on...` is a listener.
 * @template {keyof HTMLElementTagNameMap} T
 * @param {T} tag
 * @param {Attributes} attributes
 * @param {Content[]} content
 */
export function h(tag, attributes = {}, ...content) {
  return fill(document.createElement(tag), attributes, content);
}

/** @param {string} tag @param {Attributes} attributes @param {Content[]} content */
export function svg(tag, attributes = {}, ...content) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, content);
}

/** @param {string} id of an element in index.html */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/**
 * Makes `parent` hold `content`, keeping the nodes that are there, and with them the focus, ticked
 * boxes and animations. A kept node keeps its listeners, so whatever a listener depends on must be
 * in the `data-key` of its element or of an ancestor.
 * @param {Element} parent
 * @param {Content[]} content
 */
export function update(parent, ...content) {
  const focused = document.activeElement;
  reconcile(parent, nodes(content));
  if (focused instanceof HTMLElement && focused !== document.activeElement) focused.focus();
}

/** @param {Element} parent @param {Node[]} wanted */
function reconcile(parent, wanted) {
  const spare = Map.groupBy([...parent.childNodes], identity);
  const children = wanted.map((node) => {
    const old = spare.get(identity(node))?.shift();
    return old ? morph(old, node) : node;
  });
  for (const unused of [...spare.values()].flat()) unused.remove();
  children.forEach((node, index) => {
    const occupant = parent.childNodes[index] ?? null;
    if (occupant !== node) parent.insertBefore(node, occupant);
  });
}

/** @param {Node} old @param {Node} wanted */
function morph(old, wanted) {
  if (old.isEqualNode(wanted)) return old;
  if (old instanceof Element && wanted instanceof Element) {
    for (const name of old.getAttributeNames()) {
      if (!wanted.hasAttribute(name)) old.removeAttribute(name);
    }
    for (const { name, value } of wanted.attributes) {
      if (old.getAttribute(name) !== value) old.setAttribute(name, value);
    }
    reconcile(old, [...wanted.childNodes]);
  } else {
    old.nodeValue = wanted.nodeValue;
  }
  return old;
}

/** @param {Node} node */
function identity(node) {
  return `${node.nodeName} ${node instanceof Element ? node.getAttribute("data-key") : ""}`;
}

/**
 * @template {Element} E
 * @param {E} element
 * @param {Attributes} attributes
 * @param {Content[]} content
 */
function fill(element, attributes, content) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice(2), value);
    else if (value === true) element.setAttribute(name, "");
    else if (value !== null && value !== false) element.setAttribute(name, String(value));
  }
  element.append(...nodes(content));
  return element;
}

/** @param {Content} content @returns {Node[]} */
function nodes(content) {
  if (Array.isArray(content)) return content.flatMap(nodes);
  if (typeof content === "string") return [document.createTextNode(visible(content))];
  return content ? [content] : [];
}
