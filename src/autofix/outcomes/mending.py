"""From a first run to a report: healthy, mended, a question, beyond repair, or inconclusive."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from functools import cache, partial

from autofix.diagnosing import Fix, Problem
from autofix.errors import UsageError
from autofix.model.decision import Reading, Standing
from autofix.model.report import Attempt, Choice, Report
from autofix.options import Options
from autofix.outcomes.findings import cut_short_by, describe, finding, how_far
from autofix.report.wording import count
from autofix.search import Search, Solution, standing_of
from autofix.source.code import Code
from autofix.source.project import Project
from autofix.trials.runs import Run, Trials
from autofix.verify import soundness, verifier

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
        search: Search,
        solutions: list[Solution],
        search_thoroughly: Callable[[], Mending],
    ) -> None:
        super().__init__(_offered(command, search, solutions))
        self._command, self._search, self.solutions = command, search, solutions
        self._search_thoroughly = cache(search_thoroughly)

    def take(self, number: int | None) -> Result:
        if number is None and self.report.question:
            return self.report, None
        if number is not None and not 0 < number <= len(self.solutions):
            offered = count(len(self.solutions), "choice")
            raise UsageError(f"there is no choice {number}: the report has {offered}")
        position = (number or 1) - 1
        proved = self._search.proved(self.solutions[position])
        if isinstance(proved, str):
            return self._take_another_way(number, proved)
        report, choices = _fixable(self._command, self._search, proved), list(self.report.choices)
        choices[position] = replace(choices[position], verification=proved.verification)
        return replace(report, choices=tuple(choices)), proved.run.project

    def _take_another_way(self, number: int | None, objection: str) -> Result:
        """Another edit may follow the same readings and last, or a later fault needs one too."""
        again = self._search_thoroughly()
        if number is None:
            return again.take(None)
        meant = _readings(self.solutions[number - 1])
        for place, solution in enumerate(again.solutions if isinstance(again, _Offer) else (), 1):
            if meant <= _readings(solution) and undecided(solution, meant) is None:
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
        found = replace(finding(search.diagnoser, problem), notes=())
        diagnosed(Report(status="unfixed", findings=(found,), run=describe(command, first)))
    solutions = ways_to_mend(search, first, problem, options)
    if solutions and not solutions[0].fixes:
        return Mending(_without_a_fault(command, search, first, trials.compiled(first)))
    search_thoroughly = partial(mend, command, project, trials, options, thorough=True)
    if solutions:
        if not thorough and trials.any_ran_out_of_time and _rests_on_twins(solutions[0]):
            return search_thoroughly()
        return _Offer(command, search, solutions, search_thoroughly)
    assert problem is not None
    if problem.rejected and not trials.pins_seeds and not is_repeatable(trials, first):
        trials.pins_seeds = True
        return mend(command, project, trials, options, thorough=thorough)
    return Mending(_unfixed(command, search, problem, trials, options))


def _rests_on_twins(solution: Solution) -> bool:
    """Whether nothing is asked only because two patches train alike. They may yet part."""
    alone = replace(solution, also_follows=[])
    return undecided(solution) is None and undecided(alone) is not None


def _readings(solution: Solution) -> set[Reading]:
    return {fix.remedy.reading for fix in solution.fixes}


def ways_to_mend(
    search: Search, first: Run, problem: Problem | None, options: Options
) -> list[Solution]:
    """The verified patches that train differently, likeliest first."""
    found: Iterable[Solution] = search.solutions(problem) if problem else [Solution((), first)]
    if options.unsafe_fixes:
        found = map(search.mend_warnings, found)
    distinct = _distinct(found)
    if options.unsafe_fixes and problem and not problem.diagnosis.remedies:
        # Divergence has no edit of its own, but may be the doing of a fault that is a warning.
        mended = search.mend_warnings(Solution((), first))
        if mended.fixes:
            return [mended]
    if options.unsafe_fixes and problem is None and not distinct[0].fixes:
        for warning in search.diagnoser.warnings(first):  # one whose reading is in question
            if asked := _distinct(search.solutions(warning)):
                return asked
    return distinct


def _distinct(solutions: Iterable[Solution]) -> list[Solution]:
    kept: list[Solution] = []
    for each in solutions:
        twin = next((k for k in kept if verifier.trains_alike(each.run.trace, k.run.trace)), None)
        if twin is None:
            kept.append(each)
        else:
            twin.also_follows.extend(fix.remedy.reading for fix in each.fixes)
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
    found = tuple(finding(search.diagnoser, each) for each in search.diagnoser.warnings(run))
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
    reports = [_fixable(command, search, each) for each in solutions]
    choices = tuple(
        _choice(number, each, solutions, report)
        for number, (each, report) in enumerate(zip(solutions, reports, strict=True), 1)
    )
    open_fix = undecided(solutions[0])
    if open_fix is None:
        return replace(reports[0], choices=choices)
    problems = dict.fromkeys(fix.problem for fix in solutions[0].fixes)
    return Report(
        status="unfixed",
        summary="The run does not show what was meant, so nothing was changed. "
        + how_far(solutions[0].fixes[0].problem.run),
        findings=tuple(replace(finding(search.diagnoser, each), notes=()) for each in problems),
        run=reports[0].run,
        question=open_fix.problem.diagnosis.question or "Is this what you meant?",
        choices=choices,
    )


def undecided(solution: Solution, chosen: Collection[Reading] = ()) -> Fix | None:
    """A fix that follows a reading which is only possible, where another would train otherwise."""
    for fix in solution.fixes:
        if standing_of(fix) is not Standing.SOUND and fix.remedy.reading not in chosen:
            standings = fix.problem.decision.standings
            open_ones = {each for each in standings if standings[each] > Standing.RULED_OUT}
            if open_ones == {fix.remedy.reading} or not open_ones <= solution.follows(fix):
                return fix
    return None


def _choice(number: int, solution: Solution, every: list[Solution], report: Report) -> Choice:
    """Named after the fix in which it differs from the other choices."""
    shared = set.intersection(*map(_readings, every))
    own = (fix for fix in solution.fixes if fix.remedy.reading not in shared)
    fix = next(own, min(solution.fixes, key=standing_of))
    reading = fix.remedy.reading
    return Choice(
        number=number,
        title=reading.title,
        when=reading.when,
        evidence=fix.problem.decision.in_favour(reading),
        diff=report.diff,
        verification=solution.verification,
    )


def _fixable(command: Sequence[str], search: Search, solution: Solution) -> Report:
    first = solution.fixes[0].problem.run
    # A fault that took several edits is one finding.
    fixes = list({fix.problem.identity: fix for fix in reversed(solution.fixes)}.values())[::-1]
    findings = [finding(search.diagnoser, fix.problem, fix) for fix in fixes]
    for warning in search.diagnoser.warnings(solution.run):
        freed = not first.trace.clean and warning.diagnosis.rule == "needless-retain-graph"
        notes = ["With this patch it can go."] if freed else []
        findings.append(finding(search.diagnoser, warning, notes=notes))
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
        summary = f"The script fails with a fault of the ignored rule {problem.diagnosis.rule}."
        return Report(status="unfixed", summary=summary, run=run)
    if trials.pins_seeds and not is_repeatable(trials, first.run):
        summary = "Two runs of the script differ by themselves, so no patch can be verified."
    elif crashed := search.then_crashes:
        done, problem = crashed.fixes[:-1], crashed.fixes[-1].problem
        later = describe(command, crashed.run)
        run = replace(run, traceback=later.traceback)
        summary = (
            f"An edit ends this error, but then {crashed.run.trace.failure}. Nothing was changed. "
            f"With --steps {later.passes - 1} the run ends before that."
        )
    elif upstream := _upstream(first, trials, options):
        done, problem = (), upstream.fixes[0].problem
        where = problem.locate(problem.diagnosis.cause)
        summary = f"The only edit that passed is in {where.path}, which autofix may not edit."
        reason, diff = "verified, to send to the file's authors", upstream.run.project.diff()
        alternatives = [Attempt(title=upstream.fixes[0].title, reason=reason, diff=diff)]
    else:
        summary = f"{_what_was_tried(search, problem)} {how_far(first.run)}"
    diagnoser = search.diagnoser
    findings = [
        *(
            finding(diagnoser, fix.problem)
            for fix in done
            if fix.problem.identity != problem.identity
        ),
        finding(diagnoser, problem, alternatives=alternatives),
        *(finding(diagnoser, each) for each in diagnoser.warnings(problem.run)),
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
    search = Search(trials, options, Code(project, libraries=True))
    again = search.diagnoser.problem(problem.run)
    if again is None or project.editable(again.diagnosis.cause.unit):
        return None
    found = _distinct(search.solutions(again))
    return found[0] if found and undecided(found[0]) is None else None
