"""A keeper's line to the host: JSON on standard input and output.

The descriptors are used bare, since a forked worker inherits sys.stdin and sys.stdout as they are.
"""

from __future__ import annotations

import contextlib
import json
import os
import threading
from collections.abc import Iterator
from typing import Any

_sending = threading.Lock()


def connect(fds: list[int]) -> None:
    """Take these two as standard input and output."""
    for target, fd in enumerate(fds):
        os.dup2(fd, target)
        os.close(fd)


def disconnect() -> None:
    connect([os.open(os.devnull, os.O_RDWR) for _ in range(2)])


def receive() -> bytes:
    """One line; nothing if the host has hung up."""
    line = bytearray()
    while not line.endswith(b"\n"):
        if not (chunk := os.read(0, 1 << 16)):
            return b""
        line += chunk
    return bytes(line)


def send(message: dict[str, Any]) -> None:
    write(json.dumps(message).encode() + b"\n")


def write(data: bytes) -> None:
    with _sending, contextlib.suppress(OSError), open(1, "wb", closefd=False) as host:
        host.write(data)


@contextlib.contextmanager
def socket_in(folder: str) -> Iterator[str]:
    """The address of a parked process's socket. Its real path may be too long for one."""
    fd = os.open(folder, os.O_PATH)
    try:
        yield f"/proc/self/fd/{fd}/socket"
    finally:
        os.close(fd)
