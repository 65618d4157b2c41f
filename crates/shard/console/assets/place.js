// Where the user is: the page, and its search, order and page of rows. All of it is in the URL's
// fragment, so that Back, a reload and a pasted link give the same view.

const parts = () => location.hash.replace(/^#\/?/, "").split("?");

export const path = () => parts()[0];

export const params = () => new URLSearchParams(parts()[1]);

/**
 * Stays on the page. An empty value takes the parameter away.
 * @param {Record<string, string[]>} changes
 * @param {boolean} isNewStep Whether Back is to undo this change by itself.
 */
export function change(changes, isNewStep = true) {
  const query = params();
  for (const [name, values] of Object.entries(changes)) {
    query.delete(name);
    for (const value of values.filter(Boolean)) query.append(name, value);
  }
  const url = `#/${path()}${query.size ? `?${query}` : ""}`;
  history[isNewStep ? "pushState" : "replaceState"](null, "", url);
}
