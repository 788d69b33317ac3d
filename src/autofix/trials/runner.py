"""Run one command many times, each time with other sources and in a fresh view of the disk."""

import base64
import copy
import itertools
import os
import re
import sys
import tempfile
import threading
import weakref
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from autofix.errors import UsageError
from autofix.options import Options
from autofix.target.system.scratch import remove_tree
from autofix.trials.command import Command, parse_command, unsaved_notebook
from autofix.trials.interpreter import cores, environment
from autofix.trials.launcher import Launcher
from autofix.trials.trial import Habits, Trial


class Runner:
    """A context manager. It starts the warm parent at once, and does not wait for it."""

    def __init__(
        self,
        command: Sequence[str],
        cwd: Path,
        options: Options,
        cancel: threading.Event | None = None,
        notebook: bytes | None = None,
    ) -> None:
        """`notebook` is the content of the notebook that `command` names, if it is in no file."""
        if not os.path.isdir(cwd):
            raise UsageError(f"the working directory {cwd} does not exist")
        isolation = os.environ.get("AUTOFIX_ISOLATION") or "auto"
        if isolation not in ("auto", "overlay", "interpreter"):
            raise UsageError(f"AUTOFIX_ISOLATION is {isolation!r}; use overlay or interpreter")
        cwd = cwd.resolve()
        if notebook is None:
            parsed, self._unsaved = parse_command(command, cwd, options.python), {}
        else:
            parsed = unsaved_notebook(command[0], cwd, options.python)
            self._unsaved = {Path(parsed.target): notebook}
        #: The file of the script or notebook, if there is one.
        self.entry = parsed.entry
        self._cancel = cancel or threading.Event()
        self._options, self._command, self._cwd = options, parsed, cwd
        self.habits = Habits(_plainly_names_cuda(parsed), parsed.launches_workers)
        self._trials: weakref.WeakSet[Trial] = weakref.WeakSet()
        self._numbers = itertools.count(1)
        # Only a prefix: the process that makes a folder removes it, even if this one is killed.
        self._scratch = _scratch_home() / f"autofix-{os.urandom(6).hex()}"
        setup: dict[str, Any] = {
            "command": parsed.to_json(),
            "cwd": str(cwd),
            "device": options.device,
            "isolation": isolation,
            "timeout": options.timeout,
            "allow_network": options.allow_network,
            "folder": f"{self._scratch}-0",
            "tmp": tempfile.gettempdir(),
        }
        if notebook is not None:
            setup["imports_from"] = self._save_for_the_parent(notebook)
        hide_gpu, share_cores = options.device == "cpu", not parsed.launches_workers
        env = environment(parsed.variables, hide_gpu=hide_gpu, share_cores=share_cores)
        self._launcher = Launcher(parsed.python, cwd, env, setup)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        try:
            for trial in list(self._trials):
                trial.cancel()
        finally:
            self._launcher.close()
            # The parent may have been killed in the middle of its rehearsal.
            for folder in self._scratch.parent.glob(f"{self._scratch.name}-0.*"):
                remove_tree(str(folder))

    def for_command(self, command: Sequence[str]) -> Self:
        """A runner for another script in the same folder, which shares this one's warm parent."""
        other, parsed = copy.copy(self), parse_command(command, self._cwd, self._options.python)
        other._command, other.entry = parsed, parsed.entry
        other.habits = Habits(_plainly_names_cuda(parsed), parsed.launches_workers)
        return other

    @property
    def parallel(self) -> int:
        """How many trials may run at once. Known after the first result."""
        return 1 if self.habits.runs_alone else min(2, cores())

    def start(
        self, files: Mapping[Path, bytes], watch: dict[str, Any], *, as_given: bool = False
    ) -> Trial:
        """Begin a run in which each of `files` has the given content. Does not block.

        A run that is `as_given` does what the user's own would, until it begins to train.
        """
        files = {**self._unsaved, **files}
        request = {
            "files": {str(path): base64.b64encode(new).decode() for path, new in files.items()},
            "command": self._command.to_json(),
            "watch": watch,
            "as_given": as_given,
            "timeout": self._options.timeout,
            "verbose": self._options.verbose,
            "folder": f"{self._scratch}-{next(self._numbers)}",
        }
        trial = Trial(self._launcher, request, self.habits, self._cancel)
        self._trials.add(trial)
        return trial

    def _save_for_the_parent(self, notebook: bytes) -> str:
        """The warm parent has no view of its own in which to read the notebook's imports."""
        path = Path(f"{self._scratch}-0.cells", "cells.ipynb")
        path.parent.mkdir(0o700)
        path.write_bytes(notebook)
        return str(path)


def _scratch_home() -> Path:
    # macOS's own folder has so long a name that no socket could be made in a trial's.
    return Path("/tmp" if sys.platform == "darwin" else tempfile.gettempdir()).resolve()


def _plainly_names_cuda(command: Command) -> bool:
    """A guess that saves a restart; a trial finds out for itself otherwise."""
    source = command.entry.read_bytes() if command.entry else b""
    return bool(re.search(rb"[\"']cuda", source)) and b"is_available" not in source
