"""Whether a parked process can become a given trial, and what must change in it for that."""

from __future__ import annotations

import ast
import base64
import gc
import importlib
import linecache
import os
import sys
import traceback
from types import AsyncGeneratorType, CodeType, CoroutineType, FunctionType, GeneratorType
from typing import TYPE_CHECKING, Any

from ..parking.comparing import CannotResume, Comparison
from ..parking.editing import Edit
from ..parking.units import Unit, Units, codes_in, key_of, real_name
from ..system.libraries import loaded_files
from ..system.origins import is_project_file
from . import notebook

if TYPE_CHECKING:
    from .session import Session

#: For each kind of suspended call, the attribute that holds its code.
_SUSPENDED = {GeneratorType: "gi_code", CoroutineType: "cr_code", AsyncGeneratorType: "ag_code"}


class Plan:
    def __init__(self, session: Session, edits: list[Edit]) -> None:
        self._session, self._edits = session, edits

    def apply(self) -> None:
        importlib.invalidate_caches()
        linecache.checkcache()
        if (command := self._session.spec["command"])["kind"] == "notebook":
            notebook.read_again(command["target"])
        # If a file was compiled twice, its recorded frames are still moved only once.
        moves = {edit.comparison.unit.name: edit.comparison.moves for edit in self._edits}
        self._session.watcher.stacks.move(lambda filename: moves.get(real_name(filename)))
        for edit in self._edits:
            edit.apply()


class Planner:
    """Made in the parked process, whose state it looks at once."""

    def __init__(self, session: Session, units: Units) -> None:
        from ..probe import resuming

        self._session, self._units = session, units.all
        self._probe = resuming.Requirements(session.watcher)
        self._functions: list[FunctionType] = []
        self._running = {id(frame.f_code) for frame, _ in traceback.walk_stack(sys._getframe())}
        own_codes = {id(code) for unit in self._units for code in codes_in(unit.code)}
        for value in gc.get_objects():
            if type(value) is FunctionType and id(value.__code__) in own_codes:
                self._functions.append(value)
            elif type(value) in _SUSPENDED:
                self._running.add(id(getattr(value, _SUSPENDED[type(value)])))

    def plan(self, spec: dict[str, Any]) -> Plan:
        from ..probe.sightings import is_among

        first, watch = self._session.spec, spec["watch"]
        if reason := self._probe.unmet(watch, spec["horizon"]):
            raise CannotResume(reason)
        for setting in ("command", "known_errors"):
            if spec[setting] != first[setting]:
                raise CannotResume("it runs other code from the start")
        trees: dict[str, Any] = {}
        for path, content in spec["files"].items():
            if content != first["files"].get(path):
                trees.update(self._edited_trees(path, base64.b64decode(content)))
        lines = self._probe.lines_that_must_not_have_run(watch, spec["horizon"])
        named = {*trees, *(real_name(name) for name, _ in (*lines, *spec["excused_lines"]))}
        edits = [
            self._edit(unit, trees[unit.name]() if unit.name in trees else unit.tree())
            for unit in self._units
            if unit.points
            # An edit gives each function its plain code back. The compiler cannot read the marks.
            or (unit.branches and watch.get("compiled"))
            or unit.name in named
            or is_among(unit.name, [*(watch.get("sightings") or ()), *(watch.get("outputs") or ())])
        ]
        for name, line in lines:
            self._require_not_run(real_name(name), line, edits)
        return Plan(self._session, edits)

    def _edited_trees(self, path: str, content: bytes) -> dict[str, Any]:
        """For each unit in a file, a function that makes its tree."""
        shown = os.path.basename(path)
        if path.endswith(".ipynb"):
            return self._edited_cells(path, content)
        is_known = any(unit.name == path for unit in self._units)
        is_loaded = any(os.path.realpath(file) == path for file in loaded_files().get(shown, ()))
        if not path.endswith(".py") and not is_known:
            raise CannotResume(f"the set-up may have read {shown}")
        if is_loaded and not is_known:
            raise CannotResume(f"{shown} had been imported")
        return {path: lambda: ast.parse(content)}

    def _edited_cells(self, path: str, content: bytes) -> dict[str, Any]:
        def trees() -> dict[str, ast.Module]:
            return {cell.filename: cell.tree for cell in notebook.cells_in(content, path)}

        compiled = list(dict.fromkeys(u.name for u in self._units if u.name.startswith(f"{path}#")))
        if list(trees())[: len(compiled)] != compiled:
            raise CannotResume("cells that had run were added or removed")
        return {name: lambda name=name: trees()[name] for name in compiled}

    def _edit(self, unit: Unit, tree: ast.Module) -> Edit:
        codes: dict[int, CodeType] = {id(code): code for code in codes_in(unit.code)}
        running = {key_of(code) for number, code in codes.items() if number in self._running}
        trusts_history = "script" not in self._session.watcher.features
        return Edit(
            Comparison(unit, tree, running, trusts_history),
            [function for function in self._functions if id(function.__code__) in codes],
            [call for call in self._session.activations.running if id(call.code) in codes],
        )

    def _require_not_run(self, name: str, line: int, edits: list[Edit]) -> None:
        own = [edit.comparison for edit in edits if edit.comparison.unit.name == name]
        if own:
            may_have_run = any(line in comparison.lines_run for comparison in own)
        else:
            may_have_run = not is_project_file(name) and self._session.watcher.stacks.has(
                name, line
            )
        if may_have_run:
            raise CannotResume(f"line {line} of {os.path.basename(name)} had run")
