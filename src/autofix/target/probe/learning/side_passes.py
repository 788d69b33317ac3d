"""A backward pass of the probe's own, which fills no `.grad` and frees nothing."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch

from .. import graph, private

if TYPE_CHECKING:
    from ..watcher import Watcher

#: After one of these, the script's own code may run in a backward pass.
HOOKING = frozenset({"register_hook", "retain_grad"})
#: A side pass needs room for one more copy of the gradients.
_MOST_WEIGHTS = 100_000_000


def go_unnoticed(watcher: Watcher, nodes: list[private.Node]) -> bool:
    """Whether a pass through these nodes runs nothing but torch's own formulas."""
    if not watcher.has_always_traced or watcher.checkpoints.records:
        return False
    if not watcher.features.isdisjoint({"anomaly", "script", "compile"}):
        return False
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return False
    leaves = graph.leaves(nodes)
    is_small = sum(leaf.numel() for leaf in leaves) <= _MOST_WEIGHTS
    return is_small and all(map(is_plain, leaves)) and not any(map(private.is_custom, nodes))


def is_plain(value: Any) -> bool:
    if type(value) not in (torch.Tensor, torch.nn.Parameter):
        return False
    return value.layout == torch.strided and not value.is_nested and not value.is_meta


def run(
    root: torch.Tensor, inputs: Sequence[torch.Tensor], hooks: Sequence[Any] = ()
) -> Sequence[torch.Tensor | None] | None:
    """The gradients, or None if the graph is spoilt. The handles of `hooks` are then removed."""
    try:
        return private.derivatives(root, torch.ones_like(root), inputs) if inputs else None
    except RuntimeError:  # the script's own pass is about to meet the same
        return None
    finally:
        for hook in hooks:
            hook.remove()
