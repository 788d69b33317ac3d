"""Set someone else's patch beside each behaviour that the search finds, and rule on it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

from autofix.diagnosing import Problem
from autofix.model.decision import Effect, Level, Standing, Weight
from autofix.model.reference import KEEP_GRAPHS, UNCHANGED
from autofix.model.report import Status, Verification
from autofix.options import Options
from autofix.outcomes import choices
from autofix.outcomes.findings import why_inconclusive
from autofix.outcomes.mending import ways_to_mend
from autofix.report.wording import count
from autofix.review.vouching import Vouching
from autofix.search import screening
from autofix.search.searching import Search, Solution, like
from autofix.source import pieces
from autofix.source.code import Code
from autofix.source.project import Project
from autofix.trials.proving import Link, Proof
from autofix.trials.runs import Run, Trials
from autofix.verify import reach, schedule, soundness, verifier
from autofix.verify.verifier import Verdict

_RIGHT = "The patched script trains with the right gradients."
_ORDERS = (Effect.RECOMPUTE, Effect.REORDER, Effect.APART)


@dataclass(frozen=True)
class Ruling:
    status: Status
    summary: str
    verification: Verification = field(default_factory=Verification)
    #: What the patch does that it should not, as a clause.
    objection: str = ""
    #: That of the fault, if the patch is one answer to it.
    question: str = ""
    #: Whether it trains as it should, and the run only misses some of what it changes.
    is_only_unproven: bool = False
    #: Whether it trains as it should, and leaves something else behind.
    is_only_beside_training: bool = False


class Review:
    def __init__(self, trials: Trials, options: Options, first: Run, after: Project) -> None:
        self._trials, self._options, self._first, self._after = trials, options, first, after
        self.search = Search(trials, options, Code(first.project))
        self._error = self.search.diagnoser.problem(first)
        self.problems = [self._error] if self._error else self.search.diagnoser.warnings(first)
        self._start = self._error.run if self._error else first
        #: The behaviour that the patch came nearest to.
        self._nearest = self._as_written(Level.NOTHING)
        trials.progress("running the patched script")
        self.run = self._proof(self._nearest).run()
        self.left = self.search.diagnoser.problem(self.run)
        self.vouching = Vouching(
            trials, first.project, self.run, self._nearest.reference, not self.has_a_fault
        )

    @property
    def has_a_fault(self) -> bool:
        """Whether there is anything that the patch is to mend."""
        return self._error is not None or bool(self._mended or self._is_to_mend_warnings)

    def rule(self) -> Ruling:
        if self.left is not None:
            return Ruling("rejected", f"The patched script fails: {self.left.symptom.message}.")
        if self._error is None and (reason := why_inconclusive(self._first)):
            return Ruling(
                "inconclusive", f"The script cannot be judged without the patch. {reason}"
            )
        if self.run.trace.ended == "timeout":
            return Ruling("inconclusive", why_inconclusive(self.run))
        exact = self._verdict(self._as_written(Level.NOTHING))
        if self._options.unchanged:
            return self._as_unchanged(exact)
        if left := self._all_that_matters_stays():
            return Ruling("rejected", f"The patch leaves this fault: {left}.", exact.verification)
        # A repair may itself change what a script counts, so autofix's own patch has a say too.
        if exact.trains_alike and self._source_is_right():
            if self._error is None or not exact.objection or exact.unproven:
                return _by_the_rest(exact) if self._error else _if_meant(_by_the_rest(exact))
        ruling, crashed = self._beside_the_survivors(exact), self.search.screen.then_crashes
        if (
            crashed
            and not self.run.trace.clean
            and crashed[1].trace.failure == self.run.trace.failure
        ):
            return Ruling("inconclusive", why_inconclusive(self.run), ruling.verification)
        return ruling

    def passes(self, other: Project) -> bool:
        """Whether another patch has the behaviour that this one came nearest to."""
        proof = self._proof(replace(self._nearest, after=other), not self.run.trace.finished)
        run = proof.run()
        return run.trace.clean and bool(run.trace.passes) and not proof.verdict(run).objection

    @cached_property
    def _mended(self) -> list[str]:
        """The rules whose warnings are gone."""
        staying = {warning.symptom.rule for warning in self.search.diagnoser.warnings(self.run)}
        return [p.symptom.rule for p in self.problems if p.symptom.rule not in staying]

    @property
    def _is_to_mend_warnings(self) -> bool:
        return self._options.unsafe_fixes and bool(self.problems)

    def _as_unchanged(self, exact: Verdict) -> Ruling:
        ruling = _by_the_rest(exact) if exact.trains_alike else _objected(exact)
        steps = count(exact.verification.steps, "step")
        if ruling.status == "accepted":
            return replace(ruling, summary=f"The patched script is identical on {steps}.")
        return replace(ruling, is_only_beside_training=False)

    def _source_is_right(self) -> bool:
        """Whether nothing speaks against training just as the source is written."""
        if self._error is None:
            return not self._is_to_mend_warnings
        if not _leaves_the_source_alone(self._error):
            return False
        if len(pieces.split(self._first.project, self._after)) < 2:
            return True
        # The repair that gets the original past this fault may carry it past a further one too.
        own = next(self.search.solutions(self._error), None)
        problems = [fix.problem for fix in own.fixes] if own else []
        alike = (p for p in problems if p.case.fault.kind == self._error.case.fault.kind)
        return all(map(_leaves_the_source_alone, alike))

    def _beside_the_survivors(self, exact: Verdict) -> Ruling:
        # autofix's own patch has no fault, so a comparison with it would not notice this.
        skips = reach.skipped_derivative(self.run.trace, self._start.trace)
        compared: dict[Solution, Verdict] = {}
        near: tuple[Solution, Verdict] | None = None
        for solution, number in () if skips else self._solutions():
            concerns = max(fix.problem.symptom.concerns for fix in solution.fixes)
            if self._grave and concerns <= Level.OUTPUT:
                continue  # a patch that trains like it has only hidden the grave warning
            verdict = compared[solution] = self._like(solution)
            if verdict.trains_alike:
                verdict = replace(
                    verdict, verification=replace(verdict.verification, choice=number)
                )
                near = near or (solution, verdict)
                if not verdict.objection or verdict.unproven:
                    return self._by_standing(solution, verdict)
        if near is not None:
            return self._by_standing(*near)
        if left := self._unmended(exact, bool(compared)):
            return Ruling("rejected", f"The patch leaves this fault: {left}.", exact.verification)
        if exact.trains_alike and (self._error is None or self._source_is_right()):
            return _by_the_rest(exact)
        if exact.trains_alike and (against := self._ruled_out_by()):
            summary = f"The patch trains as the source is written, but {against}."
            return Ruling("rejected", summary, exact.verification)
        possible = {
            s: v for s, v in compared.items() if self.search.standing(s) > Standing.RULED_OUT
        }
        for solution in list(possible)[:1]:
            self._nearest = self._link_to(solution)
        return self._by_guarantees(next(iter(possible.values()), exact), possible)

    def _by_guarantees(self, nearest: Verdict, possible: dict[Solution, Verdict]) -> Ruling:
        """For a patch that trains like no survivor."""
        concerns = max((problem.symptom.concerns for problem in self.problems), default=0)
        loose = self._verdict(self._as_written(max(Level.VALUES, Level(concerns))))
        only_steps_differ = loose.failed - {verifier.LINES_RAN} == {verifier.SCHEDULE}
        if only_steps_differ and self._has_other_steps_to_choose(concerns):
            summary = f"The patch is right only if you meant other steps: it {loose.objection}."
            return Ruling("inconclusive", summary, loose.verification, loose.objection)
        # A step that comes too early may use a pass which autofix's own patch keeps from it too.
        steps_alike = any(
            not v.failed & {verifier.SCHEDULE, verifier.FED} for v in possible.values()
        )
        if only_steps_differ and steps_alike and self._error and _is_about_order(self._error):
            loose = self._verdict(self._as_written(Level.STEPS))
        if loose.objection and not loose.unproven:
            # With no fault to go by, the original may be what is wrong.
            only_differs = (
                loose.failed <= {verifier.SCHEDULE, verifier.FED} and self.run.trace.trained
            )
            if only_differs and not possible and not self._error:
                return _if_meant(_objected(loose))
            return _objected(loose)
        if self._only_keeps_the_graph():
            summary = (
                "The patch only hides the error: it sends a spent graph through backward again."
            )
            return Ruling("rejected", summary, loose.verification)
        guarded = self._error.slice.non_finite if self._error else None
        if guarded and guarded.loss_is_finite and loose.difference and loose.difference.losses:
            objection = f"{loose.difference.losses}, where only its gradient was at fault"
            return Ruling("rejected", f"The patch {objection}.", loose.verification, objection)
        if against := self._against(possible, loose):
            return _objected(against)
        if loose.objection:
            return _objected(loose)
        if self._error is None and self._mended and not possible:
            return Ruling(
                "accepted", "The fault is gone, and every guarantee holds.", loose.verification
            )
        known = (
            "each way that autofix knows" if self.problems else "the original, which has no error"
        )
        summary = "The patch keeps every guarantee, but autofix knows no right gradients for it."
        unlike = "" if nearest.unproven or (concerns and not possible) else nearest.objection
        if unlike:
            summary = f"The patch keeps every guarantee, but trains unlike {known}: it {unlike}. "
            summary += "It is right only if you meant that."
        return Ruling("inconclusive", summary, loose.verification, unlike)

    def _has_other_steps_to_choose(self, concerns: int) -> bool:
        """Two steps may become one. And only other settings can end a divergence."""
        if self._error and self._error.symptom.slice is None and self._first.trace.fault is None:
            return True
        original = self._proof(self._as_written(Level.TIMING)).reference_trace(self.run)
        return concerns == Level.TIMING and schedule.only_merges_steps(self.run.trace, original)

    def _against(self, possible: dict[Solution, Verdict], loose: Verdict) -> Verdict | None:
        """The comparison that rules the patch out, if the run leaves no room for its behaviour."""
        verdicts = [verdict for verdict in possible.values() if not verdict.unproven]
        if not verdicts:
            return None
        if self._leaves_no_room(next(iter(possible))):
            return verdicts[0]
        if self._needlessly_changes_the_past(possible, loose):
            return verdicts[0]
        if all(schedule.is_fed_by_more(self.run.trace, s.run.trace) for s in possible):
            return verdicts[0]
        # A way that is only offered, and takes other steps than the original, binds no one to them.
        binding = [
            verdict
            for solution, verdict in possible.items()
            if not any(fix.effect is Effect.DROP for fix in self.search.in_doubt(solution))
        ]
        is_short = all(verdict.failed & {verifier.SCHEDULE, verifier.FED} for verdict in binding)
        return binding[0] if binding and is_short else None

    def _needlessly_changes_the_past(self, possible: Iterable[Solution], loose: Verdict) -> bool:
        """Whether the steps before the fault differ, where no way to mend it touches them."""
        error, before = self._error, self._start.trace
        if error is None or error.case.reuse.previous is None or _is_about_order(error):
            return False
        # A value that has gone out of date may be replaced by another, from the first step on.
        if error.symptom.concerns >= Level.TIMING and loose.difference and loose.difference.losses:
            return False
        if any(soundness.changed_past(solution.run.trace, before) for solution in possible):
            return False
        return bool(soundness.changed_past(self.run.trace, before))

    def _solutions(self) -> Iterator[tuple[Solution, int | None]]:
        """Each with its number as a choice. Lazily, as most patches train like the first."""
        search, seen = self.search, set()
        offered = ways_to_mend(search, self._first, self._error)
        ruled_out = (search.solutions(problem, Standing.RULED_OUT) for problem in self.problems)
        for group in (offered, *ruled_out, map(search.mend_warnings, offered)):
            for solution in group:
                if solution.fixes and solution.run not in seen:
                    seen.add(solution.run)
                    yield solution, offered.index(solution) + 1 if solution in offered else None

    def _by_standing(self, solution: Solution, verdict: Verdict) -> Ruling:
        """For a patch that trains like a survivor."""
        search, self._nearest = self.search, self._link_to(solution)
        if search.standing(solution) is Standing.SOUND:
            return _by_the_rest(verdict)
        fix = choices.telling_fix(search, solution, [solution])
        symptom, effects = fix.problem.symptom, search.way_of(fix).effects
        against = [piece for piece in symptom.evidence if piece.favours not in effects]
        has_no_support = len(against) == len(symptom.evidence)
        for piece in (piece for piece in against if piece.favours in search.effects(fix.problem)):
            if has_no_support and piece.weight is Weight.DECIDES and piece.rules_out:
                summary = f"The patch would be right {choices.when(fix)}, but {piece.text}."
                return Ruling("rejected", summary, verdict.verification)
        if fix.starves and has_no_support:
            summary = f"The patch ends the error by cutting a gradient off: {fix.starves}."
            return Ruling("rejected", summary, verdict.verification)
        doubted = search.in_doubt(solution)
        is_an_order = all(_is_about_order(f.problem) and f.effect in _ORDERS for f in doubted)
        if verdict.objection or (is_an_order and all(e.favours is Effect.CUT for e in against)):
            # Either order is a sound way to train, and the patch's author has chosen.
            return _by_the_rest(verdict)
        summary = f"{symptom.question} The patch is right {choices.when(fix)}; the run cannot tell."
        return Ruling("inconclusive", summary, verdict.verification, question=symptom.question)

    @cached_property
    def _grave(self) -> list[Problem]:
        """Of the warnings that the patch is to mend, those whose mend changes the training."""
        if self._error or not self._is_to_mend_warnings:
            return []
        return [problem for problem in self.problems if problem.symptom.concerns > Level.OUTPUT]

    def _all_that_matters_stays(self) -> str:
        """A warning's message, if the patch mends only those that leave the training as it is."""
        staying = [warning.symptom.message for warning in self.search.diagnoser.warnings(self.run)]
        grave = [problem.symptom.message for problem in self._grave]
        return grave[0] if grave and all(message in staying for message in grave) else ""

    def _unmended(self, exact: Verdict, has_a_mend: bool) -> str:
        """The message of the script's only fault, if it is a warning that was to be mended."""
        wanted = self._grave or self.problems
        if self._error or not self._options.unsafe_fixes or len(wanted) != 1:
            return ""
        symptom = wanted[0].symptom
        # Deleting a misplaced clip ends its warning too, and mends nothing.
        trains_as_before = has_a_mend and symptom.concerns > Level.OUTPUT and exact.trains_alike
        return symptom.message if trains_as_before or not self._mended else ""

    def _ruled_out_by(self) -> str:
        evidence = self._error.symptom.evidence if self._error else ()
        decisive = (
            piece for piece in evidence if piece.weight is Weight.DECIDES and piece.rules_out
        )
        return next((piece.text for piece in decisive if piece.favours is not Effect.SAME), "")

    def _only_keeps_the_graph(self) -> bool:
        link = self._as_written(Level.NOTHING)
        return (
            link.reference.cut and self._verdict(replace(link, reference=KEEP_GRAPHS)).trains_alike
        )

    def _leaves_no_room(self, solution: Solution) -> bool:
        """For a behaviour that the search did not think of, beside the one that it would write."""
        for fix in solution.fixes:
            symptom = fix.problem.symptom
            decisive = [piece for piece in symptom.evidence if piece.weight is Weight.DECIDES]
            # Steps have many sound orders, and a guard many sound sizes.
            if _is_about_order(fix.problem) or fix.problem.slice.non_finite is not None:
                return False
            if not all(piece.rules_out for piece in decisive):
                return False
            unfound = symptom.when.keys() - {Effect.SAME, *self.search.effects(fix.problem)}
            if unfound and not decisive:
                return False
        return self.search.standing(solution) is Standing.SOUND

    def _link_to(self, solution: Solution) -> Link:
        return like(solution.run, self._after, "autofix's own patch")

    def _like(self, solution: Solution) -> Verdict:
        verdict = self._verdict(self._link_to(solution))
        if solution.verification.evidence == "checks" and not verdict.objection:
            summary = f"{verdict.verification.summary}; that patch itself has no reference run"
            weaker = replace(verdict.verification, evidence="checks", summary=summary)
            verdict = replace(verdict, verification=weaker)
        return verdict

    def _as_written(self, most: Level) -> Link:
        if self._error is None:
            return Link(self._start, self._after, UNCHANGED, most)
        may_starve = most > Level.TIMING and Effect.CUT in self._error.symptom.when
        return replace(screening.guarantees(self._error, self._after, most), may_starve=may_starve)

    def _proof(self, link: Link, screening: bool = False) -> Proof:
        original, since = self._start.project, self._start.trace.went_wrong_at
        seen = (*self._start.trace.units, *self._after.changed(), *original.changed())
        editable = filter(self._after.editable, dict.fromkeys(seen))
        files = tuple(sorted({str(self._after.file_of(unit)) for unit in editable}))
        return Proof(self._trials, link, original, screening=screening, outputs=files, since=since)

    def _verdict(self, link: Link) -> Verdict:
        return self._proof(link).verdict(
            self.run, unseen=next(iter(self.vouching.doubts.values()), "")
        )


def _leaves_the_source_alone(problem: Problem) -> bool:
    symptom = problem.symptom
    against = (piece for piece in symptom.evidence if piece.favours is not Effect.SAME)
    return symptom.concerns <= Level.OUTPUT and not any(e.weight > Weight.HINT for e in against)


def _is_about_order(problem: Problem) -> bool:
    """Whether something changes between a forward pass and its backward pass, and may move."""
    return bool(problem.slice.conflicts) and problem.case.reuse.is_a_matter_of_order


def _by_the_rest(verdict: Verdict) -> Ruling:
    """For a patch whose gradients are right."""
    if not verdict.objection:
        return Ruling("accepted", _RIGHT, verdict.verification)
    ruling = _objected(verdict)
    return replace(
        ruling, is_only_unproven=verdict.unproven, is_only_beside_training=not verdict.unproven
    )


def _if_meant(ruling: Ruling) -> Ruling:
    """For a script with no fault, where a difference may be the very point of the patch."""
    if ruling.status != "rejected":
        return ruling
    summary = f"{ruling.summary} It is right only if you meant that."
    return replace(ruling, status="inconclusive", summary=summary)


def _objected(verdict: Verdict) -> Ruling:
    if verdict.unproven:
        summary = f"The run cannot vouch for the patch: it {verdict.objection}."
        return Ruling("inconclusive", summary, verdict.verification)
    return Ruling(
        "rejected", f"The patch {verdict.objection}.", verdict.verification, verdict.objection
    )
