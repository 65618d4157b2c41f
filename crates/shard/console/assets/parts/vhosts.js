// Choosing the virtual host. It is in the URL's query, so a link or a reload keeps it.

import { vhost } from "../api.js";
import { byId, h } from "../dom.js";
import * as format from "../format.js";

const chosen = vhost ?? "/";
let shown = "";

/** @param {AddressStatus} status */
export const currentVhost = (status) => status.virtualHosts.find(({ name }) => name === chosen);

/** @param {string} name @param {string} page */
export const vhostUrl = (name, page) => `?${new URLSearchParams({ vhost: name })}#/${page}`;

/** @param {AddressStatus} status */
export function showVhosts(status) {
  const names = status.virtualHosts.map(({ name }) => name);
  if (vhost === null && names.length > 0 && !names.includes(chosen)) {
    return location.replace(vhostUrl(names[0], location.hash.replace(/^#\/?/, "")));
  }
  const all = [...new Set([...names, chosen])];
  // Building it again would close the list under the user's hand.
  if (shown === JSON.stringify(all)) return;
  shown = JSON.stringify(all);
  const options = all.map((name) =>
    h("option", { value: name, selected: name === chosen }, format.name(name)),
  );
  const select = h("select", {}, options);
  select.addEventListener("change", () => location.assign(vhostUrl(select.value, "subscriptions")));
  const isPlain = all.length === 1 && chosen === "/";
  byId("vhosts").hidden = isPlain;
  byId("vhosts").replaceChildren(h("label", {}, "Virtual host", select));
}
