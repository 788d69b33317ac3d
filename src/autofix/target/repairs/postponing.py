"""One step where there were two: the first hands its gradients on to the second."""

from __future__ import annotations

import torch


class Postponing:
    def __init__(self) -> None:
        self._waiting: dict[torch.Tensor, torch.Tensor] = {}

    def set_aside(self, optimizer: torch.optim.Optimizer) -> None:
        """An optimizer leaves alone a parameter that has no gradient."""
        for weight in (weight for group in optimizer.param_groups for weight in group["params"]):
            if weight.grad is not None:
                self._waiting[weight], weight.grad = weight.grad, None

    def take_up(self, optimizer: torch.optim.Optimizer) -> None:
        for weight in (weight for group in optimizer.param_groups for weight in group["params"]):
            if (earlier := self._waiting.pop(weight, None)) is not None:
                weight.grad = earlier if weight.grad is None else earlier + weight.grad
