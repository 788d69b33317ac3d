"""Run one command many times, each time with other sources and in a fresh view of the disk."""

import base64
import copy
import itertools
import math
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
from autofix.trials.parks import Horizon, Parks
from autofix.trials.results import Result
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
        stays_warm: bool = False,
    ) -> None:
        """`notebook` is the content of the notebook that `command` names, if it is in no file.

        The trials of a runner that `stays_warm` note which files they look at.
        """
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
        self.cancel = cancel or threading.Event()
        self._options, self._command, self._cwd = options, parsed, cwd
        self.habits = Habits(_plainly_names_cuda(parsed), parsed.launches_workers)
        self._trials: weakref.WeakSet[Trial] = weakref.WeakSet()
        self._numbers = itertools.count(1)
        self.parks = Parks()
        #: The runs so far, for `runs.Trials`.
        self.results: dict[Any, list[Result]] = {}
        # Only a prefix: the process that makes a folder removes it, even if this one is killed.
        self._scratch = _scratch_home() / f"autofix-{os.urandom(6).hex()}"
        setup: dict[str, Any] = {
            "command": parsed.to_json(),
            "cwd": str(cwd),
            "device": options.device,
            "isolation": isolation,
            "timeout": options.timeout,
            "allow_network": options.allow_network,
            "stays_warm": stays_warm,
            "threads_in_set_up": _threads_in_set_up(parsed),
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
        self.close()

    def note_edits(self, on_disk: list[Path], notebook: bytes | None) -> None:
        """The results so far are out of date. A parked copy may still serve, if it is told."""
        unsaved = {} if notebook is None else dict.fromkeys(self._unsaved, notebook)
        if on_disk or unsaved != self._unsaved:
            self.results.clear()
            self._unsaved = unsaved
            self.parks.edited += on_disk
            self.habits.held_back.clear()
            self.habits.held_back_notes.clear()

    def end_trials(self) -> None:
        for trial in list(self._trials):
            trial.cancel()

    def close(self) -> None:
        try:
            self.end_trials()
            self.parks.close()
        finally:
            self._launcher.close()
            # The parent may have been killed in the middle of its rehearsal.
            for folder in self._scratch.parent.glob(f"{self._scratch.name}-0.*"):
                remove_tree(str(folder))

    def for_command(self, command: Sequence[str]) -> Self:
        """A runner for another script in the same folder, which shares this one's warm parent."""
        self.parks.close()
        other, parsed = copy.copy(self), parse_command(command, self._cwd, self._options.python)
        other._command, other.entry, other.results = parsed, parsed.entry, {}
        other.habits = Habits(_plainly_names_cuda(parsed), parsed.launches_workers)
        return other

    @property
    def parallel(self) -> int:
        """How many trials may run at once. Known after the first result."""
        return 1 if self.habits.runs_alone else min(2, cores())

    def start(
        self,
        files: Mapping[Path, bytes],
        watch: dict[str, Any],
        *,
        as_given: bool = False,
        parks: bool = False,
        begins_by: float = math.inf,
        horizon: Horizon | None = None,
    ) -> Trial:
        """Begin a run in which each of `files` has the given content. Does not block.

        A run that is `as_given` does what the user's own would, until it begins to train. One that
        `parks` leaves copies of itself for later ones. None is resumed from later than `begins_by`.
        """
        files = {**self._unsaved, **files}
        request = {
            "files": {str(path): base64.b64encode(new).decode() for path, new in files.items()},
            "command": self._command.to_json(),
            "watch": watch,
            "as_given": as_given,
            "parks": parks and os.environ.get("AUTOFIX_PARK") != "0",
            "begins_by": begins_by,
            "horizon": (horizon or Horizon()).to_json(),
            "timeout": self._options.timeout,
            "verbose": self._options.verbose,
            "folder": f"{self._scratch}-{next(self._numbers)}",
        }
        trial = Trial(self._launcher, self.parks, request, self.habits, self.cancel)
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


def _threads_in_set_up(command: Command) -> int | None:
    """None where the user or a launcher chooses."""
    is_chosen = "OMP_NUM_THREADS" in {**os.environ, **command.variables}
    return None if is_chosen or command.launches_workers else cores()


def _plainly_names_cuda(command: Command) -> bool:
    """A guess that saves a restart; a trial finds out for itself otherwise."""
    source = command.entry.read_bytes() if command.entry else b""
    return bool(re.search(rb"[\"']cuda", source)) and b"is_available" not in source
