"""The reasons for which a keeper ends a trial that has not ended by itself."""

from __future__ import annotations

import glob
import math
import time
from typing import Any

from ..system import processes
from ..system.scratch import Scratch
from .output import Capture

#: Unless the user sets a timeout: for the script's set-up, and from when it begins to train.
SECONDS_TO_SET_UP, SECONDS_TO_TRAIN = 3600.0, 180.0
_SECONDS_UNTIL_STUCK = 3


class Limits:
    def __init__(self, spec: dict[str, Any], worker: int, streams: tuple[Capture, ...]) -> None:
        self._scratch, self._worker, self._streams = Scratch(spec["folder"]), worker, streams
        now = time.monotonic()
        self._waits_for_training = spec["timeout"] is None
        self._deadline = now + (spec["timeout"] or SECONDS_TO_SET_UP)
        self._next_look = now + 1 if "resumes" in spec else math.inf
        self._looks_while_stuck = 0

    def met(self) -> str | None:
        now = time.monotonic()
        if self._waits_for_training and self._scratch.is_marked("training"):
            self._waits_for_training, self._deadline = False, now + SECONDS_TO_TRAIN
        if any(stream.endless for stream in self._streams):
            return "output"
        if now > self._deadline:
            return "time"
        if now > self._next_look:
            self._next_look = now + 1
            self._looks_while_stuck = self._looks_while_stuck + 1 if self._is_stuck() else 0
        return "stuck" if self._looks_while_stuck >= _SECONDS_UNTIL_STUCK else None

    def _is_stuck(self) -> bool:
        """Whether a resumed worker waits for a native library's threads, which the fork lost."""
        try:
            for path in glob.glob(f"/proc/{self._worker}/task/*/wchan"):
                with open(path) as waiting_in:
                    if "futex" not in waiting_in.read():
                        return False
        except OSError:
            return False
        return len(processes.descendants()) == 1
