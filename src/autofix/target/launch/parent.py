"""The warm parent imports torch once, then forks a keeper for each trial."""

from __future__ import annotations

import contextlib
import gc
import importlib
import os
import signal
import socket
from typing import Any

from ..isolation import files, quiet
from ..system import linux, processes
from ..system.libraries import loaded_files
from . import host, preload, starting
from .framework import load_torch

# It has fork handlers of its own, and comes with pandas through pyarrow.
_HARMLESS_THREADS = ("jemalloc_bg_thd",)
_ASKS_NVML = "PYTORCH_NVML_BASED_CUDA_CHECK"


def main(setup: dict[str, Any]) -> None:
    gc.disable()
    requests = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    starting.choose_protection(setup)
    linux.die_with_parent()
    files.prepare(setup["isolation"])
    quiet.switch_off()
    # Lets a library ask about CUDA while it is imported, without starting CUDA.
    users_own = _ASKS_NVML in os.environ
    os.environ.setdefault(_ASKS_NVML, "1")
    load_torch()
    intact = preload.preload(setup)
    # Here once, rather than in every trial.
    for module in ("..isolation.devices", ".parker"):
        importlib.import_module(module, __package__)
    if not users_own:  # It says yes even where the driver cannot run this build of torch.
        del os.environ[_ASKS_NVML]
    setup["gpu"], cuda_is_untouched = _ask_about_cuda()
    safe = intact and cuda_is_untouched and not _has_threads()
    loaded = loaded_files()
    gc.freeze()

    def can_fork(spec: dict[str, Any]) -> bool:
        return safe and not any(
            os.path.realpath(module) == path
            for path in spec["files"]
            for module in loaded.get(os.path.basename(path), ())
        )

    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while fds := socket.recv_fds(requests, 1, 2)[1]:
        if os.fork() == 0:
            os.setsid()
            requests.close()
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            host.connect(fds)
            starting.take_request(setup, can_fork)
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
