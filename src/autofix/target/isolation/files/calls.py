"""The functions of `os`, carried out in a view."""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Callable
from typing import Any

from .view import Place, View, fail, real

WRITE_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND
_LARGEST_COPY_FOR_METADATA = 1 << 20

READERS = ("stat", "lstat", "readlink", "statvfs", "getxattr", "listxattr")
METADATA = (
    *("chmod", "fchmod", "lchmod", "chown", "fchown", "lchown"),
    *("chflags", "utime", "setxattr", "removexattr"),
)
CREATORS = ("mkdir", "mkfifo", "mknod")
OTHERS = ("open", "access", "listdir", "scandir", "chdir", "getcwd", "truncate")
OTHERS_ON_NAMES = ("unlink", "remove", "rmdir", "rename", "replace", "link", "symlink")
_ON_THE_LINK = ("lstat", "readlink", "lchmod", "lchown")


class Calls:
    def __init__(self, view: View) -> None:
        self.view = view
        self._opened: dict[int, str] = {}

    def by_name(self, name: str) -> Callable[..., Any]:
        if name in (*OTHERS, *OTHERS_ON_NAMES):
            return getattr(self, name)  # type: ignore[no-any-return]

        def call(path: Any, *arguments: Any, dir_fd: int | None = None, **keywords: Any) -> Any:
            if isinstance(path, int):
                if name in METADATA and not self._is_ours(path):
                    return None
                return getattr(real, name)(path, *arguments, **keywords)
            follow = keywords.get("follow_symlinks", name not in (*_ON_THE_LINK, *CREATORS))
            place = self.find(path, dir_fd, follow)
            if name in CREATORS:
                target = self.view.for_creating(place)
            else:
                target = self.view.for_reading(place)
            if name in METADATA:
                if (
                    real.lstat(target).st_size > _LARGEST_COPY_FOR_METADATA
                    and target == place.lower
                ):
                    return None
                if stat.S_ISFIFO(place.mode) or stat.S_ISCHR(place.mode):  # It cannot be copied.
                    return None
                target = self.view.for_writing(place)
            return getattr(real, name)(_like(path, target), *arguments, **keywords)

        return call

    def find(self, path: Any, dir_fd: int | None = None, follow: bool = True) -> Place:
        if isinstance(path, int):
            return self.view.find(self._folder(path))
        text = os.fsdecode(path)
        if not text:
            raise fail(errno.ENOENT, text)
        if os.name == "nt" and text.upper() in ("NUL", "CON", "CONIN$", "CONOUT$"):
            return Place(text, text, None, stat.S_IFCHR, outside=True)
        if os.name == "nt" or not os.path.isabs(text):
            text = os.path.join(self.getcwd() if dir_fd is None else self._folder(dir_fd), text)
        return self.view.find(text, follow or text.endswith(os.sep))

    def open(self, path: Any, flags: int, mode: int = 0o777, *, dir_fd: int | None = None) -> int:
        exclusive = flags & os.O_CREAT and flags & os.O_EXCL
        place = self.find(path, dir_fd, not (exclusive or flags & getattr(os, "O_NOFOLLOW", 0)))
        if exclusive:
            target = self.view.for_creating(place)
        elif flags & WRITE_FLAGS and (place.source or flags & os.O_CREAT):
            target = self.view.for_writing(place, keep=not flags & os.O_TRUNC)
        else:
            target = self.view.for_reading(place)
        fd: int = real.open(target, flags, mode)
        if place.is_folder or target == place.lower:
            self._opened[fd] = place.path
        else:
            self._opened.pop(fd, None)
        return fd

    def access(self, path: Any, mode: int, *, dir_fd: int | None = None, **keywords: Any) -> bool:
        try:
            place = self.find(path, dir_fd, keywords.get("follow_symlinks", True))
            return bool(real.access(self.view.for_reading(place), mode, **keywords))
        except OSError:
            return False

    def listdir(self, path: Any = None) -> list[Any]:
        folder = self.find(os.curdir if path is None else path)
        return [_like(path, name) for name in self.view.names(folder)]

    def scandir(self, path: Any = None) -> Any:
        path = os.curdir if path is None else path
        folder = self.find(path)
        if self.view.is_untouched(folder) and _as_text(path) == folder.path:
            return real.scandir(path)
        shown = "" if isinstance(path, int) else os.fspath(path)
        return _Listing([_Entry(self, folder, shown, name) for name in self.view.names(folder)])

    def chdir(self, path: Any) -> None:
        real.chdir(self.folder_to_enter(path))

    def folder_to_enter(self, path: Any) -> str:
        """The user's own folder if there is one, so that native code can read what is in it."""
        place = self.find(path)
        source = self.view.for_reading(place)
        if not place.is_folder:
            return source
        return place.path if place.lower == place.path else self.view.for_writing(place)

    def getcwd(self) -> str:
        return self.view.getcwd()

    def truncate(self, path: Any, length: int) -> None:
        if not isinstance(path, int):
            place = self.find(path)
            self.view.for_reading(place)
            path = self.view.for_writing(place, keep=length > 0)
        real.truncate(path, length)

    def unlink(self, path: Any, *, dir_fd: int | None = None) -> None:
        self.view.remove(self.find(path, dir_fd, follow=False), folder=False)

    remove = unlink

    def rmdir(self, path: Any, *, dir_fd: int | None = None) -> None:
        self.view.remove(self.find(path, dir_fd, follow=False), folder=True)

    def rename(self, src: Any, dst: Any, **fds: int | None) -> None:
        old = self.find(src, fds.get("src_dir_fd"), follow=False)
        self.view.rename(old, self.find(dst, fds.get("dst_dir_fd"), follow=False))

    replace = rename

    def link(self, src: Any, dst: Any, **keywords: Any) -> None:
        old = self.find(src, keywords.get("src_dir_fd"), follow=False)
        self.view.link(old, self.find(dst, keywords.get("dst_dir_fd"), follow=False))

    def symlink(
        self, src: Any, dst: Any, target_is_directory: bool = False, *, dir_fd: int | None = None
    ) -> None:
        place = self.find(dst, dir_fd, follow=False)
        real.symlink(src, self.view.for_creating(place), target_is_directory)

    def _folder(self, fd: int) -> str:
        if fd not in self._opened:
            raise fail(errno.EBADF, f"descriptor {fd}, which was opened before the trial")
        return self._opened[fd]

    def _is_ours(self, fd: int) -> bool:
        """False for a descriptor that leads to a file of the user's."""
        try:
            lower = self.view.find(self._opened[fd]).lower
            return not (lower and os.path.samestat(real.stat(lower), real.stat(fd)))
        except (KeyError, OSError):
            return True


def _as_text(path: Any) -> str:
    return "" if isinstance(path, int) else os.fsdecode(path)


def _like(model: Any, path: str) -> Any:
    return os.fsencode(path) if isinstance(model, bytes) else path


class _Entry:
    """An os.DirEntry of the view."""

    def __init__(self, calls: Calls, folder: Place, shown: Any, name: str) -> None:
        self._view = calls.view
        self._where = os.path.join(folder.path, name)
        self.name = _like(shown, name)
        self.path = os.path.join(shown, self.name)

    def __fspath__(self) -> Any:
        return self.path

    def stat(self, *, follow_symlinks: bool = True) -> Any:
        return real.lstat(self._view.for_reading(self._view.find(self._where, follow_symlinks)))

    def inode(self) -> int:
        return int(self.stat(follow_symlinks=False).st_ino)

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return stat.S_ISDIR(self._mode(follow_symlinks))

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return stat.S_ISREG(self._mode(follow_symlinks))

    def is_symlink(self) -> bool:
        return stat.S_ISLNK(self._mode(False))

    def is_junction(self) -> bool:
        return False

    def _mode(self, follow: bool) -> int:
        try:
            return self._view.find(self._where, follow).mode
        except OSError:
            return 0


class _Listing:
    """What os.scandir returns."""

    def __init__(self, entries: list[_Entry]) -> None:
        self._entries = iter(entries)

    def __iter__(self) -> _Listing:
        return self

    def __next__(self) -> _Entry:
        return next(self._entries)

    def __enter__(self) -> _Listing:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._entries = iter(())
