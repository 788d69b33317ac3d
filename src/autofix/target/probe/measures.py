"""Single numbers that describe a run: its random state and its loss."""

from __future__ import annotations

import zlib

import torch


def random_state() -> int:
    """A number that differs between two runs once they have drawn differently."""
    state = torch.get_rng_state()[:64].tolist()
    if torch.cuda.is_initialized():
        state += torch.cuda.get_rng_state().tolist()
    return zlib.crc32(bytes(state))


def value(roots: list[torch.Tensor]) -> float | None:
    try:
        total = sum(float(root.detach().sum().real) for root in roots)
    except RuntimeError:  # a wrapper tensor of torch.func has no value of its own
        return None
    return total
