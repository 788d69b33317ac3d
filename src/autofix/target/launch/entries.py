"""Run a script, a module or a notebook as plain Python would."""

from __future__ import annotations

import builtins
import importlib.util
import os
import runpy
import sys
import types
from importlib.machinery import PathFinder, SourceFileLoader
from typing import Any

from .. import STARTUP_MODULES
from ..system.failure import BadInput
from ..system.scratch import Scratch
from . import notebook

# Functions defined in boot.py are still on the stack, and need their module.
_replaced_mains: list[types.ModuleType] = []


def import_root(command: dict[str, Any]) -> str:
    """What sys.path begins with."""
    if command["kind"] == "module":
        return os.getcwd()
    return os.path.dirname(os.path.realpath(str(command["target"])))


def run(command: dict[str, Any], spec: dict[str, Any], scratch: Scratch) -> None:
    """Source that does not parse is bad input, unless it was edited: then the edit is at fault."""
    kind, target, edited = command["kind"], command["target"], bool(spec["files"])
    main = _become_main(command)
    if kind == "module":
        _run_module(target, edited)
        return
    if target.lower().endswith(".exe"):
        runpy.run_path(target, run_name="__main__")
        return
    try:
        if kind == "notebook":
            cells = notebook.parse_cells(target)
        else:
            with open(target, "rb") as file:
                code = compile(file.read(), target, "exec", dont_inherit=True)
    except (SyntaxError, ValueError) as error:
        if edited:
            raise
        raise BadInput(_unparsable(command["argv"][0], error)) from None
    if kind == "notebook":
        notebook.run(target, cells, vars(main), spec, scratch)
    else:
        loader = SourceFileLoader("__main__", target)
        vars(main).update(__file__=target, __cached__=None, __loader__=loader)
        exec(code, vars(main))


def _become_main(command: dict[str, Any]) -> types.ModuleType:
    main = types.ModuleType("__main__")
    vars(main).update(__builtins__=builtins, __annotations__={})
    _replaced_mains.append(sys.modules["__main__"])
    sys.modules["__main__"] = main
    if "__mp_main__" in sys.modules:
        sys.modules["__mp_main__"] = main
    sys.argv[:] = command["argv"]
    if hasattr(sys, "orig_argv"):
        named = [command["target"]] if command["kind"] == "module" else []
        sys.orig_argv[1:] = [sys.argv[0], *named, *sys.argv[1:]]
    if not getattr(sys.flags, "safe_path", False):
        sys.path.insert(0, import_root(command))
        _forget_shadowed(sys.path[0])
    return main


def _forget_shadowed(root: str) -> None:
    """Let the project's `statistics.py` or `datasets/` win over one that was preloaded."""
    names = {entry.partition(".")[0] for entry in os.listdir(root)} & sys.modules.keys()
    for name in names - STARTUP_MODULES - set(sys.builtin_module_names):
        spec = PathFinder.find_spec(name, [root])
        if spec and spec.origin and spec.origin != getattr(sys.modules[name], "__file__", None):
            for loaded in [key for key in sys.modules if key.partition(".")[0] == name]:
                del sys.modules[loaded]


def _run_module(name: str, edited: bool) -> None:
    top = name.partition(".")[0]
    if top not in sys.modules and importlib.util.find_spec(top) is None:
        raise BadInput(f"cannot find the module {name} with {sys.executable}")
    try:
        runpy._run_module_as_main(name)  # type: ignore[attr-defined]
    except SyntaxError as error:
        if edited or sys.modules["__main__"].__spec__:  # Then it began, and imported the culprit.
            raise
        raise BadInput(_unparsable(error.filename or name, error)) from None
    except SystemExit as error:
        if isinstance(error.__context__, runpy._Error):  # type: ignore[attr-defined]
            raise BadInput(f"cannot run the module {name}: {error.__context__}") from None
        raise


def _unparsable(shown: str, error: SyntaxError | ValueError) -> str:
    version = ".".join(map(str, sys.version_info[:2]))
    if not isinstance(error, SyntaxError):
        return f"cannot parse {shown} as Python {version}: {error}"
    cell = (error.filename or "").partition(".ipynb#")[2]
    place = f"cell {cell}, line {error.lineno}" if cell else f"line {error.lineno}"
    return f"cannot parse {shown} as Python {version}: {error.msg} ({place})"
