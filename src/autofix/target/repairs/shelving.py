"""Move the saved tensors of a kept graph out of the way, since the script's own run frees them.

Otherwise a step's activations would lie beside the next step's. Those of a GPU go to the host's
memory, and those of the CPU to a temporary file. A later pass gets them back one at a time.
"""

from __future__ import annotations

import ctypes
import os
import tempfile
import threading
import weakref
from contextlib import suppress
from functools import partial
from typing import Any, Callable

import torch

from ..probe import graph, private

#: In bytes: the least tensor that is worth moving, and the least that one pass must have used.
_LARGE, _WORTH_MOVING = 1 << 18, 1 << 26


class Saved:
    """A saved tensor, wherever it is."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self.tensor = tensor
        self._fetch: Callable[[], torch.Tensor] | None = None

    def read(self) -> torch.Tensor:
        return self.tensor if self._fetch is None else self._fetch()

    def leave(self, fetch: Callable[[], torch.Tensor]) -> None:
        """Give up the memory, but not the version counter, which it shares with the original."""
        self._fetch = partial(_viewed, fetch, self.tensor.shape, self.tensor.stride())
        self.tensor.data = self.tensor.new_empty(0)


class Shelf:
    def __init__(self) -> None:
        #: What the running pass has read.
        self.used: weakref.WeakSet[Saved] = weakref.WeakSet()

    def take_over(self, roots: list[torch.Tensor]) -> None:
        """For a run that saves no copies. A weight stays, as moving it would free nothing."""

        def is_activation(tensor: torch.Tensor) -> bool:
            return _is_large(tensor) and not isinstance(private.base(tensor), torch.nn.Parameter)

        for node in graph.walk(map(private.node_of, roots)):
            private.hook_saved(node, self._pack, _unpack_unchanged, is_activation)

    def put_away(self) -> None:
        large = [saved for saved in self.used if _is_large(saved.tensor)]
        self.used.clear()
        alike: dict[Any, list[Saved]] = {}
        for saved in large:
            tensor = saved.tensor
            place = tensor.device, private.place_in_memory(tensor), tensor.dtype, span(tensor)
            alike.setdefault(place, []).append(saved)
        if sum(_bytes(first.tensor) for first, *_ in alike.values()) < _WORTH_MOVING:
            return
        with suppress(OSError):  # with the disk full, the rest stays where it is
            file = _File()
            for sharing in alike.values():
                flat = sharing[0].tensor.as_strided((span(sharing[0].tensor),), (1,))
                if flat.device.type == "cpu":
                    fetch = file.write(flat)
                else:
                    fetch = partial(flat.cpu().to, flat.device)
                for saved in sharing:
                    saved.leave(fetch)

    def _pack(self, tensor: torch.Tensor) -> tuple[Saved, int]:
        saved = Saved(tensor.detach())
        self.used.add(saved)
        return saved, private.version(tensor)


class _File:
    """It is deleted with the last graph that has a tensor in it."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._lock = threading.Lock()
        weakref.finalize(self, self._file.close)

    def write(self, flat: torch.Tensor) -> Callable[[], torch.Tensor]:
        with self._lock:
            offset = self._file.seek(0, os.SEEK_END)
            self._file.write(_memory(flat))
            self._file.flush()
        return partial(self._read, offset, len(flat), flat.dtype)

    def _read(self, offset: int, count: int, dtype: torch.dtype) -> torch.Tensor:
        flat = torch.empty(count, dtype=dtype, device="cpu")
        with self._lock:
            self._file.seek(offset)
            self._file.readinto(_memory(flat))
        return flat


def span(tensor: torch.Tensor) -> int:
    """How many elements of memory lie between its first and its last, both included."""
    return 1 + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride()))


def is_plain(tensor: torch.Tensor) -> bool:
    """Whether its values are just what its memory holds."""
    if type(tensor) not in (torch.Tensor, torch.nn.Parameter) or tensor.is_nested:
        return False
    return tensor.layout == torch.strided and not tensor.is_conj() and not tensor.is_neg()


def _is_large(tensor: torch.Tensor) -> bool:
    if not is_plain(tensor) or tensor.is_quantized or not private.address(tensor):
        return False
    return _bytes(tensor) >= _LARGE and span(tensor) <= 4 * tensor.numel()


def _bytes(tensor: torch.Tensor) -> int:
    return tensor.numel() * tensor.element_size()


def _memory(flat: torch.Tensor) -> Any:
    return (ctypes.c_char * _bytes(flat)).from_address(private.place_in_memory(flat))


def _viewed(
    fetch: Callable[[], torch.Tensor], shape: torch.Size, strides: tuple[int, ...]
) -> torch.Tensor:
    return fetch().as_strided(shape, strides)


def _unpack_unchanged(packed: tuple[Saved, int]) -> torch.Tensor:
    """Torch does not check the version of a tensor that a hook has packed."""
    saved, version = packed
    with private.unobserved():
        if private.version(saved.tensor) != version:
            raise RuntimeError("a tensor that backward needs was modified by an inplace operation")
        return saved.read()
