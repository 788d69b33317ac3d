"""Which expression of the project had which tensor as its value, and when."""

from __future__ import annotations

import os
from itertools import islice
from typing import TYPE_CHECKING, Any

import torch
from torch.multiprocessing.reductions import StorageWeakRef

from . import containers, holders, instrumenting, numbering, private

if TYPE_CHECKING:
    from .watcher import Watcher

_NUMBERS = frozenset({int, float, bool, type(None)})
_MOST_ITEMS, _MOST_MARKS = 64, 2048


def is_among(filename: str, files: list[str]) -> bool:
    """A notebook's cell is named `path#number`."""
    path, mark, _ = filename.partition(".ipynb#")
    return os.path.realpath(f"{path}.ipynb" if mark else filename) in files


class Sightings:
    def __init__(self, watcher: Watcher, files: list[str]) -> None:
        self._watcher = watcher
        #: For each expression: (node, memory) of each tensor, with the time it first had it.
        self._marks: dict[int, dict[tuple[int, int], int]] = {}
        self._forms: dict[int, set[str]] = {}
        #: These keep a freed block's number from being given to another.
        self._blocks: dict[int, StorageWeakRef] = {}

        self._spans = instrumenting.install(lambda name: is_among(name, files), self._see)

    def export(self) -> list[Any]:
        return [
            [self._spans[site], sorted(self._forms[site]), [[*k, t] for k, t in marks.items()]]
            for site, marks in self._marks.items()
        ]

    def _see(self, site: int, value: Any) -> Any:
        if private.is_compiling():
            return value
        kind = type(value)
        if kind in _NUMBERS:
            self._forms.setdefault(site, set()).add("none" if value is None else "number")
        elif self._watcher.is_tracing:
            is_small = containers.is_one(value) and containers.length(value) <= _MOST_ITEMS
            if is_small or issubclass(kind, torch.Tensor):
                with private.unobserved():
                    self._note(site, value)
        return value

    def _note(self, site: int, value: Any) -> None:
        tensors = list(islice(holders.contents(value, 3), _MOST_ITEMS))
        if not tensors:
            return
        self._forms.setdefault(site, set()).add(holders.form(value))
        marks = self._marks.setdefault(site, {})
        for tensor in tensors:
            address = private.address(tensor)
            if address and address not in self._blocks:
                self._blocks[address] = StorageWeakRef(tensor.untyped_storage())
            marks.setdefault((numbering.known(private.node_of(tensor)), address), self._watcher.now)
        while len(marks) > _MOST_MARKS:
            del marks[next(iter(marks))]
