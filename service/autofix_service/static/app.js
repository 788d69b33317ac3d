// Starts the page, and switches it from one token's jobs to another's.

import { $ } from "./dom.js";
import "./form.js";
import { clearJob, follow, leaveJob } from "./job.js";
import { clearJobs } from "./list.js";
import { guarded } from "./problem.js";
import { recall, remember } from "./storage.js";

$("token").oninput = () => {
  remember("token", $("token").value);
  clearJobs();
  // A link that is opened before any token is entered is kept for that token.
  if ($("job").hidden) clearJob();
  else leaveJob();
};
$("token").onchange = guarded(() => $("job").hidden && follow());
$("token").onkeydown = (event) => {
  // Enter would send the form, which has no script yet.
  if (event.key !== "Enter") return;
  event.preventDefault();
  $("source").focus();
};
window.onhashchange = guarded(follow);

$("token").value = recall("token") ?? "";
if ($("token").value || location.hash) guarded(follow)();
