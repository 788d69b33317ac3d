"""Judge a patched run. Every patch passes through `judge`, whoever wrote it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from autofix.flow import growth
from autofix.model.decision import Expectation, Keeps
from autofix.model.report import Check, Verification
from autofix.model.trace import Trace
from autofix.model.verdict import Verdict
from autofix.verify import gradients, output, reach, schedule, soundness
from autofix.verify.gradients import Comparison

COMPLETES, LINES_RAN, FINITE = "completes", "changed lines ran", "values are finite"
SCHEDULE, FED, FLAT = "schedule is kept", "parameters get gradients", "graph is flat"
APART, PAST, EQUAL = "losses are kept apart", "the past is unchanged", "equals the reference"
COMPARABLE, COMPILES = "the reference runs", "runs with torch.compile"
COMPILES_IN_PART = "runs with torch.compile's aot_eager backend"
NO_KERNELS = (
    "aot_eager stood in for Inductor, whose kernels were not built or run: "
    "that takes a C++ compiler and Python's headers"
)
#: These fail for want of evidence. The others fail for something that the patch did.
_WANTS_EVIDENCE = {LINES_RAN, COMPARABLE}
_MOST_LOSSES = 100


@dataclass(frozen=True)
class Claim:
    """That an edit mends the fault seen in `before`, so that the script trains as expected.

    The runs are made when they are asked for. True asks for one with the weights held still.
    """

    expect: Expectation
    before: Trace
    patched: Callable[[bool], Trace]
    reference: Callable[[bool], Trace]
    #: The reference once more, to learn which printed numbers differ by themselves.
    repeated: Callable[[], Trace]
    #: The original with every graph kept, to learn which of its variables grow by themselves.
    leaking: Callable[[], Trace]

    @property
    def since(self) -> int:
        return self.before.went_wrong_at


@dataclass
class _Findings:
    #: For each check that was made, what is wrong, or "".
    checks: dict[str, str] = field(default_factory=dict)
    comparisons: list[Comparison] = field(default_factory=list)
    references: list[str] = field(default_factory=list)
    #: What was compared, for claims whose gradients have no reference.
    lesser: list[str] = field(default_factory=list)
    drifts: bool = False
    #: What could not be checked on this machine.
    left_out: str = ""

    def note(self, check: str, problem: str) -> None:
        self.checks[check] = self.checks.get(check) or problem

    @property
    def broken(self) -> bool:
        return any(why for check, why in self.checks.items() if check not in _WANTS_EVIDENCE)


def judge(
    run: Trace,
    claims: Sequence[Claim],
    unseen: str = "",
    compiled: Callable[[], Trace | None] = lambda: None,
    edited: Sequence[tuple[str, int, int]] = (),
) -> Verdict:
    """A run that stops at a further fault is judged as far as it got.

    `unseen` says what the patch changes that the run did not reach. `edited` are the units
    and lines of the statements that it wrote.
    """
    found = _Findings()
    if run.fault is None:
        found.note(COMPLETES, soundness.completes(run, max(c.since for c in claims)))
    found.note(FINITE, soundness.is_finite(run))
    found.note(FED, soundness.keeps_terms_alive(run, edited))
    for position, claim in enumerate(claims):
        expect, before = claim.expect, claim.before
        found.note(FED, soundness.reaches_parameters(run, before, expect.needs))
        found.note(FLAT, soundness.graph_is_flat(run, before, expect.carriers, claim.leaking))
        found.note(APART, soundness.keeps_losses_apart(run, expect))
        if not any(each.expect.changes_past for each in claims[position + 1 :]):
            if expect.keeps is not Keeps.TRAINING:
                found.note(PAST, soundness.keeps_the_past(run, before, expect))
    for claim in claims:
        # Further runs cannot save a patch that has failed, but a run that gave up needs its reason.
        if not found.broken or claim.expect.keeps is Keeps.TRAINING:
            _compare(claim, found)
    if run.clean:
        found.note(LINES_RAN, unseen)
        for claim in claims:
            ends_before_it = run.finished and len(run.passes) <= claim.since
            skipped = reach.skipped_derivative(run, claim.before)
            found.note(COMPLETES if ends_before_it else LINES_RAN, skipped)
            found.note(FED, reach.empty_derivative(run, claim.before))
        if not any(found.checks.values()) and (last := compiled()):
            problem = soundness.runs_compiled(last)
            if "no-compiler" in last.features and not problem:
                found.note(COMPILES_IN_PART, "")
                found.left_out = f"under `torch.compile`, {NO_KERNELS}"
            else:
                found.note(COMPILES, problem and f"under `torch.compile`, {problem}")
    return _verdict(run, found)


def trains_alike(run: Trace, other: Trace) -> bool:
    """Whether two patched scripts learn the same, so that there is nothing to choose between."""
    result = gradients.compare(run, other)
    same = result.agrees or (result.may_be_drift and result.steps > 0 and _drifts_late(result))
    printed = output.differences(run.stdout, other.stdout, 1e-2) if result.agrees else {}
    return same and not printed and not schedule.same_steps(run, other)


def _drifts_late(result: Comparison) -> bool:
    return min(each.step for each in result.parameters if each.step) > 8


def starts_alike(run: Trace, again: Trace, passes: int = 3) -> bool:
    """Whether two runs start with the same losses."""

    def losses(seen: Trace) -> list[float]:
        tried = [*seen.passes, seen.fault.attempt if seen.fault else None]
        return [each.loss or 0.0 for each in tried[:passes] if each]

    pairs = zip(losses(run), losses(again), strict=False)
    return all(math.isclose(a, b, rel_tol=1e-3) or (a != a and b != b) for a, b in pairs)


def _compare(claim: Claim, found: _Findings) -> None:
    expect = claim.expect
    held = expect.keeps is not Keeps.TRAINING
    reference = claim.reference(held)
    run = claim.patched(held)
    if held and not run.clean and claim.patched(False).clean:
        # A script may check that it learns. Then both held runs end there, and are compared so far.
        if run.failure != reference.failure:
            found.note(COMPARABLE, f"cannot be compared: with the weights held, {run.failure}")
    got_past = reference.finished or len(reference.passes) > claim.since + 1
    ends_early = not reference.clean and len(reference.passes) < len(run.passes)
    if run.clean and expect.keeps >= Keeps.PATHS and (ends_early or not got_past):
        why = reference.failure or "it does not get past the fault"
        found.note(COMPARABLE, f"cannot be compared with its reference: {why}")
    if not held:
        _compare_training(claim, run, reference, found)
        return
    found.note(SCHEDULE, schedule.same_steps(run, reference))
    found.note(FED, schedule.same_parameters(run, reference, expect.releases))
    alike = schedule.draws_alike(run, reference)
    if expect.keeps is Keeps.PATHS and alike:
        _note_comparison(found, _compare_held(run, reference), f"{expect.reference.title}{_HELD}")
        return
    found.note(FED, schedule.same_passes(run, reference))
    if expect.keeps >= Keeps.LOSSES:
        found.note(EQUAL, schedule.same_losses(run, reference))
    if not got_past:
        found.lesser.append("no run of the original gets past this fault, so none was compared")
    elif expect.keeps >= Keeps.LOSSES and alike:
        found.lesser.append("its steps, data and losses are the original's")
    else:
        found.lesser.append("its steps and data are the original's")


_HELD = ", with the weights of both runs held still"


def _compare_training(claim: Claim, run: Trace, reference: Trace, found: _Findings) -> None:
    result, title = gradients.compare(run, reference), claim.expect.reference.title
    found.drifts |= result.may_be_drift or result.weights_differ
    if result.may_be_drift and not run.gave_up:
        # Rounding grows as training goes on. With the weights held, it has nothing to grow on.
        result.mismatch, live = "", result
        run, reference = claim.patched(True), claim.reference(True)
        result = _compare_held(run, reference)
        if run.not_run and result.agrees:
            result = live
        title += f"; once rounding had set the runs apart{_HELD}"
    elif result.agrees and claim.expect.same_output:
        result.mismatch = _other_output(claim, run, reference, result)
    found.note(SCHEDULE, schedule.same_steps(run, reference))
    found.note(FED, schedule.same_parameters(run, reference, claim.expect.releases))
    if run.gave_up and result.agrees:
        result.mismatch = f"leaves the reference's gradients at step {len(run.steps)}"
    _note_comparison(found, result, title)


def _compare_held(run: Trace, reference: Trace) -> Comparison:
    return gradients.compare(run, reference, spared=len(reference.steps) // 200)


def _note_comparison(found: _Findings, result: Comparison, title: str) -> None:
    found.note(EQUAL, result.complaint())
    found.comparisons.append(result)
    found.references.append(title)


def _other_output(claim: Claim, run: Trace, reference: Trace, result: Comparison) -> str:
    allowed = max(1e-3, 50 * result.worst)
    differing = output.differences(run.stdout, reference.stdout, allowed)
    if not differing:
        return ""
    unsteady = output.differences(claim.repeated().stdout, reference.stdout, 0)
    return next((why for column, why in differing.items() if column not in unsteady), "")


def _verdict(run: Trace, found: _Findings) -> Verdict:
    failures = sorted(
        ((check, why) for check, why in found.checks.items() if why),
        key=lambda pair: (pair[0] in _WANTS_EVIDENCE, pair[0] != COMPLETES, pair[0] != SCHEDULE),
    )
    objection = failures[0][1] if failures else ""
    shown = min(found.comparisons, key=lambda each: (each.agrees, -each.steps), default=None)
    busiest = max(gradients.by_optimizer(run).values(), key=len, default=[])
    verification = Verification(
        evidence="reference" if found.comparisons and not found.lesser else "checks",
        summary=objection or _summary(run, shown, found),
        reference="; ".join(dict.fromkeys(found.references)),
        passes=len(run.passes),
        steps=shown.steps if shown and shown.steps else len(busiest),
        checks=tuple(
            Check(name=name, passed=not why, detail=why) for name, why in found.checks.items()
        ),
        parameters=tuple(shown.parameters) if shown else (),
        graph_sizes=tuple((each.step, each.size) for each in run.sizes),
        losses=_losses(run),
    )
    return Verdict(objection, verification, bool(failures) and not found.broken, found.drifts)


def _summary(run: Trace, comparison: Comparison | None, found: _Findings) -> str:
    parts = []
    if comparison is not None and (count := len(comparison.parameters)):
        parts.append(f"gradients of {count} of {count} parameters equal the reference")
    elif comparison is not None:
        parts.append("the script takes no step, so only its printed numbers were compared")
    else:
        count = len(run.trained)
        parts.append(
            "1 parameter gets gradients" if count == 1 else f"{count} parameters get gradients"
        )
    parts += dict.fromkeys(found.lesser)
    if run.sizes:
        flat = not growth.growing(run)
        parts.append("graph size is flat" if flat else "a variable keeps old graphs, as before")
    if found.left_out:
        parts.append(found.left_out)
    return "; ".join(parts)


def _losses(run: Trace) -> tuple[tuple[int, float], ...]:
    """The loss behind each step of the busiest optimizer; with no steps, that of each pass."""
    steps = max(gradients.by_optimizer(run).values(), key=len, default=[])
    values = [run.passes[each.sources[-1]].loss if each.sources else None for each in steps]
    series = [
        (count, loss)
        for count, loss in enumerate(values or [each.loss for each in run.passes], 1)
        if loss is not None and math.isfinite(loss)
    ]
    return tuple(series[:: -max(1, math.ceil(len(series) / _MOST_LOSSES))][::-1])
