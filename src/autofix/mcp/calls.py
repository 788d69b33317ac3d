"""Library calls that may outlast a request. The same request, made again, takes its call up."""

import os
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import Future
from itertools import islice
from pathlib import Path
from typing import Any

from autofix.errors import Cancelled
from autofix.model.report import Report
from autofix.target.isolation.outside.inputs import fingerprint

#: How long a result waits to be fetched.
_SECONDS_KEPT = 900.0
_MOST_FOLDERS = 2_000


class Call:
    """Runs `work` on a thread of its own, once it has the `turn`."""

    def __init__(
        self, work: Callable[["Call"], Report], folder: Path, turn: threading.Lock
    ) -> None:
        self.cancel = threading.Event()
        self.result: Future[Report] = Future()
        #: Every stage so far, and the fault once it is known.
        self.stages = ["starting"]
        self.diagnosis: Report | None = None
        self._folder, self._sources = folder, _sources(folder)
        self._ended: float | None = None
        threading.Thread(target=self._run, args=(work, turn), daemon=True).start()

    def note_diagnosis(self, report: Report) -> None:
        self.diagnosis = report

    @property
    def is_forgotten(self) -> bool:
        return self._ended is not None and time.monotonic() - self._ended > _SECONDS_KEPT

    def is_about_other_sources(self) -> bool:
        """Whether the agent has edited the project since. The call's own patch does not count."""
        if self.result.done() and not self.result.exception():
            if self.result.result().status == "fixed":
                return False
        return _sources(self._folder) != self._sources

    def _run(self, work: Callable[["Call"], Report], turn: threading.Lock) -> None:
        try:
            self._wait_for(turn)
            try:
                report = work(self)
            finally:
                turn.release()
        except BaseException as error:
            self.result.set_exception(error)
        else:
            self.result.set_result(report)
        self._ended = time.monotonic()

    def _wait_for(self, turn: threading.Lock) -> None:
        if turn.acquire(blocking=False):
            return
        self.stages.append("waiting for an earlier call on this command")
        while not turn.acquire(timeout=0.1):
            if self.cancel.is_set():
                raise Cancelled


class Calls:
    def __init__(self) -> None:
        self._unanswered: dict[str, Call] = {}
        #: Calls on one command take turns, so that the later can resume from the earlier's run.
        self._turns: dict[Any, threading.Lock] = defaultdict(threading.Lock)

    def take_up(
        self, request: str, command: list[str], folder: Path, work: Callable[[Call], Report]
    ) -> Call:
        """The call that an earlier request left running or unfetched; or else a new one."""
        for key in [key for key, call in self._unanswered.items() if call.is_forgotten]:
            del self._unanswered[key]
        if call := self._unanswered.pop(request, None):
            if not call.is_about_other_sources():
                return call
            call.cancel.set()
        return Call(work, folder, self._turns[folder, *command])

    def leave(self, request: str, call: Call) -> None:
        self._unanswered[request] = call


def _sources(folder: Path) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for parent, folders, names in islice(os.walk(folder), _MOST_FOLDERS):
        folders[:] = sorted(f for f in folders if not f.startswith((".", "site-packages")))
        paths = (os.path.join(parent, name) for name in names if name.endswith((".py", ".ipynb")))
        found |= {path: fingerprint(path) for path in paths}
    return found
