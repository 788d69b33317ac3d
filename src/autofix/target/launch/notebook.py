"""Run a notebook's code cells in order, without IPython."""

from __future__ import annotations

import ast
import builtins
import inspect
import json
import linecache
import os
import sys
from typing import Any, NamedTuple

from ..system.scratch import Scratch
from ..system.words import split_words
from .magics import RUN_MAGIC, WITH_EFFECT, to_python

#: How a mark begins that stands while a statement runs whose cell is tagged `raises-exception`.
EXPECTS_ERROR = "expects-error"


class Cell(NamedTuple):
    #: Cells of every kind count, from 1.
    number: int
    filename: str
    lines: list[str]
    tree: ast.Module
    may_raise: bool
    #: It has code that is not to be run.
    skipped: bool


#: The cells of the main notebook that have begun, and the others.
_begun: list[Cell] = []
_pending: list[Cell] = []


def parse_cells(path: str, *, every: bool = False) -> list[Cell]:
    """The code cells, whose sources tracebacks can show from now on."""
    with open(path, "rb") as file:
        cells = cells_in(file.read(), path, every=every)
    for cell in cells:
        linecache.cache[cell.filename] = (0, None, cell.lines, cell.filename)
    return cells


def cells_in(content: bytes, path: str, *, every: bool = False) -> list[Cell]:
    """Unless `every` is wanted, the cells that the author did not run are empty."""
    numbered = enumerate(json.loads(content)["cells"], 1)
    cells = {number: cell for number, cell in numbered if cell["cell_type"] == "code"}
    executed = {number for number, cell in cells.items() if cell.get("execution_count")}
    parsed = []
    for number, cell in cells.items():
        name, source, tags = f"{path}#{number}", "".join(cell["source"]), _tags(cell)
        lines = [line + "\n" for line in source.replace("\r\n", "\n").split("\n")]
        unwanted = "skip-execution" in tags or (executed and number not in executed)
        skipped = bool(unwanted and source.strip() and not every)
        may_raise = "raises-exception" in tags
        try:
            tree = to_python("" if skipped else "".join(lines), name)
        except SyntaxError:
            if not may_raise:
                raise
        else:
            parsed.append(Cell(number, name, lines, tree, may_raise, skipped))
    return parsed


def _tags(cell: dict[str, Any]) -> list[object]:
    metadata = cell.get("metadata")
    tags = metadata.get("tags") if isinstance(metadata, dict) else None
    return tags if isinstance(tags, list) else []


def run(
    path: str, cells: list[Cell], namespace: dict[str, Any], spec: dict[str, Any], scratch: Scratch
) -> None:
    os.chdir(os.path.dirname(path))  # As Jupyter does.
    sys.path.insert(0, "")  # Likewise, so that imports follow a `%cd`.
    shell = _Shell(namespace, scratch)
    vars(builtins).setdefault("display", lambda *values, **options: print(*values, sep="\n"))
    namespace.update({RUN_MAGIC: shell.run_magic, "get_ipython": lambda: shell})
    if any(cell.skipped for cell in cells):
        scratch.mark("skipped-cells")
    _pending[:] = cells
    while _pending:
        cell = _pending.pop(0)
        _begun.append(cell)
        if cell.may_raise:
            _run_up_to_its_error(cell, shell, scratch, spec["known_errors"])
        else:
            shell.execute(cell.tree.body, cell.filename)


def read_again(path: str) -> None:
    """In a resumed trial, whose notebook may have been edited."""
    _pending[:] = [cell for cell in parse_cells(path) if cell.number > _begun[-1].number]


def _run_up_to_its_error(cell: Cell, shell: _Shell, scratch: Scratch, known: list[str]) -> None:
    """An autograd error ends the process. Its mark stays, and is `known` to the next attempt."""
    for index, statement in enumerate(cell.tree.body):
        mark = f"{EXPECTS_ERROR}-{cell.number}-{index}"
        if mark in known:
            return
        scratch.mark(mark)
        try:
            shell.execute([statement], cell.filename)
        except (Exception, SystemExit):
            return
        finally:
            os.unlink(scratch.path("mark", mark))


class _Shell:
    """Runs cells, and the magics that later cells depend on. The rest do nothing."""

    def __init__(self, namespace: dict[str, Any], scratch: Scratch) -> None:
        self._namespace = namespace
        self._scratch = scratch
        self._flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT

    def execute(self, statements: list[ast.stmt], filename: str) -> None:
        import __future__

        code = compile(ast.Module(statements, []), filename, "exec", self._flags, dont_inherit=True)
        self._flags |= code.co_flags & __future__.annotations.compiler_flag
        result = eval(code, self._namespace)
        if code.co_flags & inspect.CO_COROUTINE:
            import asyncio

            asyncio.run(result)

    def run_magic(self, name: str, line: str = "", body: str = "") -> list[str]:
        if name in WITH_EFFECT:
            getattr(self, f"_{name}")(self._expand(line), body)
        else:
            self._scratch.mark("skipped-magics")
        return []

    def run_line_magic(self, name: str, line: str) -> None:
        """What an exported notebook calls in place of a magic."""

    def system(self, command: str) -> None:
        self.run_magic("!")

    def _expand(self, line: str) -> str:
        for name, value in self._namespace.items():
            if f"{{{name}}}" in line or f"${name}" in line.replace("/", " ").split():
                line = line.replace(f"{{{name}}}", str(value)).replace(f"${name}", str(value))
        return line

    def _cd(self, line: str, body: str) -> None:
        folder = os.path.expanduser(" ".join(_operands(line)) or "~")
        if os.path.isdir(folder):  # IPython, too, carries on without it.
            os.chdir(folder)

    def _mkdir(self, line: str, body: str) -> None:
        for folder in _operands(line):
            os.makedirs(os.path.expanduser(folder), exist_ok=True)

    def _env(self, line: str, body: str) -> None:
        name, separator, value = line.partition("=" if "=" in line else " ")
        if separator:
            os.environ[name.strip()] = value.strip()

    def _run(self, line: str, body: str) -> None:
        import runpy

        words = split_words(line)
        while words[0].startswith("-"):
            del words[0]
        path = os.path.abspath(words[0] if os.path.exists(words[0]) else f"{words[0]}.py")
        if path.endswith(".ipynb"):
            for cell in parse_cells(path, every=True):
                self.execute(cell.tree.body, cell.filename)
            return
        before, sys.argv = sys.argv, words
        try:
            names = runpy.run_path(path, self._namespace, "__main__")
        finally:
            sys.argv = before
        self._namespace.update({k: v for k, v in names.items() if not k.startswith("__")})

    def _writefile(self, line: str, body: str) -> None:
        mode = "a" if {"-a", "--append"} & set(line.split()) else "w"
        with open(os.path.expanduser(_operands(line)[0]), mode, encoding="utf-8") as file:
            file.write(body)

    _set_env = _env
    _file = _writefile


def _operands(line: str) -> list[str]:
    return [word for word in split_words(line, comments=True) if not word.startswith("-")]
