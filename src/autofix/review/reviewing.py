"""From someone else's patch to a report: the ruling on the whole, and on each of its changes."""

from collections.abc import Sequence
from dataclasses import replace

from autofix.model.report import Change, Report
from autofix.options import Options
from autofix.outcomes.findings import describe, finding, how_far, last_losses
from autofix.outcomes.mending import is_repeatable
from autofix.review.ruling import Review, Ruling
from autofix.source import pieces, settings
from autofix.source.pieces import Piece
from autofix.source.project import Project
from autofix.trials.runs import Trials

#: With more changes than this, running the patch without each would take too long.
_MOST_CHANGES = 6


def review(
    command: Sequence[str], before: Project, after: Project, trials: Trials, options: Options
) -> Report:
    first = trials.first(before)
    case = Review(trials, options, first, after)
    ruling = case.rule()
    # Runs that agree need no such test. And only now is it known how early they began.
    if ruling.status != "accepted" and not is_repeatable(trials, first):
        if not trials.pins_seeds:
            trials.pins_seeds = True
            return review(command, before, after, trials, options)
        summary = "Two runs of the script differ by themselves, so no patch can be judged."
        return Report(status="inconclusive", summary=summary, run=describe(command, first))
    ruling = _by_its_changes(case, ruling, before, after)
    left = [case.left] if case.left else []
    problems = {problem.identity: problem for problem in (*left, *case.problems)}
    findings = [finding(problem) for problem in problems.values()]
    if ruling.status == "accepted":
        staying = {warning.symptom.rule for warning in case.search.diagnoser.warnings(case.run)}
        for place, found in enumerate(findings):
            fix = "" if found.rule in staying else "the patch mends it"
            findings[place] = replace(found, notes=(), rejected=(), fix=fix)
    losses = last_losses(first, case.run) if case.has_a_fault else ""
    sentences = (ruling.summary, losses, how_far(case.run, "The patched script"))
    return Report(
        status=ruling.status,
        summary=" ".join(filter(None, sentences)),
        diff=after.diff(before),
        findings=tuple(findings),
        verification=ruling.verification,
        run=replace(describe(command, case.run), passes=len(first.trace.passes)),
        question=ruling.question,
    )


def _by_its_changes(case: Review, ruling: Ruling, before: Project, after: Project) -> Ruling:
    """Give each change its verdict, by running the patch without it."""
    every = pieces.split(before, after)
    doubts = {piece: _doubt(case, piece) for piece in every}
    is_right = ruling.status == "accepted" or ruling.is_only_unproven
    suspects = [piece for piece in every if not piece.only_logs or not is_right]
    if not case.run.trace.passes or len(suspects) > _MOST_CHANGES or ruling.question:
        return ruling
    spoiling: list[Piece] = []
    if not is_right and len(every) > 1:
        spoiling = next(
            ([p] for p in suspects if case.passes(pieces.without(before, after, [p]))), []
        )
    if not is_right and not spoiling:
        if len(every) != 1 or not ruling.objection:
            return ruling
        sole = replace(_unjudged(after, every[0]), verdict="changes", detail=ruling.objection)
        return replace(ruling, verification=replace(ruling.verification, changes=(sole,)))
    found = []
    for piece in every:
        others = [other for other in suspects if other not in (piece, *spoiling)]
        change = _unjudged(after, piece)
        if piece in spoiling:
            change = replace(change, verdict="changes", detail=ruling.objection)
        elif doubts[piece]:
            change = replace(change, verdict="unproven", detail=doubts[piece])
        elif case.has_a_fault and not piece.only_logs:
            if not others or not case.passes(pieces.without(before, after, [piece, *spoiling])):
                change = replace(change, verdict="fix")
        if change.verdict == "same" and (unseen := _unseen_effect(piece, every)):
            change = replace(change, verdict="unproven", detail=unseen)
        found.append(change)
    ruling = replace(ruling, verification=replace(ruling.verification, changes=tuple(found)))
    unproven = [change for change in found if change.verdict == "unproven"]
    if ruling.status == "accepted" and unproven:
        summary = f"The run cannot vouch for the patch: it {unproven[0].detail}."
        return replace(ruling, status="inconclusive", summary=summary)
    blamed = next(
        (change for change in found if change.verdict == "changes" and change.detail), None
    )
    if blamed is None:
        return ruling
    where = f"line {blamed.line}" + (f" of {blamed.path}" if len(after.files()) > 1 else "")
    if not case.has_a_fault:
        return replace(ruling, summary=f"{ruling.summary} That comes from {where}.")
    status = "inconclusive" if ruling.is_only_beside_training else ruling.status
    return replace(
        ruling, status=status, summary=f"The fix is right, but {where} also {blamed.detail}."
    )


def _doubt(case: Review, piece: Piece) -> str:
    doubts = case.vouching.doubts
    return next((doubts[s] for s in (*piece.added, *piece.removed) if s in doubts), "")


def _unseen_effect(piece: Piece, every: list[Piece]) -> str:
    """For a change that made no difference to anything that was measured."""
    if len(piece.added) == 1 and not piece.only_logs:
        if settings.reorders_labels(piece.added, piece.removed):
            return f"puts the labels on line {piece.added[0].line} in another order"
    # One scheduler may replace another, and part from it only after this run's last step.
    added = [statement for other in every for statement in other.added]
    set_once = [old for old in piece.removed if not old.in_loop and not old.only_logs]
    lost = settings.lost_numbers(added, set_once) if piece.added else []
    return f"drops the number {lost[-1]:g}, which may act in another run" if lost else ""


def _unjudged(after: Project, piece: Piece) -> Change:
    place = after.locate(*piece.place)
    return Change(path=place.path, cell=place.cell, line=place.line, verdict="same")
