"""Single numbers that describe a backward pass. Its record gets them when they are read back."""

from __future__ import annotations

import zlib
from typing import Any

import torch

from .reading import Readings, Values


def note_draws(entry: dict[str, Any], readings: Readings) -> None:
    """A number that differs between two runs once they have drawn differently."""
    states = [torch.get_rng_state()[:64]]
    if torch.cuda.is_initialized():
        states.append(torch.cuda.get_rng_state())
    readings.later(states, lambda values: entry.update(draws=zlib.crc32(repr(values).encode())))


def note_loss(entry: dict[str, Any], roots: list[torch.Tensor], readings: Readings) -> None:
    def note(values: Values) -> None:
        if all(values):
            entry["loss"] = float(sum(total for (total,) in values))

    try:
        totals = [root.detach().sum().real.view(1) for root in roots]
    except RuntimeError:  # a wrapper tensor of torch.func has no value of its own
        return
    readings.later(totals, note)
