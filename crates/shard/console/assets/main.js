// Logs in, shows the page that the URL's fragment names, and keeps it fresh.

import * as api from "./api.js";
import { byId, h, update } from "./dom.js";
import * as format from "./format.js";
import { record } from "./history.js";
import { leavePage } from "./parts/dialog.js";
import { showGaps, showProblem, watched } from "./parts/freshness.js";
import { currentVhost, showVhosts } from "./parts/vhosts.js";
import * as place from "./place.js";
import { applyTheme, toggleTheme } from "./theme.js";
import { connections } from "./views/connections.js";
import { deadLetters } from "./views/dead-letters.js";
import { groups } from "./views/groups.js";
import { lastValues } from "./views/last-values.js";
import { overview } from "./views/overview.js";
import { publish } from "./views/publish.js";
import { subscriptions } from "./views/subscriptions.js";

const REFRESH_MS = 2000;

/** @param {keyof VhostRights} right @returns {(status: AddressStatus) => boolean} */
const may = (right) => (status) => currentVhost(status)?.rights[right] ?? false;

/**
 * @typedef {object} Section
 * @property {string} path
 * @property {string} name
 * @property {(queue: string | null) => Pane} open
 * @property {(status: AddressStatus) => boolean} [isOffered]
 * @property {(status: AddressStatus) => number | null} [count]
 */

/** @type {Section[]} */
const PAGES = [
  { path: "", name: "Overview", open: overview },
  {
    path: "subscriptions",
    name: "Subscriptions",
    open: subscriptions,
    isOffered: may("queues"),
    count: (s) => currentVhost(s)?.subscriptions ?? null,
  },
  {
    path: "dead-letters",
    name: "Dead letters",
    open: deadLetters,
    isOffered: may("queues"),
    count: (s) => currentVhost(s)?.deadLetters ?? null,
  },
  { path: "groups", name: "Groups", open: groups, isOffered: may("queues") },
  {
    path: "last-values",
    name: "Last values",
    open: lastValues,
    isOffered: may("lastValues"),
    count: (s) => s.lastValues,
  },
  {
    path: "connections",
    name: "Connections",
    open: connections,
    isOffered: (s) => s.administersAddress,
  },
  { path: "publish", name: "Publish", open: publish, isOffered: may("publish") },
];

const login = /** @type {HTMLFormElement} */ (byId("login"));

/** @type {{page: Section, view: Pane} | null} */
let shown = null;
let timer = 0;
let refreshes = 0;

async function navigate() {
  leavePage();
  const ticket = location.hash.match(/^#ticket=(.*)/)?.[1];
  if (ticket) {
    history.replaceState(null, "", location.pathname + location.search);
    const expired =
      "That link has expired, or has been used. Run topicmesh console again, or log in.";
    await api.logInWithTicket(ticket).catch(() => update(byId("login-problem"), expired));
  }
  login.hidden = api.isLoggedIn();
  byId("app").hidden = !login.hidden;
  if (!login.hidden) {
    shown = null;
    byId("view").replaceChildren();
    login.querySelector("input")?.focus();
    return;
  }
  const page = PAGES.find((page) => page.path === place.path()) ?? PAGES[0];
  const view = page.open(place.params().get("queue"));
  shown = { page, view };
  const heading = h("h1", { tabindex: -1 }, view.title);
  byId("view").hidden = false;
  byId("view").replaceChildren(h("div", { class: "stack" }, heading, view.content));
  // Tab then goes on into the page, and a screen reader says where it is.
  heading.focus();
  await refresh();
}

async function refresh() {
  clearTimeout(timer);
  if (!shown) return;
  const { page, view } = shown;
  const turn = ++refreshes;
  const isLatest = () => turn === refreshes;
  let [problem, isOutOfReach] = ["", false];
  try {
    const status = await watched(api.get("/status", { vhost: null }), isLatest);
    if (!isLatest()) return;
    record(status);
    showGaps(status);
    showFrame(status, page);
    document.title = `${format.visible(view.title)} · ${status.name} · topicmesh`;
    if (page.isOffered?.(status) === false) {
      throw new api.Refused(
        403,
        `The user ${status.user} has no right to this page; spec.users can grant it.`,
        0,
      );
    }
    await watched(Promise.resolve(view.refresh?.(status)), isLatest);
  } catch (error) {
    if (error instanceof api.Refused && error.status === 401) return leave("Please log in again.");
    problem = format.problem(error);
    isOutOfReach = error instanceof api.Refused && [403, 404].includes(error.status);
  }
  if (!isLatest()) return;
  showProblem(problem, problem !== "" && !isOutOfReach);
  // A queue that is gone, or is not this user's, has nothing to show and nothing to press.
  byId("view").hidden = isOutOfReach;
  timer = setTimeout(refresh, REFRESH_MS);
}

/** @param {AddressStatus} status @param {Section} current */
function showFrame(status, current) {
  const about = `${status.namespace} · ${status.user} · via shard ${status.servedBy}`;
  update(byId("address"), h("strong", {}, status.name), h("span", { class: "muted" }, about));
  showVhosts(status);
  const links = PAGES.filter((page) => page.isOffered?.(status) ?? true).map((page) => {
    const count = page.count?.(status);
    const link = { href: `#/${page.path}`, "aria-current": page === current && "page" };
    return h("a", link, page.name, !!count && h("span", { class: "count" }, format.short(count)));
  });
  update(byId("nav"), links);
}

/** @param {string | null} reason */
function leave(reason) {
  api.forgetLogin();
  update(byId("login-problem"), reason);
  return navigate();
}

login.addEventListener("submit", async (event) => {
  event.preventDefault();
  const fields = new FormData(login);
  try {
    await api.logInWithPassword(String(fields.get("user")), String(fields.get("password")));
    login.reset();
    await navigate();
  } catch (error) {
    update(byId("login-problem"), format.problem(error));
  }
});

addEventListener("keydown", (event) => {
  const search = document.querySelector("input[type=search]");
  const typing = document.activeElement?.matches("input:not([type=checkbox]), textarea, select");
  if (event.key === "/" && !typing && search instanceof HTMLElement) {
    event.preventDefault();
    search.focus();
  }
});
addEventListener("hashchange", navigate);
// Sent by parts/dialog.js when the user has changed something.
addEventListener("changed", refresh);
byId("logout").addEventListener("click", async () => {
  const told = api.logOut();
  await leave(null);
  try {
    await told;
    // Nothing that this user was shown stays in the tab for the next.
    location.reload();
  } catch (error) {
    update(
      byId("login-problem"),
      `This tab has logged out, but its token may still be valid: ${format.problem(error)}`,
    );
  }
});
byId("theme").addEventListener("click", toggleTheme);

applyTheme();
await navigate();
