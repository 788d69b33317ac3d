"""A checkpoint gives other gradients than the function that it wraps would."""

from collections.abc import Iterator

from autofix.flow.case import Case
from autofix.flow.checkpoints import changed_inputs
from autofix.flow.slice import Slice
from autofix.model.decision import Effect, Level
from autofix.model.reference import DIRECT, Reference
from autofix.report.wording import listed
from autofix.rules.base import Symptom, Warned
from autofix.verify import gradients

_COMPARED = Reference("the original, comparing each recomputation", compare_recomputed=True)
#: In later steps, rounding alone may have set two runs apart.
_STEPS = 3


def diagnose(case: Case) -> Symptom | None:
    if case.fault.kind == "recomputed" and len(case.survey(DIRECT).passes) > case.fault.passes:
        return _other_result(case)
    return None


def inspect(case: Case) -> Iterator[Symptom]:
    trace = case.trace
    if not trace.clean or not trace.checkpoints or trace.spoilt_step:
        return
    direct = case.survey(DIRECT)
    compared = gradients.compare(trace, direct).parameters
    differing = [weight.name for weight in compared if weight.step and weight.step <= _STEPS]
    trained = {made.stack for made in direct.checkpoints if made.has_graph}
    cut_off = [made for made in trace.checkpoints if made.is_cut_off and made.stack in trained]
    if differing and cut_off:
        starved = [direct.name(key) for key in sorted(direct.trained - trace.trained)]
        label = "builds no graph, as none of its inputs requires grad"
        yield Warned(
            message=f"no gradient reaches {listed(starved or differing)} through a reentrant "
            "checkpoint",
            cause=case.code.site(cut_off[0].stack, label),
            slice=Slice(checkpoints=cut_off),
            concerns=Level.OUTPUT,
            question="Should the layers behind this checkpoint train?",
            advice="Pass `use_reentrant=False`.",
        )
    elif differing and (found := _other_result(case)):
        yield found


def _other_result(case: Case) -> Symptom | None:
    calls = [made for made in case.survey(_COMPARED).checkpoints if made.differs]
    if not calls:
        return None
    label = "runs again during backward"
    if changed := changed_inputs(case.code, calls[0]) or calls[0].changed:
        label += f", after `{changed[0]}` has changed"
    return Symptom(
        message="a checkpoint recomputes something other than its forward pass",
        cause=case.code.site(calls[0].stack, label),
        slice=Slice(checkpoints=calls),
        # A recomputation updates running statistics again, so evaluation may print other numbers.
        concerns=Level.OUTPUT,
        question="Must this part stay checkpointed?",
        when={Effect.DROP: "if memory allows"},
        advice="Pass everything that changes before backward, and every random draw that is not "
        "from torch's own generator, to the function as an argument.",
    )
