"""A deep stack for this process, but not for the programs that it starts."""

from __future__ import annotations

import functools
import os
import sys
from typing import Any, Callable

from . import deep_thread
from .libraries import when_imported

_WANTED = 512 * 2**20
#: With this much, the script is better off on the main thread than on a deeper one.
_ENOUGH = 16 * 2**20


def run_deep(work: Callable[[], None]) -> None:
    """Call `work` on this thread if `deepen` could do its job, or else on one with a deep stack."""
    if _is_deep():
        work()
    else:
        deep_thread.run(work)


def _is_deep() -> bool:
    # Windows and macOS fix the size of the main thread's stack as the process starts.
    if sys.platform != "linux":
        return False
    import resource

    _, hard = resource.getrlimit(resource.RLIMIT_STACK)
    return hard == resource.RLIM_INFINITY or hard >= _ENOUGH


def deepen() -> None:
    """Once Python has looked at a graph's nodes, torch frees them recursively.

    After an exec the limit becomes the size of every thread's stack, so it is not handed on.
    """
    if sys.platform != "linux":
        return
    import resource

    usual = soft, hard = resource.getrlimit(resource.RLIMIT_STACK)
    raised = (_WANTED if hard == resource.RLIM_INFINITY else min(_WANTED, hard), hard)
    if not 0 <= soft < raised[0]:
        return

    def with_usual_limit(owner: Any, name: str) -> None:
        start = getattr(owner, name)

        @functools.wraps(start)
        def wrapped(*arguments: Any, **keywords: Any) -> Any:
            resource.setrlimit(resource.RLIMIT_STACK, usual)
            try:
                return start(*arguments, **keywords)
            finally:
                resource.setrlimit(resource.RLIMIT_STACK, raised)

        setattr(owner, name, wrapped)

    for name in ("system", "posix_spawn", "posix_spawnp", "execv", "execve"):
        with_usual_limit(os, name)
    when_imported("subprocess", lambda module: with_usual_limit(module.Popen, "_execute_child"))
    when_imported("multiprocessing.util", lambda module: with_usual_limit(module, "spawnv_passfds"))
    resource.setrlimit(resource.RLIMIT_STACK, raised)
