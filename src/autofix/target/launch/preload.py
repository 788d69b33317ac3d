"""Import the libraries that a script begins with, without running any code of the project."""

from __future__ import annotations

import ast
import contextlib
import importlib
import os
import re
import site
import sys
import sysconfig
from collections.abc import Iterator
from glob import escape, glob
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from itertools import takewhile
from types import CodeType
from typing import Any

from ..isolation.files.caches import is_within
from ..isolation.files.tripwire import WouldWrite, refusing_writes
from . import entries, notebook

# Importing one of these opens a window, reads the command line, or joins a job.
_NEVER = frozenset({"__main__", "antigravity", "this", "mpi4py", "kivy", "pyglet", "isaacgym"})
#: No call into these changes what a later import does.
_HARMLESS = frozenset({"logging", "numpy", "random", "torch", "warnings"})


def preload(setup: dict[str, Any]) -> bool:
    """False if a library was left half imported, because it wanted to write a file."""
    command = setup["command"]
    sys.argv[:] = command["argv"]
    # The first optimizer imports it. A launcher trains nothing, and its workers start cold.
    if not command["target"].startswith("torch.distributed."):
        with contextlib.suppress(Exception):
            importlib.import_module("torch._dynamo")
    with refusing_writes(setup["cwd"], setup["tmp"]) as refused, contextlib.suppress(WouldWrite):
        _follow_command(command, setup.get("imports_from", command["target"]))
    sys.stdout.flush()  # Or every fork would print what the libraries did.
    return not refused


def _follow_command(command: dict[str, Any], source: str) -> None:
    walk = _Walk(entries.import_root(command))
    # Whatever is wrong with the script is for the trial to meet and report.
    with contextlib.suppress(Exception):
        if command["kind"] == "module":
            walk.load(command["target"], ("__main__",))
        elif command["kind"] == "notebook":
            cells = notebook.parse_cells(source)
            walk.follow([statement for cell in cells for statement in cell.tree.body], "", {})
        else:
            walk.file(source, "")
    _reuse(walk.compiled)


def _reuse(compiled: dict[tuple[str, bytes], CodeType]) -> None:
    """Trials write no bytecode, so each would compile the project's modules anew."""
    compile_source = SourceFileLoader.source_to_code

    def source_to_code(loader: SourceFileLoader, data: Any, path: Any, **options: Any) -> CodeType:
        known = compiled.get((path, data)) if type(data) is bytes and not options else None
        return known or compile_source(loader, data, path, **options)

    setattr(SourceFileLoader, "source_to_code", source_to_code)  # noqa: B010


class _Walk:
    """Follows imports in the order Python would, until a statement could change what they do."""

    def __init__(self, root: str) -> None:
        self._path = [root, *sys.path]
        self._seen: set[str] = set()
        #: Whether a function of the project, which any call may lead to, changes what imports do.
        self._calls_may_steer = False
        self.compiled: dict[tuple[str, bytes], CodeType] = {}
        homes = [*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib")]
        # A folder that `pip install --target` filled is one too.
        homes += [
            e for e in sys.path if glob(f"{escape(e)}/*.dist-info") and not is_within(root, e)
        ]
        self._library_homes = tuple(os.path.join(home, "") for home in homes)

    def follow(self, body: list[ast.stmt], package: str, origins: dict[str, str]) -> bool:
        """Load a module's imports. False if those after them must wait for the trial.

        `origins` holds the package that each imported name came from.
        """
        for statement in body:
            if isinstance(statement, (ast.Import, ast.ImportFrom)):
                origins.update(_origins(statement, package))
                if not all(self.load(*wanted) for wanted in _wanted(statement, package)):
                    return False
            elif isinstance(statement, ast.Try):
                handlers = [each for handler in statement.handlers for each in handler.body]
                tried = list(takewhile(lambda part: not self._is_missing(part), statement.body))
                if not self.follow(tried, package, origins):
                    return False
                if any(self._steers(inner, origins) for inner in (*handlers, *statement.orelse)):
                    return False
            elif self._steers(statement, origins):
                return False
        return True

    def file(self, path: str, package: str) -> bool:
        with open(path, "rb") as file:
            source = file.read()
        tree = ast.parse(source, path)
        self.compiled[path, source] = compile(tree, path, "exec", dont_inherit=True)
        # The quick test spares most files a walk of their whole tree.
        if not self._calls_may_steer and re.search(rb"environ|putenv|chdir|sys\.", source):
            self._calls_may_steer = any(map(_changes_imports, ast.walk(tree)))
        return self.follow(tree.body, package, {})

    def load(self, name: str, members: tuple[str, ...]) -> bool:
        top = name.partition(".")[0]
        spec = PathFinder.find_spec(top, self._path)
        if spec is None or top in _NEVER:
            return top not in _NEVER
        places = [spec.origin] if spec.origin else list(spec.submodule_search_locations or ())
        if not all(place.startswith(self._library_homes) for place in places):
            return all(self._project(f"{name}.{member}") for member in members or ("",))
        try:
            if members == ("__main__",):  # Importing the module that -m names would run it twice.
                name, members = name.rpartition(".")[0] or "sys", ()
            __import__(name, fromlist=members)
        except (Exception, SystemExit):
            return False
        return True

    def _is_missing(self, statement: ast.stmt) -> bool:
        if not isinstance(statement, (ast.Import, ast.ImportFrom)):
            return False
        tops = _origins(statement, "__main__").values()  # a relative import is never missing
        return any(e not in sys.modules and not PathFinder.find_spec(e, self._path) for e in tops)

    def _steers(self, statement: ast.stmt, origins: dict[str, str]) -> bool:
        """Whether a statement may change what later imports do."""
        if isinstance(statement, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)):
            return False
        if isinstance(statement, ast.If) and "__main__" in ast.dump(statement.test):
            return False
        for node in ast.walk(statement):
            if _changes_imports(node):
                return True
            if isinstance(node, ast.Call) and self._calls_may_steer:
                if origins.get(_root(node)) not in _HARMLESS:
                    return True
            if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
                if _root(node) in origins:  # it patches a module
                    return True
            # A library that is called for its effect may do anything, as `load_dotenv()` does.
            if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
                origin = origins.get(_root(node.value), "")
                if origin and origin not in _HARMLESS and origin not in self._seen:
                    return True
        return False

    def _project(self, dotted: str) -> bool:
        for spec in self._specs(dotted):
            if spec.name not in self._seen and spec.origin and spec.origin.endswith(".py"):
                self._seen.add(spec.name)
                if not self.file(spec.origin, spec.parent or ""):
                    return False
        return True

    def _specs(self, dotted: str) -> Iterator[ModuleSpec]:
        """The modules along a dotted name, found without importing their packages."""
        path, name = self._path, ""
        for part in filter(None, dotted.split(".")):
            spec = PathFinder.find_spec(part, path)
            if spec is None:
                return
            path = list(spec.submodule_search_locations or ())
            spec.name = name = f"{name}.{part}".lstrip(".")
            yield spec


def _wanted(
    statement: ast.Import | ast.ImportFrom, package: str
) -> list[tuple[str, tuple[str, ...]]]:
    names = tuple(alias.name for alias in statement.names)
    if isinstance(statement, ast.Import):
        return [(name, ()) for name in names]
    base = package.rsplit(".", statement.level - 1)[0] if statement.level else ""
    return [(".".join(filter(None, (base, statement.module))), names)]


def _origins(statement: ast.Import | ast.ImportFrom, package: str) -> dict[str, str]:
    tops = [name.partition(".")[0] for name, _ in _wanted(statement, package)]
    if isinstance(statement, ast.ImportFrom):
        return {alias.asname or alias.name: tops[0] for alias in statement.names}
    return {alias.asname or top: top for alias, top in zip(statement.names, tops)}


def _root(node: ast.expr) -> str:
    """ "a" for `a.b(c).d`."""
    while isinstance(node, (ast.Attribute, ast.Call, ast.Subscript)):
        node = node.func if isinstance(node, ast.Call) else node.value
    return node.id if isinstance(node, ast.Name) else ""


def _changes_imports(node: ast.AST) -> bool:
    """Whether it writes to the environment, changes the folder, or touches the import system."""
    if isinstance(node, ast.Subscript) and not isinstance(node.ctx, ast.Load):
        return _last(node.value) == "environ"
    if isinstance(node, ast.Attribute):
        if _last(node.value) == "environ":
            return node.attr not in ("get", "copy", "items", "keys")
        if _last(node.value) == "sys":
            return node.attr in ("path", "modules", "meta_path", "path_hooks")
    return _last(node) in ("putenv", "chdir")


def _last(node: ast.AST) -> str:
    return str(getattr(node, "attr", None) or getattr(node, "id", ""))
