"""For the warden: which processes and sockets are a trial's own."""

from __future__ import annotations

import contextlib
import os
import socket
from typing import Any

from ...system import processes

_LISTENING = "0A"


def owns_process(pid: int) -> bool:
    """`pid` is as `kill` takes it: a negative one is a group, and 0 the caller's own."""
    if pid < -1:
        # A group lies within one session, and the worker has a session of its own.
        for member in processes.descendants():
            with contextlib.suppress(ProcessLookupError):
                if os.getpgid(member) == -pid:
                    return True
        return False
    return pid == 0 or os.getpid() in processes.ancestors(pid)


def exists(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    except PermissionError:
        pass
    return True


class Listeners:
    def __init__(self) -> None:
        #: A DataLoader's worker is called up again for every tensor that it hands over.
        self._own_paths: set[str] = set()

    def is_own(self, address: Any, kind: int) -> bool:
        """Whether what is sent to this address arrives at one of the trial's processes."""
        if isinstance(address, tuple):
            return _is_local(address[0]) and _are_held(_at_port(address[1], kind))
        if address not in self._own_paths and _are_held(_at_path(address)):
            self._own_paths.add(address)
        return address in self._own_paths


def _is_local(host: str) -> bool:
    """Only this machine's addresses can be bound."""
    try:
        with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as probe:
            probe.bind((host, 0))
    except OSError:
        return False
    return True


def _at_port(port: int, kind: int) -> set[str]:
    protocol = "tcp" if kind == socket.SOCK_STREAM else "udp"
    return {
        row[9]
        for row in _table(protocol) + _table(f"{protocol}6")
        if int(row[1].rpartition(":")[2], 16) == port
        and (protocol == "udp" or row[3] == _LISTENING)
    }


def _at_path(path: str) -> set[str]:
    shown = path.replace("\0", "@")
    return {row[6] for row in _table("unix") if " ".join(row[7:]) == shown}


def _table(name: str) -> list[list[str]]:
    try:
        with open(f"/proc/net/{name}", encoding="utf-8", errors="surrogateescape") as file:
            return [line.split() for line in file][1:]
    except FileNotFoundError:  # A kernel without IPv6.
        return []


def _are_held(inodes: set[str]) -> bool:
    """Whether a descendant of this process has one of these sockets open."""
    wanted = {f"socket:[{inode}]" for inode in inodes}
    return bool(wanted) and any(
        not wanted.isdisjoint(processes.open_files(pid).values()) for pid in processes.descendants()
    )
