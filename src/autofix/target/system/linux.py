"""The Linux system calls that the standard library lacks."""

from __future__ import annotations

import ctypes
import functools
import os
import signal
import subprocess
import sys

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36


@functools.cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None, use_errno=True)


def call(function: str, *arguments: object) -> int:
    """Call a function of the C library, and raise OSError if it fails."""
    converted = [
        os.fsencode(a) if isinstance(a, str) else ctypes.c_long(a) if isinstance(a, int) else a
        for a in arguments
    ]
    native = getattr(_libc(), function)
    if function == "mmap":
        native.restype = ctypes.c_long
    result: int = native(*converted)
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, f"{function}: {os.strerror(number)}")
    return result


def wake_gpu_driver() -> None:
    """Have /dev/nvidia-uvm made now. A setuid helper makes it, which no protected trial can run."""
    if os.path.exists("/dev/nvidiactl") and not os.path.exists("/dev/nvidia-uvm"):
        start = "import ctypes; ctypes.CDLL('libcuda.so.1').cuInit(0)"
        subprocess.run([sys.executable, "-c", start], capture_output=True, check=False)


def die_with_parent() -> None:
    if sys.platform == "linux":
        call("prctl", _PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)


def adopt_orphans() -> None:
    """Keep daemons among this process's descendants, where they can be found and killed."""
    if sys.platform == "linux":
        call("prctl", _PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def use_capabilities(wanted: bool) -> bool:
    """Returns whether they were in use. A new user namespace grants them all, and the script would
    then ignore file modes. They stay permitted, for further mounts, until a program is executed.
    """
    version_3 = 0x20080522
    header, sets = (ctypes.c_uint32 * 2)(version_3, 0), (ctypes.c_uint32 * 6)()
    call("capget", header, sets)
    was_using = bool(sets[0])
    for effective in (0, 3):  # Each half has the effective, permitted and inheritable set.
        sets[effective] = sets[effective + 1] if wanted else 0
    call("capset", header, sets)
    return was_using
