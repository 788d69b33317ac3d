"""Follow values that have left the graph, to know where a constant in the loss came from."""

from __future__ import annotations

import weakref
from collections.abc import Iterable
from typing import Any

import torch

from . import graph, numbering, private
from .ledger import Ledger
from .stacks import Stacks

#: Numbers of cuts. A cut that entered a loss function as its target appears as `~number`.
Origins = frozenset[int]
NONE: Origins = frozenset()

ESCAPES = frozenset({"item", "__float__", "tolist", "numpy", "__array__"})
_DETACHES = frozenset({"detach", "detach_", "data"})
_REWRAPS = frozenset({"tensor", "as_tensor", "asarray", "new_tensor", "from_numpy", "Variable"})
LOSSES = ("_loss", "entropy", "with_logits", "kl_div")
_MOST_ORIGINS = 24
_WALK_BUDGET = 50_000


class Cuts:
    def __init__(self, stacks: Stacks, ledger: Ledger) -> None:
        self._stacks, self._ledger = stacks, ledger
        self.records: list[dict[str, Any]] = []
        self.marked: dict[int, tuple[weakref.ref[torch.Tensor], Origins]] = {}
        #: Nodes that a backward pass has gone through.
        self.spent: set[int] = set()
        #: Where a loss function was given a value that had left the graph.
        self.losses: set[int] = set()
        #: Where values became Python numbers or arrays since the last pass.
        self.escapes: Origins = NONE
        self._numbers: dict[tuple[Any, ...], int] = {}
        self._floats: list[tuple[float, Origins]] = []
        self._region: Origins = NONE
        self._passes = 0
        self._last_backward: int | None = None
        self._budget = _WALK_BUDGET

    def next_pass(self, stack: int) -> None:
        self._last_backward = stack
        self._passes += 1
        self._budget = _WALK_BUDGET
        self.escapes = self._region = NONE
        self._floats = []

    def of(self, tensor: torch.Tensor) -> Origins:
        entry = self.marked.get(id(tensor))
        if entry is not None and entry[0]() is tensor:
            return entry[1]
        return self._recognise(tensor) if self._floats else NONE

    def mark(self, tensor: torch.Tensor, origins: Origins) -> None:
        if len(origins) > _MOST_ORIGINS:
            origins = frozenset(sorted(origins, key=abs)[-_MOST_ORIGINS:])
        key, marked = id(tensor), self.marked
        marked[key] = (weakref.ref(tensor, lambda _: marked.pop(key, None)), origins)

    def add(
        self,
        kind: str,
        name: str,
        live: list[torch.Tensor],
        parents: Origins,
        stack: int | None = None,
    ) -> Origins:
        stack = self._stacks.current() if stack is None else stack
        key = (kind, name, stack, self._passes, bool(live))
        if key not in self._numbers:
            self._numbers[key] = len(self.records)
            self.records.append(
                {"kind": kind, "name": name, "stack": stack, "passes": self._passes}
                | {"parents": [], "nodes": [], "parameters": [], "spent": False}
            )
        number = self._numbers[key]
        record = self.records[number]
        record["parents"] = sorted({*record["parents"], *parents} - {number, ~number})[
            -_MOST_ORIGINS:
        ]
        if live:
            self._trace_back(record, live)
        return frozenset({number})

    def freeze(self, tensor: torch.Tensor, frozen: bool) -> None:
        if frozen and tensor.requires_grad:
            self.mark(tensor, self.add("frozen", "requires_grad", [tensor], NONE))
        elif not frozen and isinstance(tensor, torch.nn.Parameter):
            self.marked.pop(id(tensor), None)

    def gradient_read(self, gradient: torch.Tensor) -> None:
        """A `.grad` is a derivative with no graph, as a result of `autograd.grad` is."""
        if self._last_backward is not None:
            self.mark(gradient, self.add("grad", "grad", [], NONE, self._last_backward))

    def follow(
        self, name: str, args: tuple[Any, ...], operands: list[torch.Tensor], result: Any
    ) -> None:
        """Note a call whose result has no graph."""
        if name.endswith("_like") or (name.startswith("new_") and name != "new_tensor"):
            return
        if name in ("to", "type_as", "expand_as", "view_as", "reshape_as"):
            operands = operands[:1]
        live = [operand for operand in operands if operand.requires_grad]
        origins = NONE.union(
            *(self.of(operand) for operand in operands if not operand.requires_grad)
        )
        if origins and name.endswith(LOSSES) and isinstance(args[1:2] and args[1], torch.Tensor):
            self.losses.add(self._stacks.current())
            targets = self.of(args[1]) - self.of(args[0])
            origins = (origins - targets) | {min(target, ~target) for target in targets}
        outputs = operands[:1] if name == "__setitem__" else list(graph.tensors_in((result,)))
        if name in ESCAPES:
            if live or origins:
                origins = self.add("escape", name, live, origins)
                self.escapes |= origins
                if name == "__float__":
                    self._floats = [*self._floats[-63:], (result, origins)]
            return
        if name not in _REWRAPS or any(
            outputs[:1] and outputs[0] is operand for operand in operands
        ):
            outputs = [output for output in outputs if not output.requires_grad]
        if not outputs or not (live or origins or (name in _REWRAPS and self.escapes)):
            return
        output = next((output for output in outputs if output.is_floating_point()), outputs[0])
        origins = self._cut(name, live, origins, output, bool(operands))
        if name in _REWRAPS and args and isinstance(args[-1], (list, tuple)):
            self.records[max(origins)]["given"] = _layout(args[-1])
        for each in outputs:
            self.mark(each, origins)
        if outputs[0]._base is not None and name.endswith("_"):
            self.mark(private.base(outputs[0]), origins)

    def grad_mode_changed(self) -> None:
        self._region = NONE

    def _cut(
        self, name: str, live: list[torch.Tensor], origins: Origins, output: torch.Tensor, fed: bool
    ) -> Origins:
        if name in _DETACHES:
            return self.add("detach", name, live, origins)
        if name in _REWRAPS:
            return self.add("rewrap", name, live, origins) if fed else self.rebuilt(name)
        if name in ("sign", "sgn") or not (output.is_floating_point() or output.is_complex()):
            return self.add("discrete", name, live, origins)
        if not live:
            return origins
        if torch.is_grad_enabled():
            return self.add("discrete", name, live, origins)
        if self._region:  # one cut stands for a whole block without gradients
            self._trace_back(self.records[min(self._region)], live)
        else:
            self._region = self.add("no-grad", name, live, NONE)
        return origins | self._region

    def rebuilt(self, name: str, stack: int | None = None) -> Origins:
        """A value made from Python numbers. Whether the escapes fed it is for the source to say."""
        return self.add("rebuilt", name, [], self.escapes, stack)

    def _recognise(self, tensor: torch.Tensor) -> Origins:
        """`torch.Tensor([a, b])` is invisible but for its calls of float(): know it by value."""
        count = tensor.numel()
        # A tensor inside a `vmap` has no memory of its own to read.
        if (
            tensor.requires_grad
            or not 0 < count <= len(self._floats)
            or not private.address(tensor)
        ):
            return NONE
        values, origins = zip(*self._floats[-count:])
        if tuple(tensor.reshape(-1).tolist()) != values:
            return NONE
        self._floats = []
        found = NONE.union(*origins)
        self.mark(tensor, found)
        return found

    def _trace_back(self, record: dict[str, Any], live: list[torch.Tensor]) -> None:
        nodes = [node for node in map(private.node_of, live) if node is not None]
        numbers = [numbering.of(node) for node in nodes]
        near = [numbering.of(e) for n in nodes for e in graph.inputs(n) if not graph.is_leaf(e)]
        record["nodes"] = (record["nodes"] + numbers + near)[-64:]
        leaves: Iterable[torch.Tensor] = [
            private.base(each) for each in live if private.is_leaf(each)
        ]
        if not self.spent.isdisjoint(numbers):
            record["spent"] = True
        elif self._budget > 0:
            below = graph.walk(nodes)
            self._budget -= len(below)
            leaves = [*leaves, *graph.leaves(below)]
        known = (self._ledger.find(leaf) for leaf in leaves)
        record["parameters"] = sorted({*record["parameters"], *(p.key for p in known if p)})


def _layout(items: Any) -> str:
    if any(isinstance(item, (list, tuple)) for item in items):
        return "nested"
    kinds = {isinstance(item, torch.Tensor) for item in items}
    return "mixed" if len(kinds) > 1 else "list"
