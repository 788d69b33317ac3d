"""The operations that feed a loss: a second softmax or sigmoid, and N values paired with N."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch

from .. import graph, numbering, private
from .side_passes import is_plain

if TYPE_CHECKING:
    from ..watcher import Watcher

#: Operations that take logits, each with the nodes whose results are none.
_TAKE_LOGITS = {
    "cross_entropy": ("Softmax", "Sigmoid"),
    "binary_cross_entropy_with_logits": ("Softmax", "Sigmoid"),
    **dict.fromkeys(("softmax", "log_softmax", "logsumexp"), ("Softmax",)),
    **dict.fromkeys(("sigmoid", "log_sigmoid"), ("Sigmoid",)),
}
_PAIRING_LOSSES = frozenset({"mse_loss", "l1_loss", "smooth_l1_loss", "huber_loss"})
OPERATIONS = frozenset({*_TAKE_LOGITS, *_PAIRING_LOSSES, "sub", "mul"})
_KEEP_VALUES = frozenset(
    "View UnsafeView ReshapeAlias Squeeze Unsqueeze T Transpose Permute Clone ToCopy Alias Select "
    "Slice Index".split()
)


class Losses:
    def __init__(self, watcher: Watcher) -> None:
        self._watcher = watcher
        #: By the number of a node, until a pass shows whether it trains.
        self._suspects: dict[int, dict[str, Any]] = {}
        self.squashings: dict[int, dict[str, Any]] = {}
        self.broadcasts: dict[int, dict[str, Any]] = {}

    def saw(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any], result: Any) -> None:
        if name in _TAKE_LOGITS:
            facts = self._squashed(name, args, kwargs)
        else:
            facts = self._broadcast(name, args, result)
        if facts and (node := private.node_of(result)) is not None:
            where = {"name": name, "stack": self._watcher.stacks.current()}
            self._suspects[numbering.of(node)] = facts | where

    def confirm(self, roots: list[torch.Tensor], nodes: list[private.Node]) -> None:
        for node in nodes if self._suspects else ():
            facts = self._suspects.pop(numbering.known(node), None)
            if facts is None:
                continue
            if "first" in facts:
                self.squashings[facts["stack"]] = facts
            elif facts["name"] in _PAIRING_LOSSES or node in _averaged(roots, facts["name"]):
                self.broadcasts[facts["stack"]] = facts

    def _squashed(
        self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> dict[str, Any] | None:
        node = private.node_of(args[0]) if is_plain(args[0]) else None
        while node is not None and graph.kind(node) in _KEEP_VALUES:
            node = graph.inputs(node)[0]
        if node is None or graph.kind(node) not in _TAKE_LOGITS[name]:
            return None
        if _TAKE_LOGITS[name] == ("Softmax",):  # along another axis, it is another operation
            axis = kwargs.get("dim", args[1] if len(args) > 1 else None)
            if type(axis) is not int or (args[0].detach().sum(axis) - 1).abs().max() > 0.02:
                return None
        made = self._stack_of(node)
        return None if made is None else {"first": graph.kind(node).lower(), "made": made}

    def _broadcast(self, name: str, args: tuple[Any, ...], result: Any) -> dict[str, Any] | None:
        pair = args[:2]
        if len(pair) < 2 or not isinstance(pair[1], torch.Tensor) or not all(map(is_plain, pair)):
            return None
        shapes = [list(tensor.shape) for tensor in pair]
        if shapes[0] == shapes[1]:
            return None
        is_a_loss = name in _PAIRING_LOSSES
        if is_a_loss and result.dim():
            return None  # with no reduction, the pairs are there to be weighed
        if not is_a_loss and pair[0].requires_grad == pair[1].requires_grad:
            return None
        rows = pair[0].numel()
        column = next((n for n in (0, 1) if shapes[n] == [*shapes[1 - n], 1]), None)
        if column is None and not (is_a_loss and shapes[1] == [rows, rows]):
            return None
        if rows < 2 or (column is not None and shapes[1 - column][-1] < 2):
            return None
        node = None if column is None else private.node_of(pair[column])
        if not is_a_loss and node is not None and graph.kind(node) == "Unsqueeze":
            return None  # the author has asked for the pairs
        made = None if node is None else self._stack_of(node)
        return {"shapes": shapes, "column": column, "made": made}

    def _stack_of(self, node: private.Node) -> int | None:
        index = self._watcher.operations.maker(node)
        return self._watcher.operations.log[index].stack if index >= 0 else None


def _averaged(roots: list[torch.Tensor], name: str) -> list[private.Node]:
    """The products, or the squared or absolute differences, that the loss only adds up."""
    terms = graph.terms(map(private.node_of, roots))
    under_a_root = (graph.inputs(node)[0] for node in terms if graph.kind(node) == "Sqrt")
    terms += graph.terms(under_a_root)
    if name == "mul":
        return terms
    sizes = (node for node in terms if graph.kind(node) in ("Pow", "Abs", "Mul"))
    return [below[0] for below in map(graph.inputs, sizes) if _is_one_value(below)]


def _is_one_value(nodes: list[private.Node]) -> bool:
    return len(set(nodes)) == 1
