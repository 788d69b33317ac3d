"""Let a download happen only once, by adding what the set-up fetched to the real caches.

A cache is part of a trial's view like any folder. When the user's own script begins to train, the
keeper copies out the entries that it has made there. Nothing that exists is replaced or removed.
"""

from __future__ import annotations

import contextlib
import os
import shutil
import signal
import stat
import sys
from collections.abc import Callable, Iterator


def download_caches(project: str) -> list[str]:
    home = os.path.expanduser("~")
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.join(home, ".cache")
    folders = [os.path.join(cache, name) for name in ("huggingface", "torch", "torch_extensions")]
    # These variables often name a folder with other things in it, so only its known parts count.
    for root, parts in (
        (os.environ.get("HF_HOME") or folders[0], ("hub", "xet", "modules", "datasets")),
        (os.environ.get("TORCH_HOME") or folders[1], ("hub",)),
    ):
        folders += [os.path.join(root, part) for part in parts]
    folders += filter(None, map(os.environ.get, ("HF_HUB_CACHE", "HF_DATASETS_CACHE")))
    return [
        folder
        for folder in dict.fromkeys(os.path.realpath(os.path.expanduser(f)) for f in folders)
        if not is_within(project, folder)
        and (not is_within(folder, project) or is_within(home, project))
    ]


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(os.path.join(folder, ""))


def add_missing(written: str, cache: str, is_moved: Callable[[str], bool]) -> None:
    """Copy from a folder of a trial's writes. An entry that `is_moved` holds old content."""
    for source, target in _missing(written, cache, is_moved):
        # Under another name until it is whole, as another program may be reading the cache.
        partial = f"{target}.{os.urandom(4).hex()}.incomplete"
        with contextlib.suppress(OSError):  # A cache that is full or read-only costs only time.
            try:
                os.makedirs(os.path.dirname(target), exist_ok=True)
                _copy(source, partial)
                if not os.path.lexists(target):
                    os.rename(partial, target)
            finally:
                _remove(partial)


def _missing(
    written: str, cache: str, is_moved: Callable[[str], bool]
) -> Iterator[tuple[str, str]]:
    if not os.path.lexists(written) or is_moved(written):
        return
    if not os.path.lexists(cache):
        if all(_is_whole(path) and not is_moved(path) for path in _tree(written)):
            yield written, cache
            return
    elif not os.path.isdir(cache):
        return
    if _is_folder(written):
        for name in os.listdir(written):
            yield from _missing(os.path.join(written, name), os.path.join(cache, name), is_moved)


def _tree(path: str) -> Iterator[str]:
    yield path
    if _is_folder(path):
        for name in os.listdir(path):
            yield from _tree(os.path.join(path, name))


def _is_folder(path: str) -> bool:
    return stat.S_ISDIR(os.lstat(path).st_mode)


def _is_whole(path: str) -> bool:
    """A folder, a link, or a file that nobody is still writing."""
    mode = os.lstat(path).st_mode
    if not stat.S_ISREG(mode):
        return stat.S_ISDIR(mode) or stat.S_ISLNK(mode)
    if sys.platform != "linux":
        return True
    import fcntl

    try:
        with open(path, "rb") as file:
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)  # The default would end the keeper.
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except BlockingIOError:  # The kernel gives no such lease on a file that is open for writing.
        return False
    except OSError:
        pass
    return True


def _copy(source: str, target: str) -> None:
    """Without extended attributes, among which an overlay keeps notes of its own."""
    if os.path.islink(source):
        os.symlink(os.readlink(source), target)
        return
    if os.path.isdir(source):
        os.mkdir(target)
        for name in os.listdir(source):
            _copy(os.path.join(source, name), os.path.join(target, name))
    else:
        shutil.copyfile(source, target)
    status = os.stat(source)
    os.chmod(target, stat.S_IMODE(status.st_mode))
    os.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns))


def _remove(path: str) -> None:
    if os.path.lexists(path):
        (shutil.rmtree if _is_folder(path) else os.unlink)(path)
