"""Which statements a patch adds, changes or removes."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache

from autofix.errors import UsageError
from autofix.source.files import lines
from autofix.source.project import Project

#: These leave no trace when they run, or have no effect.
_SILENT = (ast.Pass, ast.Global, ast.Nonlocal, ast.Try)
_LOG_LEVELS = ("debug", "info", "warning", "error", "critical", "exception")


@dataclass(frozen=True)
class Statement:
    """A simple statement, or the head of a compound one."""

    unit: str
    line: int
    end_line: int
    #: Its code, without comments or layout.
    code: str
    is_loop: bool
    in_loop: bool
    node: ast.stmt = field(compare=False, repr=False)

    @property
    def lines(self) -> tuple[str, int, int]:
        return self.unit, self.line, self.end_line

    @property
    def parts(self) -> list[ast.AST]:
        """The nodes of its head."""
        return [node for part in _head(self.node) for node in ast.walk(part)]

    @property
    def only_logs(self) -> bool:
        """A call of `print` or of a logger, a condition on nothing else, or an import."""
        return _only_logs(self.node)


@dataclass(frozen=True)
class Changes:
    #: In the new source and in the old. A statement that only moved is in both.
    added: list[Statement]
    removed: list[Statement]

    @property
    def written(self) -> list[Statement]:
        """The added statements that did not just move."""
        old = {statement.code for statement in self.removed}
        return [statement for statement in self.added if statement.code not in old]


def between(before: Project, after: Project) -> Changes:
    added: list[Statement] = []
    removed: list[Statement] = []
    for unit in dict.fromkeys([*after.changed(), *before.changed()]):
        old, new = statements(before, unit), statements(after, unit)
        keys = ([(statement.code, statement.in_loop) for statement in side] for side in (old, new))
        for tag, start, end, new_start, new_end in lines.compare(*keys):
            if tag != "equal":
                removed += old[start:end]
                added += new[new_start:new_end]
    return Changes(added, removed)


def statements(project: Project, unit: str) -> list[Statement]:
    try:
        return _parsed(unit, project.parseable(unit))
    except UsageError:  # a new file
        return []


@lru_cache(maxsize=16)
def _parsed(unit: str, text: str) -> list[Statement]:
    try:
        tree = compile(text, unit, "exec", ast.PyCF_ONLY_AST | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, True)
    except (SyntaxError, ValueError, RecursionError):  # perhaps a newer Python's
        return []
    return list(_walk(unit, lines.split(text), tree, in_loop=False))


def _walk(unit: str, text: list[str], owner: ast.AST, in_loop: bool) -> Iterator[Statement]:
    for node in ast.iter_child_nodes(owner):
        is_loop = isinstance(node, ast.For | ast.AsyncFor | ast.While)
        if isinstance(node, ast.stmt) and not _is_silent(node):
            first = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
            head = list(_head(node))
            ends = [
                getattr(inner, "end_lineno", None) or 0 for part in head for inner in ast.walk(part)
            ]
            last = max([node.lineno, *ends]) if hasattr(node, "body") else node.end_lineno or first
            yield Statement(unit, first, last, _code(node, head, text), is_loop, in_loop, node)
        if not isinstance(node, ast.expr):
            yield from _walk(unit, text, node, in_loop or is_loop)


def _head(node: ast.stmt) -> Iterator[ast.AST]:
    nested = ast.stmt | ast.excepthandler | ast.match_case
    return (child for child in ast.iter_child_nodes(node) if not isinstance(child, nested))


def _code(node: ast.stmt, head: list[ast.AST], text: list[str]) -> str:
    try:
        return " ".join([type(node).__name__, getattr(node, "name", ""), *map(ast.dump, head)])
    except RecursionError:
        return "".join(text[node.lineno - 1 : node.end_lineno])


def _is_silent(node: ast.stmt) -> bool:
    if isinstance(node, ast.Expr):
        return isinstance(node.value, ast.Constant)
    return isinstance(node, _SILENT) or (isinstance(node, ast.AnnAssign) and node.value is None)


def _only_logs(node: ast.stmt) -> bool:
    if isinstance(node, ast.If):
        return all(map(_only_logs, (*node.body, *node.orelse)))
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
        called = node.value.func
        return getattr(called, "id", "") == "print" or getattr(called, "attr", "") in _LOG_LEVELS
    return isinstance(node, ast.Import)
