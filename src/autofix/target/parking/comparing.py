"""Line a unit up with its edited version, and make sure that no changed part of it has run."""

from __future__ import annotations

import ast
import sys
from typing import Any, NamedTuple

from ..system.code_map import Moves
from .points import Point, declarations, mentioned_names, point_at
from .units import Key, Unit, key_of

_Function = (ast.FunctionDef, ast.AsyncFunctionDef)


class CannotResume(Exception):
    """Its text says why, as a clause."""


class Scope(NamedTuple):
    """Where a block of the edited tree stands."""

    function: ast.FunctionDef | None = None
    #: The class whose private names it uses.
    owner: str = ""
    #: Old code is still running here, and would go on making the old functions.
    is_frozen: bool = False


class Rest(NamedTuple):
    """The edited statements that follow a point."""

    block: list[ast.stmt]
    start: int
    scope: Scope


class Comparison:
    def __init__(
        self, unit: Unit, new: ast.Module, running: set[Key], trusts_history: bool
    ) -> None:
        """`running`: the functions that have a frame. `history` misses what TorchScript runs."""
        self.unit, self.new = unit, new
        self._running, self._trusts_history = running, trusts_history
        self.have_run = unit.have_run()
        self.moves = Moves()
        #: The lines of the edited unit that may have run.
        self.lines_run: set[int] = set()
        self.functions: dict[Key, Key] = {}
        self.rests: dict[Point, Rest] = {}
        #: New imports and functions among the top-level statements that have run.
        self.additions: list[ast.stmt] = []
        self._line = 1
        old = unit.tree()
        self._old_names = mentioned_names(old)
        is_running = key_of(unit.code) in running
        scope = Scope(is_frozen=is_running and not self._has_points(old.body))
        self._block(old.body, new.body, scope)

    def _block(self, old: list[ast.stmt], new: list[ast.stmt], scope: Scope) -> None:
        """Up to the first point that was never passed. What follows it may be anything."""
        has_points, position = self._has_points(old), 0
        for index in range(len(old) + 1):
            if has_points and index >= declarations(old):
                self.rests[point_at(old, index)] = Rest(new, position, scope)
                if point_at(old, index) not in self.unit.passed:
                    return
            while new is self.new.body and position < len(new) and self._is_addition(new[position]):
                self.additions.append(new[position])
                position += 1
            if position < len(new):
                self._line = new[position].lineno
            self._require((index < len(old)) == (position < len(new)))
            if index < len(old):
                self._same(old[index], new[position], scope, is_pointed=has_points)
                position += 1

    def _same(self, old: Any, new: Any, scope: Scope, is_pointed: bool = False) -> None:
        self._require(type(old) is type(new))
        if isinstance(old, list):
            self._require(len(old) == len(new))
            for old_item, new_item in zip(old, new):
                self._same(old_item, new_item, scope)
        elif isinstance(old, ast.AST):
            self._node(old, new, scope, is_pointed)
        else:
            self._require(old == new)

    def _node(self, old: Any, new: Any, scope: Scope, is_pointed: bool) -> None:
        if hasattr(old, "lineno"):
            self._line = new.lineno
            self.moves.note(old, new)
            last = new.end_lineno if isinstance(new, ast.expr) else new.lineno
            self.lines_run.update(range(new.lineno, (last or new.lineno) + 1))
        if isinstance(old, (*_Function, ast.Lambda)):
            self.functions[key_of(old)] = key_of(new)
        if isinstance(old, ast.ClassDef):
            scope = scope._replace(owner=old.name)
        for field, value in ast.iter_fields(old):
            edited = getattr(new, field)
            if field == "body" and isinstance(old, _Function):
                self._function_body(old, new, scope)
            elif field in ("body", "orelse") and self._was_never_taken(value, scope):
                continue
            elif field in ("body", "orelse") and is_pointed and self._has_points(value):
                self._block(value, edited, scope)
            elif is_pointed and not isinstance(old, (*_Function, ast.ClassDef)):
                # A handler, or a loop without points, is never taken over.
                self._same(value, edited, scope._replace(is_frozen=True))
            else:
                self._same(value, edited, scope)

    def _function_body(self, old: Any, new: Any, outer: Scope) -> None:
        is_running = key_of(old) in self._running
        if outer.is_frozen or not (self._trusts_history or is_running):
            self._same(old.body, new.body, outer._replace(is_frozen=True))
        if self._has_points(old.body):
            self._block(old.body, new.body, Scope(new, outer.owner))
        elif is_running or key_of(old) in self.have_run:
            self._same(old.body, new.body, Scope(None, outer.owner, is_frozen=is_running))

    def _was_never_taken(self, block: Any, scope: Scope) -> bool:
        if scope.is_frozen or not (isinstance(block, list) and block):
            return False
        start = point_at(block, 0)
        return start in self.unit.branches and start not in self.unit.passed

    def _has_points(self, block: Any) -> bool:
        is_block = isinstance(block, list) and bool(block) and isinstance(block[0], ast.stmt)
        return is_block and point_at(block, len(block)) in self.unit.points

    def _is_addition(self, statement: ast.stmt) -> bool:
        """Whether to run it late changes nothing: it only binds names that were never used."""
        if isinstance(statement, ast.FunctionDef):
            defaults = [*statement.args.defaults, *filter(None, statement.args.kw_defaults)]
            is_plain = all(isinstance(default, ast.Constant) for default in defaults)
            is_new = statement.name not in self._old_names
            return is_plain and is_new and not statement.decorator_list
        if isinstance(statement, ast.Import):
            modules = [alias.name for alias in statement.names]
        elif isinstance(statement, ast.ImportFrom) and not statement.level:
            modules = [statement.module or ""]
        else:
            return False
        names = mentioned_names(statement)
        is_loaded = all(module in sys.modules and module != "__future__" for module in modules)
        return is_loaded and bool(names) and names.isdisjoint(self._old_names)

    def _require(self, holds: bool) -> None:
        if not holds:
            name = self.unit.name.rpartition("/")[2]
            raise CannotResume(f"the edit at line {self._line} of {name} is in code that had run")
