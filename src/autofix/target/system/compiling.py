"""Rewrite chosen files' syntax trees as they are compiled. The files and their positions stay."""

from __future__ import annotations

import ast
import builtins
import contextlib
import functools
from collections.abc import Callable
from importlib.machinery import SourceFileLoader
from types import CodeType
from typing import Any

#: Is given a file's name.
Wanted = Callable[[str], bool]
Change = Callable[[ast.Module, str], None]
#: Is given the source, the file's name, and a function that compiles a source or a tree.
Compiler = Callable[[Any, str, Callable[[Any], CodeType]], CodeType]

plain = builtins.compile
_rewrites: list[tuple[Wanted, Change]] = []
_compilers: list[tuple[Wanted, Compiler]] = []


def rewrite(wanted: Wanted, change: Change) -> None:
    """From now on, `change` is given the tree and the name of each file that is `wanted`."""
    _install()
    _rewrites.append((wanted, change))


def intercept(wanted: Wanted, compiler: Compiler) -> None:
    """From now on, `compiler` makes the code of each `wanted` file that is not cached."""
    _install()
    _compilers.append((wanted, compiler))


def is_rewritten(filename: str) -> bool:
    return any(wanted(filename) for wanted, _ in _rewrites)


def apply_rewrites(tree: ast.Module, filename: str) -> None:
    for wanted, change in _rewrites:
        if wanted(filename):
            change(tree, filename)


def statements(source: str, like: ast.stmt) -> list[ast.stmt]:
    """New code that stands where an existing statement begins.

    It does not span the statement: Python puts a method call on its last line, so the end of a
    loop's body would seem to have run.
    """
    tree = ast.parse(source)
    start = ast.Pass(
        lineno=like.lineno,
        end_lineno=like.lineno,
        col_offset=like.col_offset,
        end_col_offset=like.col_offset,
    )
    for node in ast.walk(tree):
        ast.copy_location(node, start)
    return tree.body


@functools.cache
def _install() -> None:
    get_code = SourceFileLoader.get_code

    def from_source(loader: SourceFileLoader, name: str) -> Any:
        if is_rewritten(loader.path):
            return _compile(loader.get_data(loader.path), loader.path, "exec")
        return get_code(loader, name)

    vars(builtins)["compile"] = _compile
    setattr(SourceFileLoader, "get_code", from_source)  # noqa: B010


def _compile(source: Any, filename: Any, mode: str, flags: int = 0, *rest: Any, **more: Any) -> Any:
    if not rest:  # or this file's `from __future__` would be handed on
        more["dont_inherit"] = True
    name = str(filename)

    def finish(source: Any) -> CodeType:
        if is_rewritten(name):
            source = plain(source, filename, mode, flags | ast.PyCF_ONLY_AST, True)
            apply_rewrites(source, name)
        code: CodeType = plain(source, filename, mode, flags, *rest, **more)
        return code

    if mode == "exec" and not flags & ast.PyCF_ONLY_AST:
        with contextlib.suppress(RecursionError):  # Such a tree is too deep to change.
            for wanted, compiler in _compilers:
                if wanted(name):
                    return compiler(source, name, finish)
            return finish(source)
    return plain(source, filename, mode, flags, *rest, **more)
