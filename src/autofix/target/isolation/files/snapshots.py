"""Save the changes in a trial's view at one moment, so that other trials can begin with them."""

from __future__ import annotations

import contextlib
import os
import shutil
import stat
from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import quote

from ...system.scratch import Scratch
from .caches import is_within

#: The parts of a scratch folder that hold the interpreter's view.
VIEW_PARTS = ("upper", "origins", "segments")
#: A download of this size is shared between the trials, and not copied for each.
_LARGE = 16 << 20


class CannotSave(Exception):
    """Its text says why."""


def layer_name(folder: str) -> str:
    """Where a snapshot has the changes to a folder with an overlay."""
    return "layer" + quote(folder, safe="", errors="surrogateescape")


def take(spec: dict[str, Any], worker: int, target: str, most: int, caches: list[str]) -> None:
    """For the keeper, while the worker waits. `most` is how many bytes may be copied."""
    scratch = Scratch(spec["folder"])
    if spec["isolation"] == "overlay":
        _require_only_layers_changed(scratch)
        layers = {
            layer_name(folder): (layer_path(layer, scratch, worker), folder)
            for folder, layer in scratch.read("layers", "json").items()
        }
    else:
        if any(_files_in(os.path.join(scratch.folder, "tmp"))):
            raise CannotSave("the script has temporary files")
        layers = {part: (os.path.join(scratch.folder, part), "/") for part in VIEW_PARTS}
    shared, size = set(), 0
    for source, folder in layers.values():
        for path, status in _files_in(source):
            shown = os.path.join(folder, os.path.relpath(path, source))
            if status.st_size > _LARGE and any(is_within(shown, cache) for cache in caches):
                shared.add(status.st_ino)
            else:
                size += status.st_size
    if size > most:
        raise CannotSave(f"the script had written {size >> 20} MiB")
    for name, (source, _) in layers.items():
        _copy(source, os.path.join(target, name), lambda status: status.st_ino in shared)


def layer_path(layer: str, scratch: Scratch, worker: int) -> str:
    """For the keeper. A layer in memory is on a tmpfs that only the worker has, beside its root."""
    is_in_memory = layer.startswith("memory")
    return os.path.join(f"/proc/{worker}/root/.." if is_in_memory else scratch.folder, layer)


def restore(source: str, target: str) -> None:
    _copy(source, target, lambda status: status.st_nlink > 1 and status.st_size > _LARGE)


def _copy(source: str, target: str, is_shared: Callable[[os.stat_result], bool]) -> None:
    """With extended attributes and devices, by which an overlay knows what was moved or removed."""

    def copy_entry(old: str, new: str) -> None:
        status = os.lstat(old)
        if stat.S_ISCHR(status.st_mode) or stat.S_ISFIFO(status.st_mode):
            os.mknod(new, status.st_mode, status.st_rdev)
        elif stat.S_ISREG(status.st_mode):
            with contextlib.suppress(OSError):
                if is_shared(status):
                    os.link(old, new)
                    return
            shutil.copy2(old, new)

    if os.path.isdir(source):
        shutil.copytree(source, target, symlinks=True, copy_function=copy_entry, dirs_exist_ok=True)


def _files_in(folder: str) -> Iterator[tuple[str, os.stat_result]]:
    for parent, _, names in os.walk(folder):
        for name in names:
            yield os.path.join(parent, name), os.lstat(os.path.join(parent, name))


def _require_only_layers_changed(scratch: Scratch) -> None:
    """Without privileges, a folder with a mount in it is rebuilt, and has no layer."""
    built = os.stat(scratch.path("layers", "json")).st_mtime_ns
    for parent, _, names in os.walk(os.path.join(scratch.folder, "root")):
        paths = [parent, *(os.path.join(parent, name) for name in names)]
        if any(os.lstat(path).st_ctime_ns > built for path in paths):
            raise CannotSave("the script wrote beside a mount point")
