"""The warden, a thread of the keeper, answers the system calls by which a trial reaches out."""

from __future__ import annotations

import contextlib
import errno
import os
import socket
import threading
from typing import Any

from ...system import processes, seccomp
from ...system.scratch import Scratch
from ...system.seccomp import Call, Rule
from ..files import backstop
from . import connections, inputs, members, signals
from .border import Border

#: For each call that sends a signal, the argument that holds it. The first names the receiver.
_SIGNALS = {
    "kill": 1,
    "tkill": 1,
    "rt_sigqueueinfo": 1,
    "pidfd_send_signal": 1,
    "tgkill": 2,
    "rt_tgsigqueueinfo": 2,
}


def submit(spec: dict[str, Any], channel: socket.socket) -> None:
    """Put the worker, which must have one thread, and all that it starts under the warden."""
    # Signal 0 only asks whether a process exists.
    rules = [Rule(name, argument) for name, argument in _SIGNALS.items()]
    rules.append(Rule("io_uring_setup"))
    if not spec["allow_network"]:
        rules += connections.RULES
    if spec["isolation"] == "interpreter":
        rules += backstop.RULES
    if spec["stays_warm"]:
        rules += inputs.RULES
    with channel:
        seccomp.submit(rules, channel)


class Warden(threading.Thread):
    """It also answers for the trials that resume from its own, which inherit the filter."""

    def __init__(self, spec: dict[str, Any], channel: socket.socket) -> None:
        super().__init__(daemon=True)
        self._spec, self._channel = spec, channel
        self._scratch = Scratch(spec["folder"])
        self._connections = connections.Connections()
        self._backstop = backstop.Backstop(spec["folder"])
        self._inputs = inputs.Inputs(self._scratch) if spec["stays_warm"] else None

    def run(self) -> None:
        for call in seccomp.calls(self._channel):
            try:
                self._answer(call)
            except Exception as error:  # What cannot be examined does not happen.
                call.refuse(errno.EBADF if isinstance(error, FileNotFoundError) else errno.EACCES)

    def _answer(self, call: Call) -> None:
        if call.name in inputs.CALLS and self._inputs is not None:
            with contextlib.suppress(OSError):  # The kernel says what is wrong with such a call.
                self._inputs.note(call)
        if call.name in _SIGNALS:
            self._signal(call)
        elif call.name == "connect":
            self._connections.connect(call, self._border_of(call))
        elif call.name.startswith("send"):
            self._send(call)
        elif call.name == "io_uring_setup":  # Its requests are no system calls. Users fall back.
            call.refuse(errno.ENOSYS)
        elif self._spec["isolation"] == "interpreter":
            self._backstop.answer(call)
        else:
            call.let_through()

    def _border_of(self, call: Call) -> Border:
        for pid in processes.ancestors(call.thread):
            if pid == os.getpid():
                break
            with contextlib.suppress(FileNotFoundError):
                spec = self._scratch.read("keeper", pid)
                return Border(spec, Scratch(spec["folder"]))
        return Border(self._spec, self._scratch)

    def _send(self, call: Call) -> None:
        destination, result = self._connections.destination(call)
        if destination:
            self._border_of(call).hold_back(f"data to {destination}")
            call.pretend(result)
        else:
            call.let_through()

    def _signal(self, call: Call) -> None:
        receiver = _process_behind(call) if call.name == "pidfd_send_signal" else call.integer(0)
        if members.owns_process(receiver) or not members.exists(receiver):
            call.let_through()
        else:
            self._border_of(call).hold_back(
                signals.describe(call.integer(_SIGNALS[call.name]), receiver)
            )
            call.pretend()


def _process_behind(call: Call) -> int:
    """0 if the descriptor's process has ended, so that the kernel says so."""
    with open(f"/proc/{call.thread}/fdinfo/{call.integer(0)}") as info:
        return max(0, next(int(line.split()[1]) for line in info if line.startswith("Pid:")))
