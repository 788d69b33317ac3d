"""A parameter never trains: no optimizer holds it, or no gradient reaches it."""

from collections.abc import Iterator

from autofix.flow.case import Case
from autofix.rules.base import Symptom
from autofix.rules.untrained_parameter import cut_off, left_out, replaced


def inspect(case: Case) -> Iterator[Symptom]:
    swapped = list(replaced.inspect(case))
    yield from swapped or left_out.inspect(case)
    yield from cut_off.inspect(case)
