"""Look into lists, tuples, deques and dicts without running a subclass's code.

Its own `__len__` or `__iter__` may mean something else, have side effects, or raise.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable
from typing import Any

_KINDS = (list, tuple, dict, deque)


def is_one(value: Any) -> bool:
    return issubclass(type(value), _KINDS)


def length(container: Any) -> int:
    return int(_built_in(container).__len__(container))


def values(container: Any) -> Iterable[Any]:
    kind = _built_in(container)
    return dict.values(container) if kind is dict else kind.__iter__(container)


def items(container: Any) -> Iterable[tuple[Any, Any]]:
    """Each value with its key or index."""
    return dict.items(container) if _built_in(container) is dict else enumerate(values(container))


def _built_in(container: Any) -> Any:
    return next(kind for kind in _KINDS if issubclass(type(container), kind))
