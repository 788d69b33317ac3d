// Source with its spans marked, and diffs.

import { el, prose } from "./dom.js";

const CONTEXT = 2;

export function showSource(place, spans, cause, sourceAt) {
  const file = sourceAt(spans[0].path)?.trimEnd().split(/\r\n|\r|\n/) ?? [];
  const lines = new Map();
  for (const { line } of spans) {
    for (let near = line - CONTEXT; near <= line + CONTEXT; near++) {
      if (file[near - 1] !== undefined) lines.set(near, file[near - 1]);
    }
  }
  for (const { line, source } of spans) lines.set(line, source);

  const numbers = [...lines.keys()].sort((a, b) => a - b);
  const rows = numbers.map((number, index) => {
    const here = spans.filter((span) => span.line === number);
    const kind = (span) => (span === cause ? "cause" : "related");
    const text = here.length ? marked(here[0], kind(here[0])) : lines.get(number);
    return [
      index > 0 && number > numbers[index - 1] + 1 && codeRow("⋮", ""),
      codeRow(number, text),
      here.map((span) => span.label && labelRow(span.label, kind(span))),
    ];
  });
  const at = cause.cell ? `, line ${cause.line}` : `:${cause.line}:${cause.column}`;
  const heading = spans.includes(cause) ? place + at : place;
  return el("figure", { class: "code" }, el("figcaption", {}, heading), scroller(rows));
}

function marked({ source, line, column, end_line, end_column }, kind) {
  // Columns count characters, and JavaScript strings count UTF-16 units.
  const letters = [...source];
  const end = end_column && (end_line ?? line) === line ? end_column - 1 : letters.length;
  const part = (from, to) => letters.slice(from, to).join("");
  return [part(0, column - 1), el("mark", { class: kind }, part(column - 1, end)), part(end)];
}

function codeRow(number, text) {
  return el("div", { class: "line" }, el("span", { class: "number" }, number), el("span", {}, text));
}

function labelRow(label, kind) {
  return el("div", { class: `label ${kind}` }, "↳ ", prose(label));
}

function scroller(rows) {
  return el("div", { class: "scroll", tabindex: 0 }, el("div", {}, rows));
}

export function showDiff(diff) {
  const kind = (line) => {
    if (/^(--- |\+\+\+ |@@|diff |\\)/.test(line)) return "muted";
    return { "+": "added", "-": "removed" }[line[0]] ?? "";
  };
  const lines = diff.replace(/\r?\n$/, "").split(/\r?\n/);
  const rows = lines.map((line) => el("div", { class: `line ${kind(line)}` }, el("span", {}, line || " ")));
  return el("figure", { class: "code diff" }, scroller(rows));
}
