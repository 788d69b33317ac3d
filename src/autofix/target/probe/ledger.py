"""Which backward pass fed which parameter, and which step used that gradient."""

from __future__ import annotations

import re
import weakref
from collections import Counter
from collections.abc import Iterable
from types import FrameType
from typing import Any, Callable

import torch

from . import holders, private
from .sketch import sketches

#: The optimizer number of updates that the script writes out by hand.
BY_HAND = -1
#: `self.`, or a library's private way to the model, as in `trainer.profiler._module.`.
_WAY_TO_A_MODULE = re.compile(r"^.*\._\w+\.(?=\w+[.\[])|^self\.")


class Parameter:
    def __init__(self, tensor: torch.Tensor, key: str, owned: bool, rank: int) -> None:
        self.tensor = weakref.ref(tensor)
        self.rank = rank
        self.key = key
        self.name = ""
        self.signature = signature(tensor) if owned else ""
        self.optimizers: list[int] = []
        self.owned = owned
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

    def __init__(self, rank: Callable[[torch.Tensor], int]) -> None:
        self._rank = rank
        self.parameters: dict[int, Parameter] = {}
        self._all: dict[str, Parameter] = {}
        self._optimizers: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        self._made = 0
        #: For each optimizer, those that hold one of its parameters, itself included.
        self._sharing: dict[int, set[int]] = {}
        self.steps_taken: Counter[int] = Counter()
        #: When the latest pass began.
        self.passed_at = 0
        self.types: set[torch.dtype] = set()
        self._by_hand: dict[str, list[float] | None] = {}
        #: The latest pass, and the passes in each parameter's gradient after it.
        self._latest, self._by_hand_sources = -1, dict[str, list[int]]()

    @property
    def has_optimizer(self) -> bool:
        return self._made > 0

    def enrol(self, optimizer: torch.optim.Optimizer) -> tuple[int, list[Parameter]]:
        """Number an optimizer and its parameters, alike in every run of the script."""
        number = self.number(optimizer)
        members = []
        for position, tensor in enumerate(p for g in optimizer.param_groups for p in g["params"]):
            parameter = self.find(tensor)
            if parameter is None or not parameter.owned:
                parameter = self._add(tensor, f"{number}.{position}", owned=True)
            if number not in parameter.optimizers:
                parameter.optimizers.append(number)
                for each in parameter.optimizers:
                    self._sharing.setdefault(each, set()).update(parameter.optimizers)
            members.append(parameter)
        return number, members

    def number(self, optimizer: torch.optim.Optimizer) -> int:
        if optimizer not in self._optimizers:
            self._optimizers[optimizer] = self._made
            self._made += 1
        return self._optimizers[optimizer]

    def optimizer(self, number: int) -> Any:
        return next(each for each, own in self._optimizers.items() if own == number)

    def sharing(self, optimizer: torch.optim.Optimizer) -> list[int]:
        """The optimizers that hold any of this one's parameters."""
        return sorted(self._sharing.get(self._optimizers.get(optimizer, BY_HAND), ()))

    def owners(self, tensors: Iterable[torch.Tensor]) -> list[int]:
        known = (each for each in map(self.find, tensors) if each is not None)
        return sorted({number for each in known for number in each.optimizers})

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
        return [tensor for each, tensor in self._alive() if wanted & set(each.optimizers)]

    def every_tensor(self) -> list[torch.Tensor]:
        return [tensor for _, tensor in self._alive()]

    def held_by(self, number: int) -> list[torch.Tensor]:
        return self.every_tensor() if number == BY_HAND else self.tensors([number])

    def known_as(self, keys: Iterable[str]) -> list[torch.Tensor]:
        found = (self._all[key].tensor() for key in keys if key in self._all)
        return [each for each in found if each is not None]

    def note_changes(self) -> None:
        """Unlike `moved`, this sees a write through `.data` to an optimizer's parameter."""
        for parameter, tensor in self._alive():
            if parameter.owned and parameter.changes < 2:
                values = signature(tensor)
                parameter.changes += parameter.values not in ("", values)
                parameter.values, parameter.looks = values, parameter.looks + 1

    def unchanged(self) -> list[str]:
        self.note_changes()
        return [key for key, each in self._all.items() if each.owned and not each.has_changed]

    def inherited_unchanged(self, optimizer: torch.optim.Optimizer) -> list[str]:
        tensors = (each for group in optimizer.param_groups for each in group["params"])
        return [
            parameter.key
            for tensor in tensors
            if (parameter := self.find(tensor)) is not None
            and not parameter.changes
            and parameter.values == signature(tensor) != ""
        ]

    def before_pass(self, time: int) -> None:
        self.passed_at = time
        for parameter, tensor in self._alive():
            gradient = tensor.grad
            if parameter.sources and (gradient is None or is_zero(gradient)):
                parameter.sources, parameter.cancelled = [], False
            parameter.mark = None if gradient is None else (id(gradient), private.version(gradient))

    def after_pass(self, index: int, results: list[torch.Tensor]) -> list[int]:
        """Note what the pass fed, and return the optimizers of those parameters."""
        fed: set[int] = set()
        for parameter, tensor in self._alive():
            gradient = tensor.grad
            if gradient is not None and parameter.mark != (id(gradient), private.version(gradient)):
                parameter.sources = [*parameter.sources[-255:], index]
                parameter.cancelled = len(parameter.sources) == 2 and is_zero(gradient)
                fed.update(parameter.optimizers)
        if not self.has_optimizer:
            self._note_by_hand(index, results)
        return sorted(fed)

    def step(self, number: int, members: list[Parameter]) -> dict[str, Any]:
        self.steps_taken[number] += 1
        sources: set[int] = set()
        keys, found = [], []
        for parameter in members:
            tensor = parameter.tensor()
            if tensor is not None and tensor.grad is not None:
                keys.append(parameter.key)
                found.append(tensor.grad)
            parameter.state = None if tensor is None else (private.version(tensor), 0.0)
        gradients = dict(zip(keys, sketches(found)))
        for parameter in members:
            row = gradients.get(parameter.key, [0.0])
            if row is None or row[0] or (parameter.cancelled and parameter.key in gradients):
                sources.update(parameter.sources)
        held = set(members)
        given = (parameter for parameter, _ in self._alive() if number in parameter.optimizers)
        replaced = [parameter.key for parameter in given if parameter not in held]
        return {"gradients": gradients, "sources": sorted(sources), "replaced": replaced}

    def moved(self) -> list[str]:
        """The parameters whose values changed since the last look, other than by a step."""
        changed = []
        for parameter, tensor in self._alive():
            # A write through .data leaves the version alone.
            total = 0.0 if parameter.owned else sum(sketches([tensor.detach()])[0] or ())
            state = (private.version(tensor), total)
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

    def name_parameters(self, frames: list[FrameType]) -> None:
        for holder in holders.find(frames[::-1]):
            parameter = self.find(holder.tensors[0])
            if parameter is not None and holder.value is holder.tensors[0]:
                name = _WAY_TO_A_MODULE.sub("", holder.path)
                # A module's attribute says more than a loop's variable, unless it is private.
                if not parameter.name or _clarity(name) > _clarity(parameter.name):
                    parameter.name = name

    def export(self) -> dict[str, Any]:
        """In the order of their making, which tells apart those that start with the same values."""
        return {
            key: {"name": each.name, "optimizers": each.optimizers, "signature": each.signature}
            for key, each in sorted(self._all.items(), key=lambda item: item[1].rank)
        }

    def weights(self, members: Iterable[Parameter]) -> dict[str, list[float] | None]:
        alive = {each.key: tensor for each in members if (tensor := each.tensor()) is not None}
        return dict(zip(alive, sketches([each.detach() for each in alive.values()])))

    def _note_by_hand(self, index: int, results: list[torch.Tensor]) -> None:
        plain = (each for each in results if private.address(each))  # not those of a `vmap`
        found = {f"result.{position}": each for position, each in enumerate(plain)}
        self._latest, self._by_hand_sources = index, {}
        for parameter, tensor in self._alive():
            if parameter.sources and tensor.grad is not None:
                found[parameter.key] = tensor.grad
                # A weight that this pass did not reach may move without its gradient being used.
                if index in parameter.sources:
                    self._by_hand_sources[parameter.key] = parameter.sources
        self._by_hand = dict(zip(found, sketches(list(found.values()))))

    def _add(self, tensor: torch.Tensor, key: str, owned: bool) -> Parameter:
        self.types.add(tensor.dtype)
        while key in self._all:
            key += "'"
        parameter = Parameter(tensor, key, owned, self._rank(tensor))
        self.parameters[id(tensor)] = self._all[key] = parameter
        return parameter

    def _alive(self) -> list[tuple[Parameter, torch.Tensor]]:
        pairs = [(each, each.tensor()) for each in self.parameters.values()]
        return [(each, tensor) for each, tensor in pairs if tensor is not None and tensor.is_leaf]


def _clarity(path: str) -> tuple[bool, bool]:
    return "." in path, "._" not in path


def signature(tensor: torch.Tensor) -> str:
    """Its shape and first values, by which another run can know it in another place."""
    try:
        with private.unobserved():
            return f"{list(tensor.shape)} {tensor.detach().reshape(-1)[:2].tolist()}"
    except (RuntimeError, ValueError):  # lazy, meta or sparse
        return ""


def settings(optimizer: torch.optim.Optimizer) -> list[dict[str, Any]]:
    """Each group's settings that are numbers, with the optimizer's class."""
    return [
        {"class": type(optimizer).__name__}
        | {name: _setting(value) for name, value in group.items() if _setting(value) is not None}
        for group in optimizer.param_groups
    ]


def _setting(value: Any) -> list[float] | None:
    if isinstance(value, float) or (isinstance(value, torch.Tensor) and not value.dim()):
        return [float(value)]
    if isinstance(value, int):
        return [value]
    if isinstance(value, tuple) and all(isinstance(each, (int, float)) for each in value):
        return list(map(float, value))
    return None


def is_zero(gradient: torch.Tensor) -> bool:
    return not (gradient.coalesce().values() if gradient.is_sparse else gradient).any()
