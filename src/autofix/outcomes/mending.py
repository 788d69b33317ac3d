"""From a first run to a report: healthy, mended, a question, beyond repair, or inconclusive."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache, partial

from autofix.diagnosing import Problem
from autofix.errors import UsageError
from autofix.model.decision import Effect, Level, Standing
from autofix.model.report import Attempt, Report
from autofix.options import Options
from autofix.outcomes import twins
from autofix.outcomes.choices import choices, in_favour, side_effects
from autofix.outcomes.findings import cut_short_by, describe, finding, how_far
from autofix.report.wording import count
from autofix.search.fix import Fix
from autofix.search.searching import Search, Solution
from autofix.source.code import Code
from autofix.source.project import Project
from autofix.trials.runs import Run, Trials
from autofix.verify import behaviour, soundness, verifier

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

    def __init__(
        self,
        command: Sequence[str],
        trials: Trials,
        search: Search,
        solutions: list[Solution],
        search_thoroughly: Callable[[], Mending],
    ) -> None:
        super().__init__(_offered(command, search, solutions))
        self._command, self._trials = command, trials
        self.search, self.solutions = search, solutions
        self._search_thoroughly = cache(search_thoroughly)

    def take(self, number: int | None) -> Result:
        if number is None and self.report.question:
            return self.report, None
        if number is not None and not 0 < number <= len(self.solutions):
            offered = count(len(self.solutions), "choice")
            raise UsageError(f"there is no choice {number}: the report has {offered}")
        position = (number or 1) - 1
        proved = self.search.proved(self.solutions[position])
        if isinstance(proved, str):
            return self._take_another_way(number, proved)
        report = _fixable(self._command, self.search, proved, self.solutions, self._trials)
        offered_choices = list(self.report.choices)
        taken = offered_choices[position]
        offered_choices[position] = replace(taken, verification=proved.verification)
        return replace(report, choices=tuple(offered_choices)), proved.run.project

    def _take_another_way(self, number: int | None, objection: str) -> Result:
        """Another edit may have the same effects and last, or a later fault needs one too."""
        again = self._search_thoroughly()
        if number is None:
            return again.take(None)
        meant = _effects(self.solutions[number - 1])
        if isinstance(again, _Offer):
            for place, solution in enumerate(again.solutions, 1):
                doubted = {fix.effect for fix in _in_doubt(again.search, solution)}
                if doubted <= meant <= _effects(solution):
                    return again.take(place)
        summary = f"Choice {number} passed its first steps, but then it {objection}."
        findings = tuple(replace(found, fix="") for found in self.report.findings)
        summary += " Nothing was changed."
        return Report(
            status="unfixed", summary=summary, findings=findings, run=self.report.run
        ), None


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
    problem = search.diagnoser.problem(first)
    if problem is None and (reason := why_inconclusive(first)):
        return Mending(Report(status="inconclusive", summary=reason, run=describe(command, first)))
    if problem is not None and diagnosed is not None and not search.diagnoser.is_ignored(problem):
        found = replace(finding(problem), notes=())
        diagnosed(Report(status="unfixed", findings=(found,), run=describe(command, first)))
    solutions = ways_to_mend(search, first, problem, options)
    if solutions and not solutions[0].fixes:
        return Mending(_without_a_fault(command, search, first, trials.compiled(first)))
    is_exact = bool(solutions) and solutions[0].verification.evidence == "reference"
    # Runs that differ by themselves would make any edit seem to change the training.
    if problem and problem.rejected and not is_exact and not is_repeatable(trials, first):
        if not trials.pins_seeds:
            trials.pins_seeds = True
            return mend(command, project, trials, options, thorough=thorough)
        solutions = []
    if not solutions:
        assert problem is not None
        return Mending(_unfixed(command, search, problem, trials, options))
    search_thoroughly = partial(mend, command, project, trials, options, thorough=True)
    if not thorough and trials.any_ran_out_of_time and _rests_on_twins(search, solutions[0]):
        return search_thoroughly()
    return _Offer(command, trials, search, solutions, search_thoroughly)


def _rests_on_twins(search: Search, solution: Solution) -> bool:
    """Whether nothing is asked only because two edits train alike. They may yet part."""
    return not _in_doubt(search, solution) and any(
        fix.problem.symptom.evidence and len(search.way_of(fix).fixes) > 1 for fix in solution.fixes
    )


def _effects(solution: Solution) -> set[Effect]:
    return {fix.effect for fix in solution.fixes}


def _in_doubt(search: Search, solution: Solution) -> list[Fix]:
    return [fix for fix in solution.fixes if search.way_of(fix).standing is not Standing.SOUND]


def ways_to_mend(
    search: Search, first: Run, problem: Problem | None, options: Options
) -> list[Solution]:
    """The verified patches that train differently, likeliest first."""
    found: Iterable[Solution] = search.solutions(problem) if problem else [Solution((), first)]
    if options.unsafe_fixes:
        found = map(search.mend_warnings, found)
    distinct = _distinct(found)
    if options.unsafe_fixes and problem and problem.symptom.slice is None:
        # Divergence has no edit of its own, but may be the doing of a fault that is a warning.
        mended = search.mend_warnings(Solution((), first))
        if mended.fixes:
            return [mended]
    if options.unsafe_fixes and problem is None and not distinct[0].fixes:
        for warning in search.diagnoser.warnings(first):  # one whose mend is in question
            if asked := _distinct(search.solutions(warning)):
                return asked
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


def why_inconclusive(run: Run) -> str:
    """For a run with no autograd fault: why it vouches for nothing; "" if it is healthy."""
    if not run.trace.clean:
        reason = run.trace.failure.rstrip(".")
        after = f" {how_far(run, 'It')}" if run.trace.passes else ""
        return f"{reason[0].upper()}{reason[1:]}.{after}"
    if run.trace.passes:
        return ""
    caught = cut_short_by(run)
    after = f" It caught and printed {caught.error}." if caught else ""
    return f"The script never reached a backward pass.{after}"


def _without_a_fault(
    command: Sequence[str], search: Search, run: Run, compiled: Run | None
) -> Report:
    """Healthy, unless the script goes wrong where no rule can say why."""
    found = tuple(finding(each) for each in search.diagnoser.warnings(run))
    if compiled and (problem := soundness.runs_compiled(compiled.trace)):
        summary = f"The script runs without `torch.compile`, but with it {problem}."
        facts = describe(command, compiled)
        return Report(status="inconclusive", summary=summary, findings=found, run=facts)
    summary = f"No autograd error. {how_far(run)}"
    if compiled:
        summary += " " + how_far(compiled, "With `torch.compile` on, it")
        if "no-compiler" in compiled.trace.features:
            summary += f" There {verifier.NO_KERNELS}."
    if not run.trace.finished:
        summary += " --until-error watches to the end."
    for seen in filter(None, (run, compiled)):
        caught = cut_short_by(seen)
        # An exception of the project's own class may be its way to stop early.
        if caught and not caught.is_own_class:
            whose = "The script" if seen is run else "With `torch.compile` on, the script"
            facts = replace(describe(command, seen), traceback=caught.traceback)
            summary = how_far(seen, whose)
            return Report(status="inconclusive", summary=summary, findings=found, run=facts)
    return Report(status="healthy", summary=summary, findings=found, run=describe(command, run))


def _offered(command: Sequence[str], search: Search, solutions: list[Solution]) -> Report:
    best, offered = solutions[0], choices(search, solutions)
    doubted = _in_doubt(search, best)
    if not doubted:
        return replace(_fixable(command, search, best, solutions), choices=offered)
    first = best.fixes[0].problem.run
    problems = {fix.problem.identity: fix.problem for fix in reversed(best.fixes)}
    found = (finding(problem, offered=solutions) for problem in reversed(problems.values()))
    return Report(
        status="unfixed",
        summary=f"The run does not show what was meant, so nothing was changed. {how_far(first)}",
        findings=tuple(replace(each, notes=()) for each in found),
        run=describe(command, first),
        question=doubted[0].problem.symptom.question,
        choices=offered,
    )


def _fixable(
    command: Sequence[str],
    search: Search,
    solution: Solution,
    offered: list[Solution],
    trials: Trials | None = None,
) -> Report:
    """With `trials`, it also looks for the faulty lines in places that did not run."""
    first = solution.fixes[0].problem.run
    # A fault that took several edits is one finding.
    fixes = list({fix.problem.identity: fix for fix in reversed(solution.fixes)}.values())[::-1]
    findings = []
    for fix in fixes:
        notes = [f"This is taken to be what you meant, as {why}." for why in in_favour(search, fix)]
        notes = notes[:1] if search.way_of(fix).standing is Standing.SOUND else []
        notes += [f"{effect[0].upper()}{effect[1:]}." for effect in side_effects(fix)]
        notes += twins.not_run(trials, fix, solution.run) if trials else []
        findings.append(finding(fix.problem, fix, notes=notes, offered=offered))
    for warning in search.diagnoser.warnings(solution.run):
        freed = not first.trace.clean and warning.symptom.rule == "needless-retain-graph"
        findings.append(finding(warning, notes=["With this patch it can go."] if freed else []))
    kind = "verified" if solution.verification.evidence == "reference" else "checked"
    return Report(
        status="fixable",
        summary=f"A {kind} patch mends {count(len(fixes), 'fault')}. "
        + how_far(solution.run, "With it, the script"),
        diff=solution.run.project.diff(),
        findings=tuple(findings),
        verification=solution.verification,
        run=describe(command, first),
    )


def _unfixed(
    command: Sequence[str], search: Search, first: Problem, trials: Trials, options: Options
) -> Report:
    done, problem = search.furthest or ((), first)
    run, alternatives = describe(command, first.run), []
    if search.diagnoser.is_ignored(problem):
        summary = f"The script fails with a fault of the ignored rule {problem.symptom.rule}."
        return Report(status="unfixed", summary=summary, run=run)
    if trials.pins_seeds and not is_repeatable(trials, first.run):
        summary = "Two runs of the script differ by themselves, so no patch can be verified."
    elif search.screen.then_crashes:
        problem, crashed = search.screen.then_crashes
        done, later = search.earlier(problem), describe(command, crashed)
        run = replace(run, traceback=later.traceback)
        summary = (
            f"An edit ends this error, but then {crashed.trace.failure}. Nothing was changed. "
            f"With --steps {later.passes - 1} the run ends before that."
        )
    elif upstream := _upstream(first, trials, options):
        done, problem = (), upstream.fixes[0].problem
        where = problem.locate(problem.symptom.cause)
        summary = f"The only edit that passed is in {where.path}, which autofix may not edit."
        reason, diff = "verified, to send to the file's authors", upstream.run.project.diff()
        alternatives = [Attempt(title=upstream.fixes[0].candidate.title, reason=reason, diff=diff)]
    else:
        summary = f"{_what_was_tried(search, problem)} {how_far(first.run)}"
    diagnoser = search.diagnoser
    findings = [
        *(finding(fix.problem) for fix in done if fix.problem.identity != problem.identity),
        finding(problem, alternatives=alternatives),
        *(finding(each) for each in diagnoser.warnings(problem.run)),
    ]
    return Report(status="unfixed", summary=summary, findings=tuple(findings), run=run)


def _what_was_tried(search: Search, problem: Problem) -> str:
    if not problem.rejected:
        said = "autofix has no edit for this fault, so nothing was changed."
    else:
        tried = count(len(problem.rejected), "edit")
        said = f"Of {tried} tried, none passed verification, so nothing was changed."
    if search.limits:
        said += f" The search stopped at its limit of {' and '.join(search.limits)}."
    return f"{said} Follow the note, then judge your fix with --check-patch."


def _upstream(problem: Problem, trials: Trials, options: Options) -> Solution | None:
    """A verified patch to installed or excluded code, where the fault is. It is never written."""
    project = problem.run.project
    if all(map(project.editable, problem.run.trace.units)):
        return None
    search = Search(trials, options, Code(project, libraries=True), thorough=True)
    again = search.diagnoser.problem(problem.run)
    if again is None or project.editable(again.symptom.cause.unit):
        return None
    found = _distinct(search.solutions(again))
    return found[0] if found and not _in_doubt(search, found[0]) else None
