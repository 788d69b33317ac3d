// One job, followed from the queue to its report.

import { showAdvice } from "./advice.js";
import { call, events, isOver, json, pause } from "./api.js";
import { $, card, el, prose } from "./dom.js";
import { listJobs, outcomeOf } from "./list.js";
import { guarded } from "./problem.js";
import { showReport } from "./report.js";
import { forgetSources, sourcesOf } from "./sources.js";

const VERDICTS = {
  accepted: "Your fix passed verification",
  rejected: "Your fix failed verification",
};
/** States that the page concludes for itself, as the service cannot tell of them. */
const CONCLUDED = {
  reconnecting: "",
  unknown: "The service cannot be reached. This page shows the job again once it is back.",
  deleted: "This job was deleted, or has expired.",
};
let watching = new AbortController();

function currentJob() {
  return location.hash.match(/^#([0-9a-f]+)$/)?.[1];
}

export function clearJob() {
  watching.abort();
  watching = new AbortController();
  $("report").replaceChildren();
  $("progress").replaceChildren();
  $("job").hidden = $("verdict").hidden = $("unserved").hidden = true;
  $("empty").hidden = false;
  $("steps-taken").open = true;
  askToErase(false);
}

export function leaveJob() {
  history.replaceState(null, "", location.pathname);
  clearJob();
}

/** Show the job that the address names, if any, and the list. */
export async function follow() {
  clearJob();
  const { signal } = watching;
  const id = currentJob();
  await listJobs(id);
  if (!id) return;
  const { name, mode, state: first, queue } = await json(`/${id}`, { signal });
  $("title").textContent = name;
  if (!isOver(first)) {
    showVerdict(mode, "Judging your fix");
    showState(first);
    bringIntoView();
    watchQueue(queue, signal);
  }
  for await (const { state, message } of events(id, signal)) {
    if (!state) $("progress").append(el("li", {}, prose(message)));
    else if (!isOver(state) || state in CONCLUDED) showState(state, CONCLUDED[state]);
    if (state === "deleted") return listJobs();
    if (state === "running") listJobs(id).catch(() => {});
    $("progress").scrollTop = $("progress").scrollHeight;
  }
  showEnding(await json(`/${id}`, { signal }));
  await listJobs(id);
}

function showEnding(job) {
  const { id, mode, report, error } = job;
  showVerdict(mode, VERDICTS[job.status] ?? "There is no verdict on your fix");
  showState(outcomeOf(job), report?.question || report?.summary, report?.next);
  $("steps-taken").open = false;
  if (error) $("report").append(card("Why it failed", el("pre", {}, error)));
  if (report) $("report").append(...showReport(job, sourcesOf(id)));
  bringIntoView();
}

function showVerdict(mode, text) {
  $("verdict").textContent = text;
  $("verdict").hidden = mode !== "judge";
}

function showState(state, summary = "", next = []) {
  $("state").textContent = state;
  $("state").className = `badge ${state}`;
  $("summary").replaceChildren(...prose(summary), ...showAdvice(next));
  $("cancel").hidden = isOver(state) && state !== "reconnecting";
  $("actions").hidden = state === "deleted" || state === "unknown";
  if (state !== "queued") $("unserved").hidden = true;
  $("empty").hidden = true;
  $("job").hidden = false;
}

/** Where the job is below the form, its top goes to the top, so that the cause has room too. */
function bringIntoView() {
  const below = $("output").offsetTop > $("form").offsetTop;
  $("job").scrollIntoView({ block: below ? "start" : "nearest" });
}

/** Say so for as long as the job waits in a queue that no worker serves. */
async function watchQueue(queue, signal) {
  const waiting = () => !signal.aborted && $("state").textContent === "queued";
  while (!signal.aborted && !$("cancel").hidden) {
    if (waiting()) {
      const health = await fetch("healthz").then((answer) => answer.json()).catch(() => ({}));
      const unserved = `No worker serves the \`${queue}\` queue, so this job waits until the operator starts one.`;
      const text = health.workers?.[queue] === 0 ? unserved : (health.detail ?? "");
      if (waiting()) {
        $("unserved").replaceChildren(...prose(text));
        $("unserved").hidden = !text;
      }
    }
    await pause(3000);
  }
}

function askToErase(asking) {
  $("delete").hidden = asking;
  $("erase").hidden = $("keep").hidden = !asking;
}

async function erase() {
  const id = currentJob();
  // Otherwise the job's own stream would report it as missing.
  watching.abort();
  await call(`/${id}`, { method: "DELETE" }).catch((error) => {
    if (error.status !== 404) throw error; // another tab was quicker
  });
  forgetSources(id);
  leaveJob();
  await listJobs();
}

$("cancel").onclick = guarded(() => call(`/${currentJob()}/cancel`, { method: "POST" }));
$("delete").onclick = () => askToErase(true);
$("keep").onclick = () => askToErase(false);
$("erase").onclick = guarded(erase);
