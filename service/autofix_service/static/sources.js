// The scripts that this tab sent. The service erases a job's files when it ends, so these are what
// shows a cause among its neighbours, and what a whole mended file is made from.

import { forget, recall, remember } from "./storage.js";

const LARGEST = 1 << 20;
const keyOf = (id) => `sources ${id}`;

/** The text of the Python files among `files`, by path, smallest first while there is room. */
export async function readSources(files) {
  const scripts = files.filter(({ path }) => path.endsWith(".py"));
  const decoder = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true });
  const sources = [];
  let room = LARGEST;
  for (const { path, file } of scripts.sort((a, b) => a.file.size - b.file.size)) {
    if ((room -= file.size) < 0) break;
    try {
      sources.push([path, decoder.decode(await file.arrayBuffer())]);
    } catch {
      // It is not UTF-8, so text made from it would not have its bytes. The patch does.
    }
  }
  return sources;
}

export function keepSources(id, sources) {
  remember(keyOf(id), JSON.stringify(sources));
}

export function forgetSources(id) {
  forget(keyOf(id));
}

/** A function from a report's path to the text that was sent, if this tab has it. */
export function sourcesOf(id) {
  const sources = JSON.parse(recall(keyOf(id)) ?? "[]");
  // The job may have run inside the folder that was sent, and its paths then start there.
  const inner = sources.map(([path, text]) => [path.slice(path.indexOf("/") + 1), text]);
  const byPath = new Map([...inner, ...sources]);
  return (path) => byPath.get(path);
}

/** Each file that `diff` edits, as [path, mended text]. Empty unless all of them can be made. */
export function mend(diff, sourceAt) {
  const sections = diff.split(/^--- .*\n\+\+\+ (.*)\n(?=@@ )/m);
  const files = [];
  for (let index = 1; index < sections.length; index += 2) {
    const path = pathIn(sections[index]);
    const text = applyHunks(sourceAt(path), sections[index + 1]);
    if (text === undefined) return [];
    files.push([path, text]);
  }
  return files;
}

function pathIn(header) {
  const name = header.replace(/\t$/, "");
  const quoted = name.match(/^"(.*)"$/)?.[1];
  if (!quoted) return name.replace(/^b\//, "");
  // git writes the bytes of an unusual name in octal.
  const unescape = (match, octal, other) => {
    if (octal) return `%${parseInt(octal, 8).toString(16).padStart(2, "0")}`;
    return encodeURIComponent(other ?? match);
  };
  try {
    return decodeURIComponent(quoted.replace(/\\([0-7]{3})|\\(.)|%/g, unescape)).replace(/^b\//, "");
  } catch {
    return name;
  }
}

/** The text after the hunks, or undefined if any line of theirs differs from `source`. */
function applyHunks(source, hunks) {
  // A masked hunk would put stars where the file has a secret.
  if (source === undefined || /^@@ .* masked @@$/m.test(hunks)) return undefined;
  const linesOf = (text) => text.match(/[^\n]*\n|[^\n]+/g) ?? [];
  const [old, lines, mended] = [linesOf(source), linesOf(hunks), []];
  let done = 0;
  for (const [index, line] of lines.entries()) {
    const header = line.match(/^@@ -(\d+)(,0)?[, ]/);
    // A line that starts with a backslash says that the one above it has no newline.
    const text = lines[index + 1]?.startsWith("\\") ? line.slice(1, -1) : line.slice(1);
    if (header) {
      const start = header[2] ? Number(header[1]) : Number(header[1]) - 1;
      if (start < done) return undefined;
      mended.push(old.slice(done, start).join(""));
      done = start;
    } else if (line[0] === "+") {
      mended.push(text);
    } else if (line[0] === " " || line[0] === "-") {
      if (old[done++] !== text) return undefined;
      if (line[0] === " ") mended.push(text);
    }
  }
  return [...mended, ...old.slice(done)].join("");
}
