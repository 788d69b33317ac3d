"""Judge what Python writes to its sockets: before it is encrypted, and where there is no warden."""

from __future__ import annotations

import contextlib
import errno
import functools
import io
import os
import socket
import weakref
import zlib
from collections.abc import Callable
from typing import Any

from ...system.libraries import when_imported
from .border import Border
from .conversation import NAME_SERVER_PORT, Conversation, first_bytes, spelled

_TLS_HANDSHAKE = b"\x16\x03"


class Link:
    """What is known of one connection."""

    def __init__(self, conversation: Conversation | None) -> None:
        #: None if its writes need no judging here.
        self.conversation = conversation
        #: Once a write was held back, the rest are dropped, and reads come from this.
        self.reply: io.BytesIO | None = None


links: weakref.WeakKeyDictionary[Any, Link] = weakref.WeakKeyDictionary()


def vouching_mark(fd: int) -> str:
    """Tells the warden that what this connection carries was judged before it was encrypted."""
    return f"judged-{os.fstat(fd).st_ino}"


def guard(border: Border) -> None:
    sockets = _Sockets(border)
    _around(socket.socket, "listen", sockets.listen)
    _around(socket.socket, "bind", sockets.bind)
    for name in ("send", "sendall"):
        _around(socket.socket, name, sockets.send)
    _around(socket.socket, "sendmsg", sockets.send_parts)
    if not border.has_warden:
        _around(socket.socket, "sendto", sockets.send_to)
        _around(socket.socket, "recv", _receive)
        _around(socket.socket, "recv_into", _receive_into)
        # The kernel's own sendfile would go round all of this.
        setattr(socket.socket, "sendfile", vars(socket.socket)["_sendfile_use_send"])  # noqa: B010
    when_imported("ssl", functools.partial(_guard_encrypted, sockets))


def _guard_encrypted(sockets: _Sockets, ssl: Any) -> None:
    _around(ssl.SSLSocket, "do_handshake", sockets.shake_hands)
    for name in ("send", "write"):
        _around(ssl.SSLSocket, name, sockets.send_encrypted)
    _around(ssl.SSLSocket, "read", _read_encrypted)
    _around(ssl.SSLObject, "write", sockets.encrypt)


def _around(owner: type, name: str, wrapper: Callable[..., Any]) -> None:
    """Have `wrapper` called instead, with the original as its first argument."""
    if original := getattr(owner, name, None):

        @functools.wraps(original)
        def method(*arguments: Any, **keywords: Any) -> Any:
            return wrapper(original, *arguments, **keywords)

        setattr(owner, name, method)


class _Sockets:
    def __init__(self, border: Border) -> None:
        self._border = border

    def listen(self, original: Any, sock: socket.socket, *arguments: Any) -> None:
        original(sock, *arguments)
        self._border.scratch.mark(_listening_mark(sock.getsockname()))

    def bind(self, original: Any, sock: socket.socket, address: Any) -> None:
        original(sock, address)
        if sock.type == socket.SOCK_DGRAM:
            self._border.scratch.mark(_listening_mark(sock.getsockname()))

    def send(self, original: Any, sock: socket.socket, data: Any, *flags: int) -> Any:
        if self._passes_plain(sock, data):
            return original(sock, data, *flags)
        return None if original.__name__ == "sendall" else memoryview(data).nbytes

    def send_parts(self, original: Any, sock: socket.socket, parts: Any, *rest: Any) -> Any:
        parts = list(parts)
        if len(rest) == 3 and rest[2] and not self._border.has_warden:
            passes = self._passes_datagram(sock, rest[2])
        else:
            passes = self._passes_plain(sock, b"".join(parts))
        if passes:
            return original(sock, parts, *rest)
        return sum(memoryview(part).nbytes for part in parts)

    def send_to(self, original: Any, sock: socket.socket, data: Any, *rest: Any) -> Any:
        if self._passes_datagram(sock, rest[-1]):
            return original(sock, data, *rest)
        return memoryview(data).nbytes

    def shake_hands(self, original: Any, sock: Any, *arguments: Any, **keywords: Any) -> Any:
        self._encrypted_link(sock)
        return original(sock, *arguments, **keywords)

    def send_encrypted(self, original: Any, sock: Any, data: Any, *flags: int) -> Any:
        if self._passes(sock, self._encrypted_link(sock), data):
            return original(sock, data, *flags)
        return memoryview(data).nbytes

    def encrypt(self, original: Any, session: Any, data: Any) -> Any:
        """No reply can be made up here: an asynchronous client waits for its socket."""
        if session not in links:
            peer = session.server_hostname or "a server"
            links[session] = Link(None if session.server_side else Conversation(peer, "https"))
        conversation = links[session].conversation
        sending = conversation.sending(data) if conversation else ""
        if sending and not self._border.lets_out(sending):
            raise PermissionError(errno.EACCES, f"autofix held back {sending}")
        return original(session, data)

    def _passes_plain(self, sock: socket.socket, data: Any) -> bool:
        if first_bytes(data, 2) == _TLS_HANDSHAKE and sock.type == socket.SOCK_STREAM:
            # An SSLObject made this, and `encrypt` judges what it is given.
            self._vouch_for(sock)
            links[sock] = Link(None)
        if sock not in links:
            links[sock] = Link(self._conversation(sock, "http"))
        if self._border.has_warden:
            if conversation := links[sock].conversation:
                conversation.sending(data)  # The warden judges it, but a parked copy needs to know.
            return True
        if sock.type == socket.SOCK_DGRAM and links[sock].conversation:
            return self._passes_datagram(sock, sock.getpeername())
        return self._passes(sock, links[sock], data)

    def _passes_datagram(self, sock: socket.socket, address: Any) -> bool:
        is_lookup = address[1:2] == (NAME_SERVER_PORT,)
        if self._border.is_open or is_lookup or self._is_own(sock, address):
            return True
        self._border.hold_back(f"data to {spelled(address)}")
        return False

    def _passes(self, sock: socket.socket, link: Link, data: Any) -> bool:
        if link.reply is not None:
            return False
        if link.conversation is None:
            return True
        sending = link.conversation.sending(data)
        if not sending or self._border.lets_out(sending):
            return True
        link.reply = io.BytesIO(link.conversation.reply)
        with contextlib.suppress(OSError):  # This also wakes a client that waits in `select`.
            socket.socket.shutdown(sock, socket.SHUT_RDWR)
        return False

    def _encrypted_link(self, sock: Any) -> Link:
        if sock not in links:
            self._vouch_for(sock)
            links[sock] = Link(self._conversation(sock, "https"))
        return links[sock]

    def _vouch_for(self, sock: socket.socket) -> None:
        if self._border.has_warden:
            self._border.scratch.mark(vouching_mark(sock.fileno()))

    def _conversation(self, sock: socket.socket, scheme: str) -> Conversation | None:
        """None for a connection between the trial's own sockets."""
        try:
            peer = sock.getpeername()
        except OSError:  # The write will fail by itself.
            return None
        # The far end of a socket pair has no name.
        if not peer or self._is_own(sock, peer):
            return None
        if sock.type == socket.SOCK_STREAM and self._is_own(sock, sock.getsockname()):
            return None
        return Conversation(getattr(sock, "server_hostname", None) or spelled(peer), scheme)

    def _is_own(self, sock: socket.socket, address: Any) -> bool:
        if isinstance(address, tuple):
            here = ("localhost", "::1", sock.getsockname()[0])
            if not (address[0] in here or address[0].startswith("127.")):
                return False
        return self._border.scratch.is_marked(_listening_mark(address))


def _listening_mark(address: Any) -> str:
    place = address[1] if isinstance(address, tuple) else zlib.crc32(os.fsencode(address))
    return f"listens-{place}"


def _made_up_reply(sock: Any) -> io.BytesIO | None:
    return links[sock].reply if sock in links else None


def _receive(original: Any, sock: socket.socket, size: int, *flags: int) -> Any:
    reply = _made_up_reply(sock)
    return original(sock, size, *flags) if reply is None else reply.read(size)


def _receive_into(
    original: Any, sock: socket.socket, buffer: Any, nbytes: int = 0, flags: int = 0
) -> Any:
    reply = _made_up_reply(sock)
    if reply is None:
        return original(sock, buffer, nbytes, flags)
    return reply.readinto(memoryview(buffer)[: nbytes or None])


def _read_encrypted(original: Any, sock: Any, len: int = 1024, buffer: Any = None) -> Any:
    reply = _made_up_reply(sock)
    if reply is None:
        return original(sock, len, buffer)
    return reply.read(len) if buffer is None else reply.readinto(memoryview(buffer)[: len or None])
