"""Where there is no overlay: give `multiprocessing.shared_memory` the trial's own segments."""

from __future__ import annotations

import contextlib
import mmap
import os
from typing import Any

from .view import View, real


def redirect(view: View, module: Any) -> None:
    """`module` is `_posixshmem`. Each segment is a file, which begins as a copy of a real one."""
    open_real = module.shm_open

    def own_copy(name: str) -> str:
        path = os.path.join(view.scratch, "segments", name.lstrip("/"))
        os.makedirs(os.path.dirname(path), exist_ok=True)
        # Also after the trial has removed its copy, the real segment must not come back.
        with contextlib.suppress(FileExistsError, FileNotFoundError):
            real.close(real.open(f"{path}.seen", os.O_CREAT | os.O_EXCL))
            with open(open_real(name, os.O_RDONLY), "rb") as segment, open(path, "wb") as copy:
                if size := real.fstat(segment.fileno()).st_size:
                    copy.write(mmap.mmap(segment.fileno(), size, access=mmap.ACCESS_READ))
        return path

    module.shm_open = lambda path, flags, mode=0o777: real.open(own_copy(path), flags, mode)
    module.shm_unlink = lambda path: real.unlink(own_copy(path))
