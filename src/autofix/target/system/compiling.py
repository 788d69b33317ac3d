"""Rewrite chosen files' syntax trees as they are compiled. The files and their positions stay."""

from __future__ import annotations

import ast
import builtins
from collections.abc import Callable
from importlib.machinery import SourceFileLoader
from typing import Any

Wanted = Callable[[str], bool]
Change = Callable[[ast.Module, str], None]

_compile = builtins.compile
_rewrites: list[tuple[Wanted, Change]] = []


def rewrite(wanted: Wanted, change: Change) -> None:
    """From now on, `change` is given the tree and the name of each file that is `wanted`."""
    if not _rewrites:
        _install()
    _rewrites.append((wanted, change))


def statements(source: str, like: ast.AST) -> list[ast.stmt]:
    """New code that stands where an existing node does."""
    tree = ast.parse(source)
    for node in ast.walk(tree):
        ast.copy_location(node, like)
    return tree.body


def _install() -> None:
    get_code = SourceFileLoader.get_code

    def from_source(loader: SourceFileLoader, name: str) -> Any:
        if not any(wanted(loader.path) for wanted, _ in _rewrites):
            return get_code(loader, name)
        return _compile_rewritten(loader.get_data(loader.path), loader.path, "exec")

    vars(builtins)["compile"] = _compile_rewritten
    setattr(SourceFileLoader, "get_code", from_source)  # noqa: B010


def _compile_rewritten(
    source: Any, filename: Any, mode: str, flags: int = 0, *rest: Any, **more: Any
) -> Any:
    if not rest:  # or this file's `from __future__` would be handed on
        more["dont_inherit"] = True
    if mode == "exec" and not flags & ast.PyCF_ONLY_AST:
        if changes := [change for wanted, change in _rewrites if wanted(str(filename))]:
            try:
                tree = _compile(source, filename, mode, flags | ast.PyCF_ONLY_AST, True)
                for change in changes:
                    change(tree, str(filename))
                return _compile(tree, filename, mode, flags, *rest, **more)
            except RecursionError:
                pass
    return _compile(source, filename, mode, flags, *rest, **more)
