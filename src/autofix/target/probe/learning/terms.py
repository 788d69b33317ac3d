"""Which term of a loss reaches which parameter, and how strongly."""

from __future__ import annotations

from collections import defaultdict
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import torch

from .. import graph, private
from . import side_passes

if TYPE_CHECKING:
    from ..watcher import Watcher

#: Each term takes a pass to measure.
_MOST_TERMS, _MOST_SUMS = 8, 256


class Edge(NamedTuple):
    """A term, and where it enters the sum."""

    term: private.Node
    user: private.Node
    place: int


def edges(root: private.Node) -> list[Edge]:
    """A loss that is no sum is its own term, with no user."""
    if not _adds_up(root):
        return [Edge(root, None, 0)]
    found, sums = [], [root]
    for node in sums:
        for place, (below, _) in enumerate(node.next_functions):
            if below is None or below in sums:
                continue
            if _adds_up(below) and len(sums) < _MOST_SUMS:
                sums.append(below)
            else:
                found.append(Edge(below, node, place))
    return found


def _adds_up(node: private.Node) -> bool:
    is_scaling = graph.kind(node) in ("Mul", "Div") and len(graph.inputs(node)) == 1
    return is_scaling or graph.kind(node) in ("Add", "Sub", "Neg", "ToCopy")


class Terms:
    def __init__(self, watcher: Watcher) -> None:
        self._watcher = watcher
        #: By the stack of their pass.
        self.found: dict[int, list[dict[str, Any]]] = {}

    def look(self, stack: int, root: torch.Tensor, measures: bool) -> None:
        if stack in self.found and not measures:
            return
        operations = self._watcher.operations
        by_line: dict[int, list[Edge]] = defaultdict(list)
        every = edges(private.node_of(root))
        for edge in every:
            index = max(operations.maker(edge.term), -1)
            if index < 0 and edge.user is not None:  # a parameter that is added as it is
                index = operations.maker(edge.user)
            if index >= 0:
                by_line[operations.log[index].stack].append(edge)
        if 1 < len(by_line) <= _MOST_TERMS:
            self.found[stack] = [
                {"stack": stack, "made": made, "reaches": self._reach(root, own, every, measures)}
                for made, own in by_line.items()
            ]

    def _reach(
        self, root: torch.Tensor, own: list[Edge], every: list[Edge], measures: bool
    ) -> dict[str, float | None]:
        ledger = self._watcher.ledger
        leaves = graph.leaves(graph.walk(edge.term for edge in own))
        weights = {known.key: leaf for leaf in leaves if (known := ledger.find(leaf))}
        reaches: dict[str, float | None] = dict.fromkeys(weights)
        if measures:
            others = (edge for edge in every if edge not in own)
            hooks = [edge.user.register_hook(partial(_silence, edge.place)) for edge in others]
            gradients = side_passes.run(root, list(weights.values()), hooks) or ()
            found = {key: value for key, value in zip(weights, gradients) if value is not None}
            for key, sketch in zip(found, self._watcher.readings.sketches(found.values())):
                reaches[key] = sketch[0] if sketch else None
        return reaches


def _silence(place: int, gave: tuple[Any, ...], got: Any) -> tuple[Any, ...]:
    return (*gave[:place], None, *gave[place + 1 :])
