"""Changes that a run can pass through without their acting: to a number, or to a limit."""

import ast
import re
from collections.abc import Iterator, Sequence

from autofix.source.changes import Statement

#: These hand most values on as they are, and act only on those beyond a bound.
_LIMITS = re.compile(r"(clamp|clip|nan_to_num|minimum|maximum)\w*")
_NUMBER = r"(?:UnaryOp\(op=USub\(\), operand=)?Constant\(value=[\d.e+-]+\)\)?"


def with_other_numbers(added: Sequence[Statement], removed: Sequence[Statement]) -> list[Statement]:
    """The added statements that differ from a removed one in nothing but numbers."""
    codes, shapes = {old.code for old in removed}, {_shape(old) for old in removed}
    return [new for new in added if new.code not in codes and _shape(new) in shapes]


def lost_numbers(added: Sequence[Statement], removed: Sequence[Statement]) -> list[float]:
    """Those that only the removed statements have, beside the small ones that name an axis."""
    return sorted(_numbers(removed) - _numbers(added) - {0, 1, 2})


def reorders_labels(added: Sequence[Statement], removed: Sequence[Statement]) -> bool:
    """As when two columns of a header change places. Runs compare numbers, and would not see it."""
    ours, theirs = _texts(added), _texts(removed)
    return ours != theirs and sorted(ours) == sorted(theirs)


def unmatched_limits(
    ours: Sequence[Statement], theirs: Sequence[Statement]
) -> Iterator[tuple[Statement, str]]:
    """The calls such as `x.clamp(max=100)` whose bounds the other side lacks, with their names."""
    known = [limit for statement in theirs for limit in _limits(statement)]
    bounds = {number for _, numbers in known for number in numbers}
    for statement in ours:
        for name, numbers in _limits(statement):
            if not known or not numbers <= bounds:
                yield statement, name


def _numbers(statements: Sequence[Statement]) -> set[float]:
    nodes = (node for statement in statements for node in statement.parts)
    values = (node.value for node in nodes if isinstance(node, ast.Constant))
    return {value for value in values if isinstance(value, int | float)}


def _texts(statements: Sequence[Statement]) -> list[str]:
    """In the order in which they are written."""
    nodes = (node for statement in statements for node in statement.parts)
    constants = [node for node in nodes if isinstance(node, ast.Constant)]
    constants.sort(key=lambda node: (node.lineno, node.col_offset))
    return [node.value for node in constants if isinstance(node.value, str)]


def _shape(statement: Statement) -> str:
    """The same for `[50, 400]` and `[50, 400, 1500]`."""
    return re.sub(rf"{_NUMBER}(, {_NUMBER})*\)*", "#", statement.code)


def _limits(statement: Statement) -> Iterator[tuple[str, set[object]]]:
    for call in (node for node in statement.parts if isinstance(node, ast.Call)):
        name = getattr(call.func, "attr", "") or getattr(call.func, "id", "")
        if _LIMITS.fullmatch(name) or (name in ("min", "max") and len(call.args) > 1):
            given = (*call.args, *(keyword.value for keyword in call.keywords))
            bounds = (node.operand if isinstance(node, ast.UnaryOp) else node for node in given)
            yield name, {node.value for node in bounds if isinstance(node, ast.Constant)}
