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
    loop = Loop(case)
    return wiping.before_refused_step(loop) or scaling.refusal(loop)


def inspect(case: Case) -> Iterator[Symptom]:
    loop = Loop(case)
    # Optimizers that take turns on one line share one fault.
    by_line: dict[Site, Symptom] = {}
    for each in _faults(loop):
        by_line[each.cause] = _joined(by_line[each.cause], each) if each.cause in by_line else each
    yield from by_line.values()


def _joined(first: Symptom, other: Symptom) -> Symptom:
    """An edit of the shared line mends it for both optimizers, so its reference must too."""
    if first.slice is None or other.slice is None:
        return first
    theirs = {order.title: order.due for order in other.slice.orders}
    ours = first.slice.orders
    both = [
        replace(order, due=order.due + theirs[order.title])
        for order in ours
        if order.title in theirs
    ]
    return replace(first, slice=Slice(orders=[*both, *ours]))


def _faults(loop: Loop) -> Iterator[Symptom]:
    numbers = sorted({number for each in loop.trace.passes for number in each.feeds})
    # One fault for each optimizer: where its gradients are lost, their clipping cannot matter.
    for number in numbers[:_MOST_OPTIMIZERS]:
        found = (
            unstepped.inspect(loop, number)
            or wiping.inspect(loop, number)
            or scaling.inspect(loop, number)
            or clipping.inspect(loop, number)
        )
        if found:
            yield found
