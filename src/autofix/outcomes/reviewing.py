"""Set someone else's patch beside each behaviour that the search finds, and rule on it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from autofix.diagnosing import Problem
from autofix.model.decision import Effect, Level, Standing, Weight
from autofix.model.reference import KEEP_GRAPHS, UNCHANGED
from autofix.model.report import Report, Status, Verification
from autofix.options import Options
from autofix.outcomes import choices
from autofix.outcomes.findings import describe, finding, how_far, why_inconclusive
from autofix.outcomes.mending import is_repeatable, ways_to_mend
from autofix.search import screening
from autofix.search.searching import Search, Solution, like
from autofix.source.code import Code
from autofix.source.project import Project
from autofix.trials.proving import Link, Proof
from autofix.trials.runs import Run, Trials
from autofix.verify import reach, schedule, verifier
from autofix.verify.verifier import Verdict

_RIGHT = "The patched script trains with the right gradients."


@dataclass(frozen=True)
class _Ruling:
    status: Status
    summary: str
    verification: Verification = Verification()  # noqa: RUF009 - it is frozen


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
    if case.left and case.left.identity not in [problem.identity for problem in problems]:
        problems.append(case.left)
    findings = [finding(problem) for problem in problems]
    if result.status == "accepted":
        findings = [replace(found, notes=(), rejected=()) for found in findings]
        staying = {warning.symptom.rule for warning in diagnoser.warnings(case.run)}
        findings = [
            found if found.rule in staying else replace(found, fix="the patch mends it")
            for found in findings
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
        trials.progress("running the patched script")
        self.run = self._proof(self._as_written(Level.NOTHING)).run()
        self.left = self.search.diagnoser.problem(self.run)

    def rule(self) -> _Ruling:
        if self.left is not None:
            return _Ruling("rejected", f"The patched script fails: {self.left.symptom.message}.")
        if self._error is None and (reason := why_inconclusive(self._first)):
            return _Ruling(
                "inconclusive", f"The script cannot be judged without the patch. {reason}"
            )
        if self.run.trace.ended == "timeout":
            return _Ruling("inconclusive", why_inconclusive(self.run))
        exact = self._verdict(self._as_written(Level.NOTHING))
        if not exact.objection and self._source_is_right():
            return _Ruling("accepted", _RIGHT, exact.verification)
        result = self._beside_the_survivors(exact)
        theirs = self.search.screen.then_crashes
        if (
            theirs
            and not self.run.trace.clean
            and theirs[1].trace.failure == self.run.trace.failure
        ):
            return _Ruling("inconclusive", why_inconclusive(self.run), result.verification)
        return result

    def _source_is_right(self) -> bool:
        """Whether nothing speaks against training just as the source is written."""
        if self._error is None:
            return not (self._options.unsafe_fixes and self.problems)
        symptom = self._error.symptom
        against = (e for e in symptom.evidence if e.favours is not Effect.SAME)
        is_doubted = any(piece.weight > Weight.HINT for piece in against)
        return symptom.concerns <= Level.OUTPUT and not is_doubted

    def _beside_the_survivors(self, exact: Verdict) -> _Ruling:
        # autofix's own patch has no fault, so a comparison with it would not notice this.
        skips = reach.skipped_derivative(self.run.trace, self._start.trace)
        compared: list[tuple[Solution, Verdict]] = []
        for solution, number in () if skips else self._solutions():
            verdict = self._like(solution)
            if not verdict.objection:
                return self._by_standing(solution, replace(verdict.verification, choice=number))
            compared.append((solution, verdict))
        for verdict in (exact, *(verdict for _, verdict in compared)):
            if verdict.unproven and verifier.COMPARABLE not in verdict.failed:
                return _unproven(verdict)
        if left := self._unmended(exact, bool(compared)):
            return _Ruling("rejected", f"The patch leaves this fault: {left}.", exact.verification)
        if not exact.objection and self._error is None:
            return _Ruling("accepted", _RIGHT, exact.verification)
        if not exact.objection and (against := self._ruled_out_by()):
            summary = f"The patch trains as the source is written, but {against}."
            return _Ruling("rejected", summary, exact.verification)
        return self._by_guarantees(exact, compared)

    def _by_guarantees(self, exact: Verdict, compared: list[tuple[Solution, Verdict]]) -> _Ruling:
        """For a patch that trains like no survivor."""
        concerns = max((problem.symptom.concerns for problem in self.problems), default=0)
        loose = self._verdict(self._as_written(max(Level.VALUES, Level(concerns))))
        if loose.failed == {verifier.SCHEDULE} and concerns == Level.TIMING:
            original = self._proof(self._as_written(Level.TIMING)).reference_trace(self.run)
            if schedule.only_merges_steps(self.run.trace, original):
                summary = f"The patch is right if fewer steps will do: it {loose.objection}."
                return _Ruling("inconclusive", summary, loose.verification)
        if loose.objection:
            return _unproven(loose) if loose.unproven else _rejected(loose)
        if self._only_keeps_the_graph():
            summary = (
                "The patch only hides the error: it sends a spent graph through backward again."
            )
            return _Ruling("rejected", summary, loose.verification)
        open_ones = [(s, v) for s, v in compared if self.search.standing(s) > Standing.RULED_OUT]
        if len(open_ones) == 1 and self._is_only_way(open_ones[0][0]):
            if not open_ones[0][1].unproven:
                return _rejected(open_ones[0][1])
        # A way that is only offered, and takes other steps than the original, binds no one to them.
        binding = [
            verdict
            for solution, verdict in open_ones
            if self.search.standing(solution) is Standing.SOUND
            or all(fix.effect is not Effect.DROP for fix in solution.fixes)
        ]
        if binding and all(v.failed & {verifier.SCHEDULE, verifier.FED} for v in binding):
            return _rejected(binding[0])
        verdicts = (*(verdict for _, verdict in compared), exact)
        unlike = next((v.objection for v in verdicts if v.objection and not v.unproven), "")
        known = (
            "each way that autofix knows" if self.problems else "the original, which has no error"
        )
        summary = "The patch keeps every guarantee, but autofix knows no right gradients for it."
        if unlike and (compared or not concerns):
            summary = (
                f"The patch keeps every guarantee, but trains unlike {known}: it {unlike}. "
                "It is right only if you meant that."
            )
        return _Ruling("inconclusive", summary, loose.verification)

    def _solutions(self) -> Iterator[tuple[Solution, int | None]]:
        """Each with its number as a choice. Lazily, as most patches train like the first."""
        search, seen = self.search, set()
        offered = ways_to_mend(search, self._first, self._error)
        others: list[Iterator[Solution]] = [
            *(search.solutions(problem, Standing.RULED_OUT) for problem in self.problems),
            map(search.mend_warnings, offered),
        ]
        for solution in (found for group in (offered, *others) for found in group):
            if solution.fixes and solution.run not in seen:
                seen.add(solution.run)
                yield solution, offered.index(solution) + 1 if solution in offered else None

    def _by_standing(self, solution: Solution, verification: Verification) -> _Ruling:
        search = self.search
        if search.standing(solution) is Standing.SOUND:
            return _Ruling("accepted", _RIGHT, verification)
        fix = choices.telling_fix(search, solution, [solution])
        effects, evidence = search.way_of(fix).effects, fix.problem.symptom.evidence
        against = next((piece.text for piece in evidence if piece.favours not in effects), "")
        if search.standing(solution) is Standing.RULED_OUT:
            summary = f"The patch would be right {choices.when(fix)}, but {against}."
            return _Ruling("rejected", summary, verification)
        if fix.level <= fix.problem.symptom.concerns and not evidence and not fix.is_suspect:
            if fix.problem.symptom.concerns is Level.TIMING:
                # Either order is a sound way to train, and the patch's author has chosen.
                return _Ruling("accepted", _RIGHT, verification)
        doubt = f"But {against}." if against else "The run does not show whether that holds."
        summary = f"The patch is right {choices.when(fix)}. {doubt}"
        return _Ruling("inconclusive", summary, verification)

    def _unmended(self, exact: Verdict, has_a_mend: bool) -> str:
        """The message of the script's only fault, if it is a warning that was to be mended."""
        if self._error or not self._options.unsafe_fixes or len(self.problems) != 1:
            return ""
        symptom = self.problems[0].symptom
        staying = (warning.symptom for warning in self.search.diagnoser.warnings(self.run))
        # Deleting a misplaced clip ends its warning too, and mends nothing.
        trains_as_before = has_a_mend and symptom.concerns > Level.OUTPUT and not exact.objection
        left = (other.message for other in staying if other.rule == symptom.rule)
        return next(left, symptom.message if trains_as_before else "")

    def _ruled_out_by(self) -> str:
        evidence = self._error.symptom.evidence if self._error else ()
        decisive = (e for e in evidence if e.weight is Weight.DECIDES and e.rules_out)
        return next((piece.text for piece in decisive if piece.favours is not Effect.SAME), "")

    def _only_keeps_the_graph(self) -> bool:
        link = self._as_written(Level.NOTHING)
        return (
            link.reference.cut and not self._verdict(replace(link, reference=KEEP_GRAPHS)).objection
        )

    def _is_only_way(self, solution: Solution) -> bool:
        """Whether the run leaves no room for a behaviour that the search did not think of."""

        def is_certain(problem: Problem) -> bool:
            symptom = problem.symptom
            decided = {e.favours for e in symptom.evidence if e.weight is Weight.DECIDES}
            has_no_rival = symptom.concerns <= Level.OUTPUT and len(symptom.when) <= 1
            return decided == {Effect.SAME} or (has_no_rival and not symptom.evidence)

        is_exact = solution.verification.evidence == "reference"
        return (
            is_exact
            and self._error is not None
            and all(is_certain(f.problem) for f in solution.fixes)
        )

    def _like(self, solution: Solution) -> Verdict:
        verdict = self._verdict(like(solution.run, self._after, "autofix's own patch"))
        if solution.verification.evidence == "checks" and not verdict.objection:
            summary = f"{verdict.verification.summary}; that patch itself has no reference run"
            weaker = replace(verdict.verification, evidence="checks", summary=summary)
            verdict = replace(verdict, verification=weaker)
        return verdict

    def _as_written(self, most: Level) -> Link:
        if self._error is None:
            return Link(self._start, self._after, UNCHANGED, most)
        link = screening.guarantees(self._error, self._after, most)
        return replace(
            link, may_starve=most > Level.TIMING and self._error.symptom.when.keys() >= {Effect.CUT}
        )

    def _proof(self, link: Link) -> Proof:
        since = self._start.trace.went_wrong_at
        return Proof(self._trials, link, self._start.project, foreign=True, since=since)

    def _verdict(self, link: Link) -> Verdict:
        return self._proof(link).verdict(self.run)


def _rejected(verdict: Verdict) -> _Ruling:
    return _Ruling("rejected", f"The patch {verdict.objection}.", verdict.verification)


def _unproven(verdict: Verdict) -> _Ruling:
    summary = f"The run cannot vouch for the patch: it {verdict.objection}."
    return _Ruling("inconclusive", summary, verdict.verification)
