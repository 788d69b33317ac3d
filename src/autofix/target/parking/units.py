"""The project's code as the first run compiled it: one unit for each file or notebook cell."""

from __future__ import annotations

import ast
import os
import pickle
from collections.abc import Callable, Iterator
from importlib.machinery import SourceFileLoader
from types import CodeType
from typing import Any

from ..system import code_map, compiling
from ..system.origins import is_project_file
from . import branches, history, points, trainers
from .points import Point

#: A function's name and first line, which its code and its syntax tree have in common.
Key = tuple[str, int]
#: To mark a module's branches it must be compiled again. That is done for this much source.
_MOST_BYTES_TO_MARK = 100_000


def key_of(function: CodeType | ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda) -> Key:
    if isinstance(function, CodeType):
        return function.co_name, function.co_firstlineno
    if isinstance(function, ast.Lambda):
        return "<lambda>", function.lineno
    return function.name, min(node.lineno for node in (function, *function.decorator_list))


def codes_in(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from codes_in(constant)


def by_key(code: CodeType) -> dict[Key, CodeType]:
    """The functions in some code, but for lambdas that share a line."""
    every = list(codes_in(code))[1:]
    found = {key_of(inner): inner for inner in every}
    shared = {key_of(inner) for inner in every if found[key_of(inner)] is not inner}
    return {key: inner for key, inner in found.items() if key not in shared}


def real_name(filename: str) -> str:
    """With links resolved. A cell is named `path#number`."""
    path, mark, cell = filename.partition(".ipynb#")
    return f"{os.path.realpath(f'{path}.ipynb')}#{cell}" if mark else os.path.realpath(filename)


class Unit:
    def __init__(self, source: Any, code: CodeType, own_points: set[Point]) -> None:
        """`source` is its text, or its pickled tree."""
        self._source, self.code, self.points = source, code, own_points
        self.name = real_name(code.co_filename)
        #: The branches that say when they are taken, in functions that have no points.
        self.branches: set[Point] = set()
        #: The points that any call has gone past, and the branches that it has taken.
        self.passed: set[Point] = set()
        self._tests = [(key_of(inner), history.follow(inner)) for inner in codes_in(code)]

    def tree(self) -> ast.Module:
        """A new one, without points."""
        is_pickled = isinstance(self._source, _Pickled)
        tree: ast.Module = pickle.loads(self._source) if is_pickled else ast.parse(self._source)
        return tree

    def have_run(self) -> set[Key]:
        return {key for key, has_run in self._tests if has_run()}


class _Pickled(bytes):
    pass


class Units:
    """Records each unit from now on, and gives points to those that may train."""

    def __init__(self, command: dict[str, Any]) -> None:
        self.all: list[Unit] = []
        self.is_recording = True
        self._command = command
        self._main_files = {real_name(command["target"])}
        self._trainers: frozenset[str] = frozenset()
        self._models: set[str] = set()
        self._bytes_marked = 0
        compiling.intercept(self._wants, self._compile)
        get_code = SourceFileLoader.get_code

        def get_and_record(loader: SourceFileLoader, name: str) -> Any:
            return self._load(loader, name, get_code)

        setattr(SourceFileLoader, "get_code", get_and_record)  # noqa: B010

    def _wants(self, filename: str) -> bool:
        return self.is_recording and is_project_file(filename)

    def _load(self, loader: SourceFileLoader, name: str, get_code: Callable[..., Any]) -> Any:
        """A module that needs no points may come from its cached bytecode."""
        if not self._wants(loader.path):
            return get_code(loader, name)
        if name in (self._command["target"], f"{self._command['target']}.__main__"):
            self._main_files.add(real_name(loader.path))
        source = loader.get_data(loader.path)
        if b"def forward(" in source and self._bytes_marked + len(source) < _MOST_BYTES_TO_MARK:
            self._bytes_marked += len(source)
            self._models.add(loader.path)
        if self._is_changed(loader.path, source):
            return compile(source, loader.path, "exec", dont_inherit=True)
        code = get_code(loader, name)
        if not self.all or self.all[-1].code is not code:
            self.all.append(Unit(source, code, set()))
        return code

    def _compile(self, source: Any, filename: str, finish: Callable[[Any], CodeType]) -> CodeType:
        is_tree = isinstance(source, ast.AST)
        kept = _Pickled(pickle.dumps(source)) if is_tree else source
        code, own_points, marked = finish(source), set[Point](), set[Point]()
        if self._is_changed(filename, source):
            tree = pickle.loads(kept) if is_tree else ast.parse(source)
            number, is_main = len(self.all), self._is_main(filename)
            self._trainers = trainers.names(tree, filename, self._trainers)
            marked = branches.mark_branches(tree, number, self._trainers)
            own_points = points.add_points(tree, number, self._trainers, is_main)
            plain, code = by_key(code), finish(tree)
            for key, pointed in by_key(code).items():
                if points.RUN in pointed.co_varnames:
                    code_map.note_original(pointed, plain[key])
        self.all.append(Unit(kept, code, own_points))
        self.all[-1].branches = marked
        return code

    def _is_changed(self, filename: str, source: Any) -> bool:
        """Whether it may get points, or marks on its branches."""
        if self._is_main(filename) or filename in self._models:
            return True
        return isinstance(source, bytes) and trainers.may_train(source)

    def _is_main(self, filename: str) -> bool:
        name = real_name(filename)
        return name in self._main_files or name.rpartition("#")[0] in self._main_files
