// Making stale and partial data look so, on every page.

import { byId, update } from "../dom.js";
import { prose } from "./layout.js";

/** A shard takes two seconds to give up on another. */
const PATIENCE_MS = 3000;

/** @type {Date | null} */
let freshAt = null;

/** Greys the page out, unless there is no problem. @param {string} problem */
export function showProblem(problem, isStale = problem !== "") {
  const since = isStale && freshAt ? ` What is shown is from ${freshAt.toLocaleTimeString()}.` : "";
  update(byId("problem"), problem ? prose(problem + since) : null);
  byId("app").classList.toggle("stale", isStale);
  if (!problem) freshAt = new Date();
}

/**
 * Does not wait for a request to time out before it says so.
 * @template T
 * @param {Promise<T>} loading
 * @param {() => boolean} isWanted
 */
export function watched(loading, isWanted) {
  const timer = setTimeout(
    () => isWanted() && showProblem("The shard does not answer."),
    PATIENCE_MS,
  );
  return loading.finally(() => clearTimeout(timer));
}

/** @param {AddressStatus} status */
export function showGaps({ shards, servedBy }) {
  const gaps = shards.flatMap(({ ordinal, report }) => {
    if (!report)
      return `Shard ${ordinal} does not answer, so its connections and consumers are missing, and its queues' figures may be old.`;
    if (ordinal !== servedBy || report.phase === "serving") return [];
    return `This page comes from shard ${ordinal}, which is ${report.phase}, so it may be out of date.`;
  });
  update(byId("gaps"), gaps.length > 0 && gaps.join(" "));
}
