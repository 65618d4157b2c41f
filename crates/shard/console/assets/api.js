// Calls the admin routes. The login is a token that this tab sends in a header, never a cookie,
// so a request from another site carries no login.

const TOKEN = "topicmesh-token";
const READ_TIMEOUT_MS = 20_000;

/** The most items in a page, and the most ids in a request. */
export const MAX_PAGE = 1000;

/** The virtual host that the page's URL names, if it names one. */
export const vhost = new URLSearchParams(location.search).get("vhost");

export class Refused extends Error {
  /** @param {number} status @param {string} text @param {number} count of what was changed before */
  constructor(status, text, count) {
    super(text);
    this.status = status;
    this.count = count;
  }
}

export const isLoggedIn = () => sessionStorage.getItem(TOKEN) !== null;

export const forgetLogin = () => sessionStorage.removeItem(TOKEN);

/** This tab forgets the token at once, whether or not the shards can be told. */
export function logOut() {
  const told = post("/logout", {});
  forgetLogin();
  return told;
}

/** @param {string} user @param {string} password */
export function logInWithPassword(user, password) {
  const bytes = new TextEncoder().encode(`${user}:${password}`);
  return logIn(`Basic ${btoa(String.fromCharCode(...bytes))}`);
}

/** @param {string} ticket from `topicmesh console` */
export const logInWithTicket = (ticket) => logIn(`Bearer ${ticket}`);

/**
 * @template {keyof Reads} P
 * @param {P} path
 * @param {Record<string, string | number | null>} query A null is left out.
 * @returns {Promise<Reads[P]>}
 */
export function get(path, query = {}) {
  const given = Object.entries({ vhost, ...query }).filter(([, value]) => value !== null);
  const search = new URLSearchParams(given.map(([name, value]) => [name, String(value)]));
  return call(`${path}?${search}`, { signal: AbortSignal.timeout(READ_TIMEOUT_MS) }, bearer());
}

/**
 * @template {keyof Changes} P
 * @param {P} path
 * @param {object} body
 * @returns {Promise<Changes[P]>}
 */
export function post(path, body) {
  const search = new URLSearchParams(vhost === null ? {} : { vhost });
  return call(`${path}?${search}`, { method: "POST", body: JSON.stringify(body) }, bearer());
}

/**
 * Follows a list's pages until it has `limit` items, since a filtered page may be short or empty.
 * @template T
 * @param {(cursor: Cursor) => Promise<Page<T>>} load
 * @param {Cursor} cursor
 * @returns {Promise<Page<T>>}
 */
export async function gather(load, { after, limit }) {
  /** @type {T[]} */
  const items = [];
  let next = after;
  do {
    const page = await load({ after: next, limit: Math.min(limit - items.length, MAX_PAGE) });
    items.push(...page.items);
    next = page.next;
  } while (next !== null && items.length < limit);
  return { items, next };
}

/** As JSON.parse, but 9007199254741745 and 7.0 stay what they are. @param {string} text */
export function parse(text) {
  /** @param {string} _ @param {unknown} value @param {{source: string}} [context] */
  const exact = (_, value, context) =>
    typeof value === "number" && context && String(value) !== context.source
      ? JSON.rawJSON(context.source)
      : value;
  return JSON.parse(text, exact);
}

const bearer = () => `Bearer ${sessionStorage.getItem(TOKEN)}`;

/** @param {string} authorization */
async function logIn(authorization) {
  const session = await call("/login", { method: "POST", body: "{}" }, authorization);
  sessionStorage.setItem(TOKEN, session.token);
}

/** @param {string} path @param {RequestInit} options @param {string} authorization */
async function call(path, options, authorization) {
  const headers = { authorization, "content-type": "application/json" };
  const response = await fetch(`api/v1${path}`, { ...options, headers }).catch(() => {
    throw new Error(
      options.method === "POST"
        ? "The shard does not answer, so the last step may or may not have happened."
        : "The shard does not answer.",
    );
  });
  if (response.ok) return parse(await response.text());
  const failure = await response.json().catch(() => ({}));
  throw new Refused(
    response.status,
    failure.error ?? `The shard answered ${response.status}.`,
    failure.count ?? 0,
  );
}
