"""Find the line that a patch rewrites in other places, where the run never got to it."""

from dataclasses import replace

from autofix.search.fix import Fix
from autofix.source import changes
from autofix.trials.runs import Run, Trials


def not_run(trials: Trials, fix: Fix, patched: Run) -> list[str]:
    """A note, if there are such places in the files that the patch changes."""
    project = patched.project
    edit = changes.between(fix.problem.run.project, fix.candidate.after)
    rewritten = {s.code for s in edit.removed} - {s.code for s in edit.added}
    units = dict.fromkeys(statement.unit for statement in edit.removed)
    same = [s for unit in units for s in changes.statements(project, unit) if s.code in rewritten]
    if not same:
        return []
    watch = replace(patched.watch, seconds=1.0, traced=False, expected=())
    seen = trials.run(project, replace(watch, statements=tuple(s.lines for s in same))).trace
    places = [project.locate(unit, line) for unit, line, _ in seen.not_run]
    shown = ", ".join(
        f"{place.path}{f' cell {place.cell}' if place.cell else ''}:{place.line}"
        for place in places
    )
    how_far = "" if seen.finished else " in the steps that were watched"
    return [f"The same line stands at {shown}, which did not run{how_far}."] if places else []
