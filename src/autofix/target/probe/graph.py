"""Walks over autograd graphs. None is recursive, and none keeps a node after it returns."""

from __future__ import annotations

import gc
from collections.abc import Iterable, Iterator
from itertools import compress
from typing import Any

import torch

from . import containers
from .private import LeafNode, Node, node_of

_LINEAR = frozenset(
    [
        "Add",
        "Sub",
        "Rsub",
        "Neg",
        "Mean",
        "Sum",
        "Stack",
        "Cat",
        "View",
        "UnsafeView",
        "ReshapeAlias",
        "Squeeze",
        "Unsqueeze",
        "Select",
        "Slice",
        "Clone",
        "ToCopy",
        "CopySlices",
        "Unbind",
        "Expand",
        "Alias",
        "AsStrided",
    ]
)
_SCALING = frozenset({"Mul", "Div", "Dot"})
_SUBTRACTS = frozenset({"Sub", "Rsub"})
_kinds: dict[type, str] = {}


def kind(node: Node) -> str:
    """ "Add" for an AddBackward0."""
    if type(node) not in _kinds:
        _kinds[type(node)] = type(node).__name__.partition("Backward")[0]
    return _kinds[type(node)]


def is_leaf(node: Node) -> bool:
    return type(node) is LeafNode


def inputs(node: Node) -> list[Node]:
    return [below for below, _ in node.next_functions if below is not None]


def walk(roots: Iterable[Node]) -> list[Node]:
    nodes = list(dict.fromkeys(root for root in roots if root is not None))
    seen = {None, *nodes}
    for node in nodes:
        for neighbour, _ in node.next_functions:
            if neighbour not in seen:
                seen.add(neighbour)
                nodes.append(neighbour)
    return nodes


def leaves(nodes: Iterable[Node]) -> list[torch.Tensor]:
    return [node.variable for node in nodes if type(node) is LeafNode]


def terms(roots: Iterable[Node]) -> list[Node]:
    """The nodes that reach the loss only through sums, stacks and constant factors."""
    nodes = list(dict.fromkeys(root for root in roots if root is not None))
    seen = set(nodes)
    for node in nodes:
        below = inputs(node)
        if kind(node) in _LINEAR or (kind(node) in _SCALING and len(below) == 1):
            nodes += [child for child in dict.fromkeys(below) if child not in seen]
            seen.update(below)
    return nodes


def weighting(terms: list[Node]) -> list[Node]:
    """Differences by which a term is multiplied, as by an advantage; and what they subtract."""
    found = []
    for product in (term for term in terms if kind(term) == "Mul" and len(set(inputs(term))) == 2):
        for factor in inputs(product):
            while kind(factor) in _LINEAR - _SUBTRACTS and len(inputs(factor)) == 1:
                factor = inputs(factor)[0]
            if kind(factor) in _SUBTRACTS:
                found += [factor, *inputs(factor)]
    return found


def leading_to(nodes: list[Node], targets: Iterable[Node]) -> set[Node]:
    """Those of `nodes` from which one of `targets` can be reached, the targets included."""
    users: dict[Node, list[Node]] = {}
    for node in nodes:
        for below in inputs(node):
            users.setdefault(below, []).append(node)
    found = set(targets)
    pending = list(found)
    while pending:
        fresh = [user for user in users.get(pending.pop(), ()) if user not in found]
        found.update(fresh)
        pending += fresh
    return found


def live_tensors() -> list[torch.Tensor]:
    """Those made since the probe began. The heap is large, so no Python code loops over it."""
    objects = gc.get_objects()
    kinds = list(map(type, objects))
    wanted = {kind for kind in set(kinds) if issubclass(kind, torch.Tensor)}
    return list(compress(objects, map(wanted.__contains__, kinds)))


def live_roots() -> list[Node]:
    """The node of every tensor in this process that has one."""
    return [node for node in map(node_of, live_tensors()) if node is not None]


def live_nodes() -> list[Node]:
    """Every node that some tensor in this process keeps alive."""
    return walk(live_roots())


def tensors_in(values: Iterable[Any], depth: int = 2) -> Iterator[torch.Tensor]:
    for value in values:
        if isinstance(value, torch.Tensor):
            yield value
        elif depth and isinstance(value, (list, tuple)):
            first = next(iter(containers.values(value)), None)
            if not isinstance(first, (int, float)) or containers.length(value) < 64:
                yield from tensors_in(containers.values(value), depth - 1)
