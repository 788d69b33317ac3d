// The token's jobs, newest first.

import { isOver, json } from "./api.js";
import { $, el } from "./dom.js";
import { guarded } from "./problem.js";

const FIRST = 10;
const MORE = 50;
const LARGEST_PAGE = 200;
const MILLISECONDS_TO_REFRESH = 2000;
let wanted = FIRST;
let shownJobs = [];
let current;
/** Counts listings, so that a late answer, perhaps to another token, is dropped. */
let latest = 0;

export function outcomeOf({ question, status, state }) {
  return question ? "question" : (status ?? state);
}

/** Draw the list afresh, as long as the user has made it, with the job `shown` marked. */
export async function listJobs(shown) {
  current = shown;
  const listing = ++latest;
  const jobs = [];
  let next;
  do {
    const query = new URLSearchParams({ limit: Math.min(wanted - jobs.length, LARGEST_PAGE) });
    if (next) query.set("before", next);
    const page = await json(`?${query}`);
    if (listing !== latest) return;
    jobs.push(...page.jobs);
    next = page.next;
  } while (next && jobs.length < wanted);
  draw(jobs);
  $("older").hidden = !next;
  $("recent").hidden = !jobs.length;
}

export function clearJobs() {
  latest++;
  wanted = FIRST;
  draw([]);
  $("recent").hidden = true;
}

let drawn = "";

/** Drawing the same list again would take the focus from a link in it. */
function draw(jobs) {
  shownJobs = jobs;
  const wantedNow = JSON.stringify([jobs, current]);
  if (wantedNow !== drawn) $("jobs").replaceChildren(...jobs.map(entry));
  drawn = wantedNow;
}

/** Only the job that is open has a stream of events, so the others are asked for. */
function refresh() {
  const isOpen = ({ state }) => !isOver(state) || state === "unknown";
  if (document.hidden || !shownJobs.some(isOpen)) return;
  listJobs(current).catch(() => draw(shownJobs.map((job) => (isOpen(job) ? { ...job, state: "unknown" } : job))));
}

function entry(job) {
  const when = new Date(job.created).toLocaleString([], { dateStyle: "short", timeStyle: "short" });
  const link = { href: `#${job.id}`, class: "name", "aria-current": job.id === current };
  return el(
    "li",
    { class: "row" },
    el("a", link, job.name || "Unnamed job"),
    el("span", { class: "muted footnote" }, when),
    el("span", { class: `badge ${outcomeOf(job)}` }, outcomeOf(job)),
  );
}

$("older").onclick = guarded(() => {
  wanted += MORE;
  return listJobs(current);
});
setInterval(refresh, MILLISECONDS_TO_REFRESH);
// Another tab may have sent or deleted a job meanwhile.
window.onfocus = () => shownJobs.length && listJobs(current).catch(() => {});
