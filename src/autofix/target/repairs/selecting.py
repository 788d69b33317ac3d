"""Take the derivative by a slice as the same slice of the derivative by the whole."""

from __future__ import annotations

from typing import Any, Callable

import torch

from ..probe import graph, private
from ..probe.derivatives import selected_from


def differentiate(
    grad: Callable[..., Any], roots: list[torch.Tensor], arguments: dict[str, Any]
) -> Any:
    reached = set(graph.walk(map(private.node_of, roots)))
    inputs = list(graph.tensors_in((arguments["inputs"],)))
    wholes = [_whole(given, reached) for given in inputs]
    if all(whole is given for whole, given in zip(wholes, inputs)):
        return grad(**arguments)
    results = grad(**arguments | {"inputs": wholes})
    creates = bool(arguments.get("create_graph"))
    return tuple(
        result if whole is part else _select(grad, part, whole, result, creates)
        for part, whole, result in zip(inputs, wholes, results)
    )


def _whole(part: torch.Tensor, reached: set[private.Node]) -> Any:
    edge = selected_from(part, reached)
    if edge is None:
        return part
    if graph.is_leaf(edge[0]):
        return edge[0].variable
    if hasattr(torch.autograd.graph, "GradientEdge"):
        return torch.autograd.graph.GradientEdge(*edge)
    return private.base(part)


def _select(
    grad: Callable[..., Any], part: torch.Tensor, whole: Any, values: torch.Tensor, creates: bool
) -> Any:
    """A selection is linear, so the backward of its backward is the selection again."""
    seed = torch.zeros_like(part, requires_grad=True)
    (scattered,) = grad(part, [whole], seed, create_graph=True)
    return grad(scattered, seed, values, create_graph=creates)[0]
