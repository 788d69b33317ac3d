"""A checkpoint gives other gradients than the function that it wraps would."""

import math
from collections.abc import Iterator

from autofix.flow.case import Case
from autofix.flow.checkpoints import changed_inputs
from autofix.flow.slice import Slice
from autofix.model.checkpoints import Checkpoint
from autofix.model.decision import Effect, Level
from autofix.model.reference import DIRECT, Reference
from autofix.model.trace import Sketch, Trace
from autofix.rules.base import Symptom

RULE = "checkpointing"
_COMPARED = Reference("the original, comparing each recomputation", compare_recomputed=True)
# A recomputation updates running statistics a second time, so evaluation may print other numbers.
_CONCERNS = Level.OUTPUT
#: In later steps, rounding alone may have set two runs apart.
_STEPS = 3


def diagnose(case: Case) -> Symptom | None:
    if case.fault.kind != "recomputed":
        return None
    if len(case.survey(DIRECT).passes) <= case.fault.passes:
        return None  # it fails without checkpoints too
    return _other_result(case)


def inspect(case: Case) -> Iterator[Symptom]:
    trace = case.trace
    if not trace.clean or not trace.checkpoints or trace.spoilt_step:
        return
    direct = case.survey(DIRECT)
    differing = _differing(trace, direct)
    if not differing:
        return
    trained = {each.stack for each in direct.checkpoints if each.has_graph}
    cut_off = [each for each in trace.checkpoints if each.is_cut_off and each.stack in trained]
    if cut_off:
        yield _cut_off(case, cut_off, differing)
    elif found := _other_result(case):
        yield found


def _differing(trace: Trace, direct: Trace) -> list[str]:
    """The parameters whose gradients differ, at the first step where any do."""
    allowed = max(1e-3, 8 * trace.epsilon)
    for ours, theirs in zip(trace.steps[:_STEPS], direct.steps, strict=False):
        floor = 1e-2 * max((each[0] for each in theirs.gradients.values() if each), default=0.0)
        keys = [
            key
            for key, expected in theirs.gradients.items()
            if key not in ours.gradients or _gap(ours.gradients[key], expected, floor) > allowed
        ]
        if keys:
            return keys
    return []


def _gap(got: Sketch, expected: Sketch, floor: float) -> float:
    if got is None or expected is None:
        return 0.0
    return math.dist(got, expected) / max(got[0], expected[0], floor, 1e-30)


def _cut_off(case: Case, calls: list[Checkpoint], keys: list[str]) -> Symptom:
    others = f" and {len(keys) - 1} more" if len(keys) > 1 else ""
    return Symptom(
        rule=RULE,
        severity="warning",
        message=f"no gradient reaches `{case.trace.name(keys[0])}`{others} through a reentrant "
        "checkpoint",
        cause=case.code.site(
            calls[0].stack, "builds no graph, as none of its inputs requires grad"
        ),
        slice=Slice(checkpoints=calls),
        concerns=_CONCERNS,
        advice="Pass `use_reentrant=False`.",
    )


def _other_result(case: Case) -> Symptom | None:
    calls = [each for each in case.survey(_COMPARED).checkpoints if each.differs]
    if not calls:
        return None
    label = "runs again during backward"
    if changed := changed_inputs(case.code, calls[0]) or calls[0].changed:
        label += f", after `{changed[0]}` has changed"
    return Symptom(
        rule=RULE,
        message="a checkpoint recomputes something other than its forward pass",
        cause=case.code.site(calls[0].stack, label),
        slice=Slice(checkpoints=calls),
        concerns=_CONCERNS,
        when={Effect.DROP: "if memory allows"},
        advice="Pass everything that changes before backward, and every random draw that is not "
        "from torch's own generator, to the function as an argument.",
    )
