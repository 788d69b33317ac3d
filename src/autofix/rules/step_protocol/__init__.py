"""The calls round a step are missing or out of order: clear, backward, unscale, clip, step."""

from collections.abc import Iterator
from dataclasses import replace

from autofix.flow.case import Case
from autofix.flow.protocol import Loop
from autofix.flow.slice import Slice
from autofix.rules.base import Symptom
from autofix.rules.step_protocol import clipping, scaling, unstepped, wiping
from autofix.source.code import Site

#: A script that makes an optimizer for each sample treats them all alike.
_MOST_OPTIMIZERS = 64


def diagnose(case: Case) -> Symptom | None:
    if case.fault.kind != "scaler":
        return None
    return wiping.before_refused_step(Loop(case)) or scaling.refusal(Loop(case))


def inspect(case: Case) -> Iterator[Symptom]:
    loop, by_line = Loop(case), dict[Site, Symptom]()
    for number in sorted({n for made in case.trace.passes for n in made.feeds})[:_MOST_OPTIMIZERS]:
        # One fault for each optimizer: where its gradients are lost, their clipping cannot matter.
        faults = (part.inspect(loop, number) for part in (unstepped, wiping, scaling, clipping))
        if found := next(filter(None, faults), None):
            by_line[found.cause] = _joined(by_line.get(found.cause), found)
    yield from by_line.values()


def _joined(first: Symptom | None, other: Symptom) -> Symptom:
    """An edit of a line that two optimizers share mends both, so its reference must too."""
    if first is None or first.slice is None or other.slice is None:
        return first or other
    ours, theirs = first.slice.orders, {order.title: order.due for order in other.slice.orders}
    both = [replace(o, due=o.due + theirs[o.title]) for o in ours if o.title in theirs]
    return replace(first, slice=Slice(orders=[*both, *ours]))
