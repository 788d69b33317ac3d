"""Set someone else's patch beside each known way to train, for the verifier to rule on."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from autofix.diagnosing import Problem
from autofix.model.decision import Expectation, Fidelity, Keeps, Reading, Standing, Weight
from autofix.model.reference import KEEP_GRAPHS, UNCHANGED, past
from autofix.model.report import Report, Verification
from autofix.model.trace import Trace
from autofix.model.verdict import Verdict
from autofix.options import Options
from autofix.outcomes.findings import describe, finding, how_far
from autofix.outcomes.mending import is_repeatable, undecided, ways_to_mend, why_inconclusive
from autofix.search import Search, Solution, like, standing_of
from autofix.source.code import Code
from autofix.source.project import Project
from autofix.trials.proving import Link, prove, run_foreign
from autofix.trials.runs import Run, Trials
from autofix.verify import reach, ruling, verifier
from autofix.verify.ruling import Match, Ruling


def review(
    command: Sequence[str], before: Project, after: Project, trials: Trials, options: Options
) -> Report:
    first = trials.first(before)
    case = _Review(trials, options, first, after)
    result, diagnoser = case.rule(), case.search.diagnoser
    # Runs that agree need no such test. And only now is it known how early they began.
    if result.status != "accepted" and not is_repeatable(trials, first):
        if not trials.pins_seeds:
            trials.pins_seeds = True
            return review(command, before, after, trials, options)
        summary = "Two runs of the script differ by themselves, so no patch can be judged."
        return Report(status="inconclusive", summary=summary, run=describe(command, first))
    problems = list(case.problems)
    if case.left and case.left.identity not in [each.identity for each in problems]:
        problems.append(case.left)
    findings = [finding(diagnoser, each) for each in problems]
    if result.status == "accepted":
        findings = [replace(each, notes=(), rejected=()) for each in findings]
        staying = {each.identity[0] for each in diagnoser.warnings(case.run)}
        findings = [
            each if each.rule in staying else replace(each, fix="the patch mends it")
            for each in findings
        ]
    return Report(
        status=result.status,
        summary=f"{result.summary} {how_far(case.run, 'The patched script')}",
        diff=after.diff(before),
        findings=tuple(findings),
        verification=result.verification,
        run=replace(describe(command, case.run), passes=len(first.trace.passes)),
    )


class _Review:
    def __init__(self, trials: Trials, options: Options, first: Run, after: Project) -> None:
        self._trials, self._options, self._first, self._after = trials, options, first, after
        self.search = Search(trials, options, Code(first.project))
        self._error = self.search.diagnoser.problem(first)
        self.problems = [self._error] if self._error else self.search.diagnoser.warnings(first)
        self._start = self._error.run if self._error else first
        self._patched: Trace | None = None
        trials.progress("running the patched script")
        self.run = run_foreign(trials, self._link(self._likeliest()))
        self._patched = self.run.trace
        self.left = self.search.diagnoser.problem(self.run)

    def rule(self) -> Ruling:
        if self.left is not None:
            summary = f"The patched script fails: {self.left.diagnosis.message}."
            return Ruling("rejected", summary, Verification())
        if self._error is None and (reason := why_inconclusive(self._first)):
            summary = f"The script cannot be judged without the patch. {reason}"
            return Ruling("inconclusive", summary, Verification())
        if self.run.trace.ended == "timeout":
            return Ruling("inconclusive", why_inconclusive(self.run), Verification())
        known = (
            "each way that autofix knows" if self.problems else "the original, which has no error"
        )
        guarantees = (self._verdict(self._link(each)) for each in self._loosest())
        # autofix's own patch has no fault, so a comparison with it would not notice this.
        skips = reach.skipped_derivative(self.run.trace, self._start.trace)
        result = ruling.rule(() if skips else self._matches(), guarantees, known)
        if result.status == "inconclusive" and (left := self._unmended()):
            summary = f"The patch leaves this fault: {left.diagnosis.message}."
            return replace(result, status="rejected", summary=summary)
        theirs = self.search.then_crashes
        if (
            theirs
            and not self.run.trace.clean
            and theirs.run.trace.failure == self.run.trace.failure
        ):
            return replace(result, status="inconclusive", summary=why_inconclusive(self.run))
        return result

    def _unmended(self) -> Problem | None:
        """The script's only fault, if it is a warning that was to be mended and is still there."""
        if self._error or not self._options.unsafe_fixes or len(self.problems) != 1:
            return None
        staying = self.search.diagnoser.warnings(self.run)
        rule = self.problems[0].diagnosis.rule
        return next((each for each in staying if each.diagnosis.rule == rule), None)

    def _link(self, expect: Expectation) -> Link:
        return Link(self._start, self._after, expect)

    def _verdict(self, link: Link) -> Verdict:
        return prove(self._trials, [link], self._start.project, self.run)[1]

    def _matches(self) -> Iterator[Match]:
        """Lazily, as most patches follow the first reading."""
        if self._error is None:
            unchanged = self._verdict(self._link(Expectation(UNCHANGED, Keeps.TRAINING)))
            staying = self.search.diagnoser.warnings(self.run)
            if self._options.unsafe_fixes and len(staying) >= len(self.problems) > 0:
                against = f"it leaves this fault: {staying[0].diagnosis.message}"
                yield Match(unchanged, Standing.RULED_OUT, "as a mere rewrite", against)
            elif self._options.unsafe_fixes and (lasting := self._must_train_otherwise()):
                # Deleting a misplaced clip ends its warning too, and mends nothing.
                yield from (m for m in self._by_reference(lasting) if not m.verdict.objection)
                against = f"it trains as it did with this fault: {lasting.diagnosis.message}"
                yield Match(unchanged, Standing.RULED_OUT, "as a mere rewrite", against)
            else:
                yield Match(unchanged, Standing.SOUND)
        for problem in self.problems:
            if not problem.diagnosis.question:
                yield from self._by_reference(problem)
        yield from self._by_solutions()
        for problem in self.problems:
            if problem.diagnosis.question:
                yield from self._by_reference(problem)
        yield from self._by_silencing()

    def _by_silencing(self) -> Iterator[Match]:
        """Where every reading cuts the spent graph off, to keep it only hides the error."""
        remedies = self._error.diagnosis.remedies if self._error else ()
        if remedies and all(each.expect.reference.cut for each in remedies):
            verdict = self._verdict(self._link(Expectation(KEEP_GRAPHS, Keeps.TRAINING)))
            if not verdict.objection:
                against = "it sends a spent loss through backward again"
                yield Match(
                    verdict, Standing.RULED_OUT, "if old losses should count again", against
                )

    def _must_train_otherwise(self) -> Problem | None:
        """The only warning, if each of its readings is known to change how it trains."""
        for problem in self.problems if len(self.problems) == 1 else ():
            expects = [each.expect for each in problem.diagnosis.remedies]
            if (
                expects
                and all(each.changes_past for each in expects)
                and not problem.diagnosis.question
            ):
                return problem
        return None

    def _by_reference(self, problem: Problem) -> Iterator[Match]:
        """For the readings whose gradients are known without an edit that brings them about."""
        for remedy in problem.diagnosis.remedies:
            if remedy.expect.keeps >= Keeps.PATHS:
                verdict = self._verdict(self._link(remedy.expect))
                if verdict.objection or verdict.verification.evidence == "reference":
                    match = _match(verdict, problem, remedy.reading)
                    # The readings may differ only in what they print, which this does not compare.
                    if problem.diagnosis.question and not remedy.expect.same_output:
                        match = replace(match, standing=min(match.standing, Standing.POSSIBLE))
                    yield match

    def _by_solutions(self) -> Iterator[Match]:
        search, seen = self.search, set()
        offered = ways_to_mend(search, self._first, self._error, self._options)
        others: list[Iterator[Solution]] = [
            *(search.solutions(each, Standing.RULED_OUT) for each in self.problems),
            map(search.mend_warnings, offered),
        ]
        for solution in (each for group in (offered, *others) for each in group):
            if solution.fixes and solution.run not in seen:
                seen.add(solution.run)
                number = offered.index(solution) + 1 if solution in offered else None
                match = replace(self._like(solution), choice=number)
                is_decided = number is not None and undecided(solution) is None
                yield replace(match, standing=Standing.SOUND) if is_decided else match

    def _like(self, solution: Solution) -> Match:
        verdict = self._verdict(like(solution, self._after, "autofix's own patch"))
        if solution.verification.evidence == "checks" and not verdict.objection:
            summary = f"{verdict.verification.summary}; that patch itself has no reference run"
            weaker = replace(verdict.verification, evidence="checks", summary=summary)
            verdict = replace(verdict, verification=weaker)
        fix = min(solution.fixes, key=standing_of)
        match = _match(verdict, fix.problem, fix.remedy.reading)
        return replace(match, is_only_way=_is_only_way(solution))

    def _has_other_values(self) -> bool:
        """Whether the patch changes what is computed, and not only where gradients go."""
        return self._patched is not None and not verifier.starts_alike(
            self._start.trace, self._patched, passes=1
        )

    def _likeliest(self) -> Expectation:
        """What the patch is first compared with. That reference runs beside the patched script."""
        if self._error is None:
            return Expectation(UNCHANGED, Keeps.TRAINING)
        expects = (each.expect for each in self._error.diagnosis.remedies)
        return next((each for each in expects if each.keeps >= Keeps.PATHS), self._loosest()[0])

    def _loosest(self) -> list[Expectation]:
        """What every reading keeps, under each reference that the readings use."""
        expects = [each.expect for problem in self.problems for each in problem.diagnosis.remedies]
        if not expects:
            fault = self._start.trace.fault
            reason = "" if fault else "the original has no error"
            needs = frozenset(fault.parameters if fault else ())
            return [Expectation(past(fault), Keeps.SCHEDULE, needs=needs, changes_past=reason)]
        past_may_change = next((each.changes_past for each in expects if each.changes_past), "")
        loose = Expectation(
            UNCHANGED,
            min(Keeps.LOSSES, *(each.keeps for each in expects)),
            changes_past=past_may_change if self._error else "the original has no error",
            needs=frozenset.intersection(*(each.needs for each in expects)),
            releases=frozenset().union(*(each.releases for each in expects)),
            carriers=frozenset().union(*(each.carriers for each in expects)),
            separate=all(each.separate for each in expects),
        )
        if self._has_other_values() and any(each.diagnosis.question for each in self.problems):
            loose = replace(loose, changes_past="it follows a reading that autofix does not know")
        if any(each.diagnosis.question for each in self.problems) or not self._error:
            loose = replace(loose, keeps=Keeps.SCHEDULE)
        return [
            replace(loose, reference=e) for e in dict.fromkeys(each.reference for each in expects)
        ]


def _match(verdict: Verdict, problem: Problem, reading: Reading) -> Match:
    decision = problem.decision
    others = (
        text for each in decision.standings if each != reading for text in decision.in_favour(each)
    )
    return Match(
        verdict, decision.standings[reading], reading.when, next(others, ""), _has_one_way(problem)
    )


def _is_only_way(solution: Solution) -> bool:
    """Whether each of its faults has one reading, or several that turned out to train alike."""
    exact = solution.verification.evidence == "reference"
    return all(
        _has_one_way(fix.problem)
        or (
            exact
            and solution.follows(fix) >= set(fix.problem.decision.standings) > {fix.remedy.reading}
        )
        for fix in solution.fixes
    )


def _has_one_way(problem: Problem) -> bool:
    diagnosis = problem.diagnosis
    decided = {each.favours for each in diagnosis.evidence if each.kind.weight is Weight.DECIDES}
    # Evidence for the source as it is written leaves no room for a patch with other values.
    is_confirmed = len(decided) == 1 and all(e.fidelity is Fidelity.AS_WRITTEN for e in decided)
    remedies = [e for e in diagnosis.remedies if e.reading in decided or not is_confirmed]
    exact = all(each.expect.keeps >= Keeps.PATHS for each in remedies)
    return exact and (is_confirmed or not diagnosis.question) and diagnosis.severity == "error"
