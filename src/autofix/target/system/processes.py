"""Ask a throwaway fork a question; find and kill everything that a trial started."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator

_SECONDS_TO_FREE_MEMORY = 4.0
#: A resumed trial's keeper is a fork of the script, whose `os.kill` may be guarded.
_kill = os.kill


def in_a_fork(question: Callable[[], int]) -> int:
    """The answer, from 0 to 254, of a function that would spoil this process; 255 if it fails."""
    pid = os.fork()
    if pid == 0:
        try:
            os._exit(question())
        finally:
            os._exit(255)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) % 256


def kill_tree(worker: int | None, spared: set[int], shares_memory: bool) -> None:
    """Kill the worker and every other descendant of this process, whatever its session.

    If the trial `shares_memory` with the system, torch's manager gets time to free what it used.
    """
    if sys.platform == "win32":
        if worker is not None:
            subprocess.run(["taskkill", "/F", "/T", "/PID", str(worker)], capture_output=True)
        return
    patience = time.monotonic() + (_SECONDS_TO_FREE_MEMORY if shares_memory else 0)

    def sweep() -> bool:
        """Returns whether there was anything to kill."""
        doomed = {pid: name for pid, name in descendants().items() if pid not in spared}
        for pid, name in doomed.items():
            if "torch_shm_manag" not in name or time.monotonic() > patience:
                send(pid, signal.SIGKILL)
        return bool(doomed)

    if sys.platform != "linux":  # Orphans are not adopted there, so find them while we can.
        sweep()
    if worker is not None:
        send(-worker, signal.SIGKILL)
    while True:
        try:
            if os.waitpid(-1, os.WNOHANG)[0]:
                continue
        except ChildProcessError:
            return
        if not sweep():
            return
        time.sleep(0.002)


def send(pid: int, number: int) -> None:
    with contextlib.suppress(OSError):
        _kill(pid, number)


def descendants() -> dict[int, str]:
    """The name of each, by process id."""
    children: dict[int, list[tuple[int, str]]] = {}
    for pid, parent, name in _table():
        children.setdefault(parent, []).append((pid, name))
    found = [(os.getpid(), "")]
    for pid, _ in found:
        found.extend(children.pop(pid, ()))
    return dict(found[1:])


def ancestors(pid: int) -> Iterator[int]:
    """On Linux: the parent of a process or thread, then its parent, and so on."""
    with contextlib.suppress(OSError, IndexError):
        while pid > 1:
            pid, _ = _parent_and_name(pid)
            yield pid


def open_files(pid: int) -> dict[int, str]:
    """On Linux: what each descriptor leads to, such as a path or "socket:[42]"."""
    found = {}
    with contextlib.suppress(OSError):
        for name in os.listdir(f"/proc/{pid}/fd"):
            with contextlib.suppress(OSError):
                found[int(name)] = os.readlink(f"/proc/{pid}/fd/{name}")
    return found


def _parent_and_name(pid: int) -> tuple[int, str]:
    with open(f"/proc/{pid}/stat", "rb") as file:
        name, _, rest = file.read().partition(b"(")[2].rpartition(b")")
    return int(rest.split()[1]), os.fsdecode(name)


def _table() -> Iterator[tuple[int, int, str]]:
    """Every process's id, parent and name."""
    if sys.platform != "linux":
        table = subprocess.run(["ps", "-A", "-o", "pid=,ppid=,comm="], capture_output=True).stdout
        for row in map(bytes.split, table.splitlines()):
            yield int(row[0]), int(row[1]), os.fsdecode(row[-1])
        return
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with contextlib.suppress(OSError, IndexError):
            yield pid, *_parent_and_name(pid)


def peak_memory() -> int:
    """The peak resident size, in bytes, of the largest descendant that has ended."""
    if sys.platform == "win32":
        return 0
    import resource

    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * unit
