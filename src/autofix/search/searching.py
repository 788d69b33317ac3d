"""Mend fault after fault, and back out of edits that lead nowhere."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from autofix.diagnosing import Diagnoser, Problem
from autofix.model.decision import Effect, Level, Standing
from autofix.model.reference import Reference
from autofix.model.report import Verification
from autofix.options import Options
from autofix.search.fix import Fix
from autofix.search.grouping import MOST_EDITS, Stage, Way
from autofix.search.screening import Screen
from autofix.source import merge
from autofix.source.code import Code
from autofix.source.project import Project
from autofix.target.launch.limits import SECONDS_TO_TRAIN
from autofix.trials.proving import Link
from autofix.trials.runs import Run, Trials

_MOST_FAULTS = 50
#: Runs for one search, and for each fault that it gets past.
_RUNS, _RUNS_PER_FAULT = 100, 8
#: With more edits than this, trying the patch without each would take too long.
_MOST_PRUNED = 6


@dataclass(frozen=True, eq=False)
class Solution:
    """A patch that has passed its screen. It may be empty."""

    fixes: tuple[Fix, ...]
    run: Run
    verification: Verification = field(default_factory=Verification)
    #: The patch that was screened, if this one leaves out edits of it that made no difference.
    unpruned: "Solution | None" = None

    @property
    def by_fault(self) -> list[Fix]:
        """The first edit for each fault, of which some take several."""
        return list({fix.problem.identity: fix for fix in reversed(self.fixes)}.values())[::-1]


class Search:
    def __init__(self, trials: Trials, options: Options, code: Code, thorough: bool = False):
        """Unless it is `thorough`, its solutions must still be `proved`."""
        self.trials, self.diagnoser = trials, Diagnoser(trials, options, code)
        self.options, self.screen = options, Screen(trials, self.diagnoser, thorough)
        self._stages: dict[Problem, Stage] = {}
        self._began = trials.count
        self._seconds = options.timeout or SECONDS_TO_TRAIN
        #: When the first edit had failed. The time until then is what any verified patch costs.
        self._searching_since: float | None = None
        #: The most faults that were got past, and the one that then stood in the way.
        self.furthest: tuple[tuple[Fix, ...], Problem] | None = None
        self._limits: dict[str, None] = {}
        self.ran_out_of_time = False

    @property
    def limits(self) -> list[str]:
        """Those that cut the search short."""
        of_edits = any(stage.was_cut_short for stage in self._stages.values())
        return [*self._limits, *([f"{MOST_EDITS} edits for one operator"] if of_edits else [])]

    def way_of(self, fix: Fix) -> Way:
        return self._stages[fix.problem].way_of(fix)

    def effects(self, problem: Problem) -> set[Effect]:
        """Those of the edits that have survived."""
        return {effect for way in self._stages[problem].ways() for effect in way.effects}

    def earlier(self, problem: Problem) -> tuple[Fix, ...]:
        return self._stages[problem].earlier

    def in_doubt(self, solution: Solution) -> list[Fix]:
        return [fix for fix in solution.fixes if self.way_of(fix).standing is not Standing.SOUND]

    def standing(self, solution: Solution) -> Standing:
        return min((self.way_of(fix).standing for fix in solution.fixes), default=Standing.SOUND)

    def solutions(
        self, problem: Problem, least: Standing = Standing.POSSIBLE
    ) -> Iterator[Solution]:
        """The likeliest patch, then those that give one of its faults another behaviour."""
        best = self._solve(problem, (), None)
        if best is None:
            return
        yield best
        fixes = (best.unpruned or best).fixes
        tried = set(map(_answer, fixes))
        for position, fix in sorted(enumerate(fixes), key=lambda p: self.way_of(p[1]).standing):
            for way in self._stages[fix.problem].ways():
                other = way.fixes[0]
                if fix not in way.fixes and _answer(other) not in tried and way.standing >= least:
                    tried.add(_answer(other))
                    self._began = self.trials.count
                    if solution := self._go_on(other, fixes[:position], other.effect):
                        yield solution

    def proved(self, solution: Solution) -> Solution | str:
        """The solution with the evidence of the long watch; or the objection that this brings."""
        whole = solution.unpruned or solution
        link, earlier = _last_link(whole.fixes)
        if not self.trials.any_ran_out_of_time and link is whole.fixes[-1].link:
            return solution
        self.trials.progress("watching the patched script for longer")
        proof = self.screen.proof(link, earlier, screening=not self.trials.any_ran_out_of_time)
        run = proof.run()
        if following := self.diagnoser.problem(run):
            return f"meets another fault: {following.symptom.message}"
        verdict = proof.verdict(run)
        verification = _of_whole_patch(verdict.verification, earlier)
        if whole is not solution and not verdict.objection:
            proof = self.screen.proof(like(run, solution.run.project), (), screening=False)
            run = proof.run()
            verdict = proof.verdict(run)
        if verdict.objection or not run.trace.clean:
            return verdict.objection or f"fails: {run.trace.failure}"
        return replace(solution, run=run, verification=verification)

    def mend_warnings(self, solution: Solution) -> Solution:
        """Add the edits for those warnings whose mend is not in question."""
        tried: set[object] = set()
        while left := [w for w in self.diagnoser.warnings(solution.run) if w.identity not in tried]:
            tried.add(left[0].identity)
            self._began = self.trials.count
            further = self._solve(left[0], solution.fixes, None)
            if further and set(self.in_doubt(further)) <= set(solution.fixes):
                solution = further
        return solution

    def _solve(
        self, problem: Problem, done: tuple[Fix, ...], wanted: Effect | None
    ) -> Solution | None:
        """`wanted` is an answer to the same question about an earlier variable."""
        if self.furthest is None or len(done) > len(self.furthest[0]):
            self.furthest = (done, problem)
        if len(done) >= _MOST_FAULTS:
            self._limits[f"{_MOST_FAULTS} faults"] = None
        if len(done) >= _MOST_FAULTS or self.diagnoser.is_ignored(problem):
            return None
        stage = self._stages.setdefault(problem, Stage(problem, done, self.screen, self._may_go_on))
        while True:
            ways = stage.search(wanted)
            open_ways = (w for w in ways if w.standing > Standing.RULED_OUT or wanted in w.effects)
            ways = sorted(open_ways, key=lambda way: wanted not in way.effects)
            fix = next((f for way in ways for f in way.fixes if not stage.is_dead_end(f)), None)
            if fix is None:
                return None
            if solution := self._go_on(fix, done, wanted):
                return solution
            stage.give_up(fix)

    def _go_on(self, fix: Fix, done: tuple[Fix, ...], wanted: Effect | None) -> Solution | None:
        if fix.following is not None:
            wanted = fix.effect if fix.is_partial else wanted
            return self._solve(fix.following, (*done, fix), wanted)
        verification = _of_whole_patch(fix.verdict.verification, done)
        return self._pruned(Solution((*done, fix), fix.run, verification))

    def _pruned(self, solution: Solution) -> Solution:
        """Leave out each edit that a later one has made needless."""
        whole, every = solution, solution.fixes
        needless: list[Fix] = []
        for fix in every[:-1] if len(every) <= _MOST_PRUNED else ():
            project = _without(every, [*needless, fix])
            if project is not None and fix.problem.symptom.severity == "error":
                proof = self.screen.proof(like(whole.run, project), (), screening=True)
                run = proof.run()
                if run.trace.clean and not proof.verdict(run).objection:
                    needless.append(fix)
                    kept = tuple(other for other in every if other not in needless)
                    solution = replace(solution, fixes=kept, run=run, unpruned=whole)
        return solution

    def _may_go_on(self) -> bool:
        if self._searching_since is None and any(problem.rejected for problem in self._stages):
            self._searching_since = time.monotonic()
        runs = _RUNS + _RUNS_PER_FAULT * len(self.furthest[0] if self.furthest else ())
        if self.trials.count - self._began >= runs:
            self._limits[f"{runs} runs"] = None
        elif self._searching_since and time.monotonic() - self._searching_since > self._seconds:
            self._limits[f"{self._seconds:g} s"] = None
            self.ran_out_of_time = True
        else:
            return True
        return False


def _answer(fix: Fix) -> tuple[str, Effect, str]:
    """The same for one answer to one question about two variables."""
    return fix.problem.symptom.rule, fix.effect, fix.candidate.prediction.variant


def like(run: Run, project: Project, title: str = "") -> Link:
    """The claim that another source trains just as a run's does."""
    return Link(run, project, Reference(title), Level.NOTHING)


def _last_link(fixes: tuple[Fix, ...]) -> tuple[Link, tuple[Fix, ...]]:
    """For the last edits that have one exact reference, together; and the fixes before those."""
    last, start = fixes[-1].link, len(fixes) - 1

    def is_exact(fix: Fix) -> bool:
        is_same = fix.link.reference == last.reference and not fix.candidate.prediction.reference
        return is_same and fix.level is Level.NOTHING and fix.link.most is Level.NOTHING

    while start and is_exact(fixes[start]) and is_exact(fixes[start - 1]):
        start -= 1
    if start == len(fixes) - 1:
        return last, fixes[:-1]
    carriers = frozenset().union(*(fix.link.carriers for fix in fixes[start:]))
    return replace(last, before=fixes[start].link.before, carriers=carriers), fixes[:start]


def _of_whole_patch(last: Verification, earlier: Sequence[Fix]) -> Verification:
    """Each edit was compared while repairs stood in for those after it, so they form a chain."""
    every = [*(fix.verdict.verification for fix in earlier), last]
    references = "; ".join(dict.fromkeys(link.reference for link in every if link.reference))
    if last.evidence == "reference" and any(link.evidence != "reference" for link in every):
        summary = f"{last.summary}; an earlier edit has no reference, and passed only the checks"
        return replace(last, evidence="checks", summary=summary, reference=references)
    return replace(last, reference=references)


def _without(fixes: Sequence[Fix], dropped: Sequence[Fix]) -> Project | None:
    """The source with only some of the fixes; None if they are too entangled to part."""
    project = fixes[0].problem.run.project
    for fix in (fix for fix in fixes if fix not in dropped):
        before, after, texts = fix.problem.run.project, fix.candidate.after, {}
        for unit in after.changed():
            text = merge.merge(before.text(unit), after.text(unit), project.text(unit))
            if text is None:
                return None
            texts[unit] = text
        project = project.edited(texts)
    return project
