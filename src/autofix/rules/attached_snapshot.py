"""A clone of a weight is kept from step to step with its graph, and nothing raises."""

from collections.abc import Iterator

from autofix.flow.case import Case
from autofix.flow.slice import Slice
from autofix.intent import values as intent
from autofix.model.decision import Effect, Level
from autofix.rules.base import Symptom, Warned


def inspect(case: Case) -> Iterator[Symptom]:
    if case.trace.fault is not None or not (snapshots := case.reuse.snapshots):
        return
    code, readers = case.code, case.reuse.consumers(*snapshots)
    yield Warned(
        message="a copy of the weights keeps its graph, so its gradient goes to the live weights",
        cause=code.site(snapshots[0].stack, "copies the values, and stays attached"),
        related=[code.site(readers[0].stack, "reads it after the weights have moved")],
        slice=Slice(values=snapshots),
        concerns=Level.PATHS,
        evidence=[piece for node in snapshots for piece in intent.weigh(case, node)],
        question="Is this copy a fixed value, or should it follow the weights?",
        when={Effect.CUT: "if it is a fixed anchor", Effect.RECOMPUTE: Effect.RECOMPUTE.when},
        advice="Take the copy with `detach().clone()`.",
    )
