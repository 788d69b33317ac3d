"""Read one of a trial's output streams, within a bound."""

from __future__ import annotations

import codecs
import os
import threading
import time
from collections.abc import Callable

_ENDLESS_BYTES = 64 << 20
_ENDLESS_LINES = 500_000


class Capture(threading.Thread):
    """Keeps the first `head` and the last `tail` bytes, and passes all of it to `echo`."""

    def __init__(
        self, fd: int, echo: Callable[[str], None] | None, *, head: int = 0, tail: int = 0
    ) -> None:
        super().__init__(daemon=True)
        self._fd, self._echo, self._head, self._tail = fd, echo, head, tail
        self._kept = bytearray()
        self._bytes = self._lines = 0
        self.start()

    def run(self) -> None:
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        while not self.endless and (chunk := os.read(self._fd, 1 << 16)):
            self._bytes += len(chunk)
            self._lines += chunk.count(b"\n")
            self._kept += chunk
            del self._kept[self._head : max(self._head, len(self._kept) - self._tail)]
            if self._echo:
                self._echo(decoder.decode(chunk))

    @property
    def endless(self) -> bool:
        return self._bytes > _ENDLESS_BYTES or self._lines > _ENDLESS_LINES

    def text_so_far(self) -> str:
        """While the writer waits."""
        import select

        # The second look gives this thread time to keep a chunk that it had read at the first.
        for _ in range(2):
            while select.select([self._fd], [], [], 0)[0] and self.is_alive():
                time.sleep(0.001)
            time.sleep(0.002)
        return self._kept.decode("utf-8", "replace")

    def text(self) -> str:
        # The wait is bounded because a process that escaped the kill may hold the pipe open.
        self.join(2)
        return self._kept.decode("utf-8", "replace")
