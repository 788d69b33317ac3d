"""`/autofix apply`: push the patch that the summary showed, and nothing else."""

from contextlib import suppress

from autofix_service.github import wording
from autofix_service.github.checks import Conclusion
from autofix_service.github.client import Forbidden
from autofix_service.github.clone import GitError
from autofix_service.github.comments import Summary, read_summary
from autofix_service.github.job import TRAILER, Forks, Job, Refusal
from autofix_service.github.outcome import Outcome
from autofix_service.github.pull import Superseded
from autofix_service.github.text import quoted_error

_MOVED = (
    "Nothing was pushed: the branch or the report has changed since that patch was offered. "
    "Read the new report, then comment `/autofix apply` again."
)
_FORK = "autofix cannot push to a fork."
_LOCALLY = "The author can run the command with `autofix --apply` on their machine."
_WARNINGS = "A warning remains, which `strict` does not allow."
_INCOMPLETE = "Another command was inconclusive, so the patch is not verified under that one."


def apply(job: Job, forks: Forks) -> None:
    summary, choice = read_summary(job.pull), job.request.choice
    if summary and summary.applied == job.request.comment:
        return
    if job.tip.is_fork:
        _suggest_to_fork(job, summary, forks)
        return
    if summary is None or not (tree := summary.offered(choice)):
        raise Refusal(_why_nothing_to_apply(summary, choice))
    job.fetch()
    trailer = f"{TRAILER}{job.request.comment}"
    if job.clone.tree == tree and job.clone.message.endswith(trailer):
        # An earlier attempt pushed, and stopped before it could say so.
        _announce(job, job.tip.head, job.clone.message, summary, details="")
        return
    _require_unchanged(job, summary)
    outcome = _verify_again(job, tree)
    message = _message(job, outcome) + trailer
    commit = _push(job, tree, message, summary)
    _announce(job, commit, message, summary, wording.details(outcome))


def _suggest_to_fork(job: Job, summary: Summary | None, forks: Forks) -> None:
    """Nothing can be pushed there, but an answer lets the bot offer that choice as suggestions."""
    choice = job.request.choice
    if summary is None or choice not in summary.choices:
        has_a_patch = summary is not None and bool(summary.fix)
        how = "The author can apply the patch in the summary." if has_a_patch else _LOCALLY
        raise Refusal(f"{_FORK} {how}")
    _require_unchanged(job, summary)
    job.fetch()
    if job.may_run(forks):
        _verify_again(job, summary.offered(choice))
        job.say.answer(f"Choice {choice} is now the fix on offer. {_FORK}")


def _why_nothing_to_apply(summary: Summary | None, choice: int | None) -> str:
    if summary and summary.choices:
        lead = "There is a question to answer first."
        if choice is not None:
            lead = f"There is no choice {choice} on offer."
        return f"{lead} Comment {wording.apply_commands(summary.choices)}."
    if summary and summary.fix:
        return f"There is no choice {choice}. Comment `/autofix apply` to take the one fix."
    return "There is no verified patch to apply. Comment `/autofix` to check again."


def _require_unchanged(job: Job, summary: Summary) -> None:
    if summary.head != job.tip.head or job.has_changed_since_command(summary.edited_at):
        raise Refusal(_MOVED)


def _verify_again(job: Job, tree: str) -> Outcome:
    """A comment can be edited, so the patch comes from a fresh run and not from the summary."""
    choice = job.request.choice
    try:
        plan = job.plan()
        if plan is None:
            raise Refusal("Nothing was pushed: the patch could not be verified again.")
        found = outcome = job.examine(plan)
        if choice in found.choices and found.choices[choice].tree == tree:
            outcome = found.answered(choice)
        # Until the push is made, the summary goes on offering all that it did.
        job.publish(outcome if job.tip.is_fork else found)
    except Superseded:
        job.say.answer(_MOVED)
        raise
    if outcome.fix is None or outcome.fix.tree != tree:
        raise Refusal(
            "Nothing was pushed: a fresh run did not give the patch that was offered. "
            "The summary now shows what it found."
        )
    return outcome


def _message(job: Job, outcome: Outcome) -> str:
    """It quotes no report: in a commit message, `fixes #1` would close an issue."""
    lines = [
        "Fix the autograd fault found by autofix",
        "",
        f"Verified on {job.tip.head}.",
        f"Requested by {job.request.sender}.",
    ]
    if job.request.choice is not None:
        lines.append(f"This is choice {job.request.choice} of the report.")
    if any(report.status == "inconclusive" for _, report in outcome.reports):
        lines.append(_INCOMPLETE)
    if any(report.strict and report.warnings for _, report in outcome.reports):
        lines.append(_WARNINGS)
    return "\n".join(lines) + "\n"


def _push(job: Job, tree: str, message: str, summary: Summary) -> str:
    email = f"{summary.author_id}+{job.pull.login}@users.noreply.github.com"
    commit = job.clone.commit(tree, message, job.pull.login, email)
    try:
        job.clone.push(commit, job.tip.branch, job.credentials.push_token())
    except (GitError, Forbidden) as error:
        raise Refusal(
            "autofix could not push. The branch may be protected or have moved, or the token "
            f"may not write to it. The patch is in the summary.\n\n{quoted_error(error)}"
        ) from None
    return commit


def _announce(job: Job, commit: str, message: str, summary: Summary, details: str) -> None:
    """The bot ignores its own push, so this is the new commit's only check."""
    caveats = [caveat for caveat in (_INCOMPLETE, _WARNINGS) if caveat in message]
    lead = f"**Resolved.** autofix pushed {commit}, the patch it verified on {summary.head}."
    text = " ".join([lead, *caveats])
    if details:
        text += f"\n\n<details><summary>What was wrong</summary>\n\n{details}\n\n</details>"
    conclusion: Conclusion = "neutral" if caveats else "success"
    if _WARNINGS in caveats:
        conclusion = "failure"
    job.say.conclude(commit, conclusion, "The fix was applied", text)
    job.pull.heads.add(commit)
    with suppress(Superseded):
        job.say.retire(commit, text, applied=job.request.comment)
