"""Hold the weights still, so that two runs cannot drift apart by rounding or by what they learn."""

from __future__ import annotations

from typing import Any

import torch

from ..probe import private


class Hold:
    def __init__(self, nudges: bool) -> None:
        """If it `nudges`, the weights grow a little at each step, whatever their gradients.

        What follows the weights, such as their average, then differs from what does not.
        """
        self._nudges, self._steps = nudges, 0
        #: Weights with a copy of their values, and weights with the memory that they have left.
        self._kept: list[tuple[torch.Tensor, torch.Tensor]] = []
        self._moved: list[tuple[torch.Tensor, torch.Tensor]] = []

    def before_step(self, optimizer: torch.optim.Optimizer, has_closure: bool) -> None:
        """A copy of every weight may not fit, so torch's own optimizers step on scratch memory.

        Any other code may compute with the weights during the step, and must see the true ones.
        """
        weights = dict.fromkeys(w for group in optimizer.param_groups for w in group["params"])
        is_torchs = type(optimizer).__module__.startswith("torch.optim.")
        is_alone = is_torchs and not has_closure and not private.has_step_hooks(optimizer)
        scratch: dict[tuple[torch.device, torch.dtype], torch.Tensor] = {}
        for weight in sorted(weights, key=torch.Tensor.numel, reverse=True):
            if is_alone and weight.grad is None:
                continue  # the step leaves it alone
            if is_alone and _is_dense(weight):
                kind = weight.device, weight.dtype
                if kind not in scratch:
                    scratch[kind] = weight.new_zeros(weight.numel())
                self._moved.append((weight, weight.data))
                weight.data = scratch[kind].as_strided(weight.shape, weight.stride())
            else:
                self._kept.append((weight, weight.detach().clone()))

    def after_step(self) -> None:
        self._put_back()
        for weight, memory in self._moved:
            weight.data = memory
        self._steps += 1
        for weight, _ in (*self._kept, *self._moved) if self._nudges else ():
            # A weight that starts at zero has to move too.
            weight.data.mul_(1 + 0.1 / (self._steps + 1)).add_(0.01 / (self._steps + 1))
        self._kept, self._moved = [], []

    def around(self, closure: Any) -> Any:
        """A step's closure that always sees the weights with which the step began."""

        def held() -> Any:
            self._put_back()
            return closure()

        return held

    def _put_back(self) -> None:
        for weight, value in self._kept:
            weight.data.copy_(value)


def _is_dense(weight: torch.Tensor) -> bool:
    if type(weight) not in (torch.Tensor, torch.nn.Parameter) or weight.layout != torch.strided:
        return False
    return weight.is_contiguous() or weight.is_contiguous(memory_format=torch.channels_last)
