"""Ask the rules what is wrong with a run."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

from autofix.flow.case import Case
from autofix.flow.slice import Slice
from autofix.model.reference import Reference
from autofix.model.report import Attempt, Location
from autofix.model.trace import Trace
from autofix.options import Options
from autofix.rules import registry
from autofix.rules.base import Symptom
from autofix.source.code import Code, Site
from autofix.trials.runs import Run, Trials, Watch

_MOST_BYTES_BESIDE = 40_000
_IGNORE = re.compile(r"#.*\bautofix:\s*ignore\b(?:\[([^]]*)\])?")


@dataclass(frozen=True, eq=False)
class Problem:
    """A symptom, with the run that shows it and the edits that failed to mend it."""

    symptom: Symptom
    run: Run
    case: Case
    rejected: list[Attempt] = field(default_factory=list)

    @property
    def slice(self) -> Slice:
        return self.symptom.slice or Slice()

    def locate(self, site: Site) -> Location:
        return self.run.project.locate(
            site.unit, site.line, site.column, site.end_line, site.end_column, site.label
        )

    @cached_property
    def identity(self) -> tuple[str, str, int | None, int, int]:
        cause = self.locate(self.symptom.cause)
        return self.symptom.rule, cause.path, cause.cell, cause.line, cause.column


class Diagnoser:
    def __init__(self, trials: Trials, options: Options, code: Code) -> None:
        self._trials, self._options, self._code = trials, options, code
        self._problems: dict[Run, Problem | None] = {}
        self._quiet: dict[Run, list[Problem]] = {}
        self._warnings: dict[Run, list[Problem]] = {}

    def problem(self, run: Run) -> Problem | None:
        """The run's error: what it raised or, failing that, one that raises nothing."""
        if run not in self._problems:
            seen = self._trials.examine(run)
            case = self._case(seen)
            if found := registry.error(case):
                self._problems[run] = Problem(found, seen, case)
            else:
                errors = (e for e in self._raising_nothing(run) if e.symptom.severity == "error")
                self._problems[run] = next(errors, None)
        return self._problems[run]

    def warnings(self, run: Run) -> list[Problem]:
        if run not in self._warnings:
            quiet = [p for p in self._raising_nothing(run) if p.symptom.severity == "warning"]
            self._warnings[run] = quiet + self._not_ignored(run, registry.further_warnings)
        return self._warnings[run]

    def is_ignored(self, problem: Problem) -> bool:
        rule = problem.symptom.rule
        found = _IGNORE.search(problem.locate(problem.symptom.cause).source)
        listed = found is not None and (found[1] is None or rule in re.split(r"[,\s]+", found[1]))
        return listed or rule in self._options.ignore

    def _raising_nothing(self, run: Run) -> list[Problem]:
        if run not in self._quiet:
            self._quiet[run] = self._not_ignored(run, registry.quiet_faults)
        return self._quiet[run]

    def _not_ignored(self, run: Run, find: Callable[[Case], list[Symptom]]) -> list[Problem]:
        case = self._case(run)
        found = (Problem(symptom, run, case) for symptom in find(case))
        return [problem for problem in found if not self.is_ignored(problem)]

    def _case(self, run: Run) -> Case:
        def survey(reference: Reference) -> Trace:
            watch = Watch(
                since=run.trace.went_wrong_at,
                repairs=reference,
                brief=True,
                short_epochs=run.watch.short_epochs,
                unscripted=run.watch.unscripted,
            )
            return self._trials.run(run.project, watch).trace

        def detail() -> Trace:
            since = run.trace.fault.passes if run.trace.fault else 0
            watch = replace(run.watch, since=since, brief=True, statements=(), expected=())
            return self._trials.run(
                run.project, replace(watch, sightings=_files_to_look_into(run, self._code))
            ).trace

        code = Code(run.project, self._code.libraries, self._code)
        return Case(run.trace, code, survey, detail)


def _files_to_look_into(run: Run, code: Code) -> tuple[str, ...]:
    """Those on a stack of the run; and small ones beside them, which may only hand values on.

    Each has to be compiled again, which takes too long for all of a large project.
    """
    seen = {run.project.file_of(unit) for unit in run.trace.units if code.editable(unit)}
    beside = {file for folder in {path.parent for path in seen} for file in folder.glob("*.py")}
    small, room = [], _MOST_BYTES_BESIDE
    for size, path in sorted(
        (path.stat().st_size, path) for path in beside - seen if path.is_file()
    ):
        room -= size
        if room > 0:
            small.append(path)
    return tuple(sorted(map(str, [*seen, *small])))
