"""A backward pass in which zero times NaN is zero, and so is an infinite slope.

It works on the single products inside each node's formula. Zeroing a node's whole result would come
too late: by then one NaN has been summed with the finite gradients of a weight or a broadcast.
"""

from __future__ import annotations

from typing import Any

import torch

from ..probe import graph, private
from ..probe.non_finite import is_finite

_ELEMENTWISE = frozenset({"mul", "div"})
_SUMS_OF_PRODUCTS = frozenset({"mm", "bmm", "mv", "dot", "addmm", "convolution_backward"})


class Absorbing(private.DispatchMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._overflowed = False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        name = func.overloadpacket.__name__
        may_overflow = name in _SUMS_OF_PRODUCTS or name in ("mul", "_to_copy")
        if self._overflowed or not (may_overflow or name == "div" or "_backward" in name):
            return result
        if all(map(is_finite, graph.tensors_in((result,)))):
            return result
        if may_overflow and all(map(is_finite, graph.tensors_in(args))):
            # A GradScaler must see this, to skip the step as it would without the repair.
            self._overflowed = True
            return result
        if name == "_to_copy":
            return result
        if name not in _ELEMENTWISE:
            result = func(*_zeroed(args, keeps_masks="softmax" in name), **(kwargs or {}))
        return _zeroed(result)


def _zeroed(value: Any, keeps_masks: bool = False) -> Any:
    """With 0 for NaN and infinity. To `log_softmax`, -inf is a probability of 0 and must stay."""
    if type(value) in (list, tuple):
        return type(value)(_zeroed(item, keeps_masks) for item in value)
    if isinstance(value, torch.Tensor) and not is_finite(value):
        return value.nan_to_num(0.0, 0.0, None if keeps_masks else 0.0)
    return value
