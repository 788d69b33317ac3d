"""Carry a script past the errors that come of holding something back.

No reply can be made up for a database, and an upload's made-up reply may lack what its client
reads. The run that meets such an error names the lines that led to it. In the next, a call on one
of them whose result is not used may fail, and the script goes on.
"""

from __future__ import annotations

import ast
import builtins
import linecache
import sys
import time
import traceback
from types import CodeType, FrameType

from ...system import compiling
from ...system.origins import is_project_file
from .border import Border

_EXCUSE = "__autofix_excuses__"
_HANDLER = f"try: pass\nexcept Exception:\n if not {_EXCUSE}(): raise"
#: Raised by the script's own code, these are its mistakes, whatever came before them.
_MISTAKES = (AttributeError, NameError, RuntimeError, TypeError)


class Excuses:
    def __init__(self, border: Border) -> None:
        self._border = border
        #: When the script last trained, and the functions that have led to training.
        self._trained_at = 0.0
        #: They go by their ids, since hashing a code object reads all of it.
        self._trainers: dict[int, CodeType] = {}
        #: For the library of each error so far, what had been held back. It may go on failing.
        self._causes: dict[str, str] = {}
        vars(builtins)[_EXCUSE] = self._excuses
        compiling.rewrite(self._has_lines, self._wrap_calls)

    def note_training(self) -> None:
        self._trained_at = time.time()
        frame: FrameType | None = sys._getframe()
        while frame is not None:  # at every pass and step, so no line numbers are looked up
            self._trainers[id(frame.f_code)] = frame.f_code
            frame = frame.f_back

    def held_since_training(self) -> str:
        return self._border.held_since(self._trained_at)

    def cause_of(self, error: BaseException) -> str:
        """What was held back, if the error can be put down to that."""
        frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
        if not frames or frames[-1].f_globals.get("__name__", "").partition(".")[0] == "torch":
            return ""
        if type(error) in _MISTAKES and is_project_file(frames[-1].f_code.co_filename):
            return ""
        library = "io" if isinstance(error, OSError) else type(error).__module__.partition(".")[0]
        cause = self.held_since_training() or self._causes.get(library, "")
        if cause and library != "builtins":
            self._causes[library] = cause
        return cause

    def lines_behind(self, error: BaseException) -> list[list[str]]:
        """[file, text] of the project's lines that led to the error. A patch may move a line."""
        found = []
        for frame, number in reversed(list(traceback.walk_tb(error.__traceback__))):
            if is_project_file(filename := frame.f_code.co_filename):
                found.append([filename, linecache.getline(filename, number).strip()])
            if id(frame.f_code) in self._trainers:  # To cut this function short would lose steps.
                break
        return found

    def _excuses(self) -> bool:
        error = sys.exc_info()[1]
        assert error is not None and error.__traceback__ is not None
        left = traceback.walk_tb(error.__traceback__.tb_next)
        if any(id(frame.f_code) in self._trainers for frame, _ in left) or not self.cause_of(error):
            return False
        filename, number = (
            error.__traceback__.tb_frame.f_code.co_filename,
            error.__traceback__.tb_lineno,
        )
        line = linecache.getline(filename, number).strip()
        self._border.explain(f"`{line}` failed because something was held back, and was skipped")
        return True

    def _has_lines(self, filename: str) -> bool:
        return any(name == filename for name, _ in self._border.spec["excused_lines"])

    def _wrap_calls(self, tree: ast.Module, filename: str) -> None:
        texts = {text for name, text in self._border.spec["excused_lines"] if name == filename}
        linecache.checkcache(filename)
        source = enumerate(linecache.getlines(filename), 1)
        _CallWrapper({number for number, line in source if line.strip() in texts}).visit(tree)


class _CallWrapper(ast.NodeTransformer):
    def __init__(self, lines: set[int]) -> None:
        self._lines = lines

    def visit_Expr(self, statement: ast.Expr) -> ast.stmt:
        own_lines = range(statement.lineno, (statement.end_lineno or 0) + 1)
        if self._lines.isdisjoint(own_lines):
            return statement
        (guarded,) = compiling.statements(_HANDLER, statement)
        assert isinstance(guarded, ast.Try)
        guarded.body = [statement]
        return guarded
