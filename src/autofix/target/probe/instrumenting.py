"""Compile the project's files so that each expression reports its value, at the same positions."""

from __future__ import annotations

import ast
import builtins
import os
from typing import Any, Callable

from ..system import compiling

_REPORT = "__autofix_sees__"
#: A unit, and a span in it as a frame has one: line, end line, column, end column.
Span = tuple[str, int, int, int, int]
_VALUES = (ast.Call, ast.BinOp, ast.UnaryOp, ast.IfExp, ast.ListComp, ast.DictComp, ast.Dict)
_LOADS = (ast.Name, ast.Attribute, ast.Subscript, ast.List, ast.Tuple)
#: Fields whose expressions are never a tensor, or may not be a call.
_SKIPPED = frozenset({"annotation", "returns", "decorator_list", "bases", "pattern", "type_params"})


def install(wanted: Callable[[str], bool], report: Callable[[int, Any], Any]) -> list[Span]:
    """From now on, `report` is given each value with its place in the list that is returned."""
    spans: list[Span] = []

    def wrap(tree: ast.Module, filename: str) -> None:
        _Wrapper(os.path.realpath(filename), spans).wrap_inside(tree)

    vars(builtins)[_REPORT] = report
    compiling.rewrite(wanted, wrap)
    return spans


class _Wrapper:
    def __init__(self, unit: str, spans: list[Span]) -> None:
        self._unit, self._spans = unit, spans

    def wrap_inside(self, node: ast.AST) -> None:
        for name, value in ast.iter_fields(node):
            if name in _SKIPPED:
                continue
            if isinstance(value, list):
                value[:] = [self._wrapped(e) if isinstance(e, ast.AST) else e for e in value]
            elif isinstance(value, ast.AST):
                # What is called, and a tuple of slices, must stay as they are.
                if name == "func" or (name == "slice" and isinstance(value, ast.Tuple)):
                    self.wrap_inside(value)
                else:
                    setattr(node, name, self._wrapped(value))

    def _wrapped(self, node: Any) -> Any:
        self.wrap_inside(node)
        is_read = isinstance(node, _LOADS) and isinstance(node.ctx, ast.Load)
        if not is_read and not isinstance(node, _VALUES):
            return node
        site = ast.Constant(len(self._spans))
        self._spans.append(
            (
                self._unit,
                node.lineno,
                node.end_lineno or 0,
                node.col_offset,
                node.end_col_offset or 0,
            )
        )
        call = ast.Call(ast.Name(_REPORT, ast.Load()), [site, node], [])
        for each in (call, call.func, site):
            ast.copy_location(each, node)
        return call
