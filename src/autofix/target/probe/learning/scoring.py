"""Follow a model's unrecorded output, to learn whether it is scored against the right answers.

Targets, samples and actions are computed unrecorded too, and may be meant to be noisy.
"""

from __future__ import annotations

import weakref
from typing import Any, Callable

import torch
from torch.overrides import TorchFunctionMode

from .. import graph, private
from ..cuts import LOSSES

_COMPARISONS = frozenset({"eq", "__eq__", "ne", "__ne__", "sub", "__rsub__"})
_MOST_OPERATIONS = 20_000


class Scoring(TorchFunctionMode):
    def __init__(self, facts: dict[str, Any]) -> None:
        super().__init__()
        self.facts = facts
        self._values: dict[int, weakref.ref[torch.Tensor]] = {}
        self._is_scored = self._serves_otherwise = False
        self._left = _MOST_OPERATIONS
        private.insert_mode(self, 0)

    def follow(self, value: Any) -> None:
        for tensor in graph.tensors_in((value,)):
            self._values[id(tensor)] = weakref.ref(tensor)

    def stop(self) -> bool:
        """Whether the output was scored, and served nothing else."""
        private.remove_mode(self)
        self._left = 0
        return self._is_scored and not self._serves_otherwise

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if self._left and not private.is_compiling():
            self._left -= 1
            operands = list(graph.tensors_in((*args, *(kwargs or {}).values())))
            if any(map(self._is_followed, operands)):
                self._saw(getattr(func, "__name__", ""), operands, result)
        return result

    def _saw(self, name: str, operands: list[torch.Tensor], result: Any) -> None:
        if any(private.node_of(tensor) is not None for tensor in graph.tensors_in((result,))):
            self._serves_otherwise = True  # it goes into a loss
        others = [tensor for tensor in operands if not self._is_followed(tensor)]
        is_outside = private.running_module() is None
        if is_outside and not others and len(operands) > 1 and name in ("stack", "add", "add_"):
            return  # several draws are averaged, or compared
        if name.endswith(LOSSES) or (is_outside and name in _COMPARISONS):
            self._is_scored |= any(tensor.dim() for tensor in others)
        self.follow(result)

    def _is_followed(self, tensor: torch.Tensor) -> bool:
        known = self._values.get(id(tensor))
        return known is not None and known() is tensor
