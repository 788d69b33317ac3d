"""Compile the project's files so that they report what they hand out, and which arms they take."""

from __future__ import annotations

import ast
import copy
import os
from typing import Any

#: The builtin that is given a site's number and its value, and returns that value.
REPORT = "__autofix_puts_out__"
#: The standard ways to write a value out, which keep its numbers. `dumps` is JSON's and pickle's.
_WRITE_OUT = ("str", "repr", "round", "dumps", "dump", "safe_dump", "pformat")
_ORDERINGS = (ast.Lt, ast.LtE, ast.Gt, ast.GtE)


class Instrumenter(ast.NodeTransformer):
    """Each site is described as `model.outputs.Output` is, and added to `sites`."""

    def __init__(self, filename: str, sites: list[dict[str, Any]]) -> None:
        self._unit, self._sites = os.path.realpath(filename), sites
        self._wanted: dict[ast.AST, dict[str, Any]] = {}

    def visit(self, node: Any) -> Any:
        if isinstance(node, ast.stmt):
            self._choose(node)
        self.generic_visit(node)
        if node not in self._wanted:
            return node
        self._sites.append(self._wanted.pop(node))
        number = ast.Constant(len(self._sites) - 1)
        call = ast.Call(ast.Name(REPORT, ast.Load()), [number, node], [])
        for part in (call, call.func, number):
            ast.copy_location(part, node)
        return call

    def _choose(self, statement: ast.stmt) -> None:
        head = [part for part in ast.iter_child_nodes(statement) if isinstance(part, ast.expr)]
        nodes = [node for part in head for node in ast.walk(part)]
        found: dict[ast.expr, str] = {}
        if isinstance(statement, (ast.Assign, ast.Return)) and statement.value is not None:
            found[statement.value] = "computed"
        handed = [leaf for node in nodes for value in _formatted(node) for leaf in _leaves(value)]
        if isinstance(statement, ast.Expr) and isinstance(call := statement.value, ast.Call):
            given = (*call.args, *(keyword.value for keyword in call.keywords))
            handed += [leaf for value in given for leaf in _leaves(value)]
        found.update(dict.fromkeys(handed, "handed"))
        for node in nodes:
            if isinstance(node, ast.Compare) and isinstance(node.ops[0], _ORDERINGS):
                found.setdefault(node, "bound")
            if isinstance(node, ast.IfExp):
                found.update({node.body: "arm", node.orelse: "arm"})
            elif isinstance(node, ast.BoolOp):
                found.update(dict.fromkeys(node.values[1:], "arm"))
        if isinstance(statement, ast.If):
            found[statement.test] = "test"
        texts = "; ".join(map(ast.unparse, head))
        wording = _wording(head, handed) if handed else ""
        for place, (node, kind) in enumerate(found.items()):
            site = {"kind": kind, "unit": self._unit, "line": node.lineno, "statement": texts}
            self._wanted[node] = site | {"name": ast.unparse(node), "slot": f"{place} {wording}"}


def _formatted(node: ast.AST) -> list[ast.expr]:
    """The values that an expression puts into a text."""
    if isinstance(node, ast.FormattedValue):
        return [node.value]
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mod) and _is_text(node.left):
        return [node.right]
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
        if node.func.attr == "format":
            return [*node.args, *(keyword.value for keyword in node.keywords)]
    return []


def _leaves(value: ast.expr) -> list[ast.expr]:
    """The parts of a value that are computed, and not written out."""
    if isinstance(value, (ast.Tuple, ast.List)):
        return [leaf for item in value.elts for leaf in _leaves(item)]
    if isinstance(value, ast.Dict):
        return [leaf for item in value.values for leaf in _leaves(item)]
    if isinstance(value, ast.BinOp) and any(map(_is_text, ast.walk(value))):
        if isinstance(value.op, ast.Add):
            return [*_leaves(value.left), *_leaves(value.right)]
    if isinstance(value, ast.Call):
        called = getattr(value.func, "id", "") or getattr(value.func, "attr", "")
        if value.args and called in _WRITE_OUT:
            return _leaves(value.args[0])
    is_written_out = isinstance(value, (ast.Constant, ast.JoinedStr, ast.Starred, ast.Lambda))
    return [] if is_written_out or _formatted(value) else [value]


def _is_text(node: ast.AST) -> bool:
    return isinstance(node, ast.Constant) and isinstance(node.value, str)


def _wording(head: list[ast.expr], leaves: list[ast.expr]) -> str:
    """A statement with blanks for the values that it hands out."""
    blanks: dict[int, Any] = {id(leaf): ast.Name("_", ast.Load()) for leaf in leaves}
    return "; ".join(map(ast.unparse, copy.deepcopy(head, blanks)))
