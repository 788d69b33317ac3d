"""Tell a fetch from a send, by the bytes that a client writes to one connection."""

from __future__ import annotations

import re
from typing import Any

#: Where a host's name is looked up. Every fetch begins with that.
NAME_SERVER_PORT = 53
#: What a held-back HTTP request is answered with. Most clients retry an error for minutes.
_ACCEPTED = (
    b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: 2\r\n"
    b"Connection: close\r\n\r\n{}"
)
_REQUEST_LINE = re.compile(rb"([A-Z]+) (\S+) HTTP/1\.[01]\r?\n")
_HOST = re.compile(rb"\nhost:[ \t]*(\S+)", re.IGNORECASE)
_ANNOUNCES_BODY = re.compile(rb"\n(content-length:[ \t]*0*[1-9]|transfer-encoding:)", re.IGNORECASE)
_END_OF_HEAD = re.compile(rb"\r?\n\r?\n")
#: CONNECT only asks a proxy for a tunnel. What goes through that is judged in its turn.
_FETCHES = (b"GET", b"HEAD", b"OPTIONS", b"CONNECT")
_LONGEST_HEAD = 1 << 16


class Conversation:
    def __init__(self, peer: str, scheme: str = "http") -> None:
        self._peer, self._scheme = peer, scheme
        #: The latest request's method and address; "" if the protocol is not HTTP.
        self.request = ""
        #: What has been written of a fetch whose headers are not complete yet.
        self._head = b""

    @property
    def reply(self) -> bytes:
        """What the client reads once it has been held back. Other protocols just end."""
        return _ACCEPTED if self.request else b""

    def sending(self, data: Any) -> str:
        """What the next write sends, in words; "" if it is part of a fetch."""
        written, self._head = self._head + first_bytes(data, _LONGEST_HEAD), b""
        if not written:
            return ""
        line = _REQUEST_LINE.match(written)
        if line is None:
            return self.request or f"data to {self._peer}"
        end = _END_OF_HEAD.search(written)
        head = written[: end.end()] if end else written
        self.request = self._describe(line[1], line[2], head)
        if line[1] not in _FETCHES or _ANNOUNCES_BODY.search(head) or head != written:
            return self.request
        if end is None:
            self._head = head
        elif line[1] == b"CONNECT":
            self._peer, self.request = line[2].decode("latin-1"), ""
        return ""

    def _describe(self, method: bytes, target: bytes, head: bytes) -> str:
        # A query often holds a signature or a token.
        address = target.partition(b"?")[0].decode("latin-1")
        if "://" not in address:
            host = _HOST.search(head)
            name = host[1].decode("latin-1") if host else self._peer
            address = f"{self._scheme}://{name}{address}"
        return f"{method.decode()} {address[:200]}"


def first_bytes(data: Any, count: int) -> bytes:
    """Of any buffer, without copying the rest."""
    view = memoryview(data)
    return bytes(view.cast("B")[:count]) if view.nbytes else b""


def spelled(address: Any) -> str:
    """An address of any family, as people write it."""
    if isinstance(address, tuple):
        host, port = address[:2]
        return f"[{host}]:{port}" if ":" in str(host) else f"{host}:{port}"
    path = address.decode("utf-8", "replace") if isinstance(address, bytes) else str(address)
    return path.replace("\0", "@")
