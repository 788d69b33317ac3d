"""Operations that are handed a gradient, and hand on nothing but zeros."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

from .. import graph, private
from ..reading import Values
from ..sketch import has_values

if TYPE_CHECKING:
    from ..watcher import Watcher

#: These have a slope of zero everywhere; a division has, if it rounds.
STAIRS = frozenset({"Round", "Floor", "Ceil", "Trunc", "Sign", "Sgn"})
#: These have it only over a range. A product with zero is left out: that is how terms are muted.
_SATURATING = frozenset(
    "Relu Threshold Clamp ClampMin ClampMax Hardtanh Sigmoid Tanh Softmax LogSoftmax".split()
)
_MOST_NODES = 512


class Zeroing:
    def __init__(self, watcher: Watcher) -> None:
        self._watcher = watcher
        self._is_due = False
        self._found: dict[int, dict[str, Any]] = {}
        self._alive: set[int] = set()

    def export(self) -> list[dict[str, Any]]:
        return [facts for stack, facts in self._found.items() if stack not in self._alive]

    def stepped(self, step: dict[str, Any]) -> None:
        """Nothing is hooked until a step has a gradient that is all zero."""
        if self._watcher.is_tracing:
            self._is_due |= any(sketch and not sketch[0] for sketch in step["gradients"].values())

    def watch(self, nodes: list[private.Node]) -> None:
        operations = self._watcher.operations
        suspects = (node for node in nodes if self._is_due and _may_zero(node))
        for node in list(suspects)[:_MOST_NODES]:
            if (index := operations.maker(node)) >= 0:
                made = operations.log[index]
                facts = {"stack": made.stack, "name": made.name.strip("_")}
                facts["is_flat"] = graph.kind(node) not in _SATURATING
                if made.stack not in self._alive:
                    facts["parameters"] = self._watcher.ledger.keys(
                        graph.leaves(graph.walk([node]))
                    )
                    node.register_hook(partial(self._saw, facts))

    def _saw(self, facts: dict[str, Any], gave: Any, got: Any) -> None:
        def note(values: Values) -> None:
            if any(flag for (flag,) in values[len(arrived) :]):
                self._alive.add(facts["stack"])
            elif any(flag for (flag,) in values):
                self._found[facts["stack"]] = facts

        with private.unobserved():
            arrived, left = (list(graph.tensors_in(side)) for side in (got, gave))
            self._watcher.readings.later([has_values(t.detach()) for t in arrived + left], note)


def _may_zero(node: private.Node) -> bool:
    rounds = graph.kind(node) == "Div" and getattr(node, "_saved_rounding_mode", None)
    return bool(rounds) or graph.kind(node) in STAIRS or graph.kind(node) in _SATURATING
