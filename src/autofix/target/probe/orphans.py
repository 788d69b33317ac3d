"""Tensors that get gradients and belong to no optimizer, and where in a model they sit."""

from __future__ import annotations

import gc
import weakref
from collections.abc import Iterator
from functools import cache, partial
from types import CodeType
from typing import TYPE_CHECKING, Any, NamedTuple

import torch

from ..system.origins import is_installed
from . import containers, graph, holders, private
from .reading import Values
from .sketch import as_sketches, measure
from .stacks import is_user_file

if TYPE_CHECKING:
    from .watcher import Watcher

#: Each survey searches the whole heap, and some scripts make new parameters for ever.
_MOST_SURVEYS = 8
_MOST_ITEMS = 1_024
_CONTAINERS = (list, tuple, dict)
_RELABELS = frozenset({"T", "Transpose", "Permute", "View", "ToCopy", "Expand", "Unsqueeze"})


class Birth(NamedTuple):
    time: int
    stack: int | None
    origin: str
    #: How many parameters were made before it.
    rank: int


class Seat(NamedTuple):
    """Where a module holds a layer or a tensor."""

    owner: torch.nn.Module
    attribute: str
    #: The indexes that follow the attribute, and the plain container that they look into.
    indexes: str
    container: Any

    @property
    def spelling(self) -> str:
        if isinstance(self.owner, (torch.nn.ModuleDict, torch.nn.ParameterDict)):
            return f"[{self.attribute!r}]"
        if self.attribute.isdigit():
            return f"[{self.attribute}]"
        return f".{self.attribute}{self.indexes}"


class Sighting:
    def __init__(self, tensor: torch.Tensor) -> None:
        self.tensor = weakref.ref(tensor)
        self.passes: list[int] = []
        self.values: list[float] | None = None
        self.has_moved = False
        self.facts: dict[str, Any] = {}


class Orphans:
    """Tensors go by `id`, as a weak reference would keep `Module.to` from swapping them."""

    def __init__(self, watcher: Watcher) -> None:
        self._watcher = watcher
        self._births: dict[int, Birth] = {}
        self._count = self._surveys = 0
        self._sightings: dict[int, Sighting] = {}
        self._remade: dict[int, str] = {}
        self._look_fixed: set[str] = set()
        #: Tensors that were loaded, whose gradient was cleared or clipped, or was read.
        self.loaded: set[int] = set()
        self.handled: set[int] = set()
        self.read: set[int] = set()

    @property
    def any_were_made(self) -> bool:
        return self._count > 0

    def made(self, parameter: torch.Tensor, caller: CodeType) -> None:
        if is_user_file(caller.co_filename) and not is_installed(caller.co_filename):
            origin = "own"
        else:
            origin = "layer" if caller.co_name == "__init__" else "copy"
        stack = self._watcher.stacks.current()
        self._births[id(parameter)] = Birth(self._watcher.tick(), stack, origin, self._count)
        self._count += 1
        if origin == "own" and self._watcher.step_count:
            with private.unobserved():
                self._remade[stack] = str(list(parameter.shape))
        for known in (self.loaded, self.handled, self.read):
            known.discard(id(parameter))

    def birth(self, tensor: torch.Tensor) -> Birth:
        if isinstance(tensor, torch.nn.Parameter):
            return self._births.get(id(tensor), Birth(0, None, "layer", -1))
        return Birth(0, None, "tensor", -1)

    def rank(self, tensor: torch.Tensor) -> int:
        return self.birth(tensor).rank

    def identities(self, tensors: list[torch.Tensor]) -> list[str]:
        signatures = self._watcher.ledger.signatures(tensors) if tensors else []
        return [f"{self.rank(tensor)} {signed}" for tensor, signed in zip(tensors, signatures)]

    def look(self, index: int, nodes: list[private.Node], fills_gradients: bool) -> None:
        ledger = self._watcher.ledger
        if not fills_gradients or not ledger.has_optimizer:
            return
        ledger.note_changes()
        self._sightings = {k: e for k, e in self._sightings.items() if e.facts or _is_alive(e)}
        reached, twice = [], []
        for tensor in graph.leaves(nodes):
            if tensor.grad is None or ledger.owners([tensor]):
                continue
            seen = self._sightings.get(id(tensor))
            if seen is None or seen.tensor() is not tensor:
                seen = self._sightings[id(tensor)] = Sighting(tensor)
            seen.passes.append(index)
            reached.append(seen)
            if len(seen.passes) == 2:  # so it is no batch of data
                twice.append(tensor)
        self._check(reached)
        if twice:
            self._watcher.readings.catch_up()
        fresh = [tensor for tensor in twice if not self._sightings[id(tensor)].has_moved]
        if not self._surveys or (fresh and self._surveys < _MOST_SURVEYS):
            self._surveys += 1
            self._survey(fresh, nodes)

    def export(self) -> dict[str, Any]:
        orphans = []
        self._check(list(self._sightings.values()))
        unchanged = self._watcher.ledger.unchanged()  # which reads the checks back too
        for key, seen in self._sightings.items():
            # It may have joined an optimizer since the last look, and be gone by now.
            known = self._watcher.ledger.parameters.get(key)
            joined = known is not None and known.owned and known.tensor is seen.tensor
            if seen.facts and not seen.has_moved and not joined:
                uses = {"is_handled": key in self.handled, "is_read": key in self.read}
                orphans.append(seen.facts | uses | {"passes": seen.passes})
        found = {"orphans": orphans, "unchanged": unchanged, "look_fixed": sorted(self._look_fixed)}
        moved = (seen.has_moved for seen in self._sightings.values())
        return found | {"has_other_learners": any(moved), "remade": list(self._remade.items())}

    def _check(self, sightings: list[Sighting]) -> None:
        """One that changes, or joins an optimizer, is trained after all."""
        still, tensors = [], []
        for seen in sightings:
            if (tensor := seen.tensor()) is not None and not seen.has_moved:
                seen.has_moved = bool(self._watcher.ledger.owners([tensor]))
                still.append(seen)
                tensors.append(tensor)

        def compare(values: Values) -> None:
            for seen, sketch in zip(still, as_sketches(values)):
                seen.has_moved |= seen.values not in (None, sketch)
                seen.values = sketch

        self._watcher.readings.later(measure(tensors), compare)

    def _survey(self, orphans: list[torch.Tensor], nodes: list[private.Node]) -> None:
        ledger, seats = self._watcher.ledger, _seats()
        for tensor in ledger.every_tensor():
            if self._looks_fixed(tensor, seats):
                self._look_fixed.update(ledger.keys([tensor]))
        if not orphans:
            return
        left_out = set(self._sightings)
        variables, downstream = self._variables(left_out), self._downstream(nodes)
        is_left_out = cache(partial(_is_left_out, left_out=left_out))
        company = cache(self._company)
        for tensor, identity in zip(orphans, self.identities(orphans)):
            route = _route(tensor, seats)
            model: Any = route[0].owner if route else tensor
            whole = next(
                (n for n, link in enumerate(route) if is_left_out(link.owner)),
                len(route),
            )
            birth = self.birth(tensor)
            names, form = variables.get(id(model), ([], ""))
            if not form:
                form = "module" if whole < len(route) else "tensor"
            beside, optimized = company(model) if route else ([], 0)
            self._sightings[id(tensor)].facts = {
                "identity": identity,
                "time": birth.time,
                "stack": birth.stack,
                "origin": birth.origin,
                "dimensions": tensor.dim(),
                "model": type(model).__name__ if route else "",
                "variables": names,
                "part": "".join(link.spelling for link in route[:whole]),
                "form": form,
                "hiding": _hiding(route, tensor),
                "beside": beside,
                "optimized": optimized,
                "looks_fixed": self._looks_fixed(tensor, seats),
                "is_downstream": id(tensor) in downstream,
            }

    def _company(self, model: torch.nn.Module) -> tuple[list[int], int]:
        ledger = self._watcher.ledger
        held = [weight for weight in model.parameters() if ledger.owners([weight])]
        return ledger.owners(held), len(held)

    def _looks_fixed(self, tensor: torch.Tensor, seats: dict[int, Seat]) -> bool:
        seat = seats.get(id(tensor))
        return id(tensor) in self.loaded or (seat is not None and not seat.owner.training)

    def _variables(self, left_out: set[int]) -> dict[int, tuple[list[tuple[str, str]], str]]:
        """What each object is called in the running functions, and the form of any collection."""
        frames = self._watcher.stacks.user_frames()
        found: dict[int, tuple[list[tuple[str, str]], str]] = {}
        holding = list(holders.find(frames))
        # A list's own name is better than that of a variable which a loop has left on one item.
        named = [
            (holder.depth, *name) for holder in holding for name in _collections(holder, left_out)
        ]
        for holder in holding:
            single = (*holder.owners, (holder.path, holder.value))
            named += [(holder.depth, path, value, "") for path, value in single]
        for depth, path, value, form in named:
            names, first_form = found.setdefault(id(value), ([], form))
            name = (frames[depth].f_code.co_name, path)
            if name not in names and form == first_form:
                names.append(name)
        return found

    def _downstream(self, nodes: list[private.Node]) -> set[int]:
        ledger = self._watcher.ledger
        trained = [e for e in nodes if graph.is_leaf(e) and ledger.owners([e.variable])]
        found: set[int] = set()
        for node in graph.leading_to(nodes, trained):
            for below in graph.inputs(node):
                while graph.kind(below) in _RELABELS:
                    below = graph.inputs(below)[0]
                found.update(map(id, graph.leaves([below])))
        return found


def _collections(holder: holders.Holder, left_out: set[int]) -> Iterator[tuple[str, Any, str]]:
    """The items of each container on a holder's path that is left out whole, with its name."""
    for path, value in (*holder.owners, (holder.path, holder.value)):
        if isinstance(value, _CONTAINERS) and containers.length(value) <= _MOST_ITEMS:
            items = list(containers.values(value))
            spelling = f"{path}.values()" if isinstance(value, dict) else path
            if all(isinstance(e, torch.nn.Module) and _is_left_out(e, left_out) for e in items):
                yield from ((spelling, item, "modules") for item in items)
            elif left_out.issuperset(map(id, items)):
                yield from ((spelling, item, "tensors") for item in items)


def _is_alive(seen: Sighting) -> bool:
    return seen.tensor() is not None


def _is_left_out(module: torch.nn.Module, left_out: set[int]) -> bool:
    own = [id(weight) for weight in module.parameters() if weight.requires_grad]
    return bool(own) and left_out.issuperset(own)


def _seats() -> dict[int, Seat]:
    """For each layer and tensor, a module that holds it; if possible, one that registers it."""
    seats: dict[int, Seat] = {}
    for module in gc.get_objects():
        if issubclass(type(module), torch.nn.Module) and "_modules" in vars(module):
            for attribute, value in private.module_members(module).items():
                container = value if isinstance(value, _CONTAINERS) else None
                for indexes, member in _members(value, 3):
                    if container is None or id(member) not in seats:
                        seats[id(member)] = Seat(module, attribute, indexes, container)
    return seats


def _members(value: Any, depth: int) -> Iterator[tuple[str, Any]]:
    if isinstance(value, (torch.nn.Module, torch.Tensor)):
        yield "", value
    elif depth and isinstance(value, _CONTAINERS) and containers.length(value) <= _MOST_ITEMS:
        for key, item in containers.items(value):
            for indexes, member in _members(item, depth - 1):
                yield f"[{key!r}]{indexes}", member


def _route(tensor: torch.Tensor, seats: dict[int, Seat]) -> list[Seat]:
    """From the outermost module down to the tensor."""
    route: list[Seat] = []
    seat = seats.get(id(tensor))
    while seat is not None and not any(seat.owner is link.owner for link in route):
        route.insert(0, seat)
        seat = seats.get(id(seat.owner))
    return route


def _hiding(route: list[Seat], tensor: torch.Tensor) -> dict[str, Any] | None:
    seat = next((link for link in route if link.container is not None), None)
    if seat is None or not isinstance(tensor, torch.nn.Parameter):
        return None
    return {
        "classes": [ancestor.__name__ for ancestor in type(seat.owner).__mro__],
        "attribute": seat.attribute,
        "container": next(e.__name__ for e in _CONTAINERS if isinstance(seat.container, e)),
        "holds_layers": seat is not route[-1],
    }
