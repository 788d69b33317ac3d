"""Have Linux stop chosen system calls, until another process has said what becomes of each."""

from __future__ import annotations

import contextlib
import ctypes
import errno
import os
import platform
import queue
import re
import select
import socket
import struct
import sys
import threading
from collections.abc import Iterator
from typing import NamedTuple

from . import processes
from .linux import call

#: Each call's number on x86-64 and on arm64, which lacks the oldest.
_NUMBERS: dict[str, tuple[int, int | None]] = {
    "access": (21, None),
    "chmod": (90, None),
    "chown": (92, None),
    "connect": (42, 203),
    "faccessat": (269, 48),
    "faccessat2": (439, 439),
    "fchmod": (91, 52),
    "fchmodat": (268, 53),
    "fchmodat2": (452, 452),
    "fchown": (93, 55),
    "fchownat": (260, 54),
    "fremovexattr": (199, 16),
    "fsetxattr": (190, 7),
    "io_uring_setup": (425, 425),
    "kill": (62, 129),
    "lchown": (94, None),
    "lremovexattr": (198, 15),
    "lsetxattr": (189, 6),
    "lstat": (6, None),
    "newfstatat": (262, 79),
    "open": (2, None),
    "openat": (257, 56),
    "pidfd_send_signal": (424, 424),
    "removexattr": (197, 14),
    "rename": (82, None),
    "renameat": (264, 38),
    "renameat2": (316, 276),
    "rt_sigqueueinfo": (129, 138),
    "rt_tgsigqueueinfo": (297, 240),
    "seccomp": (317, 277),
    "sendmmsg": (307, 269),
    "sendmsg": (46, 211),
    "sendto": (44, 206),
    "setxattr": (188, 5),
    "shmat": (30, 196),
    "shmctl": (31, 195),
    "stat": (4, None),
    "statx": (332, 291),
    "tgkill": (234, 131),
    "tkill": (200, 130),
    "truncate": (76, 45),
    "unlink": (87, None),
    "unlinkat": (263, 35),
    "utime": (132, None),
    "utimensat": (280, 88),
    "utimes": (235, None),
}
#: The column of that table, and the kernel's own name for the architecture.
_MACHINES = {"x86_64": (0, 0xC000003E), "aarch64": (1, 0xC00000B7)}

_PR_SET_NO_NEW_PRIVS, _SET_MODE_FILTER = 38, 1
_NEW_LISTENER, _SURVIVES_SIGNALS = 0x8, 0x20
_LOAD, _IF_EQUAL, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x45, 0x06
_ALLOW, _ASK = 0x7FFF0000, 0x7FC00000
_RECEIVE, _ANSWER, _ADD_FD = 0xC0502100, 0xC0182101, 0x40182103
_CONTINUE = _AT_THIS_NUMBER = 1
_NOTICE = struct.Struct("QIIiIQ6Q")


class Rule(NamedTuple):
    """A call to stop: always, or only if one of its arguments has any of these bits."""

    name: str
    argument: int | None = None
    bits: int = 0xFFFFFFFF


def is_available() -> bool:
    """Containers may forbid the filter, or reading a child's memory."""
    if sys.platform != "linux" or platform.machine() not in _MACHINES:
        return False
    if tuple(map(int, re.findall(r"\d+", platform.release())[:2])) < (5, 9):
        return False
    return processes.in_a_fork(_rehearse) == 0


def _rehearse() -> int:
    _install([Rule("shmat")])
    done, still_needed = os.pipe()
    if (child := os.fork()) == 0:
        os.close(still_needed)
        os.read(done, 1)
        os._exit(0)
    try:
        os.close(os.open(f"/proc/{child}/mem", os.O_RDONLY))
    finally:
        os.close(still_needed)
        os.waitpid(child, 0)
    return 0


def submit(rules: list[Rule], channel: socket.socket) -> None:
    """Bind this thread and all that it starts. Whoever reads `channel` gets to answer."""
    listeners: queue.Queue[int] = queue.Queue()

    def hand_over() -> None:
        socket.send_fds(channel, [b"."], [listeners.get()])

    # Started first, or its own `sendmsg` would wait for an answer that nobody can give yet.
    courier = threading.Thread(target=hand_over, daemon=True)
    courier.start()
    listener = _install(rules)
    listeners.put(listener)
    courier.join()
    os.close(listener)


def _install(rules: list[Rule]) -> int:
    column, architecture = _MACHINES[platform.machine()]
    # Each is (operation, steps to skip if true, if false, value). The call's number lies at
    # offset 0, its architecture at 4, and its arguments from 16 on.
    steps = [(_LOAD, 0, 0, 4), (_IF_EQUAL, 1, 0, architecture), (_RETURN, 0, 0, _ALLOW)]
    for rule in rules:
        if (number := _NUMBERS[rule.name][column]) is None:
            continue
        ask = [(_RETURN, 0, 0, _ASK)]
        if rule.argument is not None:
            ask[:0] = [(_LOAD, 0, 0, 16 + 8 * rule.argument), (_IF_ANY_BIT, 0, 1, rule.bits)]
        steps += [(_LOAD, 0, 0, 0), (_IF_EQUAL, 0, len(ask), number), *ask]
    steps.append((_RETURN, 0, 0, _ALLOW))
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    seccomp = _NUMBERS["seccomp"][column]
    call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    try:
        return call(
            "syscall", seccomp, _SET_MODE_FILTER, _NEW_LISTENER | _SURVIVES_SIGNALS, program
        )
    except OSError:  # Before Linux 5.19.
        return call("syscall", seccomp, _SET_MODE_FILTER, _NEW_LISTENER, program)


class Call:
    """A system call that waits for its answer."""

    def __init__(self, listener: int, notice: bytes, names: dict[int | None, str]) -> None:
        self._listener = listener
        self._id, thread, _, number, _, _, *arguments = _NOTICE.unpack(notice)
        #: The calling thread's id, which /proc takes in place of its process's.
        self.thread: int = thread
        self.name = names[number]
        self.arguments: list[int] = arguments

    def integer(self, position: int) -> int:
        """An argument that is a C `int`, such as a descriptor."""
        return ctypes.c_int(self.arguments[position]).value

    def read(self, address: int, size: int) -> bytes:
        """From the caller's memory. It may be shorter where that ends."""
        with open(f"/proc/{self.thread}/mem", "rb", buffering=0) as memory:
            return os.pread(memory.fileno(), size, address)

    def text(self, position: int) -> str:
        address = self.arguments[position]
        return os.fsdecode(self.read(address, 4096).partition(b"\0")[0]) if address else ""

    def path(self, folder: int | None, text: int | None) -> str:
        """The path that these arguments name: a descriptor, a string, or one within the other."""
        fd = -1 if folder is None else self.integer(folder)
        name = "" if text is None else self.text(text)
        if os.path.isabs(name):
            return name
        start = os.readlink(f"/proc/{self.thread}/" + ("cwd" if fd < 0 else f"fd/{fd}"))
        return os.path.join(start, name) if name else start

    def let_through(self) -> None:
        self._answer(0, 0, _CONTINUE)

    def pretend(self, result: int = 0) -> None:
        self._answer(result, 0, 0)

    def refuse(self, number: int = errno.EACCES) -> None:
        self._answer(0, -number, 0)

    def replace_fd(self, theirs: int, ours: int, flags: int) -> None:
        request = struct.pack("QIIII", self._id, _AT_THIS_NUMBER, ours, theirs, flags)
        call("ioctl", self._listener, _ADD_FD, request)

    def _answer(self, result: int, error: int, flags: int) -> None:
        with contextlib.suppress(FileNotFoundError):  # The caller was killed meanwhile.
            answer = struct.pack("QqiI", self._id, result, error, flags)
            call("ioctl", self._listener, _ANSWER, answer)


def calls(channel: socket.socket) -> Iterator[Call]:
    """The stopped calls of whoever was submitted through the channel, until they are all gone."""
    column, _ = _MACHINES[platform.machine()]
    names = {numbers[column]: name for name, numbers in _NUMBERS.items()}
    for listener in socket.recv_fds(channel, 1, 1)[1]:
        poll = select.poll()
        poll.register(listener, select.POLLIN)
        while poll.poll()[0][1] & select.POLLIN:
            notice = ctypes.create_string_buffer(_NOTICE.size)
            try:
                call("ioctl", listener, _RECEIVE, notice)
            except (FileNotFoundError, InterruptedError):
                continue
            yield Call(listener, notice.raw, names)
