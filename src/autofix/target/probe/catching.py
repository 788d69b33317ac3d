"""Errors that the script catches and prints. Python has no hook for them, but output has."""

from __future__ import annotations

import logging
import sys
import traceback
from collections import Counter
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Callable

from ..system import failure
from ..system.origins import is_installed
from .stacks import is_user_file

if TYPE_CHECKING:
    from .watcher import Watcher

_SEEN = "_autofix_caught"
_MOST_ERRORS = 16


class Catching:
    def __init__(self, watcher: Watcher) -> None:
        self._watcher = watcher
        #: The errors since the pass numbered `_passes`, by the stack that raised them.
        self._latest: dict[int, dict[str, Any]] = {}
        self._passes = 0
        self._repeats: Counter[int] = Counter()
        #: The most errors in a row from each stack after which the script trained on.
        self._survived: Counter[int] = Counter()
        for stream in {sys.stdout, sys.stderr}:
            with suppress(AttributeError):
                vars(stream)["write"] = self._listening(stream.write)
        logging.setLogRecordFactory(self._listening(logging.getLogRecordFactory()))

    def export(self) -> list[dict[str, Any]]:
        """The errors that no backward pass followed."""
        self._catch_up()
        return [
            record | {"persists": self._repeats[stack] > max(1, self._survived[stack])}
            for stack, record in self._latest.items()
        ]

    def _listening(self, output: Callable[..., Any]) -> Callable[..., Any]:
        def listen(*args: Any, **kwargs: Any) -> Any:
            error = sys.exc_info()[1]
            if isinstance(error, Exception) and not isinstance(error, StopIteration):
                self._note(error)
            return output(*args, **kwargs)

        return listen

    def _note(self, error: BaseException) -> None:
        entries = [] if self._watcher.retired else list(traceback.walk_tb(error.__traceback__))
        # A `finally` may print on the error's way up. It is then noted again, from higher up.
        if not entries or vars(error).get(_SEEN) == len(entries):
            return
        is_new, vars(error)[_SEEN] = _SEEN not in vars(error), len(entries)
        stacks, catcher = self._watcher.stacks, entries[0][0]
        stack = stacks.of_traceback(error.__traceback__, stacks.at(catcher.f_back))
        self._catch_up()
        self._repeats[stack] += is_new
        if stack in self._latest or len(self._latest) < _MOST_ERRORS:
            home = getattr(sys.modules.get(type(error).__module__), "__file__", None) or "<"
            self._latest[stack] = {
                "error": _headline(error),
                "traceback": failure.own_traceback(error),
                "stack": stack,
                "handler": stacks.at(catcher),
                "is_own_class": is_user_file(home) and not is_installed(home),
            }

    def _catch_up(self) -> None:
        if self._passes != self._watcher.pass_count:
            self._passes = self._watcher.pass_count
            self._survived |= self._repeats
            self._latest, self._repeats = {}, Counter()


def _headline(error: BaseException) -> str:
    try:
        text = str(error).strip().partition("\n")[0][:300].rstrip(".")
    except Exception:  # the script's own `__str__` must not make its `print` fail
        text = ""
    return f"{type(error).__name__}: {text}" if text else type(error).__name__
