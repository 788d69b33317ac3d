"""Whether a function has ever run, without slowing it or changing its bytecode."""

from __future__ import annotations

import ctypes
import functools
import sys
from collections.abc import Callable
from types import CodeType
from typing import Any

#: The numbers below are reserved for debuggers, coverage tools and profilers.
_TOOL = 4
_started: set[int] = set()


def follow(code: CodeType) -> Callable[[], bool]:
    """Call before the code can run, and keep it alive. Returns the test, which errs towards yes."""
    monitoring: Any = getattr(sys, "monitoring", None)
    if monitoring is not None:
        if not _is_monitoring():
            return lambda: True
        monitoring.set_local_events(_TOOL, code, monitoring.events.PY_START)
        return lambda: id(code) in _started
    # Before 3.12 the interpreter counts calls in the code object, to know what to optimise.
    fresh = _counters(code)
    return lambda: not fresh or _counters(code) != fresh


@functools.cache
def _is_monitoring() -> bool:
    monitoring: Any = vars(sys)["monitoring"]

    def started(code: CodeType, offset: int) -> Any:
        _started.add(id(code))
        return monitoring.DISABLE

    if monitoring.get_tool(_TOOL) is not None:
        return False
    monitoring.use_tool_id(_TOOL, "autofix")
    monitoring.register_callback(_TOOL, monitoring.events.PY_START, started)
    return True


def _counters(code: CodeType) -> list[int]:
    header = _header(code)
    return [header[offset] for offset in _counting_offsets()]


@functools.cache
def _counting_offsets() -> list[int]:
    """The bytes of a code object that a first call changes, found by making one."""
    function = eval("lambda: None")
    before = _header(function.__code__)
    function()
    after = _header(function.__code__)
    offsets = range(object.__basicsize__, len(before))  # Past the count of references.
    return [offset for offset in offsets if before[offset] != after[offset]]


def _header(code: CodeType) -> bytes:
    return ctypes.string_at(id(code), CodeType.__basicsize__)
