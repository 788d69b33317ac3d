"""Note which branches run in the functions that each step calls, though they have no points.

A late fault often lies in a branch that is first taken at that step. Its edit can then be taken on
by a copy that was parked late in training.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator

from ..system.compiling import statements
from .points import ACTIVATIONS, Point, own_nodes, point_at
from .trainers import called_in_training


def mark_branches(tree: ast.Module, unit: int, trainers: frozenset[str]) -> set[Point]:
    """Change the tree, before it is given points. Returns the start of each marked branch."""
    marked = set()
    for function in _step_functions(tree, trainers):
        for choice in [node for node in own_nodes(function) if isinstance(node, ast.If)]:
            for branch in filter(None, (choice.body, choice.orelse)):
                start = point_at(branch, 0)
                branch[:0] = statements(f"{ACTIVATIONS}.takes({unit}, {start})", branch[0])
                marked.add(start)
    return marked


def _step_functions(tree: ast.Module, trainers: frozenset[str]) -> Iterator[ast.FunctionDef]:
    """Methods, and what a training loop calls. A decorator, such as numba's, may read bytecode."""
    called = called_in_training(tree, trainers)
    classes = [node for node in tree.body if isinstance(node, ast.ClassDef)]
    parents: list[ast.Module | ast.ClassDef] = [tree, *classes]
    for parent in parents:
        for node in parent.body:
            if not isinstance(node, ast.FunctionDef) or node.decorator_list:
                continue
            if node.name not in trainers and (parent is not tree or node.name in called):
                yield node
