"""The fallback: send the interpreter's file operations to a view, where no kernel can."""

from __future__ import annotations

import functools
import io
import os
import sys
import tempfile
import types
from collections.abc import Callable
from typing import Any

from ...system.libraries import when_imported
from . import calls, landlock, native, shared_memory, shell, snapshots
from .caches import is_within
from .switch import Switch
from .view import View, real

_NAMES = (*calls.READERS, *calls.METADATA, *calls.CREATORS, *calls.OTHERS, *calls.OTHERS_ON_NAMES)
_open, _FileIO = io.open, io.FileIO
_switches: dict[str, Switch] = {}

#: The view's operations, once a trial has begun in this process.
active: calls.Calls | None = None


def install() -> None:
    """Put the switches in place. They change nothing until `activate`."""
    _switches.update({name: Switch(getattr(os, name)) for name in _NAMES if hasattr(os, name)})
    _switches["io.open"] = Switch(_open)
    _replace_everywhere({id(switch.original): switch for switch in _switches.values()})
    io.FileIO = _ViewFileIO  # type: ignore[misc]
    if os.name == "nt":  # These are native there, and would not ask os.stat.
        import genericpath

        for name in ("exists", "isdir", "isfile"):
            setattr(os.path, name, getattr(genericpath, name))
    native.redirect(lambda: active)


def activate(scratch: str, temporary: str, *, confine: bool) -> None:
    global active
    view = View(scratch)
    _keep_temporary_files(view, temporary)
    if confine:
        landlock.confine([scratch])
    active = calls.Calls(view)
    for name, switch in _switches.items():
        switch.target = _open_in_view if name == "io.open" else active.by_name(name)
    shell.redirect(active)
    when_imported("_posixshmem", functools.partial(shared_memory.redirect, view))


def move_to(scratch: str, snapshot: str) -> Callable[[str, int], int]:
    """Go on in a copy of the view. Returns how to open a file of the old one again."""
    assert active is not None
    view, old = active.view, active.view.scratch
    view.move_to(os.path.dirname(snapshot))  # So that the copying is not redirected.
    for part in snapshots.VIEW_PARTS:
        snapshots.restore(os.path.join(snapshot, part), os.path.join(scratch, part))
    view.move_to(scratch)
    _make_temporary_folder(view)

    def reopen(path: str, flags: int) -> int:
        if any(is_within(path, os.path.join(old, part)) for part in snapshots.VIEW_PARTS):
            path = scratch + path[len(old) :]
        return int(real.open(path, flags))

    return reopen


def _make_temporary_folder(view: View) -> None:
    folder = os.environ["TMPDIR"] = os.path.join(view.scratch, "tmp")
    os.makedirs(folder, exist_ok=True)
    for variable in ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR"):
        os.environ[variable] = os.path.join(folder, variable.lower())


def _keep_temporary_files(view: View, usual: str) -> None:
    """New temporary files are real, since their names are often handed to native code."""
    _make_temporary_folder(view)
    tempfile.tempdir = usual
    sanitize = tempfile._sanitize_params  # type: ignore[attr-defined]

    def in_scratch(prefix: Any, suffix: Any, place: Any) -> Any:
        prefix, suffix, chosen, kind = sanitize(prefix, suffix, place)
        if place is None:
            folder = os.path.join(view.scratch, "tmp")
            chosen = os.fsencode(folder) if kind is bytes else folder
        return prefix, suffix, chosen, kind

    tempfile._sanitize_params = in_scratch  # type: ignore[attr-defined]


def _opener(path: Any, flags: int) -> int:
    return os.open(path, flags, 0o666)


def _open_in_view(*arguments: Any, **keywords: Any) -> Any:
    # With an opener, the file keeps the name that the script gave it.
    if len(arguments) < 8 and keywords.get("opener") is None:
        keywords["opener"] = _opener
    return _open(*arguments, **keywords)


class _AnyFileIO(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return type.__instancecheck__(_FileIO if cls is _ViewFileIO else cls, instance)


class _ViewFileIO(io.FileIO, metaclass=_AnyFileIO):  # type: ignore[metaclass]
    def __init__(
        self, file: Any, mode: str = "r", closefd: bool = True, opener: Any = None
    ) -> None:
        super().__init__(file, mode, closefd, opener or _opener)


def _replace_everywhere(switches: dict[int, Switch]) -> None:
    """Also where a loaded module kept a function under its own name, in a class or as a default."""
    pending: list[Any] = [m for m in sys.modules.values() if type(m) is types.ModuleType]
    pending.remove(sys.modules[__name__])
    for owner in pending:
        for name, value in list(vars(owner).items()):
            if id(value) in switches:
                setattr(owner, name, switches[id(value)])
            elif type(value) is staticmethod and id(value.__func__) in switches:
                setattr(owner, name, switches[id(value.__func__)])
            elif type(value) is types.FunctionType and value.__defaults__:
                value.__defaults__ = tuple(switches.get(id(d), d) for d in value.__defaults__)
            elif isinstance(value, type) and value.__module__ == owner.__name__:
                pending.append(value)
