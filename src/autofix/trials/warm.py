"""Keep a command's parked copies and results between calls, for as long as they hold."""

import atexit
import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from autofix.errors import Cancelled, UsageError
from autofix.options import Options
from autofix.target.isolation.files.caches import download_caches, is_within
from autofix.target.isolation.outside.inputs import fingerprint
from autofix.target.system.origins import is_project_file
from autofix.trials.runner import Runner

_MOST_COMMANDS = 2
_IDLE_SECONDS = 900.0


class WarmRuns:
    """Give one to several calls of `fix` or `check_patch`, and a later call on the same command
    does not run the script's set-up again. Its processes end with `close`, or with this process.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        #: The runners that no call is using, oldest first, each with the timer that will close it.
        self._idle: dict[Any, tuple[Runner, threading.Timer]] = {}
        atexit.register(self.close)

    def close(self) -> None:
        for key in list(self._idle):
            self._close(key)

    @contextmanager
    def runner(
        self,
        command: Sequence[str],
        cwd: Path,
        options: Options,
        cancel: threading.Event | None,
        notebook: bytes | None,
    ) -> Iterator[Runner]:
        key = _key(command, cwd, options, notebook)
        runner = self._take(key)
        if runner is not None and not _bring_up_to_date(runner, cwd, notebook):
            runner.close()
            runner = None
        if runner is None:
            # Before a new set-up, as the copies of another may hold the memory that it needs.
            for oldest in list(self._idle)[: max(0, len(self._idle) + 1 - _MOST_COMMANDS)]:
                self._close(oldest)
            runner = Runner(command, cwd, options, cancel, notebook, stays_warm=True)
        runner.cancel = cancel or threading.Event()
        try:
            yield runner
        except (UsageError, Cancelled, KeyboardInterrupt):  # These spoil no run that has ended.
            self._keep(key, runner)
            raise
        except BaseException:
            runner.close()
            raise
        self._keep(key, runner)

    def _keep(self, key: Any, runner: Runner) -> None:
        runner.end_trials()
        if not runner.habits.inputs:  # No run has been made, or what it read is not known.
            runner.close()
            return
        self._close(key)  # Another call on the same command may have ended meanwhile.
        timer = threading.Timer(_IDLE_SECONDS, self._close, [key])
        timer.daemon = True
        with self._lock:
            self._idle[key] = runner, timer
            surplus = list(self._idle)[:-_MOST_COMMANDS]
        timer.start()
        for oldest in surplus:
            self._close(oldest)

    def _take(self, key: Any) -> Runner | None:
        with self._lock:
            if key not in self._idle:
                return None
            runner, timer = self._idle.pop(key)
        timer.cancel()
        return runner

    def _close(self, key: Any) -> None:
        if runner := self._take(key):
            runner.close()


def _key(command: Sequence[str], cwd: Path, options: Options, notebook: bytes | None) -> Any:
    """All that decides how the script starts."""
    for_every_run = Options(
        timeout=options.timeout,
        python=options.python,
        device=options.device,
        verbose=options.verbose,
        allow_network=options.allow_network,
    )
    environment = tuple(sorted(os.environ.items()))
    return tuple(command), cwd.resolve(), for_every_run, environment, notebook is None


def _bring_up_to_date(runner: Runner, cwd: Path, notebook: bytes | None) -> bool:
    """False if something that the trials read has changed, other than the project's source."""
    inputs, caches = runner.habits.inputs or {}, download_caches(str(cwd.resolve()))
    edited = []
    for path, before in inputs.items():
        now = fingerprint(path)
        # The first run's own downloads have been added to the caches since.
        is_new = before is None or path.endswith("/")
        if now == before or (is_new and any(is_within(path, cache) for cache in caches)):
            continue
        if not (before and now and path.endswith((".py", ".ipynb")) and is_project_file(path)):
            return False
        edited.append(Path(path).resolve())
        inputs[path] = now
    runner.note_edits(edited, notebook)
    return True
