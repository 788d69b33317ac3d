"""From a first run to a report: healthy, mended, a question, beyond repair, or inconclusive."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache, partial

from autofix.diagnosing import Problem
from autofix.errors import UsageError
from autofix.model.decision import Effect, Level
from autofix.model.report import Report
from autofix.options import Options
from autofix.outcomes.findings import finding, why_inconclusive
from autofix.outcomes.reporting import Reporter
from autofix.report.wording import count
from autofix.search.searching import Search, Solution
from autofix.source.code import Code
from autofix.source.project import Project
from autofix.trials.runs import Run, Trials
from autofix.verify import behaviour, verifier

MOST_CHOICES = 3
#: The report, and the patched source if there is one to write.
Result = tuple[Report, Project | None]


class Mending:
    """The report as it stands without an answer, and what each of its choices would give."""

    def __init__(self, report: Report) -> None:
        self.report = report

    def take(self, number: int | None) -> Result:
        """For a choice, or for none. It may run trials."""
        return self.report, None


class _Offer(Mending):
    """Patches that were screened. The one that is taken gets the long watch."""

    def __init__(self, reporter: Reporter, found: list[Solution], again: Callable[[], Mending]):
        super().__init__(reporter.offered(found))
        self._reporter, self.search, self.solutions = reporter, reporter.search, found
        self._search_thoroughly = cache(again)

    def take(self, number: int | None) -> Result:
        if number is None and self.search.in_doubt(self.solutions[0]):
            return self.report, None
        if number is not None and not 0 < number <= len(self.solutions):
            offered = count(len(self.solutions), "choice")
            raise UsageError(f"there is no choice {number}: the report has {offered}")
        position, choices = (number or 1) - 1, list(self.report.choices)
        proved = self.search.proved(self.solutions[position])
        if isinstance(proved, str):
            return self._take_another_way(number, proved)
        choices[position] = replace(choices[position], verification=proved.verification)
        report = self._reporter.fixable(proved, self.solutions, is_final=True)
        return replace(report, choices=tuple(choices)), proved.run.project

    def _take_another_way(self, number: int | None, objection: str) -> Result:
        """Another edit may have the same effects and last, or a later fault needs one too."""
        again = self._search_thoroughly()
        if number is None:
            return again.take(None)
        meant = _effects(self.solutions[number - 1])
        if isinstance(again, _Offer):
            for place, solution in enumerate(again.solutions, 1):
                doubted = {fix.effect for fix in again.search.in_doubt(solution)}
                if doubted <= meant <= _effects(solution):
                    return again.take(place)
        said = f"Choice {number} passed its first steps, then {objection}. Nothing was changed."
        report = Report(status="unfixed", summary=said, run=self.report.run)
        findings = tuple(replace(found, fix="") for found in self.report.findings)
        return replace(report, findings=findings), None


def mend(
    command: Sequence[str],
    project: Project,
    trials: Trials,
    options: Options,
    diagnosed: Callable[[Report], None] | None = None,
    thorough: bool = False,
) -> Mending:
    """`diagnosed` is given the fault as soon as it is known, before any patch is tried."""
    first = trials.first(project)
    # A warning may show only late in a run, and is looked for in every patched one.
    search = Search(trials, options, Code(project), thorough or options.unsafe_fixes)
    problem, reporter = search.diagnoser.problem(first), Reporter(command, search)
    if problem is None and (reason := why_inconclusive(first)):
        return Mending(reporter.report("inconclusive", reason, first))
    if problem is not None and diagnosed is not None and not search.diagnoser.is_ignored(problem):
        diagnosed(reporter.report("unfixed", "", first, [replace(finding(problem), notes=())]))
    solutions = ways_to_mend(search, first, problem)
    if solutions and not solutions[0].fixes:
        return Mending(reporter.without_a_fault(first))
    is_exact = bool(solutions) and solutions[0].verification.evidence == "reference"
    # Runs that differ by themselves would make any edit seem to change the training.
    if problem and problem.rejected and not is_exact and not is_repeatable(trials, first):
        if not trials.pins_seeds:
            trials.pins_seeds = True
            return mend(command, project, trials, options, thorough=thorough)
        summary = "Two runs of the script differ by themselves, so no patch can be verified."
        return Mending(replace(reporter.unfixed(problem, None), summary=summary))
    if problem and not solutions:
        return Mending(reporter.unfixed(problem, _upstream(search, problem)))
    search_thoroughly = partial(mend, command, project, trials, options, thorough=True)
    if not thorough and trials.any_ran_out_of_time and _rests_on_twins(search, solutions[0]):
        return search_thoroughly()
    return _Offer(reporter, solutions, search_thoroughly)


def _rests_on_twins(search: Search, solution: Solution) -> bool:
    """Whether nothing is asked only because two edits train alike. They may yet part."""
    weighed = (fix for fix in solution.fixes if fix.problem.symptom.evidence)
    return not search.in_doubt(solution) and any(search.way_of(fix).fixes[1:] for fix in weighed)


def _effects(solution: Solution) -> set[Effect]:
    return {fix.effect for fix in solution.fixes}


def ways_to_mend(search: Search, first: Run, problem: Problem | None) -> list[Solution]:
    """The verified patches that train differently, likeliest first."""
    found: Iterable[Solution] = search.solutions(problem) if problem else [Solution((), first)]
    if not search.options.unsafe_fixes:
        return _distinct(found)
    distinct = _distinct(map(search.mend_warnings, found))
    if problem and problem.symptom.slice is None:
        # Divergence has no edit of its own, but may be the doing of a fault that is a warning.
        if (mended := search.mend_warnings(Solution((), first))).fixes:
            return [mended]
    if problem is None and not distinct[0].fixes:  # a warning's mend may be in question
        asked = (_distinct(search.solutions(found)) for found in search.diagnoser.warnings(first))
        return next(filter(None, asked), distinct)
    return distinct


def _distinct(solutions: Iterable[Solution]) -> list[Solution]:
    kept: list[Solution] = []
    for solution in solutions:
        others = (behaviour.between_choices(solution.run.trace, k.run.trace) for k in kept)
        if all(difference.level > Level.NOTHING for difference in others):
            kept.append(solution)
        if len(kept) == MOST_CHOICES:
            break
    return kept


def is_repeatable(trials: Trials, run: Run) -> bool:
    return verifier.starts_alike(run.trace, trials.repeat(run).trace)


def _upstream(own: Search, problem: Problem) -> Solution | None:
    """A verified patch to installed or excluded code, where the fault is. It is never written."""
    project = problem.run.project
    if own.diagnoser.is_ignored(problem) or all(map(project.editable, problem.run.trace.units)):
        return None
    search = Search(own.trials, own.options, Code(project, libraries=True), thorough=True)
    again = None if own.screen.then_crashes else search.diagnoser.problem(problem.run)
    if again is None or project.editable(again.symptom.cause.unit):
        return None
    # A library freezes weights or stops recording on purpose. The fault is in how it is called.
    if any(cut.kind in ("frozen", "no-grad") for route in again.slice.routes for cut in route):
        return None
    found = _distinct(search.solutions(again))
    return found[0] if found and not search.in_doubt(found[0]) else None
