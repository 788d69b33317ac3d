"""A tensor in five numbers: its norm and four seeded projections."""

from __future__ import annotations

import math
import random
from functools import lru_cache
from typing import Optional

import torch

from . import private, reading

#: Up to this size one product with stored directions is quickest; above, they would be too large.
_SMALL = 1 << 14
#: A larger tensor is read as rows of this width, so many rows at a time: only those are widened.
_WIDTH, _ROWS = 1 << 11, 1 << 10
_SPREAD_OF_A_BYTE = 256 / math.sqrt(12)
Sketch = Optional[list[float]]


def sketches(tensors: list[torch.Tensor]) -> list[Sketch]:
    """Two sketches differ by about as much as their tensors do. None: not finite."""
    return [as_sketch(row) for row in reading.now([measure(tensor) for tensor in tensors])]


def as_sketch(row: list[float]) -> Sketch:
    return row if math.isfinite(sum(row)) else None


def measure(tensor: torch.Tensor) -> torch.Tensor:
    """The five numbers, still on the tensor's device."""
    with torch.no_grad(), private.without_autocast():
        flat = _real(tensor).reshape(-1)
        if len(flat) <= _SMALL:
            return _of_small(flat.float())
        rows, rest = divmod(len(flat), _WIDTH)
        matrix = flat[: rows * _WIDTH].view(rows, _WIDTH)
        left, right = _directions(2, rows, flat.device), _directions(_WIDTH, 2, flat.device)
        parts = [_of_small(flat[len(flat) - rest :].float())]
        for block, weights in zip(matrix.split(_ROWS), left.split(_ROWS, dim=1)):
            wide = block.float()
            norm = torch.linalg.vector_norm(wide).view(1)
            parts.append(torch.cat((norm, (weights @ wide @ right).view(4))))
        table = torch.stack(parts)
        return torch.cat((torch.linalg.vector_norm(table[:, 0]).view(1), table[:, 1:].sum(0)))


def _of_small(flat: torch.Tensor) -> torch.Tensor:
    projections = torch.mv(_directions(4, len(flat), flat.device), flat)
    return torch.cat((torch.linalg.vector_norm(flat).view(1), projections))


def _real(tensor: torch.Tensor) -> torch.Tensor:
    if tensor.layout != torch.strided:
        tensor = tensor.to_dense()
    if hasattr(tensor, "to_local"):
        tensor = tensor.to_local()
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


@lru_cache(maxsize=1024)
def _directions(rows: int, columns: int, device: torch.device) -> torch.Tensor:
    # Not torch's generator: the script may be inside a `vmap`, which forbids random operations.
    drawn = bytearray(random.Random(0).randbytes(rows * columns + 1))  # a buffer may not be empty
    with torch.inference_mode(False):
        values = torch.frombuffer(drawn, dtype=torch.int8)[1:].reshape(rows, columns)
        return values.to(device, torch.float32).add_(0.5).div_(_SPREAD_OF_A_BYTE)
