"""Where a process was when it hung or died, even inside native code."""

from __future__ import annotations

import faulthandler
import os
import re
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from typing import NoReturn

from .. import FOLDER
from .scratch import Scratch

#: Job schedulers and Lightning claim SIGTERM, SIGUSR1 and SIGUSR2; scripts leave this one alone.
TIME_IS_UP: int | None = getattr(signal, "SIGXCPU", None)


def is_ours(filename: str) -> bool:
    """Whether a frame is one that plain Python would not show."""
    return filename.startswith((FOLDER, "<frozen importlib", "<frozen runpy"))


def record(scratch: Scratch, on_time_limit: Callable[[], NoReturn]) -> None:
    fd = os.open(scratch.path("stack", os.getpid()), os.O_WRONLY | os.O_CREAT, 0o600)
    faulthandler.enable(fd, all_threads=False)
    if TIME_IS_UP is None:
        return

    def time_is_up(*_: object) -> None:
        _write_the_deep_threads_stack(fd)
        on_time_limit()

    faulthandler.unregister(TIME_IS_UP)
    try:
        signal.signal(TIME_IS_UP, time_is_up)
    except ValueError:  # torch was first imported on another thread.
        faulthandler.register(TIME_IS_UP, fd, all_threads=False)
    else:
        faulthandler.register(TIME_IS_UP, fd, all_threads=False, chain=True)


def _write_the_deep_threads_stack(fd: int) -> None:
    """faulthandler shows the thread that took the signal, which may be one of OpenMP's."""
    script_thread = threading.main_thread().ident  # The deep thread passes for the main one.
    if script_thread is None or script_thread == threading.get_ident():
        return
    lines = [
        f'  File "{frame.f_code.co_filename}", line {line} in {frame.f_code.co_name}\n'
        for frame, line in traceback.walk_stack(sys._current_frames()[script_thread])
    ]
    os.ftruncate(fd, 0)
    os.pwrite(fd, "".join(lines).encode("ascii", "backslashreplace"), 0)


def last_seen(scratch: Scratch) -> str:
    """The stack of the youngest process that left one: a worker's rather than its launcher's."""
    for pid in sorted(scratch.names("stack"), key=int, reverse=True):
        with open(scratch.path("stack", pid), encoding="ascii", errors="replace") as file:
            frames = re.findall(r'^  File "(.*)", line (\d+) in (.*)$', file.read(1 << 16), re.M)
        lines = [
            f'  File "{path}", line {line}, in {name}\n'
            for path, line, name in reversed(frames)
            if not is_ours(path)
        ]
        if lines:
            return "Stack (most recent call last):\n" + "".join(lines)
    return ""
