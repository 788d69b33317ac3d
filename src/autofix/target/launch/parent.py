"""The warm parent imports torch once, then forks a keeper for each trial."""

from __future__ import annotations

import contextlib
import gc
import importlib
import os
import signal
import socket
import sys
from typing import Any

from ..isolation import files, quiet
from ..system import linux, processes
from . import keeper, preload
from .framework import load_torch

# It has fork handlers of its own, and comes with pandas through pyarrow.
_HARMLESS_THREADS = ("jemalloc_bg_thd",)
_ASKS_NVML = "PYTORCH_NVML_BASED_CUDA_CHECK"


def main(setup: dict[str, Any]) -> None:
    gc.disable()
    host = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    keeper.choose_protection(setup)
    linux.die_with_parent()
    files.prepare(setup["isolation"])
    quiet.switch_off()
    # Lets a library ask about CUDA while it is imported, without starting CUDA.
    users_own = _ASKS_NVML in os.environ
    os.environ.setdefault(_ASKS_NVML, "1")
    load_torch()
    intact = preload.preload(setup)
    # Here once, rather than in every trial.
    importlib.import_module("..isolation.devices", __package__)
    if not users_own:  # It says yes even where the driver cannot run this build of torch.
        del os.environ[_ASKS_NVML]
    setup["gpu"], cuda_is_untouched = _ask_about_cuda()
    safe = intact and cuda_is_untouched and not _has_threads()
    loaded = _loaded_files()
    gc.freeze()

    def can_fork(spec: dict[str, Any]) -> bool:
        return safe and not any(
            os.path.realpath(module) == path
            for path in spec["files"]
            for module in loaded.get(os.path.basename(path), ())
        )

    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while fds := socket.recv_fds(host, 1, 2)[1]:
        if os.fork() == 0:
            os.setsid()
            host.close()
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            for target, fd in enumerate(fds):
                os.dup2(fd, target)
                os.close(fd)
            keeper.keep(setup, can_fork)
        for fd in fds:
            os.close(fd)
    os._exit(0)


def _ask_about_cuda() -> tuple[bool | None, bool]:
    """Whether there is a GPU, and whether a fork could still use it."""
    import torch

    if not torch.backends.cuda.is_built():
        return False, True

    def question() -> int:
        return 2 if torch.cuda._is_in_bad_fork() else int(torch.cuda.is_available())

    answer = processes.in_a_fork(question)
    return (bool(answer), True) if answer < 2 else (None, False)


def _has_threads() -> bool:
    if _threads() > 1:
        processes.in_a_fork(lambda: 0)  # OpenBLAS ends its threads at the first fork.
    return _threads() > 1


def _threads() -> int:
    count = 0
    for task in os.listdir("/proc/self/task"):
        with contextlib.suppress(OSError), open(f"/proc/self/task/{task}/comm") as name:
            count += name.read().strip() not in _HARMLESS_THREADS
    return count


def _loaded_files() -> dict[str, list[str]]:
    """The files of the modules loaded so far, by base name."""
    loaded: dict[str, list[str]] = {}
    for module in list(sys.modules.values()):
        # Not getattr, which makes a lazy module load.
        with contextlib.suppress(AttributeError, KeyError, TypeError):
            path = object.__getattribute__(module, "__dict__")["__file__"]
            loaded.setdefault(os.path.basename(path), []).append(path)
    return loaded
