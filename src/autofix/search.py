"""Try the rules' edits in memory, best first, and back out of those that lead nowhere."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice

from autofix.diagnosing import MOST_EDITS, Diagnoser, Fix, Problem
from autofix.model.decision import Expectation, Fidelity, Keeps, Reading, Standing
from autofix.model.reference import Reference
from autofix.model.report import Attempt, Verification
from autofix.model.verdict import Verdict
from autofix.options import Options
from autofix.rules.base import Remedy
from autofix.source import changes, merge
from autofix.source.code import Code
from autofix.source.project import Project
from autofix.target.launch.limits import SECONDS_TO_TRAIN
from autofix.trials.proving import Link, prove
from autofix.trials.runs import Run, Trials
from autofix.verify import reach, verifier

_MOST_FAULTS = 50
#: Runs for one search, and for each fault that it gets past.
_RUNS, _RUNS_PER_FAULT = 80, 6
#: With more edits than this, trying the patch without each would take too long.
_MOST_PRUNED = 6
_SAME = "still fails in the same way"
#: A crash that was not traced, a gradient that is not finite, or a crash only when compiled.
_MAY_BE_THE_NEXT_FAULT = {
    verifier.COMPLETES,
    verifier.COMPARABLE,
    verifier.FINITE,
    verifier.COMPILES,
}


@dataclass(frozen=True, eq=False)
class Solution:
    """A verified patch, which may be empty."""

    fixes: tuple[Fix, ...]
    run: Run
    verification: Verification = field(default_factory=Verification)
    #: Other readings whose patches turned out to train just like this one.
    also_follows: list[Reading] = field(default_factory=list)
    #: The patch that was verified, if this one leaves out edits of it that made no difference.
    unpruned: "Solution | None" = None

    @property
    def standing(self) -> Standing:
        return min(map(standing_of, self.fixes), default=Standing.SOUND)

    def follows(self, fix: Fix) -> set[Reading]:
        """The readings that a fix satisfies. The one as written counts if its very test was met."""
        passed = (
            each.reading
            for each in fix.problem.diagnosis.remedies
            if each.expect == fix.remedy.expect and each.expect.keeps is Keeps.TRAINING
            if each.reading.fidelity is Fidelity.AS_WRITTEN
        )
        return {fix.remedy.reading, *self.also_follows, *passed}


def standing_of(fix: Fix) -> Standing:
    return fix.problem.decision.standings[fix.remedy.reading]


class Search:
    def __init__(self, trials: Trials, options: Options, code: Code, thorough: bool = True) -> None:
        """Unless it is `thorough`, its solutions are only screened, and must still be `proved`."""
        self._thorough = thorough
        self._trials, self.diagnoser = trials, Diagnoser(trials, options, code)
        self._began = trials.count
        self._seconds = options.timeout or SECONDS_TO_TRAIN
        #: When the first edit failed. The time until then is what any verified patch costs.
        self._searching_since: float | None = None
        #: The most faults that were got past, and the one that then stood in the way.
        self.furthest: tuple[tuple[Fix, ...], Problem] | None = None
        #: A patch that ends the fault, after which the script dies of something else.
        self.then_crashes: Solution | None = None
        #: The limits that cut the search short.
        self.limits: list[str] = []

    def solutions(
        self, problem: Problem, least: Standing = Standing.POSSIBLE
    ) -> Iterator[Solution]:
        """The likeliest verified patch, then those that read one of its faults in another way."""
        best = self._solve(problem, (), None)
        if best is None:
            return
        yield best
        fixes, tried = best.fixes, {fix.remedy.reading for fix in best.fixes}
        for position in sorted(range(len(fixes)), key=lambda each: standing_of(fixes[each])):
            fault = fixes[position].problem
            for reading, standing in fault.decision.standings.items():
                if reading not in tried and standing >= least:
                    tried.add(reading)
                    self._began = self._trials.count
                    if other := self._by_reading(fault, reading, fixes[:position], reading):
                        yield other

    def proved(self, solution: Solution) -> Solution | str:
        """The solution with the evidence of the long watch; or the objection that this brings."""
        if self._thorough or not self._trials.any_ran_out_of_time:
            return solution
        self._trials.progress("watching the patched script for longer")
        whole = solution.unpruned or solution
        run, verdict = prove(self._trials, _links(whole.fixes))
        verification = verdict.verification
        if whole is not solution and not verdict.objection:
            run, verdict = prove(
                self._trials, [like(replace(whole, run=run), solution.run.project)]
            )
        if following := self.diagnoser.problem(run):
            return f"meets another fault: {following.diagnosis.message}"
        if verdict.objection or not run.trace.clean:
            return verdict.objection or f"fails: {run.trace.failure}"
        return replace(solution, run=run, verification=verification)

    def mend_warnings(self, solution: Solution) -> Solution:
        """Add the edits for those warnings whose reading is not in question."""
        tried: set[object] = set()
        while left := [
            each for each in self.diagnoser.warnings(solution.run) if each.identity not in tried
        ]:
            tried.add(left[0].identity)
            self._began = self._trials.count
            further = self._solve(left[0], solution.fixes, None)
            if further and all(
                standing_of(fix) is Standing.SOUND
                for fix in further.fixes
                if fix not in solution.fixes
            ):
                solution = further
        return solution

    def _solve(
        self, problem: Problem, done: tuple[Fix, ...], preferred: Reading | None
    ) -> Solution | None:
        if self.furthest is None or len(done) > len(self.furthest[0]):
            self.furthest = (done, problem)
        if len(done) >= _MOST_FAULTS:
            self._meet_limit(f"{_MOST_FAULTS} faults")
        if len(done) >= _MOST_FAULTS or self.diagnoser.is_ignored(problem):
            return None
        standings = problem.decision.standings
        # The same question about a second variable gets the same answer.
        for reading in sorted(standings, key=lambda each: each != preferred):
            if standings[reading] > Standing.RULED_OUT or reading == preferred:
                if solution := self._by_reading(problem, reading, done, preferred):
                    return solution
        return None

    def _by_reading(
        self, problem: Problem, reading: Reading, done: tuple[Fix, ...], preferred: Reading | None
    ) -> Solution | None:
        remedies = (each for each in problem.diagnosis.remedies if each.reading == reading)
        found = (self._by_remedy(problem, each, done, preferred) for each in remedies)
        return next(filter(None, found), None)

    def _by_remedy(
        self, problem: Problem, remedy: Remedy, done: tuple[Fix, ...], preferred: Reading | None
    ) -> Solution | None:
        partial: list[tuple[Fix, Problem]] = []
        drifting: Solution | None = None
        candidates = self.diagnoser.candidates(problem, remedy)
        for fix in islice(candidates, MOST_EDITS):
            if self._is_exhausted():
                return drifting
            fixes = (*done, fix)
            run, verdict, following = self._try(fixes)
            objection = self._objection(fixes, run, verdict, following)
            if drifting is not None:
                is_exact = following is None and not objection and not verdict.drifts
                return self._pruned(
                    Solution(fixes, run, verdict.verification) if is_exact else drifting
                )
            if following and objection == _SAME and _left(following) < _left(problem):
                partial.append((fix, following))
            elif objection:
                self._searching_since = self._searching_since or time.monotonic()
                diff = fix.after.diff(problem.run.project)
                problem.rejected.append(Attempt(title=fix.title, reason=objection, diff=diff))
            elif following is None and verdict.drifts and run.outcome.device == "cpu":
                # It is right, but the next spelling may give the author's very numbers.
                drifting = Solution(fixes, run, verdict.verification)
            elif following is None:
                return self._pruned(Solution(fixes, run, verdict.verification))
            elif solution := self._solve(following, fixes, preferred):
                return solution
        if drifting is not None:
            return self._pruned(drifting)
        if next(candidates, None):
            self._meet_limit(f"{MOST_EDITS} edits for one reading")
        if not partial:
            return None
        # Edits that mend part of one fault come last: a single edit for all of it reads better.
        fix, following = min(partial, key=lambda pair: _left(pair[1]))
        return self._solve(following, (*done, fix), remedy.reading)

    def _judge(self, links: list[Link]) -> tuple[Run, Verdict]:
        run, verdict = prove(self._trials, links, screening=True)
        # A line may yet run, and a graph that grows at first may stop growing.
        is_open = verdict.unproven or verdict.failed == {verifier.FLAT}
        needs_more = is_open or (self._thorough and not verdict.objection)
        if needs_more and run.trace.clean and self._trials.any_ran_out_of_time:
            return prove(self._trials, links)
        return run, verdict

    def _try(self, fixes: Sequence[Fix]) -> tuple[Run, Verdict, Problem | None]:
        self._trials.progress(f"verifying: {fixes[-1].title}")
        run, verdict = self._judge(_links(fixes))
        if verdict.failed - _MAY_BE_THE_NEXT_FAULT:
            if verifier.FINITE not in verdict.failed:
                return run, verdict, None
        following = self.diagnoser.problem(run)
        since = max((f.passes for each in fixes if (f := each.problem.run.trace.fault)), default=0)
        if following is None and verifier.COMPLETES in verdict.failed and not self.then_crashes:
            if len(run.trace.passes) > since + 1 and verifier.FINITE not in verdict.failed:
                self.then_crashes = Solution(tuple(fixes), run)
        return run, verdict, following

    def _objection(
        self, fixes: Sequence[Fix], run: Run, verdict: Verdict, following: Problem | None
    ) -> str:
        """Why the search goes no further with this edit."""
        fix = fixes[-1]
        if following is None:
            if verdict.objection or not run.trace.clean:
                return verdict.objection or f"fails: {run.trace.failure}"
            left = self.diagnoser.warnings(run)
            stays = any(each.identity[:4] == fix.problem.identity[:4] for each in left)
            return "leaves the fault as it was" if stays else ""
        if any(following.identity == each.problem.identity for each in fixes):
            return _SAME
        cause = following.diagnosis.cause
        written = changes.between(fix.problem.run.project, fix.after).written
        edited = any(e.unit == cause.unit and e.line <= cause.line <= e.end_line for e in written)
        if reach.caused_the_next_fault(fix.problem.run.trace, following.run.trace, edited):
            return f"causes another fault: {following.diagnosis.message}"
        return ""

    def _pruned(self, solution: Solution) -> Solution:
        """Leave out each edit that a later one has made needless."""
        whole, every = solution, solution.fixes
        needless: list[Fix] = []
        for fix in every[:-1] if len(every) <= _MOST_PRUNED else ():
            project = _without(every, [*needless, fix])
            if project is not None and fix.problem.diagnosis.severity == "error":
                run, verdict = self._judge([like(solution, project)])
                if run.trace.clean and not verdict.objection:
                    needless.append(fix)
                    kept = tuple(each for each in every if each not in needless)
                    solution = replace(solution, fixes=kept, run=run, unpruned=whole)
        return solution

    def _is_exhausted(self) -> bool:
        runs = _RUNS + _RUNS_PER_FAULT * len(self.furthest[0] if self.furthest else ())
        if self._trials.count - self._began >= runs:
            self._meet_limit(f"{runs} runs")
        elif self._searching_since and time.monotonic() - self._searching_since > self._seconds:
            self._meet_limit(f"{self._seconds:g} s, which --timeout sets")
        else:
            return False
        return True

    def _meet_limit(self, limit: str) -> None:
        if limit not in self.limits:
            self.limits.append(limit)


def _links(fixes: Sequence[Fix]) -> list[Link]:
    return [Link(fix.problem.run, fix.after, fix.remedy.expect) for fix in fixes]


def _left(problem: Problem) -> tuple[int, int]:
    """How much of a fault remains: less if it has fewer parts, or if the script gets further."""
    return problem.diagnosis.extent, -len(problem.run.trace.passes)


def like(solution: Solution, project: Project, title: str = "") -> Link:
    """The claim that another source trains just as a solution's does."""
    return Link(solution.run, project, Expectation(Reference(title), Keeps.TRAINING))


def _without(fixes: Sequence[Fix], dropped: Sequence[Fix]) -> Project | None:
    """The source with only some of the fixes; None if they are too entangled to part."""
    project = fixes[0].problem.run.project
    for fix in (each for each in fixes if each not in dropped):
        before, texts = fix.problem.run.project, {}
        for unit in fix.after.changed():
            text = merge.merge(before.text(unit), fix.after.text(unit), project.text(unit))
            if text is None:
                return None
            texts[unit] = text
        project = project.edited(texts)
    return project
