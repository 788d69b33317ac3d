"""Which backward pass fed which parameter, and which step used that gradient."""

from __future__ import annotations

import weakref
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, Callable

import torch

from . import private
from .models import Models, size
from .reading import Readings, Values
from .sketch import Sketch, as_sketches, has_values, measure

#: The optimizer number of updates that the script writes out by hand.
BY_HAND = -1


class Parameter:
    def __init__(self, tensor: torch.Tensor, key: str, owned: bool, rank: int) -> None:
        self.tensor = weakref.ref(tensor)
        self.rank = rank
        self.key = key
        self.name = ""
        self.signature = ""
        self.optimizers: list[int] = []
        self.owned = owned
        self.trainable = size(tensor) if tensor.requires_grad else 0
        #: The passes whose gradients are in `.grad` now.
        self.sources: list[int] = []
        #: Whether those gradients cancelled, so that `.grad` is zero although nothing cleared it.
        self.cancelled = False
        self.mark: tuple[int, int] | None = None
        self.state: tuple[int, float] | None = None
        #: Its signature at the latest look, how many looks there were, and how many found another.
        self.values, self.looks, self.changes = "", 0, 0

    @property
    def has_changed(self) -> bool:
        """One change in many looks is no training: a clamp to a range makes it."""
        return self.changes > (self.looks > 3)


class Ledger:
    """`rank` says how many parameters were made before a tensor."""

    def __init__(self, rank: Callable[[torch.Tensor], int], readings: Readings) -> None:
        self._rank, self._readings = rank, readings
        self.parameters: dict[int, Parameter] = {}
        self._all: dict[str, Parameter] = {}
        self._optimizers: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        self._made = 0
        self.models = Models(self)
        #: For each optimizer, those that hold one of its parameters, itself included.
        self._sharing: dict[int, set[int]] = {}
        self.steps_taken: Counter[int] = Counter()
        #: When the latest pass began.
        self.passed_at = 0
        self.types: set[torch.dtype] = set()
        self._by_hand: dict[str, Sketch] = {}
        #: The latest pass, and the passes in each parameter's gradient after it.
        self._latest, self._by_hand_sources = -1, dict[str, list[int]]()

    @property
    def has_optimizer(self) -> bool:
        return self._made > 0

    def enrol(self, optimizer: torch.optim.Optimizer) -> tuple[int, list[Parameter]]:
        """Number an optimizer and its parameters, alike in every run of the script."""
        number = self.number(optimizer)
        members, new, tensors = [], [], []
        for position, tensor in enumerate(p for g in optimizer.param_groups for p in g["params"]):
            parameter = self.find(tensor)
            if parameter is None or not parameter.owned:
                parameter = self._add(tensor, f"{number}.{position}", owned=True)
                new.append(parameter)
                tensors.append(tensor)
            if number not in parameter.optimizers:
                parameter.optimizers.append(number)
                for owner in parameter.optimizers:
                    self._sharing.setdefault(owner, set()).update(parameter.optimizers)
            members.append(parameter)

        def sign(signatures: list[str]) -> None:
            for parameter, signature in zip(new, signatures):
                parameter.signature = signature

        self._sign_later(tensors, sign)
        return number, members

    def number(self, optimizer: torch.optim.Optimizer) -> int:
        if optimizer not in self._optimizers:
            self._optimizers[optimizer] = self._made
            self._made += 1
        return self._optimizers[optimizer]

    def optimizers(self) -> list[tuple[Any, int]]:
        return list(self._optimizers.items())

    def optimizer(self, number: int) -> Any:
        return next(optimizer for optimizer, own in self._optimizers.items() if own == number)

    def sharing(self, optimizer: torch.optim.Optimizer) -> list[int]:
        """The optimizers that hold any of this one's parameters."""
        return sorted(self._sharing.get(self._optimizers.get(optimizer, BY_HAND), ()))

    def owners(self, tensors: Iterable[torch.Tensor]) -> list[int]:
        known = (parameter for parameter in map(self.find, tensors) if parameter is not None)
        return sorted({number for parameter in known for number in parameter.optimizers})

    def find(self, tensor: torch.Tensor) -> Parameter | None:
        parameter = self.parameters.get(id(tensor))
        return parameter if parameter is not None and parameter.tensor() is tensor else None

    def keys(self, leaves: Iterable[torch.Tensor]) -> list[str]:
        """The keys of those leaves that training changes: with no optimizer, any may be."""
        found = []
        for leaf in leaves:
            parameter = self.find(leaf)
            if parameter is None and not self.has_optimizer:
                parameter = self._add(leaf, f"leaf.{len(self._all)}", owned=False)
            if parameter is not None and (parameter.owned or not self.has_optimizer):
                found.append(parameter.key)
        return found

    def tensors(self, optimizers: Iterable[int]) -> list[torch.Tensor]:
        wanted = set(optimizers)
        return [tensor for parameter, tensor in self._alive() if wanted & set(parameter.optimizers)]

    def every_tensor(self) -> list[torch.Tensor]:
        return [tensor for _, tensor in self._alive()]

    def held_by(self, number: int) -> list[torch.Tensor]:
        return self.every_tensor() if number == BY_HAND else self.tensors([number])

    def known_as(self, keys: Iterable[str]) -> list[torch.Tensor]:
        found = (self._all[key].tensor() for key in keys if key in self._all)
        return [tensor for tensor in found if tensor is not None]

    def note_changes(self) -> None:
        """Unlike `moved`, this sees a write through `.data` to an optimizer's parameter."""
        watched = {p: tensor for p, tensor in self._alive() if p.owned and p.changes < 2}
        parameters = list(watched)

        def compare(signatures: list[str]) -> None:
            for parameter, values in zip(parameters, signatures):
                if parameter.changes < 2:
                    parameter.changes += parameter.values not in ("", values)
                    parameter.values, parameter.looks = values, parameter.looks + 1

        self._sign_later(list(watched.values()), compare)

    def signatures(self, tensors: list[torch.Tensor]) -> list[str]:
        """The shape and first values of each, by which another run can know it in another place."""
        found: list[str] = []
        self._sign_later(tensors, found.extend)
        self._readings.catch_up()
        return found

    def unchanged(self) -> list[str]:
        with suppress(RuntimeError):  # after a device-side assertion, every CUDA call fails
            self.note_changes()
            self._readings.catch_up()
        return [
            key
            for key, parameter in self._all.items()
            if parameter.owned and not parameter.has_changed
        ]

    def inherited_unchanged(self, optimizer: torch.optim.Optimizer) -> list[str]:
        if not self.passed_at:
            return []
        tensors = [tensor for group in optimizer.param_groups for tensor in group["params"]]
        return [
            parameter.key
            for tensor, signature in zip(tensors, self.signatures(tensors))
            if (parameter := self.find(tensor)) is not None
            and not parameter.changes
            and parameter.values == signature != ""
        ]

    def before_pass(self, time: int) -> None:
        self.passed_at = time
        empty, filled, flags = [], [], []
        for parameter, tensor in self._alive():
            gradient = tensor.grad
            parameter.mark = None if gradient is None else (id(gradient), private.version(gradient))
            if gradient is None:
                empty.append(parameter)
            else:
                filled.append(parameter)
                flags.append(has_values(gradient))

        def forget_cleared(values: Values) -> None:
            for parameter in (*empty, *_zero(filled, values)):
                parameter.sources, parameter.cancelled = [], False

        self._readings.later(flags, forget_cleared)

    def after_pass(self, index: int, results: list[torch.Tensor]) -> list[int]:
        """Note what the pass fed, and return the optimizers of those parameters."""
        fed, added_to, flags = [], [], []
        for parameter, tensor in self._alive():
            gradient = tensor.grad
            if gradient is not None and parameter.mark != (id(gradient), private.version(gradient)):
                fed.append(parameter)
                if parameter.mark is not None:
                    added_to.append(parameter)
                    flags.append(has_values(gradient))

        def note_source(values: Values) -> None:
            zero = _zero(added_to, values)
            for parameter in fed:
                parameter.sources = [*parameter.sources[-255:], index]
                parameter.cancelled = len(parameter.sources) == 2 and parameter in zero

        self._readings.later(flags, note_source)
        if not self.has_optimizer:
            self._note_by_hand(index, results)
        return sorted({number for parameter in fed for number in parameter.optimizers})

    def step(self, number: int, members: list[Parameter]) -> dict[str, Any]:
        self.steps_taken[number] += 1
        count = self.steps_taken[number]
        sources: set[int] = set()
        found, weights = {}, {}
        for parameter in members:
            tensor = parameter.tensor()
            if tensor is not None and tensor.grad is not None:
                found[parameter.key] = tensor.grad
            if tensor is not None and count & (count - 1) == 0:
                weights[parameter.key] = tensor
            parameter.state = None if tensor is None else (private.version(tensor), 0.0)
        buffers = self.models.buffers() if weights else {}
        sketches = self._readings.sketches([*found.values(), *weights.values(), *buffers.values()])
        gradients = dict(zip(found, sketches))
        for parameter in members:
            row = gradients.get(parameter.key, [0.0])
            if row is None or row[0] or (parameter.cancelled and parameter.key in gradients):
                sources.update(parameter.sources)
        held = set(members)
        given = (parameter for parameter, _ in self._alive() if number in parameter.optimizers)
        return {
            "gradients": gradients,
            "weights": dict(zip(weights, sketches[len(found) :])),
            "buffers": dict(zip(buffers, sketches[len(found) + len(weights) :])),
            "sources": sorted(sources),
            "replaced": [parameter.key for parameter in given if parameter not in held],
        }

    def moved(self) -> list[str]:
        """The parameters whose values changed since the last look, other than by a step."""
        changed, alive = [], self._alive()
        # A write through .data leaves the version alone.
        loose = {parameter: tensor for parameter, tensor in alive if not parameter.owned}
        is_due = bool(loose) or not self.has_optimizer
        sketches = dict(zip(loose, self._readings.sketches(loose.values()))) if is_due else {}
        for parameter, tensor in alive:
            state = (private.version(tensor), sum(sketches.get(parameter) or (0.0,)))
            if parameter.state not in (None, state):
                changed.append(parameter.key)
            parameter.state = state
        return changed

    def step_by_hand(self, moved: list[str]) -> dict[str, Any] | None:
        """The gradients of the last pass, if weights have since moved or been replaced."""
        used = moved or any(
            key not in self._all or self._all[key].tensor() is None for key in self._by_hand
        )
        if not used or not self._by_hand or self.has_optimizer:
            return None
        sources = {self._latest}.union(*(self._by_hand_sources.get(key, ()) for key in moved))
        step = {"gradients": self._by_hand, "sources": sorted(sources)}
        self._by_hand = {}
        self.steps_taken[BY_HAND] += 1
        return step

    def export(self) -> dict[str, Any]:
        """In the order of their making, which tells apart those that start with the same values."""
        return {
            key: {
                "name": parameter.name,
                "optimizers": parameter.optimizers,
                "signature": parameter.signature,
                "trainable": parameter.trainable,
            }
            for key, parameter in sorted(self._all.items(), key=lambda item: item[1].rank)
        }

    def _note_by_hand(self, index: int, results: list[torch.Tensor]) -> None:
        plain = [result for result in results if private.address(result)]  # not those of a `vmap`
        filled = {p: tensor.grad for p, tensor in self._alive() if tensor.grad is not None}
        count, parameters = len(plain), list(filled)

        def note(values: Values) -> None:
            sketches = as_sketches(values)
            self._by_hand = {f"result.{place}": sketches[place] for place in range(count)}
            self._latest, self._by_hand_sources = index, {}
            for parameter, sketch in zip(parameters, sketches[count:]):
                if parameter.sources:
                    self._by_hand[parameter.key] = sketch
                # A weight that this pass did not reach may move without its gradient being used.
                if index in parameter.sources:
                    self._by_hand_sources[parameter.key] = parameter.sources

        self._readings.later(measure([*plain, *filled.values()]), note)

    def _sign_later(self, tensors: list[torch.Tensor], use: Callable[[list[str]], None]) -> None:
        def sign(values: Values) -> None:
            use([f"{shape} {first}" if first else "" for shape, first in zip(shapes, values)])

        with private.unobserved():
            starts = list(map(_start, tensors))
            shapes = [shape for shape, _ in starts]
            self._readings.later([first for _, first in starts], sign)

    def _add(self, tensor: torch.Tensor, key: str, owned: bool) -> Parameter:
        self.types.add(tensor.dtype)
        while key in self._all:
            key += "'"
        parameter = Parameter(tensor, key, owned, self._rank(tensor))
        self.parameters[id(tensor)] = self._all[key] = parameter
        return parameter

    def _alive(self) -> list[tuple[Parameter, torch.Tensor]]:
        pairs = [(parameter, parameter.tensor()) for parameter in self.parameters.values()]
        return [
            (parameter, tensor)
            for parameter, tensor in pairs
            if tensor is not None and private.is_leaf(tensor)
        ]


def _zero(parameters: list[Parameter], flags: Values) -> set[Parameter]:
    return {parameter for parameter, flag in zip(parameters, flags) if not any(flag)}


def _start(tensor: torch.Tensor) -> tuple[list[int], torch.Tensor]:
    """Its shape and first values."""
    try:
        if type(tensor.detach()) is torch.Tensor:
            return list(tensor.shape), tensor.detach().reshape(-1)[:2].clone()
    except (RuntimeError, ValueError):  # lazy or sparse
        pass
    return [], torch.empty(0, device="cpu")
