// Calls to the service. EventSource cannot send a token, so events are read with fetch.

import { $ } from "./dom.js";
import { Refusal } from "./problem.js";

export async function call(path, { headers, ...options } = {}) {
  const token = $("token").value.trim();
  if (!/^[ -~]+$/.test(token)) throw new Refusal("Enter your API token.", 401);
  const response = await fetch(`v1/jobs${path}`, {
    ...options,
    headers: { ...headers, Authorization: `Bearer ${token}` },
  }).catch((error) => {
    if (error.name === "AbortError") throw error;
    const cut = options.body ? ", or it broke off an upload that was too large" : "";
    throw new Refusal(`The service cannot be reached${cut}.`);
  });
  if (response.ok) return response;
  if (response.status === 401) throw new Refusal("The service does not know this token.", 401);
  const problem = await response.json().catch(() => ({}));
  throw new Refusal(problem.detail ?? `The service answered ${response.status}.`, response.status);
}

export function pause(milliseconds) {
  return new Promise((resolve) => setTimeout(resolve, milliseconds));
}

export async function json(path, options) {
  return (await call(path, options)).json();
}

export function isOver(state) {
  return state !== "queued" && state !== "running";
}

/** Failures in a row, a second apart, after which the service is not just restarting. */
const PATIENCE = 5;

/** Yield a job's events until it ends or is deleted, and wait for a service that is away. */
export async function* events(id, signal) {
  let last = "0";
  let failures = 0;
  for (;;) {
    try {
      const response = await call(`/${id}/events`, { signal, headers: { "Last-Event-ID": last } });
      for await (const event of parse(response)) {
        failures = 0;
        last = event.id ?? last;
        const data = JSON.parse(event.data);
        yield data;
        if (data.state && isOver(data.state)) return;
      }
    } catch (error) {
      if (error.status === 404) return yield { state: "deleted" };
      if (signal.aborted || error.status < 500) throw error;
      yield { state: ++failures < PATIENCE ? "reconnecting" : "unknown" };
    }
    await pause(1000);
  }
}

async function* parse(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let pending = "";
  for (let chunk; !(chunk = await reader.read()).done; ) {
    const blocks = (pending + chunk.value).split("\n\n");
    pending = blocks.pop();
    for (const block of blocks) {
      const event = Object.fromEntries(block.split("\n").map((line) => line.split(/: (.*)/)));
      if (event.data) yield event;
    }
  }
}
