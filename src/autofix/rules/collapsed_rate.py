"""A scheduler that counts in epochs is stepped for each batch, so the rate is soon gone."""

from collections.abc import Iterator

from autofix.flow.case import Case
from autofix.flow.slice import Slice
from autofix.model.decision import Level
from autofix.model.learning import Schedule
from autofix.rules.base import Symptom, Warned
from autofix.source import names
from autofix.source.code import Statement

_FEWEST_STEPS, _FEWEST_BATCHES = 20, 3


def inspect(case: Case) -> Iterator[Symptom]:
    trace, code = case.trace, case.code
    for found in {seen.stack: seen for seen in trace.learning.schedules[::-1]}.values():
        steps = [step for step in trace.steps if step.optimizer == found.optimizer]
        if len(steps) < _FEWEST_STEPS or 2 * found.calls < len(steps):
            continue
        loops = [loop for node in code.along(found.stack) for loop in code.repeating(node)]
        rates = [trace.rate(step) or 0.0 for step in steps]
        if len(loops) > 1 and max(rates) > 0 and (what := _goes_wrong(case, found, rates, loops)):
            yield Warned(
                message=f"the scheduler steps for each batch, so {what}",
                cause=code.site(found.stack, "steps inside the loop over the batches"),
                slice=Slice(observed=found),
                concerns=Level.STEPS,
                question="Should the scheduler step once for each epoch?",
                advice="Step it once for each epoch, or give it its lengths in batches.",
            )


def _goes_wrong(case: Case, found: Schedule, rates: list[float], loops: list[Statement]) -> str:
    """A schedule that is sized in batches may end at nothing too, but only as training ends."""
    peak, count = max(rates), len(rates)
    early = max(rates[int(0.4 * count) :]) <= 1e-2 * peak and rates[-1] <= 1e-4 * peak
    epochs = _epochs(case, found, loops) if case.trace.finished else 0
    has_batches = 0 < epochs <= count / _FEWEST_BATCHES
    settled = rates[int(1.2 * epochs) + 1 :]
    is_over = has_batches and min(settled) == max(settled) <= 0.11 * peak
    if early or is_over:
        least = max(2e-2 * peak, rates[-1])
        step = next(n for n in range(rates.index(peak), count) if rates[n] <= least)
        return f"the rate falls from {peak:.3g} to {rates[step]:.3g} by step {step + 1} of {count}"
    if has_batches and found.length and 0.9 * epochs <= found.length <= 1.2 * epochs + 1:
        return f"its cosine of {found.length} steps, one for each epoch, swings up and down"
    return ""


def _epochs(case: Case, found: Schedule, loops: list[Statement]) -> int:
    """The most turns that the counter of a loop round the batches was seen to take."""
    turns = [0]
    for first, last in zip(found.first, found.last, strict=False):
        counters = {name for loop in loops[1:] for name in names.assigned(loop)}
        turns += (last[name] - first[name] + 1 for name in counters & first.keys() & last.keys())
    return max(turns)
