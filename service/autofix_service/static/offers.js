// What the user can take away: the patch, each choice's patch, and whole mended files.

import { call } from "./api.js";
import { lossChart } from "./charts.js";
import { showDiff } from "./code.js";
import { card, el, prose } from "./dom.js";
import { guarded } from "./problem.js";
import { mend } from "./sources.js";

export function showPatch({ id, mode, report: { status, diff } }, sourceAt) {
  if (mode === "judge") return card("Your fix", showDiff(diff));
  // A patch that was found wanting is shown, but not offered.
  if (!["fixable", "fixed"].includes(status)) {
    return card("Patch (not verified as a whole)", showDiff(diff));
  }
  return card("Patch", showDiff(diff), ways(id, diff, sourceAt));
}

/** The question with all its choices, or else the choices other than the report's own patch. */
export function showChoices({ id, report: { question, choices = [], diff } }, sourceAt, showProof) {
  const shown = choices.filter((choice) => choice.diff !== diff);
  if (!question && !shown.length) return null;
  const allLosses = shown.flatMap(({ verification }) => verification.losses);
  const one = ({ number, title, when, evidence, differences = [], diff, verification }) =>
    el(
      "section",
      { class: "choice" },
      el("h3", {}, `${number}. `, prose(title)),
      when && el("p", {}, prose(when)),
      evidence.map((fact) => el("p", { class: "muted" }, "In its favour: ", prose(fact))),
      differences.map((fact) => el("p", { class: "muted" }, "Measured: ", prose(fact))),
      showDiff(diff),
      verification.losses.length > 0 && lossChart(verification.losses, allLosses),
      el("details", {}, el("summary", {}, "How it was verified"), showProof(verification)),
      ways(id, diff, sourceAt, number),
    );
  const lead = "Only you can say what was meant. Each choice is verified, and a lower loss does not make one right.";
  const section = question
    ? card(prose(question), el("p", { class: "muted" }, lead), shown.map(one))
    : card("Also possible", shown.map(one));
  section.id = "choices";
  return section;
}

/** What is downloaded for a `choice` has its number in the name, so that none hides another. */
function ways(id, diff, sourceAt, choice) {
  const tag = choice ? `-choice-${choice}` : "";
  const name = `autofix${tag}.patch`;
  const download = action(choice ? `Download choice ${choice}` : "Download the patch", async () => {
    const answer = await call(`/${id}/patch${choice ? `?choice=${choice}` : ""}`);
    save(await answer.blob(), name);
  });
  download.className = "primary";
  if (!choice) download.id = "download";
  const hint = el("span", { class: "muted" }, prose(`Apply it with \`git apply ${name}\``));
  const files = mend(diff, sourceAt).map(([path, text]) => showMended(path, text, tag));
  return [el("div", { class: "ways" }, download, hint), files];
}

function showMended(path, text, tag) {
  const name = path.split("/").pop().replace(/\.py$/, `${tag}.py`);
  const box = el("textarea", { rows: 12, wrap: "off", readonly: "", "aria-label": `Mended ${path}` }, text);
  const whole = el("details", {}, el("summary", {}, "Show the whole file"), box);
  const copy = action("Copy it", async () => {
    try {
      await navigator.clipboard.writeText(text);
      copy.textContent = "Copied";
    } catch {
      // Over plain HTTP a page has no clipboard, so the user copies the selection.
      whole.open = true;
      box.select();
    }
  });
  const download = action(`Download the mended ${path}`, () => save(new Blob([text]), name));
  return [el("div", { class: "ways" }, download, copy), whole];
}

function action(label, perform) {
  const button = el("button", { type: "button" }, label);
  button.onclick = guarded(perform);
  return button;
}

function save(blob, name) {
  const href = URL.createObjectURL(blob);
  el("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
