// Changing any number of messages, a request's worth at a time.

import { MAX_PAGE, Refused } from "../api.js";
import * as format from "../format.js";
import { toast } from "./dialog.js";

/**
 * Gives how many were changed, with the noun. So does the error, if it stops midway.
 * @param {string[]} ids
 * @param {string} noun
 * @param {(ids: string[]) => Promise<{count: number}>} change
 */
export async function inBatches(ids, noun, change) {
  let done = 0;
  for (let start = 0; start < ids.length; start += MAX_PAGE) {
    toast(`${format.count(done, noun)} done…`);
    try {
      done += (await change(ids.slice(start, start + MAX_PAGE))).count;
    } catch (error) {
      done += error instanceof Refused ? error.count : 0;
      throw new Error(
        `Stopped after ${format.count(done, noun)}, and lost none: ${format.problem(error)}`,
      );
    }
  }
  return format.count(done, noun);
}
