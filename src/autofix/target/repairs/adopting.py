"""Hand parameters that no optimizer holds to the one that was meant to."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch
from torch import nn

from ..probe import graph, holders, private

if TYPE_CHECKING:
    from ..probe.watcher import Watcher


class Adoption:
    def __init__(self, watcher: Watcher, wanted: dict[str, Any]) -> None:
        self._watcher = watcher
        self._homes = {
            identity: (number, group)
            for _, (number, group, identities) in wanted.get("adopt", ())
            for identity in identities
        }
        self._groups = wanted.get("add_group", ())
        if "register" in wanted:
            _register([detail for _, detail in wanted["register"]])

    def optimizer_made(self, optimizer: torch.optim.Optimizer, stack: int) -> None:
        here = [list(line) for line in self._watcher.stacks.lines(stack)]
        for lines, expression in self._groups:
            if lines == here:
                frame = self._watcher.stacks.user_frames()[-1]
                optimizer.add_param_group(
                    eval(expression, frame.f_globals | holders.variables(frame))
                )

    def before_pass(self, arguments: dict[str, Any]) -> None:
        if not self._homes:
            return
        ledger, roots = self._watcher.ledger, graph.tensors_in((arguments.get("tensors"),))
        leaves = graph.leaves(graph.walk(map(private.node_of, roots)))
        orphans = [leaf for leaf in leaves if not ledger.owners([leaf])]
        for leaf, identity in zip(orphans, self._watcher.protocol.orphans.identities(orphans)):
            if home := self._homes.pop(identity, None):
                optimizer = ledger.optimizer(home[0])
                optimizer.param_groups[home[1]]["params"].append(leaf)
                ledger.enrol(optimizer)


class _Layers(nn.ModuleList):
    def append(self, module: Any) -> Any:
        return super().append(_registered(module, True))


def _register(attributes: list[tuple[str, str, bool]]) -> None:
    """Make these attributes of these classes register what their containers hold."""
    assign = nn.Module.__setattr__

    def assign_registered(module: nn.Module, name: str, value: Any) -> None:
        for owner, attribute, holds_layers in attributes:
            if name == attribute and type(module).__name__ == owner:
                value = _registered(value, holds_layers)
        assign(module, name, value)

    setattr(nn.Module, "__setattr__", assign_registered)  # noqa: B010


def _registered(value: Any, holds_layers: bool) -> Any:
    if isinstance(value, dict) and holds_layers:
        return nn.ModuleDict({key: _registered(item, True) for key, item in value.items()})
    if isinstance(value, dict):
        return nn.ParameterDict(value)
    if isinstance(value, (list, tuple)) and holds_layers:
        return _Layers([_registered(item, True) for item in value])
    return nn.ParameterList(value) if isinstance(value, (list, tuple)) else value
