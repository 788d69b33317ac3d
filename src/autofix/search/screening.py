"""Run one candidate to a few steps past the fault, and measure how it departs from the source."""

from collections import Counter
from dataclasses import dataclass, replace

from autofix.diagnosing import Diagnoser, Problem
from autofix.flow import as_written, growth
from autofix.flow.graph import parameters
from autofix.flow.slice import Slice
from autofix.model.decision import Effect, Level
from autofix.model.reference import ABSORBING, UNCHANGED, Reference
from autofix.model.trace import Trace, last_part
from autofix.search.generating import Candidate
from autofix.source import changes
from autofix.source.project import Project
from autofix.trials.proving import Link, Proof
from autofix.trials.runs import Run, Trials
from autofix.verify import reach, soundness, verifier
from autofix.verify.verifier import Verdict

#: A crash that was not traced, a gradient that is not finite, or a crash only when compiled.
_MAY_BE_THE_NEXT_FAULT = {verifier.COMPLETES, verifier.COMPARABLE, verifier.COMPILES}


@dataclass(frozen=True, eq=False)
class Fix:
    """A candidate whose run no longer shows the symptom, or shows less of it."""

    problem: Problem
    candidate: Candidate
    link: Link
    run: Run
    verdict: Verdict
    #: How it trains, with a repair standing in for the edit of the fault that follows.
    trace: Trace
    following: Problem | None
    #: How far it departs from the source as it is written.
    level: Level
    #: How the steps that ran before the fault now differ; "" if they do not.
    changed_past: str
    #: Whether it starves a parameter, brings a new warning, or changes earlier steps' values.
    is_suspect: bool

    @property
    def effect(self) -> Effect:
        is_same = self.level is Level.NOTHING and not self.candidate.prediction.is_sure
        return Effect.SAME if is_same else self.candidate.effect

    @property
    def is_partial(self) -> bool:
        return self.following is not None and self.following.identity == self.problem.identity

    @property
    def fails_as_early(self) -> bool:
        """Whether the same rule finds another fault, before the script gets any further."""
        if self.following is None or self.following.symptom.rule != self.problem.symptom.rule:
            return False
        return len(self.following.run.trace.passes) <= len(self.problem.run.trace.passes)

    @property
    def graph_size(self) -> int:
        return max((measured.size for measured in self.trace.sizes), default=0)

    @property
    def size(self) -> int:
        return max(1, len(changes.between(self.problem.run.project, self.run.project).added))

    @property
    def flaws(self) -> tuple[int, ...]:
        """What another spelling of the same effect may do better, gravest first. Zero is best."""
        effect, difference = self.candidate.effect, self.verdict.difference
        # Rounding is right, but the next spelling may give the author's very numbers.
        drifts = difference is not None and difference.drifts and self.run.outcome.device == "cpu"
        return (
            self.is_suspect,
            max(0, self.level - max(effect.least, self.problem.symptom.concerns)),
            self.is_partial,
            bool(self.changed_past) and effect.least in (Level.TIMING, Level.VALUES),
            _leak(self.problem, self.run.trace),
            drifts,
        )


class Screen:
    def __init__(self, trials: Trials, diagnoser: Diagnoser, thorough: bool) -> None:
        """If it is `thorough`, a candidate that passes also gets the long watch."""
        self._trials, self._diagnoser, self._thorough = trials, diagnoser, thorough
        #: An edit that ends the fault, after which the script dies of something else.
        self.then_crashes: tuple[Problem, Run] | None = None

    def proof(self, link: Link, earlier: tuple[Fix, ...], screening: bool) -> Proof:
        original = (earlier[0].problem.run if earlier else link.before).project
        since = max((fix.problem.run.trace.went_wrong_at for fix in earlier), default=0)
        return Proof(self._trials, link, original, screening=screening, since=since)

    def run(self, problem: Problem, candidate: Candidate, earlier: tuple[Fix, ...]) -> Fix | str:
        """Returns the objection, if it does not survive."""
        self._trials.progress(f"verifying: {candidate.title}")
        link = link_for(problem, candidate)
        found = self._judged(problem, candidate, link, earlier, screening=True)
        if self._trials.any_ran_out_of_time and found[1].trace.clean:
            verdict = found[2]
            # A line may yet run, and a graph that grows at first may stop growing.
            is_open = verdict and (verdict.unproven or verdict.failed == {verifier.FLAT})
            if is_open or (self._thorough and isinstance(found[0], Fix)):
                found = self._judged(problem, candidate, link, earlier, screening=False)
        return found[0]

    def _judged(
        self,
        problem: Problem,
        candidate: Candidate,
        link: Link,
        earlier: tuple[Fix, ...],
        screening: bool,
    ) -> tuple[Fix | str, Run, Verdict | None]:
        proof = self.proof(link, earlier, screening)
        run = proof.run()
        verdict, following, later = None, None, UNCHANGED
        if run.trace.fault is None:
            verdict = proof.verdict(run)
        if (
            verdict
            and verdict.failed == {verifier.FLAT}
            and candidate.effect is Effect.RECOMPUTE
            and link.carriers
        ):
            return self._with_its_leak(problem, candidate, link, earlier, screening), run, verdict
        may_go_on = verdict is None or verifier.FINITE in verdict.failed
        if may_go_on or (verdict and verdict.failed <= _MAY_BE_THE_NEXT_FAULT):
            following = self._diagnoser.problem(run)
        if following is not None:
            if objection := _leads_nowhere(problem, following, earlier):
                return objection, run, None
            later, run = reference_of(following), replace(run, trace=following.run.trace)
            verdict = proof.verdict(run, later)
            excused = (
                _MAY_BE_THE_NEXT_FAULT | {verifier.FINITE}
                if later == ABSORBING or not run.trace.fault
                else set()
            )
            if verdict.failed - excused:
                return verdict.objection, run, None
        elif verdict is None or verdict.objection or not run.trace.clean:
            self._note_crash(problem, run, verdict)
            return (verdict and verdict.objection) or f"fails: {run.trace.failure}", run, verdict
        new = self._new_warnings(problem, run) if following is None else []
        if any(_sign(warning) == _sign(problem) for warning in new):
            return "leaves the fault as it was", run, None
        trace = proof.trace_past(run, later)
        level, past = _level(candidate, verdict), soundness.changed_past(trace, problem.run.trace)
        is_suspect = bool(new) or _is_suspect(problem, candidate, trace, past)
        fix = Fix(problem, candidate, link, run, verdict, trace, following, level, past, is_suspect)
        return fix, run, verdict

    def _with_its_leak(
        self,
        problem: Problem,
        candidate: Candidate,
        link: Link,
        earlier: tuple[Fix, ...],
        screening: bool,
    ) -> Fix | str:
        """The loss no longer reads the old values, but they are still kept: that is mended next."""
        found, run, _ = self._judged(
            problem, candidate, replace(link, carriers=frozenset()), earlier, screening
        )
        leaks = (
            w for w in self._diagnoser.warnings(run) if w.symptom.slice and w.symptom.slice.stores
        )
        following = next(leaks, None)
        if isinstance(found, Fix) and following is None:
            return "still keeps the old graphs alive"
        return replace(found, following=following) if isinstance(found, Fix) else found

    def _new_warnings(self, problem: Problem, run: Run) -> list[Problem]:
        """Those that an edit brought about, or, for a warning, left."""
        found = self._diagnoser.warnings(run)
        if problem.symptom.severity == "error":
            return []
        old = Counter(map(_sign, self._diagnoser.warnings(problem.run)))
        old[_sign(problem)] -= 1
        added = Counter(map(_sign, found)) - old
        is_about_steps = bool(problem.symptom.slice and problem.symptom.slice.conflicts)
        return [
            w for w in found if _sign(w) in added and (is_about_steps or _sign(w) == _sign(problem))
        ]

    def _note_crash(self, problem: Problem, run: Run, verdict: Verdict | None) -> None:
        if verdict and verifier.COMPLETES in verdict.failed and not self.then_crashes:
            went_on = len(run.trace.passes) > problem.run.trace.went_wrong_at + 1
            if went_on and verifier.FINITE not in verdict.failed:
                self.then_crashes = problem, run


def reference_of(problem: Problem) -> Reference:
    return as_written.reference(problem.case, problem.symptom.slice or Slice())


def guarantees(problem: Problem, after: Project, most: Level) -> Link:
    """What any patch for the fault must keep, and how far it may depart from the source."""
    part = problem.symptom.slice or Slice()
    return Link(
        problem.run,
        after,
        reference_of(problem),
        most,
        needs=as_written.needed_parameters(problem.case, part),
        carriers=frozenset(last_part(holder.path) for holder in part.holders),
    )


def link_for(problem: Problem, candidate: Candidate) -> Link:
    concerns, prediction = problem.symptom.concerns, candidate.prediction
    link = guarantees(problem, candidate.after, max(candidate.effect.most, concerns))
    if prediction.reference is not None:
        link = replace(link, reference=prediction.reference, most=min(concerns, Level.OUTPUT))
    may_starve = candidate.effect is Effect.CUT
    return replace(link, needs=link.needs | prediction.needs, may_starve=may_starve)


def _level(candidate: Candidate, verdict: Verdict) -> Level:
    difference, least = verdict.difference, candidate.effect.least
    if difference is None or candidate.prediction.reference is not None:
        return least
    if difference.gap and difference.level is not Level.STEPS:
        return least
    # To drop a statement loses whatever it was there for, even if no number shows that.
    return max(difference.level, least) if candidate.effect is Effect.DROP else difference.level


def _leak(problem: Problem, trace: Trace) -> int:
    """The old nodes that pile up in a variable of this fault, or in none that was found."""
    part = problem.symptom.slice or Slice()
    own = {"", *map(last_part, [*problem.case.fault.names, *(h.path for h in part.holders)])}
    growing = growth.growing(trace).items()
    return max((max(found.counts) for path, found in growing if last_part(path) in own), default=0)


def _is_suspect(problem: Problem, candidate: Candidate, trace: Trace, changed_past: str) -> bool:
    part = problem.symptom.slice or Slice()
    if candidate.effect is Effect.CUT and part.state is None:
        starves = bool(trace.steps) and not parameters(problem.case.fault.nodes) <= trace.trained
        is_dead_term = problem.case.fault.kind == "spoilt" and any(v.term for v in part.values)
        return starves or is_dead_term
    # A fresh start that differs from the first step's is not the author's first value.
    is_other_start = candidate.effect is Effect.RESTART and bool(changed_past)
    return is_other_start or candidate.prediction.overrides


def _sign(problem: Problem) -> tuple[str, str]:
    """What stays the same of a warning when its line moves, or the run is longer."""
    return problem.symptom.rule, "".join(c for c in problem.symptom.message if not c.isdigit())


def _leads_nowhere(problem: Problem, following: Problem, earlier: tuple[Fix, ...]) -> str:
    """Why the search does not go on from an edit that meets this fault; "" if it does."""
    if following.identity == problem.identity:
        return "" if _left(following) < _left(problem) else "still fails in the same way"
    if any(following.identity == fix.problem.identity for fix in earlier):
        return "still fails in the same way"
    cause = following.symptom.cause
    written = changes.between(problem.run.project, following.run.project).written
    edited = any(s.unit == cause.unit and s.line <= cause.line <= s.end_line for s in written)
    if reach.caused_the_next_fault(problem.run.trace, following.run.trace, edited):
        return f"causes another fault: {following.symptom.message}"
    return ""


def _left(problem: Problem) -> tuple[int, int]:
    """How much of a fault remains: less if it has fewer parts, or if the script gets further."""
    return problem.symptom.extent, -len(problem.run.trace.passes)
