// The form: its two modes, its draft, and sending it as a job.

import { json } from "./api.js";
import { $, labelOf, reveal } from "./dom.js";
import { clearPicked, hasPicked, mayHold, readPicked, suggestScripts } from "./picked.js";
import { guarded, Refusal } from "./problem.js";
import { keepSources, readSources } from "./sources.js";
import { recall, remember } from "./storage.js";

const DRAFTED = ["source", "run", "patch"];
const FILE_HEADER = /^(?:diff --git .*\n(?:index .*\n)?)?--- .*\n\+\+\+ "?([^\t"\n]*).*\n(?=@@)/gm;

/** A text area turns CRLF into LF, and a patch applies only to a file with its own line endings. */
let pastedWithCrlf = false;

/** Split a command into what follows `python`, with quotes as in a shell. */
function words(command) {
  const found = command.match(/(?:[^\s"']|"[^"]*"|'[^']*'|["'])+/g) ?? [];
  const run = found.map((word) => word.replace(/"([^"]*)"|'([^']*)'/g, "$1$2"));
  if (/^(python[\d.]*|autofix)$/.test(run[0])) run.shift();
  // The command line puts `--` between a script and its arguments. Here they just follow it.
  const dashes = run.indexOf("--");
  if (dashes >= 0 && dashes <= (run[0] === "-m" ? 2 : 1)) run.splice(dashes, 1);
  return run;
}

/** Selecting a script to copy it often leaves out its last newline. */
function withNewline(text) {
  return text.replace(/\n?$/, "\n");
}

/** A pasted script has no name, so it takes the command's or the diff's, and the diff follows it. */
function namePasted(run, fix) {
  const headers = [...fix.matchAll(FILE_HEADER)];
  const inDiff = headers.length === 1 && !hasPicked() && headers[0][1].match(/[^/\\]+\.py(?=\s|$)/)?.[0];
  const name = run.find((word) => /^[^-].*\.py$/.test(word)) || inDiff || "train.py";
  if (headers.length !== 1) return [name, fix];
  return [name, fix.replace(FILE_HEADER, () => `--- a/${name}\t\n+++ b/${name}\t\n`)];
}

/** A browser says nothing of an invalid field that is folded away, so the page says it. */
function requireValid() {
  const field = $("form").querySelector("input:invalid, textarea:invalid");
  if (!field) return;
  reveal(field);
  throw new Refusal(`${labelOf(field)}: ${field.validationMessage}`);
}

function pastedName() {
  return namePasted(words($("run").value), $("judge").checked ? $("patch").value : "")[0];
}

function sendsPaste() {
  return !hasPicked() || (!$("with-paste").hidden && $("send-paste").checked);
}

async function compose() {
  const run = words($("run").value);
  let fix = $("judge").checked ? withNewline($("patch").value) : "";
  let files = await readPicked(() => $("form").requestSubmit());
  if (sendsPaste()) {
    const [path, renamedFix] = namePasted(run, fix);
    // A diff of one of the other files keeps its name.
    if (!files.some((other) => fix.includes(other.path))) fix = renamedFix;
    const source = withNewline($("source").value).replaceAll("\n", pastedWithCrlf ? "\r\n" : "\n");
    files = [...files.filter((other) => other.path !== path), { path, file: new Blob([source]) }];
    if (!run.length || run[0].startsWith("--")) run.unshift(path);
  }
  if (!files.length) throw new Refusal("The folder holds no file to send.");
  const options = {
    steps: $("steps").valueAsNumber || undefined,
    timeout: $("timeout").valueAsNumber || undefined,
    until_error: $("until-error").checked,
    unsafe_fixes: $("unsafe").checked,
    unchanged: Boolean(fix) && $("unchanged").checked,
  };
  const body = new FormData();
  for (const { path, file, inFolder } of files) body.append(inFolder ? "folder" : "file", file, path);
  for (const word of run) body.append("run", word);
  body.append("name", $("name").value);
  body.append("options", JSON.stringify(options));
  body.append("queue", $("queue").value);
  // As a file, because a form would turn the line endings of a text field into CRLF.
  if (fix) body.append("patch", new Blob([fix]), "fix.patch");
  return { body, files };
}

async function submit(event) {
  event.preventDefault();
  requireValid();
  $("submit").disabled = true;
  try {
    const { body, files } = await compose();
    const sources = await readSources(files);
    const { id } = await json("", { method: "POST", body }).catch((error) => {
      if (error.status === 422 && error.message.startsWith("run: ")) {
        reveal($("run"));
        throw new Refusal(error.message.replace("run", labelOf($("run"))));
      }
      throw error;
    });
    keepSources(id, sources);
    location.hash = id;
  } finally {
    $("submit").disabled = false;
  }
}

async function useExample() {
  const example = await (await fetch("static/example.py.txt")).text();
  const own = { source: $("source").value, run: $("run").value, crlf: pastedWithCrlf };
  const isOwn = own.source.trim() && own.source !== example;
  load({ source: example, run: "" }, isOwn ? [...setAside(), own] : setAside());
}

function restore() {
  load(setAside().at(-1), setAside().slice(0, -1));
}

/** The user's scripts that the example has taken the place of. */
function setAside() {
  return JSON.parse(recall("set aside") ?? "[]");
}

function load({ source, run, crlf = false }, others) {
  pastedWithCrlf = crlf;
  remember("set aside", JSON.stringify(others));
  clearPicked();
  $("source").value = source;
  $("run").value = run;
  changed();
}

/** Keep the draft, and show what the form is set to do. */
function changed() {
  const judging = $("judge").checked;
  const draft = Object.fromEntries(DRAFTED.map((id) => [id, $(id).value]));
  remember("draft", JSON.stringify({ ...draft, judging, crlf: pastedWithCrlf }));
  $("with-paste").hidden = !$("source").value.trim();
  $("paste-name").textContent = pastedName();
  $("source").hidden = $("source").disabled = !sendsPaste();
  suggestScripts(sendsPaste());
  $("own-fix").hidden = $("patch").disabled = !judging;
  $("submit").textContent = judging ? "Give the verdict" : "Find the fault";
  $("restore").hidden = !setAside().length;
  const set = [...$("options").querySelectorAll("input, select")].filter(isSet);
  $("changed").textContent = set.length ? `(${set.length} set)` : "";
}

/** The pasted script stays, unless the files bring the script to run themselves. */
function pickedChanged() {
  $("send-paste").checked = !mayHold(pastedName());
  changed();
}

function notePaste({ clipboardData }) {
  const text = clipboardData.getData("text/plain");
  const { selectionStart, selectionEnd, value } = $("source");
  const replacesAll = selectionEnd - selectionStart >= value.trim().length;
  if (replacesAll) pastedWithCrlf = text.includes("\r\n");
}

function isSet(field) {
  if (field.type === "checkbox") return field.checked;
  return field.options ? field.selectedIndex > 0 : field.value !== "";
}

const draft = JSON.parse(recall("draft") ?? "{}");
for (const id of DRAFTED) $(id).value = draft[id] ?? "";
$(draft.judging ? "judge" : "fix").checked = true;
pastedWithCrlf = draft.crlf ?? false;
pickedChanged();

$("form").oninput = changed;
$("form").addEventListener("picked", pickedChanged);
$("run").onchange = () => mayHold(pastedName()) && pickedChanged();
$("source").onpaste = notePaste;
$("form").onsubmit = guarded(submit);
$("example").onclick = guarded(useExample);
$("restore").onclick = restore;
