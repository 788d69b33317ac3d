"""The files that trials look at, by which the host knows whether their results still hold."""

from __future__ import annotations

import json
import os
import stat
import zlib
from typing import Optional

from ...system.scratch import Scratch
from ...system.seccomp import Call, Rule
from ..files.caches import is_within

#: For each call, the arguments that name its file: a folder's descriptor, and a path.
CALLS: dict[str, tuple[int | None, int]] = {
    **dict.fromkeys(("openat", "newfstatat", "statx", "faccessat", "faccessat2"), (0, 1)),
    **dict.fromkeys(("open", "stat", "lstat", "access"), (None, 0)),
}
RULES = [Rule(name) for name in CALLS]
_MOST_INPUTS = 200_000
_LOG = "inputs"
_NOT_FILES = ("/proc", "/sys", "/dev")
#: What editors, Python and agents leave in a folder, which no script takes for data.
_LITTER = (".patch", ".diff", ".orig", ".rej", ".md", "~", "__pycache__")

#: None for what does not exist.
Fingerprint = Optional[list[int]]


def fingerprint(path: str) -> Fingerprint:
    """A path that ends in a slash stands for the names in that folder."""
    try:
        if path.endswith("/"):
            names = (n for n in os.listdir(path) if n[0] != "." and not n.endswith(_LITTER))
            return [zlib.crc32(os.fsencode("/".join(sorted(names))))]
        status = os.stat(path)
    except OSError:
        return None
    if stat.S_ISDIR(status.st_mode):
        return []
    return [status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def recorded(shared: str) -> dict[str, Fingerprint] | None:
    """From the shared folder of the trial whose warden it is. None if there were too many."""
    with open(os.path.join(shared, _LOG), "rb") as log:
        lines = [line for line in log if line.endswith(b"\n")]
    return dict(json.loads(b"[%b]" % b",".join(lines))) if len(lines) < _MOST_INPUTS else None


class Inputs:
    """Taken as each file is first looked at, so a change during the run shows too."""

    def __init__(self, scratch: Scratch) -> None:
        self._ignored = (*_NOT_FILES, scratch.folder)
        self._seen: set[str] = set()
        self._log = os.open(os.path.join(scratch.shared, _LOG), os.O_WRONLY | os.O_CREAT, 0o600)

    def note(self, call: Call) -> None:
        folder, text = CALLS[call.name]
        # With no name it asks about a file that is open already.
        if len(self._seen) >= _MOST_INPUTS or not call.text(text):
            return
        path = call.path(folder, text).rstrip("/")
        flags = call.integer(text + 1) if call.name.startswith("open") else 0
        if flags & os.O_DIRECTORY:
            path += "/"
        if path not in self._seen and not flags & os.O_TRUNC:
            if not any(is_within(path, ignored) for ignored in self._ignored):
                self._seen.add(path)
                os.write(self._log, json.dumps([path, fingerprint(path)]).encode() + b"\n")
