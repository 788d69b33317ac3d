"""The loss pairs every prediction with every target, as their shapes are [N, 1] and [N]."""

from collections.abc import Iterator

import libcst as cst

from autofix.flow.case import Case
from autofix.flow.slice import Slice
from autofix.model.decision import Level
from autofix.model.learning import Broadcast
from autofix.rules.base import Symptom, Warned
from autofix.source import names


def inspect(case: Case) -> Iterator[Symptom]:
    for found in {seen.stack[-1:]: seen for seen in case.trace.learning.broadcasts}.values():
        if not _asks_for_pairs(case, found):
            first, second = found.shapes
            yield Warned(
                message=f"{first} is broadcast against {second}, so the loss pairs each sample "
                "with every other",
                cause=case.code.site(found.stack, "pairs all with all"),
                slice=Slice(observed=found),
                concerns=Level.VALUES,
                question="Where else are these two shapes compared?",
                advice="Give both the same shape, as with `squeeze(-1)`.",
            )


def _asks_for_pairs(case: Case, found: Broadcast) -> bool:
    """As `a[:, None] - b` does. No loss function of torch's is meant for pairs."""
    node = case.code.innermost(found.stack)
    if not isinstance(node, cst.BinaryOperation):
        return False
    is_spelled_out = any(names.mentions(case.code, node, word) for word in ("None", "unsqueeze"))
    return is_spelled_out or found.is_unsqueezed
