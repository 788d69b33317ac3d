// A report as cards: what broke and where, what changes, and why the change can be trusted.

import { agreementChart, graphChart } from "./charts.js";
import { showDiff, showSource } from "./code.js";
import { card, el, prose } from "./dom.js";
import { showChoices, showPatch } from "./offers.js";
import { showVitals } from "./vitals.js";

export function showReport(job, sourceAt) {
  const { findings, diff, verification, run, question } = job.report;
  const bySeverity = (severity) =>
    findings.filter((f) => f.severity === severity).map((f) => showFinding(f, sourceAt));
  const patch = diff && showPatch(job, sourceAt);
  const evidence = verification.evidence !== "none" && card("Evidence", showProof(verification));
  // The fault that someone's own fix is about comes after the verdict on it.
  const judged = job.mode === "judge";
  const main = judged ? [patch, evidence, bySeverity("error")] : [bySeverity("error"), patch, evidence];
  const unexplained = judged ? job.status !== "accepted" : !diff && !question;
  return [
    ...main.flat(),
    showChoices(job, sourceAt, showProof),
    ...bySeverity("warning"),
    run.traceback && unexplained && card("The script's own error", el("pre", {}, run.traceback)),
    showVitals(run.vitals),
    showRun(run, judged),
  ].filter(Boolean);
}

function showFinding(finding, sourceAt) {
  const places = new Map();
  for (const span of [finding.cause, ...finding.related]) {
    const place = span.cell ? `${span.path}, cell ${span.cell}` : span.path;
    places.set(place, [...(places.get(place) ?? []), span]);
  }
  const attempts = (label, list) =>
    list.map(({ title, reason, diff }) =>
      el(
        "details",
        {},
        el("summary", {}, el("b", {}, `${label}: `), prose(title)),
        el("p", {}, prose(reason)),
        diff && showDiff(diff),
      ),
    );
  return card(
    [el("span", { class: `badge ${finding.severity}` }, finding.rule), " ", prose(finding.message)],
    [...places].map(([place, spans]) => showSource(place, spans, finding.cause, sourceAt)),
    finding.fix && el("p", {}, el("b", {}, "Fix: "), prose(finding.fix)),
    finding.notes.map((note) => el("p", { class: "muted" }, prose(note))),
    attempts("Rejected", finding.rejected),
    attempts("Also possible", finding.alternatives),
  );
}

const VERDICTS = { fix: "is the fix", same: "changed nothing", changes: "", unproven: "cannot be vouched for: it " };

function showProof({ summary, reference, checks, parameters, graph_sizes, changes = [] }) {
  const change = ({ path, cell, line, verdict, detail }) =>
    el("li", {}, el("code", {}, `${path}${cell ? ` cell ${cell}` : ""}:${line}`), " ", VERDICTS[verdict], prose(detail));
  const check = ({ name, passed, detail, ran = true }) =>
    el(
      "li",
      {},
      ran && el("b", { class: passed ? "good" : "bad" }, passed ? "✓ " : "✗ "),
      ran ? name : el("span", { class: "muted" }, `– ${name}: not run`),
      detail && el("span", { class: "muted" }, ": ", prose(detail)),
    );
  return [
    el("p", {}, prose(summary)),
    reference && el("p", { class: "muted" }, "Reference: ", prose(reference)),
    changes.length > 1 && el("ul", {}, changes.map(change)),
    el("ul", { class: "checks" }, checks.map(check)),
    el(
      "div",
      { class: "charts" },
      parameters.length > 0 && agreementChart(parameters),
      graph_sizes.length > 0 && graphChart(graph_sizes),
    ),
  ];
}

function showRun({ python, torch, device, passes, notes, held_back = [] }, judged) {
  // A judged job runs the script both with and without the fix, and the evidence has its count.
  const count = !judged && `backward passes completed before any edit: ${passes}`;
  const heldBack = held_back.length > 0 && `held back: ${held_back.join("; ")}`;
  const facts = [torch && `torch ${torch}`, device, count, heldBack, ...notes].filter(Boolean);
  const parts = facts.map((fact, index) => [index > 0 && " · ", prose(fact)]);
  return python && el("p", { class: "muted footnote" }, parts);
}
