"""Turn what the search found into the report's terms."""

from collections.abc import Sequence

from autofix.diagnosing import Diagnoser, Fix, Problem
from autofix.flow import ending
from autofix.model import report
from autofix.model.report import Attempt, Finding
from autofix.model.trace import Caught
from autofix.report.wording import count
from autofix.source.code import Code
from autofix.trials.runs import Run

_FEATURES = {"compile": "`torch.compile` was off while operations were traced"}
_ONLY_COMPILED = (
    "The script fails only under `torch.compile`, which differentiates together everything that a "
    "compiled call returns or stores, whether the loss uses it or not."
)
_MOST_REJECTED = 3


def finding(
    diagnoser: Diagnoser,
    problem: Problem,
    fix: Fix | None = None,
    alternatives: Sequence[Attempt] = (),
    notes: Sequence[str] = (),
) -> Finding:
    diagnosis = problem.diagnosis
    said = []
    if problem.run.watch.whole_calls:
        said.append(_ONLY_COMPILED)
    if fix is not None:
        if fix.remedy.expect.changes_past and problem.run.trace.steps and problem.run.trace.fault:
            said.append(f"Steps that ran before change too: {fix.remedy.expect.changes_past}.")
        if reasons := problem.decision.in_favour(fix.remedy.reading):
            said.append(f"This is taken to be what you meant, as {reasons[0]}.")
    elif diagnosis.advice:
        said.append(diagnosis.advice)
    own = fix.after.diff(problem.run.project) if fix else None
    rejected = {each.diff: each for each in problem.rejected if each.diff != own}
    cause, related = diagnosis.cause, diagnosis.related
    if fix and fix.cause:
        cause, related = fix.cause, [cause, *related]
    return Finding(
        rule=diagnosis.rule,
        severity=diagnosis.severity,
        message=diagnosis.message,
        cause=problem.locate(cause),
        related=tuple(problem.locate(site) for site in related if site.unit),
        fix=fix.title if fix else "",
        notes=(*said, *notes),
        rejected=tuple(rejected.values())[:_MOST_REJECTED],
        alternatives=tuple(alternatives),
        mendable=diagnosis.severity == "warning" and _has_edit(diagnoser, problem),
    )


def _has_edit(diagnoser: Diagnoser, problem: Problem) -> bool:
    if problem.rejected:  # they have been tried
        return False
    return any(
        next(diagnoser.candidates(problem, each), None) for each in problem.diagnosis.remedies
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
        traceback=(outcome.traceback or outcome.stderr[-2000:]) if died else "",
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
