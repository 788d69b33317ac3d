"""The record of a run's steps: an optimizer's, and those that the script takes by hand."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import torch

from . import numbering, silent
from .ledger import BY_HAND
from .settings import Settings

if TYPE_CHECKING:
    from .watcher import Watcher

#: The steps after which the live graph is measured.
_MEASURED = frozenset({3, 4, 5, 6, *(n << k for n in (2, 3) for k in range(2, 30))})
#: A gradient this far from the expected one is worth no further steps.
_CLEARLY_OFF = 0.02


class Steps:
    def __init__(self, watcher: Watcher) -> None:
        self._watcher = watcher
        self.records: list[dict[str, Any]] = []
        #: Whether the run has clearly left its reference. The verdict is the host's.
        self.disagrees = False
        #: While operations are traced: each change of the weights, by a step or otherwise.
        self._updates: list[dict[str, Any]] = []
        self._sizes: list[dict[str, Any]] = []
        #: For each optimizer, the number of the first node after each of its steps.
        self._starts: dict[int, list[int]] = {}
        self._settings = Settings(watcher.readings)

    def taken(self, optimizer: torch.optim.Optimizer) -> dict[str, Any]:
        watcher = self._watcher
        number, members = watcher.ledger.enrol(optimizer)
        step = self._add(number, watcher.ledger.step(number, members), watcher.tick())
        step["synchronised"] = watcher.replicas.take_synchronised()
        step["settings"] = self._settings.note(optimizer)
        keys = list(step["gradients"])
        watcher.stepped.update(dict.fromkeys(keys, numbering.upcoming()))
        if watcher.is_tracing:
            self._note_update(step, number, keys)
        return step

    def note_moves(self, latest_pass: dict[str, Any] | None) -> None:
        """Weights also move without a step of their own: by hand, or inside LBFGS's."""
        watcher = self._watcher
        if watcher.ledger.has_optimizer and not watcher.is_tracing:
            return
        moved = watcher.ledger.moved()
        if latest_pass is None:
            return
        if moved and watcher.is_tracing:
            watcher.stepped.update(dict.fromkeys(moved, watcher.operations.horizon))
            self._note_update(latest_pass, BY_HAND, moved)
        step = watcher.ledger.step_by_hand(moved)
        if step is not None:
            self._add(BY_HAND, step, latest_pass["time"])

    def forget(self) -> None:
        self.records, self._updates, self._sizes = [], [], []

    def export(self) -> dict[str, Any]:
        return {
            "steps": self.records,
            "updates": self._updates,
            "sizes": self._sizes,
            "settings": self._settings.found,
            "gave_up": self.disagrees,
        }

    def _note_update(self, event: dict[str, Any], optimizer: int, keys: list[str]) -> None:
        where = {"time": event["time"], "stack": event["stack"]}
        self._updates.append(where | {"optimizer": optimizer, "parameters": keys})

    def _add(self, optimizer: int, used: dict[str, Any], when: int) -> dict[str, Any]:
        watcher = self._watcher
        step = used | {"optimizer": optimizer, "time": when, "stack": watcher.stacks.current()}
        self.records.append(step)
        self._compare_with_expected(step)
        watcher.budget.stepped(optimizer, watcher.pass_count)
        starts = self._starts.setdefault(optimizer, [])
        starts.append(numbering.upcoming())
        if len(starts) == 1:
            watcher.ledger.models.look(watcher.stacks.user_frames())
        is_due = optimizer == self.records[0]["optimizer"] and len(starts) in _MEASURED
        if is_due and not watcher.retired:
            where = {"step": len(starts), "stack": step["stack"]}
            self._sizes.append(silent.live_graph(watcher, starts[-3]) | where)
        return step

    def _compare_with_expected(self, step: dict[str, Any]) -> None:
        expected = self._watcher.config.get("expected", ())
        if len(self.records) <= len(expected):
            allowed = max(_CLEARLY_OFF, 64 * self._watcher.epsilon)
            size = sum(sketch[0] for sketch in step["gradients"].values() if sketch)
            if not math.isclose(size, expected[len(self.records) - 1], rel_tol=allowed):
                self.disagrees = True
