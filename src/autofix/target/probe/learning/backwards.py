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
    nodes = graph.walk([private.node_of(plain)]) if is_plain(plain) else []
    if not 0 < len(nodes) <= _MOST_NODES or not STAIRS.isdisjoint(map(graph.kind, nodes)):
        return None
    # An input that the forward does not use is there for another way to learn.
    if set(map(id, graph.leaves(nodes))) != set(map(id, leaves.values())):
        return None
    custom = result_of(super(torch.autograd.Function, kind).apply)
    if _distance(custom.detach(), plain.detach()) > _ALIKE:
        return None
    one = torch.randn_like(plain) if plain.numel() > 1 else torch.ones_like(plain)
    for leaf in (leaves[place] for place in places if args[place].requires_grad):

        def backward(seed: torch.Tensor, leaf: torch.Tensor = leaf) -> torch.Tensor:
            (found,) = private.derivatives(custom, seed.clone(), [leaf])
            return torch.zeros_like(leaf) if found is None else found

        (expected,) = private.derivatives(plain, one, [leaf])
        if expected is not None and (facts := _slip(backward, one, expected)):
            return facts
    return None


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
