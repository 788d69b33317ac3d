"""How far a step moves each weight, at steps 1, 2, 4, 8 and so on."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import torch

from ..reading import Values
from .side_passes import is_plain

if TYPE_CHECKING:
    from ..watcher import Watcher

#: Of a larger tensor only so many evenly spaced elements are copied, and stand for the rest.
_MOST_ELEMENTS = 4_096


class Updates:
    def __init__(self, watcher: Watcher) -> None:
        self._watcher = watcher
        self._before: list[tuple[torch.Tensor, torch.Tensor]] = []

    def before_step(self, optimizer: torch.optim.Optimizer) -> None:
        ledger = self._watcher.ledger
        count = ledger.steps_taken[ledger.number(optimizer)] + 1
        self._before = []
        if count & (count - 1) == 0:
            weights = (weight for group in optimizer.param_groups for weight in group["params"])
            dense = (weight for weight in weights if is_plain(weight) and weight.numel())
            self._before = [(weight, _sample(weight).clone()) for weight in dense]

    def after_step(self, step: dict[str, Any]) -> None:
        before, self._before = self._before, []
        scales, norms = {}, []
        for weight, old in before:
            new, known = _sample(weight), self._watcher.ledger.find(weight)
            if known is not None and known.key not in scales and new.shape == old.shape:
                scales[known.key] = math.sqrt(weight.numel() / len(old))
                norms.append(torch.linalg.vector_norm((new - old).abs().float()).view(1))

        def note(values: Values) -> None:
            moves = {key: scales[key] * norm for key, (norm,) in zip(scales, values)}
            step["moves"] = {key: move for key, move in moves.items() if math.isfinite(move)}

        if norms:
            self._watcher.readings.later(norms, note)


def _sample(weight: torch.Tensor) -> torch.Tensor:
    # An odd stride does not fall on the same column of every row.
    return weight.detach().reshape(-1)[:: math.ceil(weight.numel() / _MOST_ELEMENTS) | 1]
