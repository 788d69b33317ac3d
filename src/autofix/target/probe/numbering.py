"""Number graph nodes in the order in which the probe meets them, across all threads.

Torch's own sequence numbers start from 0 in each thread, so they cannot order the nodes that
DataParallel's replicas or a GPU's backward thread make.
"""

from __future__ import annotations

import threading
from collections.abc import Iterable

from .private import Node

_KEY = "autofix"
_lock = threading.Lock()
_count = 0


def upcoming() -> int:
    """Every node that has been met has a lower number."""
    return _count


def of(node: Node) -> int:
    """A node's number. One that no traced call made is numbered when it is first asked about."""
    global _count
    notes = node.metadata
    if _KEY not in notes:
        with _lock:
            notes[_KEY] = _count
            _count += 1
    number: int = notes[_KEY]
    return number


def claim(tops: Iterable[Node]) -> list[int]:
    """Number the nodes, from these down, that have not been met yet."""
    numbers, pending = [], list(tops)
    while pending:
        node = pending.pop()
        if node is not None and (below := node.next_functions) and _KEY not in node.metadata:
            numbers.append(of(node))
            pending += [child for child, _ in below]
    return numbers


def known(node: Node) -> int:
    """Its number if it has one, else -1. Asking gives it none."""
    number: int = -1 if node is None else node.metadata.get(_KEY, -1)
    return number
