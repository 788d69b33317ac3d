"""A private copy-on-write view of every file system, made of Linux's overlay mounts."""

from __future__ import annotations

import contextlib
import errno
import functools
import itertools
import os
import re
import shutil
import stat
from typing import Any, NamedTuple

from ...system.linux import call, use_capabilities
from ...system.scratch import Scratch
from . import snapshots
from .caches import is_within

_NEW_MOUNTS, _NEW_IPC, _NEW_USERS = 0x20000, 0x8000000, 0x10000000
_READ_ONLY, _REMOUNT, _BIND, _RECURSIVE, _PRIVATE = 0x1, 0x20, 0x1000, 0x4000, 0x40000
_KERNEL_FOLDERS = ("/proc", "/sys", "/dev")
_LARGEST_COPY = 1 << 20


class _WayOut(NamedTuple):
    """What a resumed trial needs in order to change the first run's view for its own."""

    real_root: int
    privileged: bool
    folder: str


_ways_out: list[_WayOut] = []


def enter(scratch: Scratch, places: list[str], snapshot: str | None = None) -> None:
    """Move this process, which must have one thread, into a new view. `places[0]` is its cwd.

    A process that is in a view already gives the `snapshot` of it to begin with.
    """
    if snapshot is None:
        privileged, mounts = _unshare(), _mount_points()
        _ways_out.append(_WayOut(os.open("/", os.O_PATH), privileged, scratch.folder))
        for name in ("rename", "replace"):
            setattr(os, name, _moving_folders(getattr(os, name)))
    else:
        real_root, privileged, old_view = _ways_out[0]
        use_capabilities(True)
        os.fchdir(real_root)
        os.chroot(".")
        call("unshare", _NEW_MOUNTS | _NEW_IPC)
        mounts = [mount for mount in _mount_points() if not is_within(mount, old_view)]
    view = _View(scratch, places, privileged, mounts, snapshot)
    view.show("/")
    if os.path.isdir("/dev/shm"):
        view.show_shared_memory()
    _mount(scratch.shared, view.root + scratch.shared, _BIND | _RECURSIVE)
    scratch.write("layers", "json", view.layers)
    os.chroot(view.root)
    os.chdir(places[0] if snapshot is None else "/")
    if not privileged:
        use_capabilities(False)


def rehearse(scratch: Scratch, places: list[str]) -> int:
    """Return 0 if a view can be made in which the project can be changed, as it can outside."""
    folder = os.path.join(scratch.folder, "rehearsal")
    os.makedirs(os.path.join(folder, "old"))
    writable = os.access(places[0], os.W_OK)
    # A user namespace maps one user and one group, and cannot change the files of any other.
    owner = os.stat(places[0])
    if writable and os.geteuid() and (owner.st_uid, owner.st_gid) != (os.geteuid(), os.getegid()):
        return 1
    enter(scratch, places)
    shutil.rmtree(folder)
    os.mkdir(folder)  # This needs extended attributes in the upper layer.
    covered = os.stat(places[0]).st_dev != owner.st_dev or _has_mounts_in(places[0])
    return int(writable and not (covered and os.access(places[0], os.W_OK)))


def cover(path: str, content: bytes, scratch: Scratch) -> None:
    """Show other content at a path that cannot be written, even in the view."""
    source = scratch.path("source", os.urandom(6).hex())
    with open(source, "wb") as file:
        file.write(content)
    was_using = use_capabilities(True)
    _mount(source, path, _BIND)
    use_capabilities(was_using)


def written_at(path: str, scratch: Scratch, worker: int) -> list[str]:
    """For the keeper: the folders that hold what the trial wrote at a path."""
    found = [os.path.join(scratch.folder, "root") + path]
    for folder, layer in scratch.read("layers", "json").items():
        if is_within(path, folder):
            found.append(
                os.path.join(
                    snapshots.layer_path(layer, scratch, worker), os.path.relpath(path, folder)
                )
            )
    return [place.removesuffix("/.") for place in found]


def is_moved(path: str) -> bool:
    """Whether an entry of a layer takes its content from the user's disk."""
    notes = os.listxattr(path, follow_symlinks=False)
    return any(note.endswith((".overlay.redirect", ".overlay.metacopy")) for note in notes)


def _unshare() -> bool:
    """Get mounts and System V segments of our own. Returns whether that took no user namespace."""
    user, group = os.geteuid(), os.getegid()
    try:
        call("unshare", _NEW_MOUNTS | _NEW_IPC)
        privileged = True
    except PermissionError:
        call("unshare", _NEW_MOUNTS | _NEW_IPC | _NEW_USERS)
        maps = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
        for name, text in maps.items():
            with open(f"/proc/self/{name}", "w") as file:
                file.write(text)
        privileged = False
    _mount("none", "/", _RECURSIVE | _PRIVATE)
    return privileged


def _mount(source: str, target: str, flags: int, kind: str = "", options: str = "") -> None:
    call("mount", source, target, kind, flags, options)


def _mount_points() -> list[str]:
    with open("/proc/self/mountinfo", "rb") as file:
        escaped = {line.split(b" ")[4] for line in file}
    plain = (re.sub(rb"\\([0-7]{3})", lambda m: bytes([int(m[1], 8)]), path) for path in escaped)
    return sorted(map(os.fsdecode, plain))


def _has_mounts_in(folder: str) -> bool:
    return any(mount != folder and is_within(mount, folder) for mount in _mount_points())


class _View:
    """Builds the new root folder."""

    def __init__(
        self,
        scratch: Scratch,
        places: list[str],
        privileged: bool,
        mounts: list[str],
        snapshot: str | None,
    ) -> None:
        self._places = places
        self._privileged = privileged
        self._mounts, self._snapshot = mounts, snapshot
        self._numbers = itertools.count()
        self._folder = scratch.folder
        #: For each folder with an overlay, where in the scratch folder its changes are.
        self.layers: dict[str, str] = {}
        self.root, self._disk, self._memory = (
            os.path.join(scratch.folder, name) for name in ("root", "disk", "memory")
        )
        for folder in (self.root, self._disk, self._memory):
            os.mkdir(folder)
        _mount("tmpfs", self._memory, 0, "tmpfs")

    def show(self, path: str) -> None:
        """Make `path`, which has a mount point ready under the new root, appear there."""
        below = [mount for mount in self._mounts if mount != path and is_within(mount, path)]
        if path in _KERNEL_FOLDERS:
            _mount(path, self.root + path, _BIND | _RECURSIVE)
        elif not os.path.isdir(path):
            _mount(path, self.root + path, _BIND)
            if os.path.isfile(path):
                self._seal(path)
        elif not below and os.statvfs(path).f_flag & os.ST_RDONLY:
            _mount(path, self.root + path, _BIND)
        elif (self._privileged or not below) and self._overlay(path, self._disk, self._memory):
            for mount in below:
                if not any(other != mount and is_within(mount, other) for other in below):
                    self._show_if_visible(mount)
        elif below:
            self._rebuild(path)
        else:
            _mount(path, self.root + path, _BIND)
            self._seal(path)

    def show_shared_memory(self) -> None:
        """Tensors pass between processes here, so its changes stay in memory."""
        self._overlay(os.path.realpath("/dev/shm"), self._memory)

    def _show_if_visible(self, path: str) -> None:
        if os.path.exists(path):
            self.show(path)

    def _overlay(self, path: str, *stores: str) -> bool:
        # "volatile" spares a sync of the whole disk at the end. Older kernels lack the options.
        best = "redirect_dir=on,metacopy=on" if self._privileged else "userxattr"
        choices = [f"{best},volatile", "userxattr,volatile", ""]
        for store, options in itertools.product(stores, dict.fromkeys(choices)):
            upper, work = (f"{store}/{next(self._numbers)}" for _ in range(2))
            os.mkdir(upper)
            os.mkdir(work)
            if self._snapshot is not None:
                snapshots.restore(os.path.join(self._snapshot, snapshots.layer_name(path)), upper)
            self._prepare(path, upper)
            escaped = (re.sub(r"([\\,:])", r"\\\1", p) for p in (path, upper, work))
            layers = "lowerdir={},upperdir={},workdir={},".format(*escaped) + options
            with contextlib.suppress(OSError):
                _mount("overlay", self.root + path, 0, "overlay", layers.rstrip(","))
                self.layers[path] = os.path.relpath(upper, self._folder)
                return True
        return False

    def _prepare(self, path: str, upper: str) -> None:
        """Make the way to each likely place: the kernel cannot copy up another user's folder."""
        os.chmod(upper, stat.S_IMODE(os.stat(path).st_mode) | stat.S_IRWXU)
        if self._privileged:
            return
        for place in self._places:
            while place != path and is_within(place, path):
                if os.path.isdir(place):
                    os.makedirs(os.path.join(upper, os.path.relpath(place, path)), exist_ok=True)
                place = os.path.dirname(place)

    def _rebuild(self, folder: str) -> None:
        """Show a folder entry by entry: without privileges, no overlay may hide a mount in it."""
        try:
            entries = list(os.scandir(folder))
        except OSError:
            return
        for entry in entries:
            target = self.root + entry.path
            if entry.is_symlink():
                os.symlink(os.readlink(entry.path), target)
            elif entry.is_dir():
                os.mkdir(target)
                self._show_if_visible(entry.path)
            elif _is_small_and_writable(entry):
                shutil.copy2(entry.path, target)
            else:
                os.close(os.open(target, os.O_CREAT))
                self._show_if_visible(entry.path)

    def _seal(self, path: str) -> None:
        """Make a bound path read-only, keeping the flags that a user namespace may not drop."""
        locked = os.statvfs(path).f_flag & (os.ST_NOSUID | os.ST_NODEV | os.ST_NOEXEC)
        _mount("none", self.root + path, _REMOUNT | _BIND | _READ_ONLY | locked)


def _is_small_and_writable(entry: os.DirEntry[str]) -> bool:
    usable = entry.is_file() and os.access(entry.path, os.R_OK | os.W_OK)
    return usable and entry.stat().st_size <= _LARGEST_COPY


def _moving_folders(rename: Any) -> Any:
    """An unprivileged overlay cannot rename a folder that was there before the trial."""

    @functools.wraps(rename)
    def move(src: Any, dst: Any, **keywords: Any) -> None:
        try:
            rename(src, dst, **keywords)
        except OSError as error:
            if error.errno != errno.EXDEV or keywords:
                raise
            if os.path.isdir(src) and os.path.isdir(dst):
                os.rmdir(dst)
            if os.path.isdir(src):
                shutil.copytree(src, dst, symlinks=True)
                shutil.rmtree(src)
            else:  # One file system may be several overlays here.
                partial = f"{os.fsdecode(dst)}.{os.urandom(4).hex()}"
                shutil.copy2(src, partial, follow_symlinks=False)
                rename(partial, dst)
                os.unlink(src)

    return move
