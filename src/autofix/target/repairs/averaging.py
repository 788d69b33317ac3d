"""Do DistributedDataParallel's work without its reducer, which expects one gradient each."""

from __future__ import annotations

from typing import Any, Callable

import torch


class Averaging:
    def __init__(self) -> None:
        #: The models whose latest forward pass was to be synchronised.
        self._due: dict[int, Any] = {}

    def forward(self, model: Any, run: Callable[[], Any]) -> Any:
        with model.no_sync():
            result = run()
        model.require_forward_param_sync = True  # buffers are still broadcast
        self._due[id(model)] = model
        return result

    def after_pass(self) -> None:
        """Averaging what is the same on every rank changes nothing, so it may be done again."""
        for model in self._due.values():
            ranks = model.process_group.size()
            for weight in model.parameters() if ranks > 1 else ():
                if weight.requires_grad:
                    _average(weight, model.process_group, ranks)


def _average(parameter: torch.Tensor, group: Any, ranks: int) -> None:
    users = torch.tensor(int(parameter.grad is not None), device=parameter.device)
    torch.distributed.all_reduce(users, group=group)
    if users:
        if parameter.grad is None:
            parameter.grad = torch.zeros_like(parameter)
        torch.distributed.all_reduce(parameter.grad.div_(ranks), group=group)
