"""The keeper runs one trial: it starts the worker, holds it to the limits, and cleans up after it.

It runs no code of the user's, and it outlives the host, so nothing is left behind however the
trial or the host ends. Standard input and output carry lines of JSON from and to the host.
"""

from __future__ import annotations

import contextlib
import functools
import json
import os
import platform
import signal
import socket
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

from .. import FOLDER
from ..isolation import files
from ..isolation.outside.border import Border
from ..isolation.outside.warden import Warden
from ..system import linux, processes, seccomp, stacks
from ..system.scratch import Scratch, remove_tree
from . import worker
from .output import Capture

_POLL_SECONDS = 0.02
_SECONDS_FOR_LAST_WORDS = 1.5
_sending = threading.Lock()


def main(setup: dict[str, Any]) -> NoReturn:
    """A keeper with no warm parent."""
    choose_protection(setup)
    keep(setup, can_fork=lambda spec: False)


def choose_protection(setup: dict[str, Any]) -> None:
    """Find out what the kernel can do for this user, and note it in `setup`."""
    setup["isolation_asked"], setup["isolation"] = setup["isolation"], files.choose(setup)
    setup["has_warden"] = seccomp.is_available()


def keep(setup: dict[str, Any], can_fork: Callable[[dict[str, Any]], bool]) -> NoReturn:
    try:
        _write(b"autofix ready\n")
        if request := _read_line():
            spec = {**setup, **json.loads(request)}
            scratch = Scratch(spec["folder"])
            try:
                scratch.create()
                account = _run(spec, scratch, can_fork(spec))
            finally:
                remove_tree(scratch.folder)
            _send(account)
    except BaseException:
        _send({"bug": traceback.format_exc()})
    finally:
        os._exit(0)


def _run(spec: dict[str, Any], scratch: Scratch, fork: bool) -> dict[str, Any]:
    began = time.monotonic()
    scratch.write("spec", "json", spec)
    linux.adopt_orphans()
    (stdout_fd, their_stdout), (stderr_fd, their_stderr) = os.pipe(), os.pipe()
    channel, their_channel = socket.socketpair()
    pid, wait = (_fork if fork else _spawn)(spec, their_stdout, their_stderr, their_channel)
    try:
        their_channel.close()
        if spec["has_warden"]:
            Warden(Border(spec, scratch), channel).start()
        os.close(their_stdout)
        os.close(their_stderr)
        echo = (lambda text: _send({"output": text})) if spec["verbose"] else None
        stdout = Capture(stdout_fd, echo, head=1 << 20)
        stderr = Capture(stderr_fd, echo, tail=1 << 16)
        topics = {"keep downloads": functools.partial(_keep_downloads, spec, scratch, pid)}
        code, limit = _supervise(wait, scratch, topics, began + spec["timeout"], (stdout, stderr))
    finally:
        processes.kill_tree(pid, shares_memory=spec["isolation"] != "overlay")
    command = spec["command"]
    return {
        "code": code,
        "limit": limit,
        "reports": [scratch.read("report", name) for name in scratch.names("report")],
        "marks": scratch.names("mark"),
        "sent": scratch.values("sent"),
        "held_back": scratch.values("held"),
        "held_back_notes": scratch.values("note"),
        "stack": stacks.last_seen(scratch),
        "stdout": stdout.text(),
        "stderr": stderr.text(),
        "launcher": command["argv"][0] if command["kind"] == "program" else "",
        "python": next(iter(scratch.names("python")), platform.python_version()),
        "torch": next(iter(scratch.names("torch")), ""),
        "isolation": spec["isolation"],
        "seconds": time.monotonic() - began,
        "peak_memory": processes.peak_memory(),
    }


def _keep_downloads(spec: dict[str, Any], scratch: Scratch, worker: int, caches: list[str]) -> None:
    """Only once: by the time that a second rank asks, the first may be training."""
    if not scratch.is_marked("kept-downloads"):
        scratch.mark("kept-downloads")
        files.keep_downloads(spec, worker, caches)


def _fork(
    spec: dict[str, Any], stdout: int, stderr: int, warden: socket.socket
) -> tuple[int, Callable[[], int]]:
    pid = os.fork()
    if pid == 0:
        try:
            os.setsid()
            nothing = os.open(os.devnull, os.O_RDONLY)
            for target, fd in enumerate((nothing, stdout, stderr)):
                os.dup2(fd, target)
                os.close(fd)
            worker.work(spec, warden)
        finally:
            os._exit(1)
    return pid, lambda: os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def _spawn(
    spec: dict[str, Any], stdout: int, stderr: int, warden: socket.socket
) -> tuple[int, Callable[[], int]]:
    boot = os.path.join(FOLDER, "boot.py")
    passed = [warden.fileno()] if spec["has_warden"] else []
    process = subprocess.Popen(
        [sys.executable, boot, "worker", json.dumps([spec["folder"], passed])],
        pass_fds=passed,
        stdin=subprocess.DEVNULL,
        stdout=stdout,
        stderr=stderr,
        start_new_session=True,
    )
    return process.pid, process.wait


def _supervise(
    wait: Callable[[], int],
    scratch: Scratch,
    topics: Mapping[str, Callable[[Any], object]],
    deadline: float,
    streams: tuple[Capture, ...],
) -> tuple[int, str | None]:
    """Wait for the worker's exit status, or for a reason not to: the limit that it met."""
    codes: list[int] = []
    over = threading.Event()

    def await_worker() -> None:
        with contextlib.suppress(ChildProcessError):
            codes.append(wait())
        over.set()

    def await_hang_up() -> None:
        os.read(0, 1)
        over.set()

    for task in (await_worker, await_hang_up):
        threading.Thread(target=task, daemon=True).start()
    for name in ("SIGTERM", "SIGHUP", "SIGINT"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), lambda *_: over.set())
    while not over.wait(_POLL_SECONDS):
        scratch.answer(topics)
        if scratch.is_marked("over"):
            return 0, None
        if any(stream.endless for stream in streams):
            return 0, "output"
        if time.monotonic() > deadline:
            _ask_for_last_words(scratch)
            return 0, "time"
    return (codes[0], None) if codes else (0, "cancelled")


def _ask_for_last_words(scratch: Scratch) -> None:
    """Let each watched process say where it is and deliver its trace, if it still can."""
    if stacks.TIME_IS_UP is None:
        return
    asked = set(scratch.names("stack")) & set(map(str, processes.descendants()))
    for pid in asked:
        with contextlib.suppress(OSError):
            os.kill(int(pid), stacks.TIME_IS_UP)
    patience = time.monotonic() + _SECONDS_FOR_LAST_WORDS
    while asked - set(scratch.names("report")) and time.monotonic() < patience:
        time.sleep(_POLL_SECONDS)


# The descriptors are used bare: a forked worker inherits sys.stdin and sys.stdout with their state.
def _read_line() -> bytes:
    line = bytearray()
    while not line.endswith(b"\n"):
        if not (chunk := os.read(0, 1 << 16)):
            return b""
        line += chunk
    return bytes(line)


def _send(message: dict[str, Any]) -> None:
    _write(json.dumps(message).encode() + b"\n")


def _write(data: bytes) -> None:
    with _sending, contextlib.suppress(OSError), open(1, "wb", closefd=False) as host:
        host.write(data)
