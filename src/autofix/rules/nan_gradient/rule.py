"""A gradient is NaN or infinite."""

import math
from collections.abc import Iterator

from autofix.flow.case import Case
from autofix.flow.non_finite import Hazard, expressions, hazard, plain_name
from autofix.flow.slice import Slice
from autofix.intent.doubts import doubt
from autofix.model.decision import Effect, Level
from autofix.model.non_finite import NonFinite
from autofix.model.reference import Reference
from autofix.model.trace import BY_HAND, Trace
from autofix.rules.base import Symptom
from autofix.source.code import Site

RULE = "nan-gradient"
#: Gradients that have grown by this factor have diverged, whichever operation then overflows.
_DIVERGED = 1e4
#: With this many passes and no step, something is skipping every step.
_SKIPPED = 4
_NO_SCRUBBING = "`nan_to_num` on the gradients or a lower rate would not mend it."


def inspect(case: Case) -> Iterator[Symptom]:
    trace = case.trace
    passes = _suspect_passes(trace)
    if trace.fault is not None or not passes:
        return
    found = case.survey(Reference("the original, examined", examine=passes)).non_finite
    if trace.spoilt_step is None:
        # No weight was spoilt. A GradScaler may rightly be skipping what overflowed.
        if found is None or (_may_be_scaling(found) and "anomaly" not in trace.features):
            return
    if growth := _growth(trace):
        yield _divergence(case, found, growth)
    elif found is None:
        yield _unlocated(case)
    elif found.origin == "weight":
        yield _spoilt_weight(case, found)
    elif hazard(found) is Hazard.DATA and not (found.loss_is_finite or found.is_masked):
        yield _bad_data(case, found)
    else:
        yield _at_operation(case, found)


def _suspect_passes(trace: Trace) -> range:
    """The backward passes in which to look; none if the run gives no reason to."""
    step = trace.spoilt_step
    if step is None:
        if "nan" in trace.features:
            done = trace.steps[-1].time if trace.steps else 0
            return range(sum(each.time <= done for each in trace.passes), len(trace.passes) + 1)
        skips = not trace.steps and sum(bool(each.feeds) for each in trace.passes) >= _SKIPPED
        return range(_SKIPPED) if skips else range(0)
    last = trace.went_wrong_at
    if step.optimizer == BY_HAND:  # the script may have left this gradient out of its update
        if all(math.isfinite(each.loss or 0.0) for each in trace.passes[last:]):
            return range(0)
    first = min(step.sources, default=last)
    while first and trace.passes[first - 1].call == "grad":  # a derivative that the loss may use
        first -= 1
    return range(first, last + 1)


def _may_be_scaling(found: NonFinite) -> bool:
    """Whether a sound gradient may only have been too large for its type."""
    at_edge = any(
        each.is_tensor and each.value in ("0", "-0", "1", "-1") for each in found.operands
    )
    return found.origin == "slope" and (hazard(found) is Hazard.OTHER or not at_edge)


def _growth(trace: Trace) -> tuple[float, float] | None:
    """The size of the gradient at the start and before it was spoilt, if it had blown up."""
    spoilt = trace.spoilt_step
    sizes = [
        math.hypot(*(sketch[0] for sketch in step.gradients.values() if sketch))
        for step in trace.steps
        if spoilt and step.optimizer == spoilt.optimizer and step.time < spoilt.time
    ]
    start = next(filter(None, sizes), 0.0)
    return (start, sizes[-1]) if start and sizes[-1] > _DIVERGED * max(start, 1e-2) else None


def _at_operation(case: Case, found: NonFinite) -> Symptom:
    kind, evidence = hazard(found), []
    question, when = "How far from its edge should the argument be kept?", ""
    if not found.loss_is_finite:
        question = "The loss has no value for these inputs. Should it be given one?"
        evidence, when = doubt("a guard invents a value"), "if such inputs are to be expected"
    elif found.is_unbounded:
        question = "The slope really is infinite here. Should these elements get no gradient?"
        evidence, when = doubt("a guard invents a slope"), "if they need not move off it"
    is_hopeless = kind is Hazard.OTHER or (kind is Hazard.OVERFLOW and not found.loss_is_finite)
    # A guard on missing data may only hide what the loss never sees.
    concerns = Level.OUTPUT if kind is Hazard.DATA else Level.VALUES
    return Symptom(
        rule=RULE,
        message=_message(found),
        cause=_site(case, found),
        related=_effect(case),
        slice=None if is_hopeless else Slice(non_finite=found),
        concerns=Level.NOTHING if found.loss_is_finite else concerns,
        evidence=evidence,
        question=question,
        when={Effect.SAME: when} if when else {},
        advice="Keep such values out of the operation's input. A mask on its result comes too "
        f"late, since zero times NaN is NaN. {_NO_SCRUBBING}",
        # Mending one operation may show up another that is further in, on the same line.
        extent=found.order,
    )


def _message(found: NonFinite) -> str:
    name = f"`{plain_name(found)}`" if found.name else "this call"
    if found.origin == "slope":
        return f"{name} has a finite value here, but its gradient is not finite"
    if found.origin == "data":
        return f"NaN or infinity in the data goes into {name}, and is masked only afterwards"
    if found.loss_is_finite:
        return f"{name} gives NaN or infinity, which is kept from the loss but not its gradient"
    return f"{name} gives NaN or infinity, which spoils the loss and its gradient"


def _site(case: Case, found: NonFinite) -> Site:
    values = ", ".join(each.value for each in found.operands[:2] if each.value)
    if hazard(found) is Hazard.EMPTY_ROW:
        label = "a whole row of its input is masked"
    elif found.origin in ("data", "weight"):
        label = "is given NaN or infinity"
    elif not values or not found.result:
        label = "the gradient stops being finite here"
    elif found.origin == "slope":
        label = f"has no finite slope at {values}"
    else:
        label = f"gives {found.result} for {values}"
    written = expressions(case.code, found)
    return case.code.site(written[0].node if len(written) == 1 else found.stack, label)


def _effect(case: Case) -> list[Site]:
    trace, step = case.trace, case.trace.spoilt_step
    if step is None:
        return []
    count = sum(e.optimizer == step.optimizer and e.time <= step.time for e in trace.steps)
    first = next(key for key, sketch in step.gradients.items() if sketch is None)
    label = f"at step {count}, the gradient of `{trace.name(first)}` is not finite"
    return [case.code.site(step.stack, label)]


def _bad_data(case: Case, found: NonFinite) -> Symptom:
    cause, related = _site(case, found), _effect(case)
    if case.code.innermost(found.made):
        cause, related = case.code.site(found.made, "puts it there"), [cause, *related]
    return Symptom(
        rule=RULE,
        message="the data hold NaN or infinity, which spoils the loss and its gradient",
        cause=cause,
        related=related,
        slice=None,
        advice="Drop those examples, fill the values in, or mask them before the model and the "
        "loss see them. Which is right depends on why they are missing.",
    )


def _divergence(case: Case, found: NonFinite | None, growth: tuple[float, float]) -> Symptom:
    sites = [*_effect(case), _site(case, found)] if found else _effect(case)
    if len(built := case.trace.built) == 1 and case.code.innermost(built[0]):
        sites.insert(0, case.code.site(built[0], "its steps make the gradient grow"))
    return Symptom(
        rule=RULE,
        message=f"training diverges: the gradient grows from {growth[0]:.3g} to {growth[1]:.3g}, "
        "and then is not finite",
        cause=sites[0],
        related=sites[1:],
        slice=None,
        advice="No single operation is at fault. Check the learning rate, the scale of the data "
        "and the sign of the loss.",
    )


def _spoilt_weight(case: Case, found: NonFinite) -> Symptom:
    return Symptom(
        rule=RULE,
        message="a weight is NaN or infinite before its gradient is",
        cause=_site(case, found),
        related=_effect(case),
        slice=None,
        advice="Check how the weight is initialised and what writes to it. In half precision, an "
        "optimizer's `eps` may round to zero.",
    )


def _unlocated(case: Case) -> Symptom:
    return Symptom(
        rule=RULE,
        message="a step uses a gradient that is not finite, or too large to measure",
        cause=_effect(case)[0],
        slice=None,
        advice="A second run found no operation of the backward pass that makes it so. Check what "
        "changes the gradients before the step, and the scale of the loss.",
    )
