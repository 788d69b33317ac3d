"""Which of a file's functions and loops may lead to training, or build an optimizer for it.

Only those get points, as numba and `datasets.map` read other functions' bytecode. The answer is a
guess from the calls in the source. A wrong one costs time, and changes no result.
"""

from __future__ import annotations

import ast
import functools
import os
import re
import sys
from collections.abc import Iterator

#: The methods by which torch and the frameworks built on it train.
_METHODS = frozenset({"backward", "step", "grad", "fit", "train"})
_CALLS_ONE = re.compile(rb"\.(parameters|%b)\(" % "|".join(sorted(_METHODS)).encode())


def may_train(source: bytes) -> bool:
    """A quick test that spares most files a parse."""
    return bool(_CALLS_ONE.search(source))


def leads_to_training(node: ast.AST, trainers: frozenset[str]) -> bool:
    return _trains(_called_in(node), trainers)


def called_in_training(tree: ast.Module, trainers: frozenset[str]) -> set[str]:
    loops = (node for node in ast.walk(tree) if isinstance(node, (ast.For, ast.While)))
    return set().union(*(calls for calls in map(_called_in, loops) if _trains(calls, trainers)))


def _called_in(node: ast.AST) -> set[str]:
    """A method is listed both by its name and with a dot before it."""
    called = set()
    for call in ast.walk(node):
        if not isinstance(call, ast.Call):
            continue
        name = _callee(call)
        if name != "__init__":  # Most classes call another's, and few of those train.
            called |= {name, f".{name}"} if isinstance(call.func, ast.Attribute) else {name}
        # An optimizer is often made in the call that loads the data and builds the model.
        if name[:1].isupper() and any(_callee(argument) == "parameters" for argument in call.args):
            called.add(".step")
    return called


def _callee(node: ast.AST) -> str:
    if not isinstance(node, ast.Call):
        return ""
    return getattr(node.func, "attr", "") or getattr(node.func, "id", "")


def _trains(called: set[str], trainers: frozenset[str]) -> bool:
    return not called.isdisjoint(trainers) or any(f".{name}" in called for name in _METHODS)


def names(tree: ast.Module, filename: str, known: frozenset[str]) -> frozenset[str]:
    """The functions that may train: the file's, those that it imports, and the `known` ones."""
    imported = (_names_in(path) for path in _imported_files(tree, filename))
    return _closure(tree, known.union(*imported))


def _closure(tree: ast.Module, trainers: frozenset[str]) -> frozenset[str]:
    functions = (node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef))
    calls = [(function.name, _called_in(function)) for function in functions]
    while found := {name for name, called in calls if _trains(called, trainers)} - trainers:
        trainers |= found
    return trainers


@functools.cache
def _names_in(path: str) -> frozenset[str]:
    try:
        with open(path, "rb") as file:
            source = file.read()
        return _closure(ast.parse(source), frozenset()) if may_train(source) else frozenset()
    except (OSError, SyntaxError, ValueError):
        return frozenset()


def _imported_files(tree: ast.Module, filename: str) -> Iterator[str]:
    """Where the file's imports would lie if they are the project's."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            modules = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            package = node.module or ""
            modules = [package, *(f"{package}.{alias.name}" for alias in node.names)]
        else:
            continue
        for root in {sys.path[0], os.path.dirname(filename)}:
            for module in modules:
                yield os.path.join(root, *module.split(".")) + ".py"
