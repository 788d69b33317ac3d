"""Facts behind a derivative that autograd does not have."""

from __future__ import annotations

from typing import TYPE_CHECKING

import torch

from . import graph, holders, private

if TYPE_CHECKING:
    from .watcher import Watcher

#: Operations that only pick, arrange or copy elements.
_SELECTIONS = frozenset(
    "Select Slice Index IndexSelect Split SplitWithSizes Unbind View UnsafeView ReshapeAlias "
    "Squeeze Unsqueeze T Transpose Permute Alias Clone ToCopy".split()
)


def selected_from(
    tensor: torch.Tensor, reached: set[private.Node]
) -> tuple[private.Node, int] | None:
    """For a slice or copy that is not among `reached`: the output that is, and that it is of."""
    node = private.node_of(tensor)
    while node is not None and node not in reached and graph.kind(node) in _SELECTIONS:
        node, output = node.next_functions[0]
        if node in reached:
            return node, output
    return None


def is_intermediate(watcher: Watcher, tensor: torch.Tensor, passes: int) -> bool:
    """Whether a computed tensor is a step on the way to the loss, and no stand-in for a leaf.

    `w - rate * w.grad` and `torch.randn(3, requires_grad=True) / 10` both stand in for their leaf.
    """
    leaves = graph.leaves(graph.walk([private.node_of(tensor)]))
    if len(leaves) != 1:
        return bool(leaves)
    if leaves[0].numel() != tensor.numel():
        return True
    if passes > 1:  # an update needs an earlier pass, and fails at the one after it
        return False
    found = holders.find(watcher.stacks.user_frames())
    return any(tensor is leaves[0] for holder in found for tensor in holder.tensors)
