"""For the warden, where there is no overlay: the changes that Landlock does not refuse.

Those are a file's mode, owner and times, and other processes' shared memory. All of /dev/shm must
stay open to writes, since torch passes tensors through it.
"""

from __future__ import annotations

import contextlib
import os

from ...system.seccomp import Call, Rule
from .caches import is_within

_SHARED_MEMORY = "/dev/shm"
#: For each call, the arguments that name a file: a descriptor, a path, or one within the other.
_Names = dict[str, list[tuple["int | None", "int | None"]]]
_CHANGES_METADATA: _Names = {
    **{
        name: [(None, 0)]
        for name in "chmod chown lchown utime utimes truncate setxattr lsetxattr removexattr "
        "lremovexattr".split()
    },
    **{name: [(0, None)] for name in ("fchmod", "fchown", "fsetxattr", "fremovexattr")},
    **{name: [(0, 1)] for name in ("fchmodat", "fchmodat2", "fchownat", "utimensat")},
}
_REMOVES: _Names = {
    "unlink": [(None, 0)],
    "unlinkat": [(0, 1)],
    "rename": [(None, 0), (None, 1)],
    "renameat": [(0, 1), (2, 3)],
    "renameat2": [(0, 1), (2, 3)],
}
_WRITES = os.O_WRONLY | os.O_RDWR
_ATTACHES_READ_ONLY, _REMOVES_SEGMENT = 0o10000, 0
RULES = [
    *map(Rule, (*_CHANGES_METADATA, *_REMOVES, "shmat", "shmctl")),
    Rule("openat", argument=2, bits=_WRITES),
]


class Backstop:
    def __init__(self, scratch: str) -> None:
        self._scratch = scratch
        self._others_files: set[str] = set()
        self._others_segments: set[int] = set()
        with contextlib.suppress(OSError):
            self._others_files = set(os.listdir(_SHARED_MEMORY))
        with contextlib.suppress(OSError), open("/proc/sysvipc/shm") as table:
            self._others_segments = {int(row.split()[1]) for row in list(table)[1:]}

    def answer(self, call: Call) -> None:
        """A change that can be left out seems to succeed. Access for writing is refused."""
        if self._grants_writing(call):
            call.refuse()
        elif self._does_harm(call):
            call.pretend()
        else:
            call.let_through()

    def _grants_writing(self, call: Call) -> bool:
        if call.name == "shmat":
            is_writable = not call.integer(2) & _ATTACHES_READ_ONLY
            return is_writable and call.integer(0) in self._others_segments
        if call.name == "openat" and call.integer(2) & _WRITES:
            return self._is_others_memory(os.path.normpath(call.path(0, 1)))
        return False

    def _does_harm(self, call: Call) -> bool:
        if call.name == "shmctl":
            removes = call.integer(1) & 0xFF == _REMOVES_SEGMENT
            return removes and call.integer(0) in self._others_segments
        for arguments in _REMOVES.get(call.name, ()):
            if self._is_others_memory(os.path.normpath(call.path(*arguments))):
                return True
        for arguments in _CHANGES_METADATA.get(call.name, ()):
            path = call.path(*arguments)
            # A pipe or a socket has a name such as "pipe:[7]".
            if os.path.isabs(path) and not self._is_the_trials(os.path.realpath(path)):
                return True
        return False

    def _is_the_trials(self, path: str) -> bool:
        if is_within(path, _SHARED_MEMORY):
            return not self._is_others_memory(path)
        return is_within(path, self._scratch)

    def _is_others_memory(self, path: str) -> bool:
        name = os.path.relpath(path, _SHARED_MEMORY).partition(os.sep)[0]
        return name in self._others_files
