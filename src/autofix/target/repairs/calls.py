"""Leave out or add the calls round a step. `autofix.model.protocol.Insertion` names them."""

from __future__ import annotations

from collections import Counter
from types import MethodType
from typing import TYPE_CHECKING, Any

import torch

from ..probe import graph, private
from ..probe.sketch import has_values

if TYPE_CHECKING:
    from ..probe.watcher import Watcher


class Calls:
    def __init__(self, watcher: Watcher, wanted: dict[str, Any]) -> None:
        self._watcher = watcher
        self._omitted, self._inserted = wanted.get("omit", []), wanted.get("insert", [])
        self.wanted = bool(self._omitted or self._inserted)
        #: The enabled GradScaler that was last made or used.
        self.scaler: Any = None
        #: For each optimizer: its weights' age when last cleared, and the gradients being kept.
        self._cleared_at: dict[int, tuple[int, int, int]] = {}
        self._kept: dict[int, list[tuple[torch.Tensor, torch.Tensor]]] = {}
        self._scaled_steps: Counter[int] = Counter()
        self._turns: Counter[int] = Counter()
        self._unscaled: set[int] = set()
        self._is_scaled = False
        self._pass: dict[str, Any] = {}

    def omits(self, kind: str, stack: int) -> bool:
        return kind in self._at(self._omitted, stack)

    def before_pass(self, stack: int, arguments: dict[str, Any]) -> None:
        if not self.wanted:
            return
        reached: list[int] = []
        if self._at(self._inserted, stack):
            roots = graph.tensors_in((arguments.get("tensors"),))
            leaves = graph.leaves(graph.walk(map(private.node_of, roots)))
            reached = self._watcher.ledger.owners(leaves)
        self._pass = arguments
        self.before("pass", stack, reached)
        self._pass = {}

    def round_step(self, when: str, optimizer: torch.optim.Optimizer) -> None:
        watcher = self._watcher
        if self.wanted and not watcher.stepping:
            react = self.before if when == "before" else self.after
            react("step", watcher.stacks.current(), [watcher.ledger.number(optimizer)])

    def before(self, kind: str, stack: int, optimizers: list[int]) -> None:
        if self.wanted and not self._watcher.protocol.busy:
            self._restore()
            self._insert("before", kind, stack, optimizers)

    def after(self, kind: str, stack: int, optimizers: list[int]) -> None:
        if not self.wanted or self._watcher.protocol.busy:
            return
        if kind in ("step", "scaled-step"):
            for number in optimizers:
                self._kept.pop(number, None)
                self._scaled_steps[number] += 1  # a step that the scaler skips ends a turn too
        elif kind == "unscale":
            self._unscaled.update(optimizers)
        elif kind == "update":
            self._unscaled.clear()
        elif kind == "scale":
            self._is_scaled = True
        self._insert("after", kind, stack, optimizers)

    def optimizer_made(self, optimizer: torch.optim.Optimizer, number: int) -> None:
        """No hook can call a step off, so such a repair stands in front of the method."""
        by_scaler = any(detail[:2] == ["scaled-step", number] for _, detail in self._inserted)

        def step(own: torch.optim.Optimizer, /, *args: Any, **kwargs: Any) -> Any:
            if not self._watcher.protocol.busy:
                if self.omits("step", self._watcher.stacks.current()):
                    return None
                if by_scaler:
                    return self.scaler.step(own, *args, **kwargs)
            return type(own).step(own, *args, **kwargs)

        if by_scaler or any(kind == "step" for _, kind in self._omitted):
            vars(optimizer)["step"] = MethodType(step, optimizer)

    def _at(self, places: list[Any], stack: int) -> list[Any]:
        if not places:
            return []
        here = [list(line) for line in self._watcher.stacks.lines(stack)]
        return [detail for lines, detail in places if lines == here]

    def _insert(self, when: str, kind: str, stack: int, optimizers: list[int]) -> None:
        for action, number, *trigger, arguments in self._at(self._inserted, stack):
            if trigger != [when, kind] or action == "scaled-step":
                continue
            beside_a_step = action == "step" and kind in ("step", "scaled-step")
            if optimizers and number not in optimizers and not beside_a_step:
                continue  # one line may serve several optimizers in turn
            self._watcher.protocol.busy = True
            try:
                with private.unobserved():
                    getattr(self, f"_{action}")(number, *arguments)
            finally:
                self._watcher.protocol.busy = False

    def _clear(self, number: int, always: bool = False) -> None:
        ledger = self._watcher.ledger
        tensors = ledger.held_by(number)
        # LBFGS moves the weights between the calls of its closure.
        moves = sum(map(private.version, tensors)) if self._watcher.stepping else 0
        age = (ledger.steps_taken[number], self._scaled_steps[number], moves)
        if always or self._cleared_at.get(number) != age:
            self._cleared_at[number] = age
            for tensor in tensors:
                tensor.grad = None

    def _keep(self, number: int) -> None:
        tensors = self._watcher.ledger.held_by(number)
        self._kept[number] = [(e, e.grad.clone()) for e in tensors if e.grad is not None]

    def _restore(self) -> None:
        with private.unobserved():
            present, flags = [], []
            for tensor, gradient in (pair for kept in self._kept.values() for pair in kept):
                if tensor.grad is None:
                    tensor.grad = gradient.clone()
                else:
                    present.append((tensor, gradient))
                    flags.append(has_values(tensor.grad))
            for (tensor, gradient), flag in zip(
                present, self._watcher.readings.now(flags) if flags else ()
            ):
                if not any(flag):
                    tensor.grad = gradient.clone()

    def _step(self, number: int, every: int) -> None:
        self._turns[number] += 1
        if self._turns[number] % every:
            return
        optimizer = self._watcher.ledger.optimizer(number)
        if self._is_scaled:
            self.scaler.step(optimizer)
        else:
            optimizer.step()

    def _clip(self, number: int, function: str, keys: list[str], bounds: list[float]) -> None:
        getattr(torch.nn.utils, function)(self._watcher.ledger.known_as(keys), *bounds)

    def _scale(self, number: int) -> None:
        self._pass["tensors"] = self.scaler.scale(self._pass["tensors"])

    def _unscale(self, number: int) -> None:
        if number not in self._unscaled:
            self._unscaled.add(number)
            self.scaler.unscale_(self._watcher.ledger.optimizer(number))

    def _update(self, number: int) -> None:
        self._unscaled.clear()
        self.scaler.update()
