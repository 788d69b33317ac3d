"""Dropout and batch norm in the wrong mode: off while a model trains, or on while it is scored."""

from __future__ import annotations

import weakref
from typing import TYPE_CHECKING, Any, Callable

import torch

from .. import private
from .scoring import Scoring

if TYPE_CHECKING:
    from ..watcher import Watcher

#: A model has to take so many steps in evaluation mode.
_STEPS = 2
#: Where a model was called, and whether recording was on.
_Call = tuple[int, bool]


class _LeftOff:
    """A model that `eval()` has taken out of training mode, and what it has done since."""

    def __init__(self, model: torch.nn.Module, stack: int, has_trained: bool) -> None:
        self.model, self.stack = weakref.ref(model), stack
        self.was_mixed = _is_mixed(model)
        #: Whether it had trained before, or `eval()` came again once it had.
        self.follows_training = has_trained
        #: Its calls up to each of its next steps.
        self.turns: list[list[_Call]] = [[]]

    def facts(self) -> dict[str, Any] | None:
        if len(self.turns) <= _STEPS or not self.follows_training:
            return None
        first, second = self.turns[:_STEPS]
        has_evaluated = any(call not in second or not call[1] for call in first)
        training = [stack for stack, records in second if records]
        if not has_evaluated or not training:
            return None
        found = {"kind": "training", "stack": training[0], "made": self.stack, "calls": training}
        return found | {"is_mixed": self.was_mixed}


class Modes:
    def __init__(self, watcher: Watcher) -> None:
        self._watcher = watcher
        self._is_switching = False
        #: By the id of the model.
        self._left_off: dict[int, _LeftOff] = {}
        self._found: dict[tuple[str, int], dict[str, Any]] = {}
        #: The modules on which `train()` was called since the last pass.
        self._switched_on: set[int] = set()
        self._examined: set[int] = set()
        self._scoring: Scoring | None = None
        #: The evaluations since which there has been no pass and no `train()`.
        self._latest: list[dict[str, Any]] = []

    def export(self) -> list[dict[str, Any]]:
        for left in self._left_off.values():
            self._conclude(left)
        return list(self._found.values())

    def left_in_evaluation(self) -> list[int]:
        """The latest call of `eval()` on each model that trained before it, and is still off."""
        return [left.stack for left in self._left_off.values() if left.follows_training]

    def switch(self, model: torch.nn.Module, mode: Any, run: Callable[[], Any]) -> Any:
        """Round `train` and `eval`, which call themselves for each layer."""
        if mode:
            self._switched_on.add(id(model))
            if left := self._left_off.pop(id(model), None):
                self._conclude(left)
        if self._is_switching:
            return run()
        self.stop_following()
        if mode:
            self._latest = []
        else:
            self._switched_off(model)
        self._is_switching = True
        try:
            return run()
        finally:
            self._is_switching = False

    def layer_ran(self, training: bool, result: Any) -> None:
        """One that acts otherwise in training. Most calls are ordinary, and end at once."""
        records = torch.is_grad_enabled()
        if training and not records:
            self._ran_unrecorded(result)
        elif not training and any(len(left.turns) <= _STEPS for left in self._left_off.values()):
            model, frame = private.outermost_module()
            for left in self._left_off.values():
                if len(left.turns) <= _STEPS and _holds(left.model(), model):
                    call = self._watcher.stacks.at(frame), records
                    left.turns[-1] += [call] * (call not in left.turns[-1])

    def before_pass(self) -> None:
        for facts in self._latest:
            facts["trains_on"] = True
        self._latest, self._switched_on = [], set()

    def stepped(self, step: dict[str, Any]) -> None:
        for key, left in list(self._left_off.items()):
            model = left.model()
            if model is None:
                self._conclude(self._left_off.pop(key))
            elif len(left.turns) <= _STEPS:
                keys = self._watcher.ledger.keys(model.parameters())
                if not step["gradients"].keys().isdisjoint(keys):
                    left.turns.append([])
                elif not keys:  # a fixed network
                    del self._left_off[key]

    def stop_following(self) -> None:
        scoring, self._scoring = self._scoring, None
        if scoring is not None and scoring.stop():
            self._found["evaluation", scoring.facts["stack"]] = scoring.facts
            self._latest.append(scoring.facts)

    def _switched_off(self, model: torch.nn.Module) -> None:
        left, ledger = self._left_off.get(id(model)), self._watcher.ledger
        if left is not None and left.model() is model:
            left.stack = self._watcher.stacks.current()
            left.follows_training |= len(left.turns) > 1
        elif model.training:
            has_trained = any(ledger.steps_taken[n] for n in ledger.owners(model.parameters()))
            self._left_off[id(model)] = _LeftOff(model, self._watcher.stacks.current(), has_trained)

    def _conclude(self, left: _LeftOff) -> None:
        if facts := left.facts():
            self._found["training", facts["stack"]] = facts

    def _ran_unrecorded(self, result: Any) -> None:
        watcher = self._watcher
        if not watcher.step_count or watcher.is_busy:
            return
        model, frame = private.outermost_module()
        layer = private.running_module()
        if model is None or layer is None:
            return
        # To switch training mode on for it is to ask for its noise, or for new statistics.
        if layer.training and (not model.training or id(model) in self._switched_on):
            return
        stack = watcher.stacks.at(frame)
        if stack not in self._examined:
            self._examined.add(stack)
            if watcher.ledger.owners(model.parameters()):
                facts = {"kind": "evaluation", "stack": stack, "calls": [], "is_mixed": False}
                if not layer.training:
                    facts |= {"kind": "function", "made": watcher.stacks.current()}
                self._scoring = self._scoring or Scoring(facts)
                self._scoring.facts["calls"].append(stack)
                self._scoring.facts["is_mixed"] |= _is_mixed(model)
        if self._scoring is not None and stack in self._scoring.facts["calls"]:
            self._scoring.follow(result)


def _holds(whole: torch.nn.Module | None, part: torch.nn.Module | None) -> bool:
    return whole is not None and any(module is part for module in whole.modules())


def _is_mixed(model: torch.nn.Module) -> bool:
    """Whether some of its layers are kept in evaluation mode."""
    return not all(module.training for module in model.modules())
