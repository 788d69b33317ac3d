"""Where each scheduler of the learning rate is stepped, and how far the loops round it get."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Callable

from .. import holders

if TYPE_CHECKING:
    from ..watcher import Watcher

#: The loops' counters are read ever more rarely, so the last reading may be this much behind.
_SPACING = 1.05


class Schedules:
    def __init__(self, watcher: Watcher) -> None:
        self._watcher = watcher
        self._is_stepping = False
        #: By the optimizer's number and the stack.
        self.found: dict[tuple[int, int], dict[str, Any]] = {}
        self._next_reading: dict[tuple[int, int], float] = {}

    def step(self, scheduler: Any, run: Callable[[], Any]) -> Any:
        """A scheduler may step others, and steps itself once when it is made."""
        if self._is_stepping:
            return run()
        self._is_stepping = True
        try:
            result = run()
        finally:
            self._is_stepping = False
        for optimizer, number in self._watcher.ledger.optimizers():
            if optimizer is getattr(scheduler, "optimizer", None):
                self._note(scheduler, number)
        return result

    def _note(self, scheduler: Any, number: int) -> None:
        key = number, self._watcher.stacks.current()
        if key not in self.found:
            length = getattr(scheduler, "T_max", None)
            self.found[key] = {"optimizer": number, "stack": key[1], "calls": 0, "first": []}
            self.found[key]["length"] = length if type(length) is int else None
        facts = self.found[key]
        facts["calls"] += 1
        if facts["calls"] >= self._next_reading.get(key, 0):
            self._next_reading[key] = facts["calls"] * _SPACING
            every = map(holders.variables, self._watcher.stacks.user_frames())
            facts["last"] = [{k: v for k, v in own.items() if _counts(v)} for own in every]
            facts["first"] = facts["first"] or facts["last"]


def _counts(value: Any) -> bool:
    return type(value) is int and value.bit_length() < 32
