"""Facts behind faults that raise nothing: stale weights, constant terms and kept graphs."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch

from . import graph, holders, numbering, private

if TYPE_CHECKING:
    from .watcher import Watcher

_RELABELS = frozenset({"T", "Transpose", "Permute", "View", "ToCopy", "Expand"})
_PRODUCTS = frozenset({"Mm", "Addmm", "Mv", "Bmm", "Convolution", "Cdist", "EuclideanDist"})
_NEED_NO_WEIGHT = frozenset({"Add", "Sub", "Cat", "Stack"})


def stale_nodes(watcher: Watcher, nodes: list[private.Node]) -> list[private.Node]:
    """Nodes that copy a weight which a step has changed since, or pass a gradient through it."""
    inner = [node for node in nodes if not graph.is_leaf(node)]
    if not inner or min(map(numbering.of, inner)) >= max(watcher.stepped.values(), default=0):
        return []
    stale = []
    for node in inner:
        below = [_behind_relabels(child) for child in graph.inputs(node)]
        passes_through = graph.kind(node) not in _NEED_NO_WEIGHT and not all(
            map(graph.is_leaf, below)
        )
        is_snapshot = graph.kind(node) == "Clone" and graph.is_leaf(graph.inputs(node)[0])
        if passes_through or is_snapshot:
            keys = watcher.ledger.keys(graph.leaves(below))
            if any(numbering.of(node) < watcher.stepped.get(key, 0) for key in keys):
                stale.append(node)
    return stale


def downstream(watcher: Watcher, nodes: list[private.Node]) -> list[int]:
    """The optimizers with a weight that is applied to what another optimizer's weights made."""
    owners: dict[private.Node, set[int]] = {}
    for node in filter(graph.is_leaf, nodes):
        if parameter := watcher.ledger.find(node.variable):
            owners[node] = set(parameter.optimizers)
    fed = {
        number: graph.leading_to(nodes, (leaf for leaf, own in owners.items() if number in own))
        for number in set().union(*owners.values())
    }
    found: set[int] = set()
    for number, made in fed.items():
        for node in made:
            for child in map(_behind_relabels, graph.inputs(node)):
                found |= owners.get(child, set()) - {number}
                # The weight may be normalised first, as a class's centre is.
                if graph.kind(node) in _PRODUCTS and child not in made:
                    found |= {other for other in fed if child in fed[other]}
    return sorted(found)


def _behind_relabels(node: private.Node) -> private.Node:
    while graph.kind(node) in _RELABELS:
        node = graph.inputs(node)[0]
    return node


def constant_terms(
    watcher: Watcher, roots: list[torch.Tensor], terms: list[private.Node], trains: bool
) -> list[list[int]]:
    """[cut, stack] for each value that was cut from the graph and then added to this loss."""
    found = {
        (cut, watcher.stacks.current())
        for r in roots
        if private.is_leaf(r)
        for cut in watcher.cuts.of(r)
    }
    for node in terms if trains else graph.walk(terms):
        if graph.is_leaf(node):
            if node.variable.numel() == 1 or not trains:
                found |= {(cut, watcher.stacks.current()) for cut in watcher.cuts.of(node.variable)}
        elif (index := watcher.operations.maker(node)) >= 0:
            operation = watcher.operations.log[index]
            found |= {(cut, operation.stack) for cut in operation.constants}
    return [[cut, stack] for cut, stack in sorted(found) if cut >= 0]


def live_graph(watcher: Watcher, recent: int) -> dict[str, Any]:
    """The size of the live graph, and who keeps nodes that were made before number `recent`."""
    nodes = [node for node in graph.live_nodes() if not graph.is_leaf(node)]
    kept: dict[tuple[int, str], int] = {}
    count = sum([numbering.of(node) < recent for node in nodes])
    if count:
        old = graph.leading_to(nodes, (n for n in nodes if numbering.of(n) < recent))
        for holder in holders.find(watcher.stacks.user_frames()):
            roots = [node for node in map(private.node_of, holder.tensors) if node in old]
            if roots and len(kept) < 32:
                below = graph.walk(roots)
                kept[holder.depth, holder.path] = sum(numbering.of(n) < recent for n in below)
    return {
        "size": len(nodes),
        "old": count,
        "kept": [[depth, path, n] for (depth, path), n in kept.items()],
    }


def is_outdated(watcher: Watcher, nodes: list[private.Node], reused: set[int]) -> bool:
    """Whether retained nodes were made from parameters that a step has changed since."""
    old = [n for n in nodes if not graph.is_leaf(n) and numbering.of(n) in reused]
    keys = watcher.ledger.keys(graph.leaves(graph.walk(old)))
    return any(max(reused) < watcher.stepped.get(key, 0) for key in keys)
