"""Give a prompt to a command of the user's, and take the diff that it prints."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from autofix.errors import Cancelled, UsageError
from autofix.proposer.workspace import Workspace
from autofix.target.system.words import split_words

_MOST_BYTES = 1 << 20
_POLL_SECONDS = 0.02
_DIFF = re.compile(rb"^[ \t]*(?:\x1b\[[\d;]*m)*@@", re.MULTILINE)


@dataclass(frozen=True)
class Answer:
    #: All that it printed, if there is a diff in it.
    diff: bytes = b""
    #: Otherwise what it did, such as "printed no diff".
    problem: str = ""
    #: Whether to ask again would be of no use.
    final: bool = False
    #: What happened to files meanwhile.
    notes: tuple[str, ...] = ()
    #: Whether the user's own files changed, so that trials would no longer run the same source.
    outdated: bool = False


class Proposer:
    def __init__(
        self, command: str | Sequence[str], timeout: float, cancel: threading.Event | None = None
    ) -> None:
        try:
            self._words = split_words(command) if isinstance(command, str) else list(command)
        except ValueError as error:
            reason = str(error).lower()
            raise UsageError(f"the proposer cannot be split into words: {reason}") from None
        if not self._words or not self._words[0] or any("\0" in word for word in self._words):
            raise UsageError("the proposer must be a command, such as `llm`")
        self._timeout, self._cancel = timeout, cancel or threading.Event()
        #: Without the arguments, which may hold a key.
        self.name = f"the proposer `{os.path.basename(self._words[0])}`"

    def ask(self, prompt: str, root: Path, shown: Sequence[str]) -> Answer:
        """Run it in a copy of the project in `root`. `shown` are the files in the prompt."""
        with tempfile.TemporaryDirectory(prefix="autofix-", ignore_cleanup_errors=True) as scratch:
            workspace = Workspace(root, Path(scratch, "project"), shown)
            try:
                answer = self._run(prompt, workspace, Path(scratch))
            except OSError as error:
                return Answer(problem=f"could not be run: {error.strerror}", final=True)
            if rescued := tuple(workspace.rescue(self.name)):
                return Answer(notes=rescued, outdated=True)
            return replace(answer, notes=tuple(workspace.edits(self.name)))

    def _run(self, prompt: str, workspace: Workspace, scratch: Path) -> Answer:
        first, *arguments = self._words
        if os.path.dirname(first):
            first = os.path.join(workspace.root, os.path.expanduser(first))
        program = shutil.which(first)
        if program is None:
            return Answer(problem="was not found, or is not executable", final=True)
        # Files, not pipes: a proposer need not read its input, and may leave a child behind.
        given, printed, errors = (scratch / name for name in ("prompt", "stdout", "stderr"))
        given.write_bytes(prompt.encode())
        with given.open("rb") as stdin, printed.open("wb") as stdout, errors.open("wb") as stderr:
            process = subprocess.Popen(
                [os.path.abspath(program), *map(workspace.reachable, arguments)],
                cwd=workspace.copy,
                env=os.environ | {"PWD": str(workspace.copy)},
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
                start_new_session=True,
            )
        try:
            problem = self._wait(process, printed, errors)
        finally:
            _kill(process)
        if problem:
            return Answer(problem=problem, final=True)
        if process.returncode:
            said = _quoted(errors.read_bytes().strip().rpartition(b"\n")[2])
            return Answer(problem=f"failed with exit status {process.returncode}{said}", final=True)
        output = printed.read_bytes()
        if _DIFF.search(output):
            return Answer(diff=output)
        return Answer(problem=f"printed no diff{_quoted(output)}")

    def _wait(self, process: subprocess.Popen[bytes], printed: Path, errors: Path) -> str:
        """Why it had to be stopped; "" if it ended by itself."""
        deadline = time.monotonic() + self._timeout
        while True:
            ended = process.poll() is not None
            # A spinner writes much to standard error, and means no harm.
            if printed.stat().st_size > _MOST_BYTES or errors.stat().st_size > 64 * _MOST_BYTES:
                return "printed far more than a patch, and was stopped"
            if ended:
                return ""
            if time.monotonic() > deadline:
                return f"did not answer within {self._timeout:g} s (--timeout), and was stopped"
            if self._cancel.wait(_POLL_SECONDS):
                raise Cancelled


def _kill(process: subprocess.Popen[bytes]) -> None:
    """End it, and whatever it started."""
    if sys.platform == "win32":
        subprocess.run(["taskkill", "/F", "/T", "/PID", str(process.pid)], capture_output=True)
    else:
        with contextlib.suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def _quoted(output: bytes) -> str:
    text = " ".join(output.decode(errors="replace").split())
    if len(text) > 200:
        text = f"{text[:200]}..."
    return f', saying "{text}"' if text else ""
