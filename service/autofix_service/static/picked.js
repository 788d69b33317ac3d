// The files and folders that the user has dropped or chosen.

import { $, el } from "./dom.js";
import { guarded, Refusal } from "./problem.js";
import { recall, remember } from "./storage.js";

const SKIPPED = new Set([".git", ".ipynb_checkpoints", ".mypy_cache", "__pycache__", "node_modules"]);
/** What marks a folder as a virtual or conda environment. */
const ENVIRONMENT_MARKS = ["pyvenv.cfg", "conda-meta"];
const MOST_SUGGESTED = 200;

/**
 * By name: { isFolder, read, chooser, paths }. `read` gives each file as { path, file }. A page
 * loses its files when it is reloaded, so what was picked before that has only its name.
 */
const picked = new Map(JSON.parse(recall("picked") ?? "[]").map((name) => [name, {}]));
/** What to do once the user has chosen a changed file again. */
let afterChoosing = null;

export function hasPicked() {
  return picked.size > 0;
}

export function clearPicked() {
  picked.clear();
  show();
}

/** Whether the picked files hold a script with this path, or may do: an archive or a notebook. */
export function mayHold(path) {
  const isClosed = (name) => /\.(zip|tar|tgz|tbz2|txz|tar\.\w+|ipynb)$/i.test(name);
  const holds = ({ isFolder, paths = [] }) =>
    paths.some((own) => own === path || (isFolder && withoutTop(own) === path));
  return [...picked].some(([name, item]) => isClosed(name) || holds(item));
}

function withoutTop(path) {
  return path.slice(path.indexOf("/") + 1);
}

/** Offer each script as a command. `isBesidePaste`: a pasted script is sent along with them. */
export function suggestScripts(isBesidePaste) {
  const items = [...picked.values()];
  const runsInside = items.length === 1 && items[0].isFolder && !isBesidePaste;
  const paths = items.flatMap(({ paths = [] }) => (runsInside ? paths.map(withoutTop) : paths));
  const scripts = paths.filter((path) => /\.(py|ipynb)$/.test(path)).slice(0, MOST_SUGGESTED);
  const quoted = (path) => (/\s/.test(path) ? `"${path}"` : path);
  $("scripts").replaceChildren(...scripts.map((path) => el("option", { value: quoted(path) })));
}

/**
 * Every picked file as it is on disk now, as { path, file, inFolder }.
 *
 * A browser lets a page read a dropped file again after a change, but not a chosen one. Its
 * chooser is then opened, and `retry` is called when the user has used it.
 */
export async function readPicked(retry) {
  const all = [];
  for (const [name, { isFolder, read, chooser }] of picked) {
    if (!read) throw new Refusal(`The reload lost ${name}. Add it again, or remove it.`);
    try {
      const files = await read();
      await Promise.all(files.map(({ file }) => file.slice(0, 1).arrayBuffer()));
      all.push(files.map((each) => ({ ...each, inFolder: isFolder })));
    } catch {
      if (!chooser) throw new Refusal(`${name} can no longer be read. Drop it again, or remove it.`);
      afterChoosing = retry;
      chooser.click();
      throw new Refusal(`${name} has changed on disk, so the browser needs you to choose it again.`);
    }
  }
  return all.flat();
}

async function add(name, item) {
  picked.set(name, item);
  show();
  item.paths = (await item.read()).map(({ path }) => path);
  show();
}

/** Draw the list, and tell the form that it has changed. */
function show() {
  const row = ([name, { isFolder, paths, read }]) => {
    const remove = el("button", { type: "button", class: "link remove", "aria-label": `Remove ${name}` });
    remove.onclick = () => {
      picked.delete(name);
      show();
    };
    const files = paths && ` (${paths.length} ${paths.length === 1 ? "file" : "files"})`;
    const lost = !read && el("span", { class: "warning" }, " was lost in the reload: add it again");
    return el("li", { class: "row" }, el("span", {}, name, isFolder && ["/", files], lost), remove);
  };
  $("names").replaceChildren(...[...picked].map(row));
  $("chosen").hidden = !hasPicked();
  remember("picked", JSON.stringify([...picked.keys()]));
  $("form").dispatchEvent(new Event("picked"));
}

async function readEntry(entry) {
  if (entry.isFile) {
    const file = await new Promise((resolve, reject) => entry.file(resolve, reject));
    return [{ path: entry.fullPath.slice(1), file }];
  }
  const reader = entry.createReader();
  const children = [];
  // A reader gives at most 100 entries at a time.
  for (;;) {
    const batch = await new Promise((resolve, reject) => reader.readEntries(resolve, reject));
    if (!batch.length) break;
    children.push(...batch);
  }
  const isInner = entry.fullPath.lastIndexOf("/") > 0;
  if (isInner && children.some(({ name }) => ENVIRONMENT_MARKS.includes(name))) return [];
  const wanted = children.filter(({ name }) => !SKIPPED.has(name));
  return (await Promise.all(wanted.map(readEntry))).flat();
}

/** A chosen folder's files, without those that `readEntry` leaves out of a dropped one. */
function withoutSkipped(files) {
  const environments = new Set();
  for (const { path } of files) {
    const parts = path.split("/");
    const mark = parts.findIndex((part) => ENVIRONMENT_MARKS.includes(part));
    if (mark > 1) environments.add(`${parts.slice(0, mark).join("/")}/`);
  }
  const isSkipped = (path) =>
    path.split("/").some((part) => SKIPPED.has(part)) ||
    [...environments].some((folder) => path.startsWith(folder));
  return files.filter(({ path }) => !isSkipped(path));
}

function addFile(file, chooser) {
  return add(file.name, { read: async () => [{ path: file.name, file }], chooser });
}

function addDropped(item) {
  const entry = item.webkitGetAsEntry();
  // A file that is dragged from another program has no place on disk.
  if (!entry) return addFile(item.getAsFile());
  return add(entry.name, { isFolder: entry.isDirectory, read: () => readEntry(entry) });
}

async function takeChosen({ target: chooser }) {
  const [files, retry] = [[...chooser.files], afterChoosing];
  afterChoosing = null;
  chooser.value = "";
  if (!files.length) return;
  if (chooser.webkitdirectory) {
    const kept = withoutSkipped(files.map((file) => ({ path: file.webkitRelativePath, file })));
    const name = files[0].webkitRelativePath.split("/")[0];
    await add(name, { isFolder: true, read: async () => kept, chooser });
  } else {
    await Promise.all(files.map((file) => addFile(file, chooser)));
  }
  retry?.();
}

for (const [button, chooser] of [[$("choose"), $("files")], [$("choose-folder"), $("folder")]]) {
  button.onclick = () => {
    afterChoosing = null;
    chooser.click();
  };
  chooser.onchange = guarded(takeChosen);
}
show();
$("clear").onclick = clearPicked;
document.ondragover = (event) => {
  if (event.dataTransfer.types.includes("Files")) event.preventDefault();
};
document.ondrop = guarded((event) => {
  const items = [...event.dataTransfer.items].filter(({ kind }) => kind === "file");
  if (items.length) event.preventDefault();
  return Promise.all(items.map(addDropped));
});
