"""Put a point before each statement, at which a running function can be parked or taken over.

    def main():                       def main():
        data = load()                     run = enter(..., lambda: (data, batch))
        for batch in data:                if run.reaches(A): data = load()
            train(batch)                  if run.reaches(B):
                                              for batch in data:
                                                  if run.reaches(C): train(batch)
                                                  run.ends(D)
                                                  if run.leaves_loop(): break
                                          run.ends(E)
                                          return run.result

The lambda is never called. It makes each variable a cell, which edited code can then share.
`activations` has the other side.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator

from ..system.compiling import statements
from .trainers import leads_to_training

#: A statement's line and column. With a negative line: the end of the block that it is last in.
Point = tuple[int, int]
#: The built-in name of the activations, and a function's variable for its own.
ACTIVATIONS, RUN = "__autofix_activations__", "__autofix_run__"

_LOOPS = (ast.For, ast.While)
_SUSPENDS = (ast.Yield, ast.YieldFrom, ast.Await, ast.AsyncFor, ast.AsyncWith)
#: These look at the frame that calls them, which is another one once it is taken over.
_READ_THEIR_FRAME = frozenset({"locals", "vars", "dir", "eval", "exec"})


def point_at(block: list[ast.stmt], index: int) -> Point:
    if index == len(block):
        return -block[-1].lineno, block[-1].col_offset
    return block[index].lineno, block[index].col_offset


def declarations(block: list[ast.stmt]) -> int:
    """How many statements must stay first: a docstring, and imports from `__future__`."""
    for index, statement in enumerate(block):
        is_text = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
        is_future = isinstance(statement, ast.ImportFrom) and statement.module == "__future__"
        if not (is_future or (is_text and index == 0)):
            return index
    return len(block)


def own_nodes(scope: ast.AST) -> Iterator[ast.AST]:
    """The nodes of a function or module, without the insides of its functions and classes."""
    pending = list(ast.iter_child_nodes(scope))
    for node in pending:
        yield node
        if not isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)):
            pending += ast.iter_child_nodes(node)


def mentioned_names(scope: ast.AST) -> set[str]:
    """Every name that may be a variable there."""
    found = set()
    for node in ast.walk(scope):
        if isinstance(node, ast.alias):
            found.add((node.asname or node.name).partition(".")[0])
        else:
            fields = (getattr(node, field, None) for field in ("id", "arg", "name", "rest"))
            found.update(name for name in fields if isinstance(name, str))
    return found - {"*"}


def add_points(tree: ast.Module, unit: int, trainers: frozenset[str], is_main: bool) -> set[Point]:
    """Change the tree, and return its points. Only the main script has them outside functions."""
    functions = [
        node
        for node in ast.walk(tree)
        if isinstance(node, ast.FunctionDef) and node.name in trainers and _can_be_left(node)
    ]
    variables = [", ".join(sorted(mentioned_names(function))) for function in functions]
    adder = _Adder(trainers)
    for function, names in zip(functions, variables):
        if leads_to_training(function, trainers):
            enter = f"{RUN} = {ACTIVATIONS}.enter({unit}, lambda: ({names},))"
            first, start = function.body[0], declarations(function.body)
            function.body = adder.block(function.body, RUN)
            function.body[start:start] = statements(enter, first)
            function.body += statements(f"return {RUN}.result", first)
    if is_main and tree.body and not any(isinstance(n, _SUSPENDS) for n in own_nodes(tree)):
        tree.body = adder.block(tree.body, f"{ACTIVATIONS}.of_module({unit})")
    return adder.points


def _can_be_left(function: ast.FunctionDef) -> bool:
    for node in own_nodes(function):
        # The rest of a call raises a plain NameError for a variable with no value.
        if isinstance(node, _SUSPENDS) or getattr(node, "id", "") == "UnboundLocalError":
            return False
        if isinstance(node, ast.Call) and getattr(node.func, "id", "") in _READ_THEIR_FRAME:
            if not node.args or getattr(node.func, "id", "") in ("eval", "exec"):
                return False
    return True


class _Adder:
    def __init__(self, trainers: frozenset[str]) -> None:
        self._trainers = trainers
        self.points: set[Point] = set()

    def block(self, block: list[ast.stmt], run: str) -> list[ast.stmt]:
        start = declarations(block)
        pointed = block[:start]
        for index in range(start, len(block)):
            statement, point = block[index], point_at(block, index)
            self.points.add(point)
            self._inside(statement, run)
            (guard,) = statements(f"if {run}.reaches({point}): pass", statement)
            assert isinstance(guard, ast.If)
            guard.body = [statement]
            pointed.append(guard)
        end = point_at(block, len(block))
        self.points.add(end)
        return pointed + statements(f"{run}.ends({end})", block[-1])

    def _inside(self, statement: ast.stmt, run: str) -> None:
        """Handlers and `finally` get no points, and nor do loops that only prepare data."""
        if isinstance(statement, _LOOPS) and not leads_to_training(statement, self._trainers):
            return
        if isinstance(statement, (*_LOOPS, ast.If, ast.With, ast.Try)):
            statement.body = self.block(statement.body, run)
        if isinstance(statement, (*_LOOPS, ast.If, ast.Try)) and statement.orelse:
            statement.orelse = self.block(statement.orelse, run)
        if isinstance(statement, _LOOPS):
            statement.body += statements(f"if {run}.leaves_loop(): break", statement)
