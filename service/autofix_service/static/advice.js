// What a report says to do next, in the page's terms.

import { $, el, labelOf, reveal } from "./dom.js";

/** Taking a patch or a choice needs no words, as the report has buttons for it. */
const SENTENCES = {
  "judge-a-fix": () => ["Follow the note, then try your own fix under ", fieldLink("judge"), "."],
  "revise-the-patch": () => ["Change ", fieldLink("patch"), " to meet the objection, and send it again."],
  "mend-warnings": () => ["For a patch that mends the warnings too, tick ", fieldLink("unsafe"), "."],
  "watch-longer": () => ["For an error that comes late, tick ", fieldLink("until-error"), "."],
  "watch-fewer-steps": (steps) => ["With ", fieldLink("steps"), ` set to ${steps}, the run ends before that.`],
  "allow-more-time": () => ["Give it more time under ", fieldLink("timeout"), "."],
  "add-a-module": (name) => [
    "If ", el("code", {}, name), " is yours, add its file or folder to the form and send it again. ",
    "Only the service's operator can install a package.",
  ],
  "give-arguments": () => ["Put the script's arguments after its name, under ", fieldLink("run"), "."],
  "allow-network": () => ["Jobs have no network, so send a script that does without it."],
};

export function showAdvice(steps = []) {
  const worded = steps.filter(({ action }) => Object.hasOwn(SENTENCES, action));
  return worded.map(({ action, subject }) => el("span", { class: "advice" }, SENTENCES[action](subject)));
}

function fieldLink(id) {
  const link = el("button", { type: "button", class: "link field" }, `“${labelOf($(id))}”`);
  link.onclick = () => reveal($(id));
  return link;
}
