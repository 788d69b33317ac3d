"""Find out which of a few given lines run. It stops looking once all of them have."""

from __future__ import annotations

import dis
import os
import sys
import threading
from types import CodeType, FrameType
from typing import Any, Callable

from ..system import code_map


class Coverage:
    def __init__(self, wanted: list[tuple[str, int, int]], passes: Callable[[], int]) -> None:
        """Each entry is a unit and the first and last line of a statement."""
        #: The statements that have not run yet.
        self.missing = {(unit, first, last) for unit, first, last in wanted}
        #: How many passes came before the latest of them first ran.
        self.covered_at, self._passes = 0, passes
        self._statements: dict[CodeType, dict[int, tuple[str, int, int]]] = {}
        self._units: dict[str, bool] = {}
        if wanted:
            threading.settrace(self._call)
            sys.settrace(self._call)

    def _call(self, frame: FrameType, event: str, argument: Any) -> Any:
        code = frame.f_code
        wanted = self._units.get(code.co_filename)
        if wanted is None:
            unit = os.path.realpath(code.co_filename)
            wanted = self._units[code.co_filename] = any(e[0] == unit for e in self.missing)
        return (
            self._line
            if wanted and not code_map.is_outdated(code) and self._left_in(code)
            else None
        )

    def _line(self, frame: FrameType, event: str, argument: Any) -> Any:
        left = self._left_in(frame.f_code)
        if event == "line" and frame.f_lineno in left:
            statement = left.pop(frame.f_lineno)
            if statement in self.missing:
                self.missing.remove(statement)
                self.covered_at = self._passes()
            if not self.missing:
                _stop_tracing(frame)
                return None
        return self._line

    def _left_in(self, code: CodeType) -> dict[int, tuple[str, int, int]]:
        if code not in self._statements:
            unit = os.path.realpath(code.co_filename)
            lines = [line for _, line in dis.findlinestarts(code) if line]
            self._statements[code] = {
                line: statement
                for statement in list(self.missing)
                for line in lines
                if statement[0] == unit and statement[1] <= line <= statement[2]
            }
        return self._statements[code]


def _stop_tracing(frame: FrameType | None) -> None:
    threading.settrace(None)
    sys.settrace(None)
    # On Python 3.9, a frame that keeps its trace function goes on giving the last traced line.
    while frame is not None:
        del frame.f_trace
        frame = frame.f_back
