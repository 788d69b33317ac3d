"""An operation hands on a gradient of zero, so nothing before it trains."""

from collections.abc import Iterator

from autofix.flow.case import Case
from autofix.flow.slice import Slice
from autofix.model.decision import Level, doubt
from autofix.report.wording import listed
from autofix.rules.base import Symptom, Warned

_FEWEST_STEPS = 3


def inspect(case: Case) -> Iterator[Symptom]:
    trace = case.trace
    if not trace.learning.zeroings or len(trace.steps) < _FEWEST_STEPS:
        return
    starved = trace.trained - trace.moved_by_gradients
    for found in sorted(trace.learning.zeroings, key=lambda seen: -len(seen.parameters)):
        own = [key for key in trace.parameters if key in starved and key in found.parameters]
        # Values that are out of range may come into it later.
        if own and (found.is_flat or trace.finished):
            starved -= set(own)
            why = "has a slope of zero" + ("" if found.is_flat else " for all of these values")
            yield Warned(
                message=f"`{found.name}` zeroes the gradient of {listed(map(trace.name, own))} "
                "in every step",
                cause=case.code.site(found.stack, why),
                slice=Slice(observed=found),
                concerns=Level.PATHS,
                evidence=[doubt(None, "any slope that it is given is made up")],
                question=f"Should the gradient pass straight through `{found.name}`?",
                advice="Pass the gradient straight through it, or train with a smooth stand-in."
                if found.is_flat
                else "Check the scale of its input, and its bounds or axis.",
            )
