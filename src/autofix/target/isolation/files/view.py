"""A copy-on-write view of the disk, kept in two folders so that a trial's processes share it.

`upper` mirrors the paths that the trial has written. `origins` mirrors the paths whose old content
now comes from elsewhere (they were renamed) or from nowhere (they were removed).
"""

from __future__ import annotations

import contextlib
import errno
import os
import shutil
import stat
from types import SimpleNamespace
from typing import NamedTuple

from .caches import is_within

#: The functions of `os` as they were before any was replaced.
real = SimpleNamespace(**vars(os))

_ORIGIN = "autofix-origin~"
_MOST_LINKS = 40


class Place(NamedTuple):
    """What one path of the view stands for."""

    #: Absolute, and free of links.
    path: str
    #: Where its content is now, if it exists.
    source: str | None
    #: The user's file or folder that lies beneath it, if any.
    lower: str | None
    mode: int
    #: It is not part of the view: a device, or the trial's scratch folder.
    outside: bool = False

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)


def fail(number: int, path: str) -> OSError:
    return OSError(number, os.strerror(number), path)


class View:
    def __init__(self, scratch: str) -> None:
        self.move_to(scratch)

    def move_to(self, scratch: str) -> None:
        """Keep the view in this folder, which may hold a copy of another's."""
        self._upper = os.path.join(scratch, "upper")
        self._origins = os.path.join(scratch, "origins")
        self.scratch = scratch
        #: The user's folders with no link on the way to them. A walk can skip ahead to these.
        self._plain_folders: set[str] = set()

    def upper(self, path: str) -> str:
        return _mirror(self._upper, path)

    def is_moved(self, upper: str) -> bool:
        """Whether something in `upper` takes content from the user's disk."""
        origin = os.path.join(self._origins + upper[len(self._upper) :], _ORIGIN)
        return bool(_mode(origin) and _read(origin))

    def getcwd(self) -> str:
        cwd: str = real.getcwd()
        if not is_within(cwd, self._upper):
            return cwd
        cwd = cwd[len(self._upper) :]
        return f"{cwd[1]}:{cwd[2:] or os.sep}" if os.name == "nt" else cwd or os.sep

    def find(self, path: str, follow: bool = True) -> Place:
        """Walk an absolute path as the kernel would, if it knew of the view."""
        root, pending = _split(path)
        # The flags say whether `upper` and `origins` have anything at or below the place.
        place, written, moved = _root(root)
        links = 0
        while pending:
            if not place.is_folder:
                raise fail(errno.ENOTDIR if place.source else errno.ENOENT, path)
            if len(pending) > 1 and not (written or moved) and place.lower == place.path:
                folder = os.sep.join([place.path, *pending[:0:-1]])
                if folder in self._plain_folders:
                    place, pending = Place(folder, folder, folder, stat.S_IFDIR), pending[:1]
            parent, name = place, pending.pop()
            if name == os.pardir:
                root, parts = _split(os.path.dirname(parent.path))
            elif parent.path in ("/proc", "/sys") or (parent.path == "/dev" and name != "shm"):
                special = os.path.join(parent.path, name, *reversed(pending))
                return Place(special, special, None, _mode(special), outside=True)
            else:
                place, written, moved = self._step(parent, name, written, moved)
                if place.is_folder and place.source == place.path == place.lower:
                    self._plain_folders.add(place.path)
                if not (stat.S_ISLNK(place.mode) and (follow or pending)):
                    continue
                if (links := links + 1) > _MOST_LINKS:
                    raise fail(errno.ELOOP, path)
                root, parts = _split(os.path.join(parent.path, real.readlink(place.source)))
            place, written, moved = _root(root)
            pending += parts
        return place

    def _step(
        self, parent: Place, name: str, written: bool, moved: bool
    ) -> tuple[Place, bool, bool]:
        path = os.path.join(parent.path, name)
        if parent.outside or path == self.scratch:
            mode = _mode(path)
            return Place(path, path if mode else None, None, mode, outside=True), False, False
        lower = parent.lower and os.path.join(parent.lower, name)
        if moved := moved and bool(_mode(_mirror(self._origins, path))):
            with contextlib.suppress(FileNotFoundError):
                lower = _read(os.path.join(_mirror(self._origins, path), _ORIGIN))
        lower_mode = _mode(lower) if lower else 0
        lower = lower if lower_mode else None
        if written and (mode := _mode(self.upper(path))):
            return Place(path, self.upper(path), lower, mode), True, moved
        return Place(path, lower, lower, lower_mode), False, moved

    def for_reading(self, place: Place) -> str:
        if place.outside:
            return place.path
        if place.source is None:
            raise fail(errno.ENOENT, place.path)
        return place.source

    def for_writing(self, place: Place, keep: bool = True) -> str:
        """A real path that is safe to change. Its content is copied there only if `keep`."""
        if place.outside:
            return place.path
        upper = self.upper(place.path)
        if place.source == upper:
            return upper
        if stat.S_ISFIFO(place.mode):  # The user's pipe leads to another process.
            return os.devnull
        if stat.S_ISCHR(place.mode):
            return self.for_reading(place)
        _make_folders(upper if place.is_folder else os.path.dirname(upper))
        if place.source and stat.S_ISLNK(place.mode):
            real.symlink(real.readlink(place.source), upper)
        elif place.source and not place.is_folder:
            partial = os.path.join(self.scratch, os.urandom(8).hex())
            _copy(place.source, partial, keep)
            if not _mode(upper):  # Another process may have been quicker.
                real.replace(partial, upper)
        return upper

    def for_creating(self, place: Place) -> str:
        if place.source and place.mode:
            raise fail(errno.EEXIST, place.path)
        return self.for_writing(place)

    def is_untouched(self, place: Place) -> bool:
        moved = _mode(_mirror(self._origins, place.path))
        return place.outside or (place.source == place.path and not moved)

    def names(self, folder: Place) -> list[str]:
        names = dict.fromkeys(real.listdir(self.for_reading(folder)))
        if folder.outside:
            return list(names)
        if folder.lower and folder.lower != folder.source:
            names = dict.fromkeys([*real.listdir(folder.lower), *names])
        with contextlib.suppress(FileNotFoundError):
            for name in real.listdir(_mirror(self._origins, folder.path)):
                if name != _ORIGIN and self._step(folder, name, True, True)[0].source:
                    names[name] = None
                else:
                    names.pop(name, None)
        return list(names)

    def remove(self, place: Place, folder: bool) -> None:
        if place.outside:
            (real.rmdir if folder else real.unlink)(place.path)
            return
        source = self.for_reading(place)
        if folder != place.is_folder:
            raise fail(errno.ENOTDIR if folder else errno.EISDIR, place.path)
        if folder and self.names(place):
            raise fail(errno.ENOTEMPTY, place.path)
        if place.lower:
            self._set_origin(place.path, "")
        if source != place.lower:
            (real.rmdir if folder else real.unlink)(source)

    def rename(self, old: Place, new: Place) -> None:
        """Nothing of the user's is copied, unless it moves out of the view."""
        source = self.for_reading(old)
        if old.path == new.path:
            return
        if is_within(new.path, old.path):
            raise fail(errno.EINVAL, new.path)
        if is_within(old.path, new.path):
            raise fail(errno.ENOTEMPTY, new.path)
        if new.outside and not old.outside:
            if old.is_folder:
                raise fail(errno.EXDEV, old.path)  # shutil.move then copies it.
            _move(self.for_writing(old), new.path)
            self._set_origin(old.path, "")
        elif new.outside:
            real.replace(source, new.path)
        else:
            if not old.mode:
                raise fail(errno.ENOENT, old.path)
            # A file takes another's place in one step, as other processes may be reading it.
            if new.source and (new.is_folder or old.is_folder or source == old.lower):
                self.remove(new, old.is_folder)
            if source != old.lower:
                _make_folders(os.path.dirname(self.upper(new.path)))
                _move(source, self.upper(new.path))
            self._move_origins(old, new)

    def link(self, old: Place, new: Place) -> None:
        target = self.for_creating(new)
        if old.source == old.lower and not (old.outside or new.outside or old.is_folder):
            self._set_origin(new.path, self.for_reading(old))
        else:
            real.link(self.for_writing(old), target)

    def _move_origins(self, old: Place, new: Place) -> None:
        before, after = (_mirror(self._origins, place.path) for place in (old, new))
        if old.is_folder:
            with contextlib.suppress(FileNotFoundError):
                real.rename(after, os.path.join(self.scratch, os.urandom(8).hex()))
            _make_folders(os.path.dirname(after))
            with contextlib.suppress(FileNotFoundError):
                real.rename(before, after)
        self._set_origin(new.path, old.lower or "")
        if not old.outside:
            self._set_origin(old.path, "")

    def _set_origin(self, path: str, origin: str) -> None:
        folder = _mirror(self._origins, path)
        _make_folders(folder)
        with open(os.path.join(folder, _ORIGIN), "wb", opener=real.open) as file:
            file.write(os.fsencode(origin))


def _root(path: str) -> tuple[Place, bool, bool]:
    return Place(path, path, path, stat.S_IFDIR), True, True


def _mirror(root: str, path: str) -> str:
    return root + (os.sep + path.replace(":", "", 1).lstrip(os.sep) if os.name == "nt" else path)


def _split(path: str) -> tuple[str, list[str]]:
    """The root of an absolute path, and its names in reverse order."""
    drive, rest = os.path.splitdrive(path.replace(os.altsep or os.sep, os.sep))
    names = [name for name in reversed(rest.split(os.sep)) if name not in ("", os.curdir)]
    return drive + os.sep, names


def _mode(path: str) -> int:
    try:
        return int(real.lstat(path).st_mode)
    except (FileNotFoundError, NotADirectoryError):
        return 0


def _read(path: str) -> str:
    with open(path, "rb", opener=real.open) as file:
        return os.fsdecode(file.read())


def _make_folders(path: str) -> None:
    if not _mode(path):
        _make_folders(os.path.dirname(path))
        with contextlib.suppress(FileExistsError):
            real.mkdir(path)


def _copy(source: str, target: str, content: bool = True) -> None:
    status = real.stat(source)
    with open(target, "wb", opener=real.open) as new:
        if content:
            with open(source, "rb", opener=real.open) as old:
                shutil.copyfileobj(old, new)
    real.chmod(target, stat.S_IMODE(status.st_mode))
    real.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns))


def _move(source: str, target: str) -> None:
    try:
        real.replace(source, target)
    except OSError as error:
        if error.errno != errno.EXDEV or stat.S_ISDIR(_mode(source)):
            raise
        _copy(source, target)
        real.unlink(source)
