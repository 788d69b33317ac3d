"""What DataLoaders hand out, and epochs cut short so that what follows them runs too."""

from __future__ import annotations

import weakref
import zlib
from collections import deque
from typing import Any, Callable

import torch

from . import graph, private
from .reading import Readings, Values

_SHORT_EPOCH = 3
_MOST_DIGESTS = 100_000


class Loaders:
    def __init__(self, readings: Readings) -> None:
        self.cuts_epochs, self._readings = False, readings
        self._handed_out: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        #: The iterators that a backward pass has followed, and the one that was asked last.
        self._training: weakref.WeakSet[Any] = weakref.WeakSet()
        self._latest: weakref.ref[Any] | None = None
        self._epochs = 0
        self.batches: deque[tuple[int, list[int], bool, int]] = deque(maxlen=256)
        #: A number for the contents of each batch.
        self.digests: list[int] = []

    @property
    def in_first_epoch(self) -> bool:
        return bool(self._training) and not self._epochs

    @property
    def has_fetched(self) -> bool:
        return self._latest is not None

    def fetch(self, iterator: Any, original: Callable[[Any], Any], time: int | None) -> Any:
        """`time` is given while operations are traced."""
        count = self._handed_out.get(iterator, 0)
        try:
            if self.cuts_epochs and count >= _SHORT_EPOCH:
                raise StopIteration
            batch = original(iterator)
        except StopIteration:
            self._handed_out[iterator] = 0  # persistent workers reuse their iterator
            if iterator in self._training:
                self._epochs += 1
            raise
        self._handed_out[iterator], self._latest = count + 1, weakref.ref(iterator)
        parts = batch.values() if isinstance(batch, dict) else (batch,)
        with private.unobserved():
            tensors = [tensor for tensor in graph.tensors_in(parts) if tensor.dim() and len(tensor)]
            if len(self.digests) < _MOST_DIGESTS:
                self._digest(tensors[:2])
            if time is not None:
                sizes, rows = list(map(len, tensors)), private.batch_size(iterator)
                self.batches.append((time, sizes, private.shuffles(iterator), rows))
        return batch

    def passed(self) -> None:
        if self._latest is not None and (iterator := self._latest()) is not None:
            self._training.add(iterator)

    def _digest(self, tensors: list[torch.Tensor]) -> None:
        plain = [t for t in tensors if t.layout == torch.strided and not t.is_nested]
        sizes = list(map(len, plain))

        def note(values: Values) -> None:
            self.digests.append(zlib.crc32(repr((sizes, values)).encode()))

        flats = (tensor.detach().reshape(-1) for tensor in plain)
        self._readings.later([flat[:: max(1, len(flat) // 7)].clone() for flat in flats], note)
