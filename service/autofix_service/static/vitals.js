// What the run shows of learning: each optimizer's loss, its modules, and the terms of its loss.

import { lossChart } from "./charts.js";
import { card, el } from "./dom.js";

const number = (value) => (value === null ? "none" : String(Number(value.toPrecision(4))));
const fromTo = (first, last) => (first === last ? number(first) : `${number(first)} to ${number(last)}`);

export function showVitals({ trainable = 0, frozen = 0, loops = [], warnings = [] } = {}) {
  if (!loops.length && !warnings.length) return null;
  const weights = `${trainable.toLocaleString("en")} trainable weights, ${frozen.toLocaleString("en")} frozen`;
  const section = card(
    "Vitals",
    warnings.map((warning) => el("p", { class: "warning" }, `Torch warns: ${warning}`)),
    loops.length > 0 && el("p", { class: "muted" }, weights),
    loops.map(showLoop),
  );
  section.id = "vitals";
  return section;
}

function showLoop(loop) {
  const rate = loop.first_rate !== null && `, rate ${fromTo(loop.first_rate, loop.last_rate)}`;
  const steps = `${loop.steps_taken} ${loop.steps_taken === 1 ? "step" : "steps"}`;
  return [
    el("h3", {}, `${loop.optimizer}, ${steps}, loss ${fromTo(loop.first_loss, loop.last_loss)}`, rate),
    loop.losses.length > 1 && lossChart(loop.losses, loop.losses),
    loop.modules.length > 0 &&
      el("details", {}, el("summary", {}, `Norms by module, at step ${loop.measured_at}`), showModules(loop)),
  ];
}

/** A row for each module, with a column for the gradient that each term of the loss gives it. */
function showModules({ modules, terms }) {
  const fromTerm = ({ reaches }, name) => {
    const reach = reaches.find(({ module }) => module === name);
    if (!reach) return "not reached";
    return reach.gradient === null ? "reached" : number(reach.gradient);
  };
  const row = ({ name, gradient, update }) =>
    el(
      "tr",
      {},
      el("th", { class: "mono" }, name),
      [number(gradient), number(update), ...terms.map((term) => fromTerm(term, name))].map((text) => el("td", {}, text)),
    );
  const heads = ["Module", "Gradient", "Update", ...terms.map(({ expression }) => ["From ", el("code", {}, expression)])];
  return el("table", { class: "modules" }, el("tr", {}, heads.map((head) => el("th", {}, head))), modules.map(row));
}
