"""What a run shows of learning, where nothing raises (see `autofix.model.learning`)."""

from __future__ import annotations

from collections import Counter
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import torch

from .. import graph, private
from . import aliases, losses, mixing, side_passes
from .backwards import Backwards
from .modes import Modes
from .schedules import Schedules
from .terms import Terms
from .updates import Updates
from .warned import Warned
from .zeroing import Zeroing

if TYPE_CHECKING:
    from ..watcher import Watcher

#: The operations that `saw` is to be told of.
OPERATIONS = losses.OPERATIONS | mixing.OPERATIONS | aliases.OPERATIONS | side_passes.HOOKING
#: So many passes of each line are looked at, and so many lines.
_FIRST_PASSES, _MOST_LINES = 3, 8
#: Tracing may stay on for a whole run. By this pass, every line has shown its habits.
_LAST_PASS = 32


class Learning:
    def __init__(self, watcher: Watcher) -> None:
        self._watcher = watcher
        self._visits: Counter[int] = Counter()
        self._has_hooks = False
        self._losses, self._terms = losses.Losses(watcher), Terms(watcher)
        self._zeroing, self._warned = Zeroing(watcher), Warned(watcher.stacks)
        self.mixing, self.aliases = mixing.Mixing(watcher), aliases.Aliases(watcher)
        self.modes, self.schedules = Modes(watcher), Schedules(watcher)
        self.backwards, self.updates = Backwards(watcher), Updates(watcher)

    @property
    def is_on(self) -> bool:
        """A run that is only compared with another needs none of this."""
        return bool(self._watcher.config.get("traced", True)) and not self._watcher.repairs.wanted

    def saw(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any], result: Any) -> None:
        """An operation has returned, while operations are traced."""
        if name in side_passes.HOOKING:
            self._has_hooks = True
        elif args and self._watcher.pass_count < _LAST_PASS and self.is_on:
            # Nested and sparse tensors, and those inside a `vmap`, refuse many questions.
            with suppress(RuntimeError, IndexError):
                if name in losses.OPERATIONS:
                    self._losses.saw(name, args, kwargs, result)
                if name in mixing.OPERATIONS:
                    self.mixing.saw(name, args, kwargs, result)
                if name in aliases.OPERATIONS:
                    self.aliases.saw(name, args, kwargs, result)

    def before_pass(self, entry: dict[str, Any], roots: list[torch.Tensor]) -> None:
        self.modes.before_pass()
        self.aliases.forget()
        if entry["call"] != "backward" or not self._watcher.is_tracing or not self.is_on:
            return
        self._visits[entry["stack"]] += 1
        visit = self._visits[entry["stack"]]
        if visit > _FIRST_PASSES or len(self._visits) > _MOST_LINES:
            return
        nodes = graph.walk(map(private.node_of, roots))
        self._losses.confirm(roots, nodes)
        self._zeroing.watch(nodes)
        if len(roots) == 1 and roots[0].numel() == 1 and nodes:
            is_harmless = not self._has_hooks and side_passes.go_unnoticed(self._watcher, nodes)
            measures = visit == _FIRST_PASSES and bool(self._watcher.config.get("is_first"))
            self._terms.look(entry["stack"], roots[0], measures and is_harmless)
            if is_harmless and visit < _FIRST_PASSES:
                self.mixing.look(roots[0], nodes)

    def stepped(self, step: dict[str, Any]) -> None:
        self.updates.after_step(step)
        self.modes.stepped(step)
        self._zeroing.stepped(step)
        if self.is_on:
            self.aliases.stepped(self._watcher.ledger.steps_taken[step["optimizer"]])

    def export(self) -> dict[str, Any]:
        self.modes.stop_following()
        return {
            "squashings": list(self._losses.squashings.values()),
            "broadcasts": list(self._losses.broadcasts.values()),
            "mixings": list(self.mixing.found.values()),
            "aliases": self.aliases.export(),
            "shares_parameters": self.aliases.are_shared,
            "modes": self.modes.export(),
            "schedules": list(self.schedules.found.values()),
            "zeroings": self._zeroing.export(),
            "backwards": list(self.backwards.found.values()),
            "terms": [term for terms in self._terms.found.values() for term in terms],
            "warnings": list(self._warned.found.values()),
        }
