"""Where there is no warden: keep Python's signals from processes that are not the trial's."""

from __future__ import annotations

import functools
import os
import signal
import subprocess
import sys
from typing import Any

from .border import Border


def describe(number: int, pid: int) -> str:
    name = next((known.name for known in signal.Signals if known == number), f"signal {number}")
    if pid == -1:
        return f"{name} to every process"
    return f"{name} to process {pid}" if pid > 0 else f"{name} to process group {-pid}"


def guard(border: Border) -> None:
    kill, start = os.kill, subprocess.Popen.__init__

    @functools.wraps(kill)
    def kill_own(pid: int, number: int) -> None:
        # Signal 0 only asks whether the process exists, but on Windows it is Ctrl-C.
        if (number == 0 and sys.platform != "win32") or _is_own(border, abs(pid)):
            kill(pid, number)
        else:
            border.hold_back(describe(number, pid))

    @functools.wraps(start)
    def start_and_note(process: Any, *arguments: Any, **keywords: Any) -> None:
        start(process, *arguments, **keywords)
        border.scratch.write("child", process.pid)

    os.kill = kill_own
    if hasattr(os, "killpg"):
        os.killpg = lambda group, number: kill_own(-group, number)
    subprocess.Popen.__init__ = start_and_note  # type: ignore[assignment]


def _is_own(border: Border, pid: int) -> bool:
    """The worker has a session of its own. A child that left it is known by its record."""
    if pid in (0, os.getpid()) or str(pid) in border.scratch.names("child"):
        return True
    return sys.platform != "win32" and os.getsid(pid) == os.getsid(0)
