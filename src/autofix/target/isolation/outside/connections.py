"""For the warden: answer the calls by which a trial reaches a socket."""

from __future__ import annotations

import errno
import os
import re
import socket
import struct
import threading
from typing import Any

from ...system.seccomp import Call, Rule
from . import relay
from .border import Border
from .conversation import NAME_SERVER_PORT, Conversation, spelled
from .downloaders import only_downloads
from .members import Listeners
from .sockets import vouching_mark

#: `sendto` with no address writes to a connected socket, which `connect` has dealt with.
RULES = [Rule("connect"), Rule("sendto", argument=5), Rule("sendmsg"), Rule("sendmmsg")]

#: Sockets that look up hosts and users, or belong to the GPU's driver.
_SYSTEM_SOCKETS = re.compile(r"/(nscd|systemd/(resolve|userdb)|sss)/|nvidia|^\0cuda")
#: A caller that does not wait for its connection has a timeout of its own, which we cannot see.
_SECONDS_TO_CONNECT = 10.0
_MESSAGE = struct.Struct("PIPN")
_MESSAGE_PART = struct.Struct("PN")


class Connections:
    def __init__(self) -> None:
        self._listeners = Listeners()
        self._sinks: dict[tuple[str, Any], Any] = {}

    def connect(self, call: Call, border: Border) -> None:
        family, address = _address(call.read(call.arguments[1], call.integer(2)))
        kind = _kind_of_socket(call)
        if address is None or self._is_free(address, kind):
            call.let_through()
        elif kind == socket.SOCK_STREAM:
            arguments = (call, border, family, address)
            threading.Thread(target=self._relay, args=arguments, daemon=True).start()
        elif kind == socket.SOCK_DGRAM:
            # Programs also connect such a socket only to learn a route, and then send nothing.
            key, sending = (border.scratch.folder, address), f"data to {spelled(address)}"
            if key not in self._sinks:
                self._sinks[key] = relay.sink(family, lambda: border.hold_back(sending))
            stand_in = socket.socket(family, kind)
            stand_in.connect(self._sinks[key])
            _hand_over(call, stand_in)
        else:
            border.hold_back(f"a connection to {spelled(address)}")
            call.refuse()

    def destination(self, call: Call) -> tuple[str, int]:
        """For a message with an address outside the trial: that, and what sending would return."""
        if call.name == "sendto":
            place, length, result = call.arguments[4], call.integer(5), call.arguments[2]
        else:
            header = call.read(call.arguments[1], _MESSAGE.size)
            place, length, parts, count = _MESSAGE.unpack(header)
            if not place:
                return "", 0
            sizes = _MESSAGE_PART.iter_unpack(call.read(parts, count * _MESSAGE_PART.size))
            result = sum(size for _, size in sizes) if call.name == "sendmsg" else 1
        _, address = _address(call.read(place, length))
        if address is None or self._is_free(address, _kind_of_socket(call)):
            return "", 0
        return spelled(address), result

    def _is_free(self, address: Any, kind: int) -> bool:
        if isinstance(address, tuple):
            if address[1] == NAME_SERVER_PORT:
                return True
        elif _SYSTEM_SOCKETS.search(address):
            return True
        return self._listeners.is_own(address, kind)

    def _relay(self, call: Call, border: Border, family: int, address: Any) -> None:
        try:
            server = _reach(call, family, address)
            # One of the trial's ranks may have begun to listen only just now.
            is_trusted = self._listeners.is_own(address, socket.SOCK_STREAM) or _downloads(call)
            theirs, ours = relay.connected_pair(family)
            vouching = vouching_mark(theirs.fileno())
            _hand_over(call, theirs)
        except OSError as error:
            call.refuse(error.errno or errno.ETIMEDOUT)
            return

        def lets_out(sending: str) -> bool:
            return is_trusted or border.scratch.is_marked(vouching) or border.lets_out(sending)

        relay.carry(ours, server, Conversation(spelled(address)), lets_out)


def _address(raw: bytes) -> tuple[int, Any]:
    """A `sockaddr` as Python spells it; None if it leads to no other process."""
    family = int.from_bytes(raw[:2], "little")
    port = int.from_bytes(raw[2:4], "big")
    if family == socket.AF_INET:
        return family, (socket.inet_ntop(family, raw[4:8]), port)
    if family == socket.AF_INET6:
        return family, (socket.inet_ntop(family, raw[8:24]), port)
    if family == socket.AF_UNIX:
        is_abstract = raw[2:3] == b"\0"
        return family, os.fsdecode(raw[2:] if is_abstract else raw[2:].partition(b"\0")[0])
    return family, None


def _kind_of_socket(call: Call) -> int:
    path = f"/proc/{call.thread}/fd/{call.integer(0)}"
    protocol = os.getxattr(path, "system.sockprotoname")
    if not protocol.startswith(b"UNIX"):
        return socket.SOCK_STREAM if b"TCP" in protocol else socket.SOCK_DGRAM
    if protocol.startswith(b"UNIX-STREAM"):
        return socket.SOCK_STREAM
    inode = str(os.stat(path).st_ino).encode()
    with open("/proc/net/unix", "rb") as table:
        kinds = [int(row[4], 16) for row in map(bytes.split, table) if row[6] == inode]
    return kinds[0] if kinds else socket.SOCK_STREAM


def _flags(call: Call) -> int:
    with open(f"/proc/{call.thread}/fdinfo/{call.integer(0)}") as info:
        return next(int(line.split()[1], 8) for line in info if line.startswith("flags:"))


def _reach(call: Call, family: int, address: Any) -> socket.socket:
    if family == socket.AF_UNIX and not address.startswith(("/", "\0")):
        address = os.path.join(os.readlink(f"/proc/{call.thread}/cwd"), address)
    server = socket.socket(family)
    server.settimeout(_SECONDS_TO_CONNECT if _flags(call) & os.O_NONBLOCK else None)
    server.connect(address)
    server.settimeout(None)
    if family != socket.AF_UNIX:
        server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return server


def _hand_over(call: Call, connected: socket.socket) -> None:
    """Put a connected socket in the place of the caller's, and let its `connect` succeed."""
    with connected:
        flags = _flags(call)
        connected.setblocking(not flags & os.O_NONBLOCK)
        call.replace_fd(call.integer(0), connected.fileno(), flags & os.O_CLOEXEC)
    call.pretend()


def _downloads(call: Call) -> bool:
    with open(f"/proc/{call.thread}/cmdline", "rb") as file:
        return only_downloads(os.fsdecode(file.read()).rstrip("\0").split("\0"))
