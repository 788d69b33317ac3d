"""Give each trial its own copy-on-write view of the disk, with the edited sources in it."""

from __future__ import annotations

import base64
import contextlib
import importlib.util
import os
import sys
from collections.abc import Callable
from typing import Any

from ...system import linux, processes
from ...system.failure import BadInput
from ...system.scratch import Scratch, remove_tree
from . import caches, landlock, overlay, redirect
from .view import View


def choose(setup: dict[str, Any]) -> str:
    """The isolation to use: "overlay" if a rehearsal shows that it works, else "interpreter"."""
    if setup["device"] != "cpu":
        linux.wake_gpu_driver()
    if setup["isolation"] != "auto":
        return str(setup["isolation"])
    if sys.platform != "linux":
        return "interpreter"
    scratch = Scratch(f"{setup['folder']}.{os.getpid()}")
    try:
        scratch.create()
        works = processes.in_a_fork(lambda: overlay.rehearse(scratch, _places(setup))) == 0
    finally:
        remove_tree(scratch.folder)
    return "overlay" if works else "interpreter"


def prepare(isolation: str) -> None:
    """Call before libraries are imported: some keep their own reference to `open`."""
    if isolation == "interpreter":
        redirect.install()


def protect(spec: dict[str, Any]) -> None:
    """From here on, what this process and its children write stays in the trial's view."""
    if spec["isolation"] == "interpreter":
        redirect.activate(spec["folder"], spec["tmp"], confine=True)
    else:
        try:
            overlay.enter(Scratch(spec["folder"]), _places(spec))
        except (OSError, AttributeError) as error:
            raise BadInput(
                f"the kernel's overlay cannot be used here ({error}); "
                "set AUTOFIX_ISOLATION=interpreter"
            ) from None
    _write_edits(spec["files"], spec)


def move_to_own_view(first: dict[str, Any], spec: dict[str, Any]) -> Callable[[str, int], int]:
    """Leave the first run's view for a copy of it. Returns how to open one of its files again."""
    reopen: Callable[[str, int], int] = os.open
    if spec["isolation"] == "interpreter":
        reopen = redirect.move_to(spec["folder"], spec["resumes"])
    else:
        overlay.enter(Scratch(spec["folder"]), _places(spec), spec["resumes"])
    _write_edits(dict(spec["files"].items() - first["files"].items()), spec)
    return reopen


def _write_edits(files: dict[str, str], spec: dict[str, Any]) -> None:
    for path, content in files.items():
        _replace(path, base64.b64decode(content), spec)
    importlib.invalidate_caches()


def rejoin(spec: dict[str, Any]) -> None:
    """Enter the view in a child interpreter. The kernel's overlay is inherited."""
    if spec["isolation"] == "interpreter":
        redirect.activate(spec["folder"], spec["tmp"], confine=False)


def contains_programs(spec: dict[str, Any]) -> bool:
    """Whether other programs than Python are kept from the user's files, or may have them."""
    is_waived = spec["isolation_asked"] == "interpreter"
    return spec["isolation"] == "overlay" or bool(landlock.version()) or is_waived


def keep_downloads(spec: dict[str, Any], worker: int, folders: list[str]) -> None:
    """For the keeper: add to these caches what the trial has made in them."""
    for cache in folders:
        if spec["isolation"] == "overlay":
            for written in overlay.written_at(cache, Scratch(spec["folder"]), worker):
                caches.add_missing(written, cache, overlay.is_moved)
        else:
            view = View(spec["folder"])
            caches.add_missing(view.upper(cache), cache, view.is_moved)


def is_hidden_from_native_code(path: str) -> bool:
    """Whether only the interpreter's own file operations see this file as it is in the view."""
    if redirect.active is None or not os.path.isfile(path):
        return False
    place = redirect.active.find(path)
    return place.source != place.path


def _places(spec: dict[str, Any]) -> list[str]:
    """The working directory, then other folders that the script is likely to write in."""
    words = [word.rpartition("=")[2] for word in spec["command"]["argv"]]
    paths = [spec["cwd"], os.path.expanduser("~"), spec["tmp"], "/var/tmp", *words]
    return [os.path.realpath(path) for path in paths]


def _replace(path: str, content: bytes, spec: dict[str, Any]) -> None:
    """Write a source file into the view, so that no cached bytecode passes for it."""
    os.makedirs(os.path.dirname(path), exist_ok=True)
    before = os.stat(path) if os.path.exists(path) else None
    try:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path)
        with open(path, "wb") as file:
            file.write(content)
    except OSError:
        if spec["isolation"] != "overlay":
            raise
        overlay.cover(path, content, Scratch(spec["folder"]))
    if before:
        os.chmod(path, before.st_mode)
        os.utime(path, (before.st_atime, before.st_mtime + 2))
    with contextlib.suppress(OSError):
        os.unlink(importlib.util.cache_from_source(path))
