"""Save a copy of each tensor that backward needs, so that no later write can reach it."""

from __future__ import annotations

import weakref
from typing import Any, Callable

import torch

from ..probe import private
from .shelving import Saved, Shelf, is_plain, span

#: A part of a block that is this many times smaller than the block is a thin slice.
_THIN = 4


class Copies:
    """Where torch can, a copy takes memory only once its tensor is overwritten.

    Elsewhere it is made at once, and a weight's is shared for as long as the weight is unchanged.
    """

    def __init__(self, may_be_written: Callable[[], bool], shelf: Shelf) -> None:
        """A custom backward may write to what it unpacks, and a later pass needs that too."""
        self._may_be_written, self._shelf = may_be_written, shelf
        self._made: weakref.WeakValueDictionary[Any, Saved] = weakref.WeakValueDictionary()

    def forget(self) -> None:
        """Weights may have changed without a new version, as they do in a fused step."""
        self._made.clear()

    def pack(self, tensor: torch.Tensor) -> tuple[Saved, torch.Tensor | None]:
        """With the weight, if it is known by its `id`, which no other may then be given."""
        with private.unobserved():
            if not is_plain(tensor):
                return Saved(tensor.detach().clone()), None
            source = private.base(tensor)
            is_weight = isinstance(source, torch.nn.Parameter)
            # A loop that fills a table row by row would otherwise copy the table for each row.
            if is_weight or _THIN * tensor.numel() >= source.numel():
                if (lazy := private.lazy_copy(tensor.detach())) is not None:
                    return Saved(lazy), None
            # Only weights are saved often, and the memory of anything else is soon reused.
            if not is_weight:
                return Saved(_copy(tensor)), None
            place = (tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype)
            key = (id(source), private.version(tensor), *place)
            copy = self._made.get(key)
            if copy is None:
                copy = self._made[key] = Saved(_copy(tensor))
            return copy, source

    def unpack(self, packed: tuple[Saved, torch.Tensor | None]) -> torch.Tensor:
        self._shelf.used.add(packed[0])
        with private.unobserved():
            copy = packed[0].read()
            return copy.clone() if self._may_be_written() else copy


def _copy(tensor: torch.Tensor) -> torch.Tensor:
    """With the same strides: some attention kernels refuse a mask that has been made dense."""
    tensor = tensor.detach()
    if tensor.is_contiguous() or not tensor.numel():
        return tensor.clone()
    if span(tensor) > _THIN * tensor.numel() and 0 not in tensor.stride():
        return tensor.clone()  # a thin slice of a large block, whose strides would cost the block
    return (
        tensor.as_strided((span(tensor),), (1,))
        .clone()
        .as_strided(tensor.shape, tensor.stride(), 0)
    )
