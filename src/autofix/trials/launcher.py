"""Get a keeper, the process that runs one trial: forked from the warm parent, or started cold."""

import contextlib
import json
import os
import select
import signal
import socket
import subprocess
import sys
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from autofix.errors import UsageError
from autofix.target.launch.limits import SECONDS_TO_TRAIN

_BOOT = str(Path(__file__).parent.parent / "target" / "boot.py")
_LEAST_SECONDS_TO_WARM = 60.0


@dataclass
class Keeper:
    """Lines of JSON go each way. Closing `requests` ends the trial, as does the host's death."""

    requests: IO[bytes]
    replies: IO[bytes]
    process: subprocess.Popen[bytes] | None = None

    def hang_up(self) -> None:
        with contextlib.suppress(OSError):
            self.requests.close()

    def close(self) -> None:
        """Returns once the keeper has cleaned up."""
        self.hang_up()
        if self.process is None or self.process.poll() is None:
            self.replies.read()
        self.replies.close()
        if self.process:
            self.process.wait()


def keeper_through(connection: socket.socket) -> Keeper:
    """Ask the process at the other end to fork one."""
    their_requests, requests = os.pipe()
    replies, their_replies = os.pipe()
    with contextlib.suppress(OSError):
        socket.send_fds(connection, [b"."], [their_requests, their_replies])
    os.close(their_requests)
    os.close(their_replies)
    return Keeper(os.fdopen(requests, "wb"), os.fdopen(replies, "rb"))


class Launcher:
    def __init__(self, python: str, cwd: Path, env: dict[str, str], setup: dict[str, Any]) -> None:
        self.python = python
        self._cwd = cwd
        self._env = env
        self._setup = setup
        self._lock = threading.Lock()
        self._closed = False
        self._parent: tuple[subprocess.Popen[bytes], socket.socket] | None = None
        # macOS's system libraries do not survive a fork, and Windows has none.
        can_fork = sys.platform == "linux" and os.environ.get("AUTOFIX_FORK") != "0"
        # A launcher starts interpreters of its own, which a warm one would not help.
        if can_fork and setup["command"]["kind"] != "program":
            ours, theirs = socket.socketpair()
            with theirs:
                try:
                    self._parent = self._spawn("parent", theirs.fileno(), subprocess.DEVNULL), ours
                except UsageError:
                    ours.close()
                    raise

    def launch(self) -> Keeper | None:
        """A keeper that waits for its request, or None once the launcher is closed."""
        if keeper := self._fork():
            return keeper
        # The parent died or hung in an import. A cold run meets the same end, and can explain it.
        self._stop_parent()
        if self._closed:
            return None
        process = self._spawn("starting", subprocess.PIPE, subprocess.PIPE)
        assert process.stdin and process.stdout
        keeper = Keeper(process.stdin, process.stdout, process)
        greeting = b""
        if sys.platform == "win32" or self._answers(keeper):
            # A site customisation may print before any code of ours runs.
            lines = (keeper.replies.readline(4096) for _ in range(100))
            greeting = next((line for line in lines if line.startswith(b"autofix ")), b"")
        if greeting.strip() == b"autofix ready":
            return keeper
        process.kill()
        process.wait()
        keeper.close()
        if greeting:
            version = greeting.split()[-1].decode()
            raise UsageError(f"{self.python} is Python {version}; training needs 3.9 or newer")
        raise UsageError(f"{self.python} is not a working Python interpreter")

    def close(self) -> None:
        self._closed = True
        self._stop_parent()

    def _fork(self) -> Keeper | None:
        with self._lock:
            if self._parent is None:
                return None
            keeper = keeper_through(self._parent[1])
        if self._answers(keeper) and keeper.replies.readline():
            return keeper
        keeper.hang_up()
        keeper.replies.close()
        return None

    def _answers(self, keeper: Keeper) -> bool:
        poll = select.poll()
        poll.register(keeper.replies, select.POLLIN)
        seconds = min(max(self._setup["timeout"] or SECONDS_TO_TRAIN, _LEAST_SECONDS_TO_WARM), 3600)
        return bool(poll.poll(1000 * seconds))

    def _spawn(self, role: str, stdin: int, stdout: int) -> subprocess.Popen[bytes]:
        try:
            return subprocess.Popen(
                [self.python, _BOOT, role, json.dumps(self._setup)],
                cwd=self._cwd,
                env=self._env,
                stdin=stdin,
                stdout=stdout,
                stderr=subprocess.DEVNULL,
                # Out of reach of Ctrl-C, so that it lives to clean up.
                start_new_session=True,
                creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
            )
        except OSError as error:
            raise UsageError(f"cannot start {self.python}: {error.strerror}") from None

    def _stop_parent(self) -> None:
        with self._lock:
            if self._parent is None:
                return
            (process, connection), self._parent = self._parent, None
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            connection.close()
            process.wait()
