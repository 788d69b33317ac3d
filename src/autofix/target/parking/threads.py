"""A fork has only the thread that made it. Libraries' idle threads are started again."""

from __future__ import annotations

import ctypes
import os
import sys
import threading
import traceback
from concurrent.futures import thread as pools
from types import FrameType
from typing import Any

from ..system.origins import is_project_file
from .comparing import CannotResume

_RELEASE_EVERYTHING = 2


class Threads:
    """The other threads at this moment. Raises CannotResume if one of them is at work."""

    def __init__(self) -> None:
        frames = sys._current_frames()
        del frames[threading.get_ident()]  # A cycle, which would keep every caller's variables.
        self._idle = [t for t in threading.enumerate() if t is not threading.current_thread()]
        #: Each condition's list of waiting threads, on which a lost one would swallow a wake-up.
        self._waiting: list[Any] = []
        #: The queues by which pools' workers are told to end. Python 3.13 forgets them in a fork.
        self._queues = dict(vars(pools)["_threads_queues"])
        for thread in self._idle:
            frame = frames.get(thread.ident or 0)
            if frame is None or not _is_idle(frame):
                raise CannotResume(f"the thread `{thread.name}` was at work")
            if frame.f_code is threading.Condition.wait.__code__:
                self._waiting.append(frame.f_locals["self"]._waiters)

    def restart(self) -> None:
        for waiters in self._waiting:
            waiters.clear()
        vars(pools)["_threads_queues"].update(self._queues)
        for lost in self._idle:
            new = threading.Thread(target=lost.run, name=lost.name, daemon=lost.daemon)
            vars(lost).update(join=new.join, is_alive=new.is_alive)
            new.start()


def _is_idle(frame: FrameType) -> bool:
    """Whether a library's thread waits for work or for an event, as a log's writer does."""
    if any(is_project_file(outer.f_code.co_filename) for outer, _ in traceback.walk_stack(frame)):
        return False
    if frame.f_code is vars(pools)["_worker"].__code__:
        return True
    if frame.f_code is not threading.Condition.wait.__code__ or frame.f_back is None:
        return False
    return frame.f_back.f_code.co_name in ("get", "wait")


def end_openmp_threads() -> None:
    """GNU OpenMP would wait for ever for its threads in a fork. It starts new ones when needed."""
    with open("/proc/self/maps", "rb") as maps:
        paths = {line.split(maxsplit=5)[-1].strip() for line in maps if b"libgomp" in line}
    for path in paths:
        library = ctypes.CDLL(os.fsdecode(path))
        if not hasattr(library, "omp_pause_resource_all"):
            if sys.modules["torch"].get_num_threads() > 1:
                raise CannotResume("this OpenMP library cannot end its threads")
        else:
            library.omp_pause_resource_all(_RELEASE_EVERYTHING)
