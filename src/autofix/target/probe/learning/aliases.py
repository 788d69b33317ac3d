"""Weights that are blended with, or loaded from, what should be a copy and is themselves."""

from __future__ import annotations

import weakref
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import torch

from .. import graph, private
from .side_passes import is_plain

if TYPE_CHECKING:
    from ..watcher import Watcher

_SCALES = frozenset({"mul", "mul_", "__rmul__", "_foreach_mul_"})
_BLENDS = frozenset({"add", "add_", "lerp", "lerp_", "sub", "_foreach_add_", "_foreach_lerp_"})
OPERATIONS = _SCALES | _BLENDS
_Memory = tuple[int, int, int]


class _Share(NamedTuple):
    """A tensor that is so many times a trained weight."""

    memory: _Memory
    factor: float
    #: Where that weight got its second name, if that was seen.
    made: int | None


class _State(NamedTuple):
    first: weakref.ref[torch.Tensor]
    stack: int
    steps: int


class Aliases:
    def __init__(self, watcher: Watcher) -> None:
        self._watcher = watcher
        self._weights: set[_Memory] | None = None
        self._scaled: dict[int, tuple[weakref.ref[torch.Tensor], _Share]] = {}
        self._states: dict[int, _State] = {}
        self._found: dict[int, dict[str, Any]] = {}
        #: Lines that also blend a weight with something else: sharing a part may be meant.
        self._innocent: set[int] = set()
        #: Whether a parameter that no optimizer holds has the memory of one that trains.
        self.are_shared = False

    def export(self) -> list[dict[str, Any]]:
        return [facts for stack, facts in self._found.items() if stack not in self._innocent]

    def forget(self) -> None:
        self._weights, self._scaled = None, {}

    def saw(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any], result: Any) -> None:
        if torch.is_grad_enabled() and getattr(result, "requires_grad", False):
            return
        if len(args) < 2 or not self._watcher.pass_count or self._watcher.stepping:
            return
        firsts = args[0] if isinstance(args[0], (list, tuple)) else [args[0]]
        seconds = args[1] if isinstance(args[1], (list, tuple)) else [args[1]] * len(firsts)
        for first, second in zip(firsts, seconds):
            if name in _BLENDS:
                self._blended(name, first, second, kwargs.get("alpha", 1))
            elif isinstance(second, (int, float)) and (share := self._share(first)):
                scaled = result if is_plain(result) else first
                self._scaled[id(scaled)] = weakref.ref(scaled), share._replace(factor=second)

    def stepped(self, count: int) -> None:
        """`count` is of one optimizer's steps. This searches the heap, ever more rarely."""
        if count > 2 and count & (count - 1) == 0:
            ledger = self._watcher.ledger
            weights = set(map(_memory, filter(is_plain, ledger.every_tensor())))
            every = (value for value in graph.live_tensors() if type(value) is torch.nn.Parameter)
            others = (value for value in every if is_plain(value) and ledger.find(value) is None)
            self.are_shared = any(other.numel() and _memory(other) in weights for other in others)

    def state_taken(self, state: Any) -> None:
        if (first := _first_tensor(state)) is not None:
            key, states = id(first), self._states
            alive = weakref.ref(first, lambda _: states.pop(key, None))
            states[key] = _State(alive, self._watcher.stacks.current(), self._watcher.step_count)

    def state_loaded(self, module: torch.nn.Module, state: Any) -> None:
        watcher, taken = self._watcher, self._states.get(id(_first_tensor(state)))
        if taken is None or not watcher.step_count:
            return
        stack = watcher.stacks.current()
        is_at_once = watcher.stacks.lines(stack) == watcher.stacks.lines(taken.stack)
        if is_at_once or taken.steps < watcher.step_count:
            own = [p for p in module.parameters() if is_plain(p) and watcher.ledger.owners([p])]
            given = {_memory(value) for value in state.values() if is_plain(value)}
            if own and given.issuperset(map(_memory, own)):
                made = None if is_at_once else taken.stack
                self._found[stack] = {"kind": "load", "stack": stack, "made": made}

    def _blended(self, name: str, first: Any, second: Any, alpha: Any) -> None:
        if not is_plain(first) or not is_plain(second) or first.shape != second.shape:
            return
        ours, theirs = self._share(first), self._share(second)
        if ours is None and theirs is None:
            return
        stack = self._watcher.stacks.current()
        if ours is None or theirs is None or ours.memory != theirs.memory:
            self._innocent.add(stack)
            return
        if "add" in name:  # weight decay by hand also adds a weight to itself
            factor = 1 if first is second else theirs.factor
            is_a_blend = isinstance(alpha, (int, float)) and 0 < ours.factor < 1
            is_a_blend = is_a_blend and abs(ours.factor + alpha * factor - 1) < 1e-6
        else:
            is_a_blend = ours.factor == theirs.factor == 1
        if is_a_blend:
            made = theirs.made if ours.made is None else ours.made
            self._found.setdefault(stack, {"kind": "blend", "stack": stack, "made": made})

    def _share(self, tensor: Any) -> _Share | None:
        if not is_plain(tensor):
            return None
        if (known := self._scaled.get(id(tensor))) and known[0]() is tensor:
            return known[1]
        if self._weights is None:
            self._weights = set(map(_memory, filter(is_plain, self._watcher.ledger.every_tensor())))
        memory = _memory(tensor)
        return _Share(memory, 1, self._detached_at(tensor)) if memory in self._weights else None

    def _detached_at(self, tensor: torch.Tensor) -> int | None:
        """The call that took it from the weight, before training began."""
        records, numbers = self._watcher.cuts.records, list(self._watcher.cuts.of(tensor))
        numbers += [parent for n in numbers if n >= 0 for parent in records[n]["parents"]]
        cuts = (records[number] for number in sorted(numbers) if number >= 0)
        return next((c["stack"] for c in cuts if c["kind"] == "detach" and not c["passes"]), None)


def _memory(tensor: torch.Tensor) -> _Memory:
    return private.address(tensor), int(tensor.storage_offset()), tensor.numel()


def _first_tensor(state: Any) -> torch.Tensor | None:
    values = state.values() if isinstance(state, Mapping) else ()
    return next(filter(is_plain, values), None)
