"""Read small tensors back together, since each read makes the host wait for the device."""

from __future__ import annotations

from itertools import islice

import torch


def now(tensors: list[torch.Tensor]) -> list[list[float]]:
    """The values of each 1-D tensor, in one read for each device."""
    places = dict.fromkeys((tensor.device, tensor.dtype) for tensor in tensors)
    values = {
        place: iter(torch.cat([t for t in tensors if (t.device, t.dtype) == place]).tolist())
        for place in places
    }
    return [list(islice(values[t.device, t.dtype], len(t))) for t in tensors]
