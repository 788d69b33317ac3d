"""Compare a custom Function's backward with the derivative of its own forward.

This calls both again, so only a short run of its own does it. Many differ on purpose, and are left
alone: straight-through estimators, surrogates, reversals, clipping and implicit solvers.
"""

from __future__ import annotations

from collections import Counter
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Callable

import torch

from .. import graph, private
from ..functions import as_plain_function, describe
from .side_passes import is_plain
from .zeroing import STAIRS

if TYPE_CHECKING:
    from ..watcher import Watcher

#: A larger forward is a solver or a block of layers, whose backward may be an approximation.
_MOST_NODES = 40
#: A guard such as `x + eps` in a divisor makes a smaller difference than this.
_DIFFERENT, _ALIKE = 0.05, 1e-2
_CALLS = 2
#: Finite differences call the forward four times for each direction, and are coarse.
_DIRECTIONS, _MOST_ELEMENTS, _DIFFERENT_OUTSIDE_TORCH = 6, 100_000, 0.3


class Backwards:
    def __init__(self, watcher: Watcher) -> None:
        self._watcher = watcher
        self._calls: Counter[type] = Counter()
        self.found: dict[type, dict[str, Any]] = {}

    def check(self, kind: Any, args: tuple[Any, ...]) -> None:
        self._calls[kind] += 1
        if self._calls[kind] > _CALLS:
            return
        # The script's code may fail in any way, when it is called out of turn.
        with suppress(Exception), private.unobserved():
            if facts := _compared(kind, args):
                where = {"stack": self._watcher.stacks.current()}
                self.found[kind] = describe(kind) | facts | where


def _compared(kind: Any, args: tuple[Any, ...]) -> dict[str, Any] | None:
    places = [n for n, value in enumerate(args) if is_plain(value) and value.is_floating_point()]
    leaves = {place: args[place].detach().clone().requires_grad_() for place in places}
    state = torch.get_rng_state()

    def result_of(function: Callable[..., Any]) -> Any:
        torch.set_rng_state(state)
        return function(*(leaves[n].clone() if n in leaves else a for n, a in enumerate(args)))

    plain = result_of(lambda *given: as_plain_function(kind, given))
    if is_plain(plain) and private.node_of(plain) is None:
        return _by_differences(kind, args, places)
    nodes = graph.walk([private.node_of(plain)]) if is_plain(plain) else []
    if not 0 < len(nodes) <= _MOST_NODES:
        return None
    # An input that the forward does not use is there for another way to learn.
    if set(map(id, graph.leaves(nodes))) != set(map(id, leaves.values())):
        return None
    custom = result_of(super(torch.autograd.Function, kind).apply)
    if _distance(custom.detach(), plain.detach()) > _ALIKE:
        return None
    one = torch.randn_like(plain) if plain.numel() > 1 else torch.ones_like(plain)
    # The true slope of a rounding is zero, so any that a backward gives it is meant.
    rounded = graph.leaves(graph.walk(node for node in nodes if graph.kind(node) in STAIRS))
    wanted = (leaves[place] for place in places if args[place].requires_grad)
    for leaf in (leaf for leaf in wanted if id(leaf) not in map(id, rounded)):

        def backward(seed: torch.Tensor, leaf: torch.Tensor = leaf) -> torch.Tensor:
            (found,) = private.derivatives(custom, seed.clone(), [leaf])
            return torch.zeros_like(leaf) if found is None else found

        (expected,) = private.derivatives(plain, one, [leaf])
        if expected is not None and (facts := _slip(backward, one, expected)):
            return facts
    return None


def _by_differences(kind: Any, args: tuple[Any, ...], places: list[int]) -> dict[str, Any] | None:
    """For a forward outside torch. Two sizes of step must agree, so it has to be smooth."""
    place = next(place for place in places if args[place].requires_grad)
    point = args[place].detach().clone().requires_grad_()
    if point.numel() > _MOST_ELEMENTS or point.dtype not in (torch.float32, torch.float64):
        return None

    def at(value: torch.Tensor) -> torch.Tensor:
        given = (*args[:place], value.clone(), *args[place + 1 :])
        result: torch.Tensor = super(torch.autograd.Function, kind).apply(*given)
        return result

    result = at(point)
    seed, size = torch.randn_like(result), 0.01 * float(point.detach().abs().mean())
    directions = [torch.randn_like(point) for _ in range(_DIRECTIONS)]

    def slopes(step: float) -> torch.Tensor:
        changes = (at(point + step * way) - at(point - step * way) for way in directions)
        return torch.stack([(seed * change.detach()).sum() / (2 * step) for change in changes])

    def backward(given: torch.Tensor) -> torch.Tensor:
        (found,) = private.derivatives(at(point), given.clone(), [point])
        return torch.stack([(found * way).sum() for way in directions])  # type: ignore[operator]

    expected, got = slopes(size), backward(seed)
    is_smooth = bool(expected.any()) and _distance(slopes(2 * size), expected) < _ALIKE
    is_linear = _distance(backward(-2 * seed), -2 * got) < _ALIKE
    if result.shape == point.shape:
        straight = torch.stack([(seed * way).sum() for way in directions])
        if min(_distance(got, straight), _distance(expected, straight)) < _ALIKE:
            return None
    difference = _distance(got, expected)
    is_wrong = is_smooth and is_linear and difference > _DIFFERENT_OUTSIDE_TORCH
    return {"difference": difference, "ignores_gradient": False} if is_wrong else None


def _slip(
    backward: Callable[[torch.Tensor], torch.Tensor], one: torch.Tensor, expected: torch.Tensor
) -> dict[str, Any] | None:
    got, other = backward(one), torch.randn_like(one)
    difference = _distance(got, expected)
    if not difference > _DIFFERENT or not got.any():
        return None
    hands_on = (
        value.shape == one.shape and _distance(value, one) < _ALIKE for value in (got, expected)
    )
    if any(hands_on):
        return None  # straight through; or a forward that is there only to alter the gradient
    if backward(torch.zeros_like(one)).any():
        return {"difference": difference, "ignores_gradient": True}
    is_a_surrogate = bool(got[expected == 0].any())
    is_linear = _distance(backward(one + other), got + backward(other)) < _ALIKE
    if is_a_surrogate or not is_linear:
        return None
    return {"difference": difference, "ignores_gradient": False}


def _distance(got: torch.Tensor, expected: torch.Tensor) -> float:
    got, expected = got.double(), expected.double()
    return float((got - expected).norm() / max(got.norm(), expected.norm(), 1e-30))
