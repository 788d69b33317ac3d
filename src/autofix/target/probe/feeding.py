"""Which part of the data each pass reads, so that a rule can tell whether batches follow on."""

from __future__ import annotations

import math
import sys
import weakref
from collections import Counter, deque
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from . import private
from .reading import Readings

#: Calls whose result has the values of their first operand.
_COPIES = frozenset(
    "to cpu cuda float double half long contiguous clone detach reshape tensor as_tensor "
    "from_numpy".split()
)
_DRAWS = ("rand", "normal", "bernoulli", "multinomial", "poisson")
_MOST_READS = 500_000
_MOST_BLOCKS = 5_000
_MOST_LINEAGE = 64


class Block:
    """The memory of a tensor or array without a graph. It keeps neither alive."""

    __slots__ = ("axes", "copied", "origin", "passes", "rank", "sources", "stack")

    def __init__(self, shape: Sequence[int], strides: Sequence[int]) -> None:
        self.axes = (shape, strides)
        self.passes = self.stack = -1
        self.sources: list[Window] = []
        self.copied = False
        self.origin = ""
        self.rank: tuple[int, int] | None = None


class Window(NamedTuple):
    """A view of a block, in elements."""

    block: Block
    version: int
    offset: int
    shape: Sequence[int]
    strides: Sequence[int]

    def corners(self) -> tuple[list[int], list[int]]:
        """The block's coordinates of its first and last elements."""
        span = sum((size - 1) * stride for size, stride in zip(self.shape, self.strides))
        return self._unravel(self.offset), self._unravel(self.offset + span)

    def _unravel(self, offset: int) -> list[int]:
        shape, strides = self.block.axes
        place = [0] * len(shape)
        for axis in sorted(range(len(shape)), key=lambda axis: -strides[axis]):
            if shape[axis] > 1 and strides[axis] > 0:
                place[axis], offset = divmod(offset, strides[axis])
        return place


class Feeding:
    def __init__(self, readings: Readings) -> None:
        self.passes, self._readings = 0, readings
        self._blocks: dict[int, tuple[weakref.ref[Any], Block]] = {}
        #: Whether a DataLoader is at work. Its workers' batches arrive in any order.
        self.is_fetching = False
        self._made: Counter[int] = Counter()
        self._reads: deque[tuple[int, int, Window]] = deque(maxlen=_MOST_READS)

    def made(self, name: str, stack: int, operands: Sequence[Any], result: torch.Tensor) -> None:
        """Note a call that computed data from data. Its result is no view."""
        if id(result) not in self._blocks:
            if (window := self._window(result)) is not None:
                block = window.block
                block.passes, block.stack, block.copied = self.passes, stack, name in _COPIES
                if not self.passes and not self._reads and not self.is_fetching:
                    block.rank = stack, self._made[stack]
                    self._made[stack] += 1
                if name.startswith(_DRAWS):
                    block.origin = "drawn"
                elif name in ("__getitem__", "index_select"):
                    self._note_index(block, operands[-1])
                block.sources = [
                    window for window in map(self._window, operands) if window is not None
                ]

    def read(self, stack: int, tensor: torch.Tensor) -> None:
        """Note data that enter the graph."""
        if (window := self._window(tensor)) is not None:
            self._reads.append((self.passes, stack, window))

    def lineage(self, tensor: torch.Tensor) -> list[int]:
        """The calls that these data were computed by, latest first."""
        window = self._window(tensor)
        blocks = [window.block] if window else []
        for block in blocks:
            if len(blocks) < _MOST_LINEAGE:
                blocks += [source.block for source in block.sources if source.block not in blocks]
        return list(dict.fromkeys(block.stack for block in blocks if block.stack >= 0))

    def export(self) -> dict[str, Any]:
        self._readings.catch_up()
        groups: dict[tuple[int, int], list[Window]] = {}
        for passes, stack, window in self._reads:
            groups.setdefault((passes, stack), []).append(window)
        numbers: dict[tuple[Block, int], int] = {}
        reads = [
            {"passes": passes, "stack": stack, "block": numbers.setdefault(key, len(numbers))}
            | {"origin": key[0].origin if key[0].passes == passes else "", "rank": key[0].rank}
            | _box(found)
            for (passes, stack), windows in groups.items()
            for key, found in _by_block(_with_sources(windows, passes)).items()
        ]
        latest = [window for passes, _, window in self._reads if passes == self.passes]
        return {"reads": reads, "streams": _has_memory(latest, self.passes)}

    def _note_index(self, block: Block, index: Any) -> None:
        def note(rows: Any) -> None:
            if _is_scattered(rows):
                block.origin = "picked"

        if isinstance(index, tuple):
            index = index[0] if index else None
        if not hasattr(index, "tolist"):
            note(index)
        elif len(index.shape) == 1 and 1 < len(index) < 4096:
            if not isinstance(index, torch.Tensor):
                note(index.tolist())
            elif private.address(index) and index.dtype != torch.bool:  # none inside a `vmap`
                self._readings.later([index.clone()], lambda values: note(values[0]))

    def _window(self, value: Any) -> Window | None:
        if not isinstance(value, torch.Tensor):
            return self._of_array(value)
        try:
            whole = private.base(value)
            block = self._find(whole) or self._add(whole, Block(whole.shape, whole.stride()))
            offset = int(value.storage_offset() - whole.storage_offset())
            return Window(block, private.version(value), offset, value.shape, value.stride())
        except RuntimeError:  # sparse and nested tensors have no strides
            return None

    def _of_array(self, value: Any) -> Window | None:
        numpy = sys.modules.get("numpy")
        if numpy is None or not isinstance(value, numpy.ndarray) or not value.itemsize:
            return None
        whole, size = value, value.itemsize
        while isinstance(whole.base, numpy.ndarray):
            whole = whole.base
        block = self._find(whole) or self._add(
            whole, Block(whole.shape, [stride // size for stride in whole.strides])
        )
        offset = (value.ctypes.data - whole.ctypes.data) // size
        return Window(block, -1, offset, value.shape, [stride // size for stride in value.strides])

    def _find(self, whole: Any) -> Block | None:
        entry = self._blocks.get(id(whole))
        return None if entry is None else entry[1]

    def _add(self, whole: Any, block: Block) -> Block:
        key, blocks = id(whole), self._blocks
        blocks[key] = (weakref.ref(whole, lambda _: blocks.pop(key, None)), block)
        return block


def _is_scattered(rows: Any) -> bool:
    """Whether distinct rows of a table are taken in no order. Looking up tokens repeats rows."""
    if not isinstance(rows, list) or not all(type(row) is int for row in rows):
        return False
    gaps = {later - earlier for earlier, later in zip(rows, rows[1:])}
    return len(gaps) > 1 and min(gaps) < 0 and len(set(rows)) > 0.75 * len(rows)


def _with_sources(windows: list[Window], passes: int) -> list[tuple[Window, bool]]:
    """The windows and what this pass's data were computed from; each with whether only copied."""
    found = [(window, True) for window in windows]
    seen: set[Block] = set()
    for window, direct in found:
        block = window.block
        if block.passes == passes and block not in seen and len(seen) < _MOST_BLOCKS:
            seen.add(block)
            found += [(source, direct and block.copied) for source in block.sources]
    return found


def _by_block(
    found: list[tuple[Window, bool]],
) -> dict[tuple[Block, int], list[tuple[Window, bool]]]:
    blocks: dict[tuple[Block, int], list[tuple[Window, bool]]] = {}
    for window, direct in found:
        blocks.setdefault((window.block, window.version), []).append((window, direct))
    return blocks


def _box(found: list[tuple[Window, bool]]) -> dict[str, Any]:
    distinct = {(each.offset, tuple(each.shape)): each for each, _ in found}.values()
    corners = [corner for each in distinct for corner in each.corners()]
    low, high = (
        list(map(min, zip(*corners))),
        [max(coordinates) + 1 for coordinates in zip(*corners)],
    )
    volume = math.prod(b - a for a, b in zip(low, high))
    return {
        "low": low,
        "high": high,
        "parts": len(distinct),
        "dense": 0 < volume <= sum(math.prod(each.shape) for each in distinct),
        # A write to an array leaves no trace, so the same place may hold other values.
        "direct": all(direct and each.version >= 0 for each, direct in found),
    }


def _has_memory(windows: list[Window], passes: int) -> bool:
    """Whether the data are computed from what the same line computed for an earlier pass."""
    blocks = {window.block for window, _ in _with_sources(windows, passes)}
    lines = {block.stack for block in blocks if block.passes == passes and not block.copied}
    return any(
        0 <= block.passes < passes and block.stack in lines and math.prod(block.axes[0]) > 1
        for block in blocks
    )
