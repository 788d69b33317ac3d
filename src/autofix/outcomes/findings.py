"""Turn what the search found into the report's terms."""

from collections.abc import Sequence
from dataclasses import replace

from autofix.diagnosing import Problem
from autofix.flow import ending
from autofix.model import report
from autofix.model.report import Attempt, Finding
from autofix.model.trace import Caught
from autofix.outcomes import vitals
from autofix.report.wording import count
from autofix.search import generating
from autofix.search.fix import Fix
from autofix.search.searching import Solution
from autofix.source.code import Code
from autofix.trials.runs import Run

_FEATURES = {"compile": "`torch.compile` was off while operations were traced"}
_ONLY_COMPILED = (
    "The script fails only under `torch.compile`, which differentiates together everything that a "
    "compiled call returns or stores, whether the loss uses it or not."
)
_MOST_REJECTED = 3


def finding(
    problem: Problem,
    fix: Fix | None = None,
    notes: Sequence[str] = (),
    offered: Sequence[Solution] = (),
) -> Finding:
    """No edit of the `offered` patches, and no title twice, is listed as rejected."""
    symptom, said = problem.symptom, []
    if problem.run.watch.whole_calls:
        said.append(_ONLY_COMPILED)
    if fix is not None and fix.changed_past:
        said.append(f"Steps that ran before the fault change too: the patch {fix.changed_past}.")
    elif fix is None and symptom.advice:
        said.append(symptom.advice)
    taken = [*filter(None, [fix]), *(other for solution in offered for other in solution.fixes)]
    diffs = {other.candidate.after.diff(other.problem.run.project) for other in taken}
    titles = {other.candidate.title for other in taken}
    rejected: dict[str, Attempt] = {}
    for attempt in problem.rejected:
        if attempt.diff not in diffs:
            title = attempt.title
            title = f"{title}, at another place" if title in titles else title
            rejected.setdefault(title, replace(attempt, title=title))
    cause, related = symptom.cause, symptom.related
    if fix and fix.candidate.cause:
        cause, related = fix.candidate.cause, [cause, *related]
    is_untried = symptom.severity == "warning" and not problem.rejected
    return Finding(
        rule=symptom.rule,
        severity=symptom.severity,
        message=symptom.message,
        cause=problem.locate(cause),
        related=tuple(problem.locate(site) for site in related if site.unit),
        fix=fix.candidate.title if fix else "",
        notes=(*said, *notes),
        rejected=tuple(rejected.values())[:_MOST_REJECTED],
        mendable=is_untried and generating.has_edit(problem),
    )


def describe(command: Sequence[str], run: Run) -> report.Run:
    outcome, seen = run.outcome, run.trace
    notes = [*outcome.notes, *(note for name, note in _FEATURES.items() if name in seen.features)]
    if run.watch.short_epochs:
        notes.append("each DataLoader was cut to three batches, to reach the end of an epoch")
    died = not seen.clean and seen.fault is None
    return report.Run(
        command=tuple(command),
        python=outcome.python,
        torch=outcome.torch,
        device=outcome.device,
        isolation=outcome.isolation,
        passes=len(seen.passes),
        notes=tuple(notes),
        vitals=vitals.of(seen, run.project),
        traceback=(outcome.traceback or outcome.stderr[-2000:]) if died else "",
        remedy=outcome.remedy if died else None,
    )


def cut_short_by(run: Run) -> Caught | None:
    return ending.cut_short_by(run.trace, Code(run.project))


def how_far(run: Run, whose: str = "The script") -> str:
    """One sentence on how far a run got."""
    seen = run.trace
    passes = count(len(seen.passes), "backward pass", "backward passes")
    if caught := cut_short_by(run):
        return f"{whose} trained no further after {passes}: it caught and printed {caught.error}."
    if seen.finished:
        cut = ", with short epochs" if run.watch.short_epochs else ""
        return f"{whose} ran to its end, in {passes}{cut}."
    if not seen.clean:
        return f"{whose} fails after {passes}."
    return f"{whose} was stopped after {passes} and {seen.seconds:.0f} s of training."


def last_losses(original: Run, patched: Run) -> str:
    """For a fault that raises nothing, whether the patch helps shows in the loss."""
    traces = original.trace, patched.trace
    before, after = (
        next((made.loss for made in reversed(trace.passes) if made.call == "backward"), None)
        for trace in traces
    )
    if None in (before, after) or not all(trace.clean and trace.finished for trace in traces):
        return ""
    return f"The last loss is {after:.4g}, and was {before:.4g}."


def why_inconclusive(run: Run) -> str:
    """For a run with no autograd fault: why it vouches for nothing; "" if it is healthy."""
    if not run.trace.clean:
        reason = run.trace.failure.rstrip(".")
        after = f" {how_far(run, 'It')}" if run.trace.passes else ""
        return f"{reason[0].upper()}{reason[1:]}.{after}"
    after = f" It caught and printed {caught.error}." if (caught := cut_short_by(run)) else ""
    return "" if run.trace.passes else f"The script never reached a backward pass.{after}"
