"""The operations that feed a loss: a second softmax or sigmoid, and N values paired with N."""

from __future__ import annotations

import weakref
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
OPERATIONS = frozenset({*_TAKE_LOGITS, *_PAIRING_LOSSES, "add", "sub", "mul"})
_KEEP_VALUES = frozenset(
    "View UnsafeView ReshapeAlias Squeeze Unsqueeze T Transpose Permute Clone ToCopy Alias Select "
    "Slice Index".split()
)


class Losses:
    def __init__(self, watcher: Watcher) -> None:
        self._watcher = watcher
        #: By the number of a node, until a pass shows whether it trains.
        self._suspects: dict[int, dict[str, Any]] = {}
        #: Tensors that hold all pairs of N values, each with the operation that first paired them.
        self._tables: dict[int, tuple[weakref.ref[torch.Tensor], dict[str, Any]]] = {}
        #: Whether values have been paired with themselves, as only a statistic of pairs does.
        self._pairs_are_meant = False
        self.squashings: dict[int, dict[str, Any]] = {}
        self.broadcasts: dict[int, dict[str, Any]] = {}

    def saw(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any], result: Any) -> None:
        if name in _TAKE_LOGITS:
            facts = self._squashed(name, args, kwargs)
        else:
            facts = self._broadcast(name, args, result)
        if facts and (node := private.node_of(result)) is not None:
            where = {"name": name, "stack": self._watcher.stacks.current()}
            self._suspects[numbering.of(node)] = where | facts

    def confirm(self, roots: list[torch.Tensor], nodes: list[private.Node]) -> None:
        for node in nodes if self._suspects else ():
            facts = self._suspects.pop(numbering.known(node), None)
            if facts is None:
                continue
            if "first" in facts:
                self.squashings[facts["stack"]] = facts
            elif facts["name"] in _PAIRING_LOSSES:
                self.broadcasts[facts["stack"]] = facts
            elif node in _averaged(roots, facts["name"]):
                if not self._pairs_are_meant:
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
        pair = [operand for operand in args[:2] if is_plain(operand)]
        tables = [facts for facts in map(self._table, pair) if facts]
        own = None if tables else self._paired(pair)
        if own and private.address(pair[0]) == private.address(pair[1]):
            self._pairs_are_meant = True
        if (own or tables) and name not in _PAIRING_LOSSES:
            self._tables[id(result)] = weakref.ref(result), own or tables[0]
        if name in _PAIRING_LOSSES:  # with no reduction, the pairs are there to be weighed
            is_a_loss = not result.dim()
        else:
            is_a_loss = name != "add" and sum(operand.requires_grad for operand in pair) == 1
        if not is_a_loss or len(pair) < 2:
            return None
        # A table that is compared with one value for each sample was meant to be a column.
        is_per_sample = any(operand.numel() ** 2 == max(map(torch.numel, pair)) for operand in pair)
        return tables[0] if len(tables) == 1 and is_per_sample and name != "mul" else own

    def _table(self, tensor: torch.Tensor) -> dict[str, Any] | None:
        known = self._tables.get(id(tensor))
        return known[1] if known and known[0]() is tensor else None

    def _paired(self, pair: list[torch.Tensor]) -> dict[str, Any] | None:
        """For shapes [N, 1] and [N]."""
        if len(pair) < 2 or pair[0].dim() == pair[1].dim():
            return None
        shapes = [list(tensor.shape) for tensor in pair]
        column = next((n for n in (0, 1) if shapes[n] == [*shapes[1 - n], 1]), None)
        if column is None or shapes[1 - column][-1:] in ([], [1]):
            return None
        node = private.node_of(pair[column])
        facts = {"shapes": shapes, "column": column, "stack": self._watcher.stacks.current()}
        facts["is_unsqueezed"] = node is not None and graph.kind(node) == "Unsqueeze"
        return facts | {"made": None if node is None else self._stack_of(node)}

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
