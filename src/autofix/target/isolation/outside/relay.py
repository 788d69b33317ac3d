"""Stand between a trial and a server, and pass on only what may leave.

The kernel cannot stop a `write` to a socket without stopping every write. So the trial never holds
the real connection: it gets one to this relay, on which its writes can be judged at any later time.
"""

from __future__ import annotations

import contextlib
import os
import socket
import threading
from collections.abc import Callable
from typing import Any

from .conversation import Conversation

_CHUNK = 1 << 20


def connected_pair(family: int) -> tuple[socket.socket, socket.socket]:
    """Of the caller's own family, so that the options which it sets still apply."""
    if family == socket.AF_UNIX:
        return socket.socketpair()
    with socket.create_server(("127.0.0.1", 0)) as server:
        client = socket.socket(family)
        host = "127.0.0.1" if family == socket.AF_INET else "::ffff:127.0.0.1"
        client.connect((host, server.getsockname()[1]))
        ours = server.accept()[0]
    for end in (client, ours):
        end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return client, ours


def carry(
    client: socket.socket,
    server: socket.socket,
    conversation: Conversation,
    lets_out: Callable[[str], bool],
) -> None:
    """Until both sides have ended. `lets_out` is asked about each write that is not a fetch."""
    is_cut = threading.Event()

    def bring_replies() -> None:
        with contextlib.suppress(OSError):
            while data := server.recv(_CHUNK):
                client.sendall(data)
        with contextlib.suppress(OSError):
            if is_cut.is_set():
                client.sendall(conversation.reply)
            client.shutdown(socket.SHUT_WR)

    replies = threading.Thread(target=bring_replies, daemon=True)
    replies.start()
    with client, server:
        with contextlib.suppress(OSError):
            while data := client.recv(_CHUNK):
                # The rest of a held-back upload is read too, so that its writer does not wait.
                if is_cut.is_set():
                    continue
                sending = conversation.sending(data)
                if sending and not lets_out(sending):
                    is_cut.set()
                    server.shutdown(socket.SHUT_RDWR)
                else:
                    server.sendall(data)
        with contextlib.suppress(OSError):
            server.shutdown(socket.SHUT_WR)
        replies.join()


def sink(family: int, on_datagram: Callable[[], None]) -> Any:
    """The address of a new socket that drops whatever it is sent."""
    drain = socket.socket(family, socket.SOCK_DGRAM)
    if family == socket.AF_UNIX:
        drain.bind(b"\0autofix-" + os.urandom(8).hex().encode())
    else:
        drain.bind(("127.0.0.1" if family == socket.AF_INET else "::ffff:127.0.0.1", 0))

    def drop() -> None:
        while True:
            drain.recv(1)
            on_datagram()

    threading.Thread(target=drop, daemon=True).start()
    return drain.getsockname()
