"""Keep the warm parent, which has no view of its own, from writing while it imports libraries."""

from __future__ import annotations

import builtins
import contextlib
import functools
import io
import os
from collections.abc import Iterator
from typing import Any

from .caches import download_caches, is_within
from .calls import WRITE_FLAGS
from .switch import Switch

_CHANGES = ("mkdir", "rmdir", "unlink", "remove", "rename", "replace", "symlink", "truncate")


class WouldWrite(BaseException):
    """Ends the import. Trials then start cold, and repeat it in their view."""


@contextlib.contextmanager
def refusing_writes(project: str, temporary: str) -> Iterator[list[str]]:
    """Yields the paths that were refused. Libraries' own caches and temporary files are let by."""
    refused: list[str] = []
    home = os.path.expanduser("~")
    folders = [os.path.join(home, ".cache"), os.path.join(home, ".config"), "/dev"]
    folders += filter(None, map(os.environ.get, ("XDG_CACHE_HOME", "MPLCONFIGDIR")))
    harmless = [os.path.realpath(folder) for folder in folders]
    temporary = os.path.realpath(temporary)
    caches = download_caches(project)
    made: list[str] = []

    def check(path: Any) -> None:
        real = os.path.realpath(os.fsdecode(path))
        if os.path.dirname(real) == temporary != project and not os.path.lexists(real):
            made.append(real)
        allowed = [f for f in (*harmless, *made) if not is_within(project, f)]
        is_allowed = "__pycache__" in real or any(is_within(real, folder) for folder in allowed)
        is_download = os.path.lexists(real) and any(is_within(real, cache) for cache in caches)
        if is_download or not is_allowed:
            refused.append(real)
            raise WouldWrite(real)

    def guarded(name: str, original: Any, *arguments: Any, **keywords: Any) -> Any:
        for path in _changed_by(name, arguments, keywords):
            check(path)
        return original(*arguments, **keywords)

    places = [(builtins, "open"), (io, "open"), *((os, name) for name in ("open", *_CHANGES))]
    switches = [Switch(getattr(owner, name)) for owner, name in places]
    for (owner, name), switch in zip(places, switches):
        switch.target = functools.partial(guarded, name, switch.original)
        setattr(owner, name, switch)
    try:
        yield refused
    finally:
        for (owner, name), switch in zip(places, switches):
            switch.target = switch.original  # A library may have kept the switch.
            if getattr(owner, name) is switch:
                setattr(owner, name, switch.original)


def _changed_by(name: str, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> list[Any]:
    given = [*arguments, *(keywords[k] for k in ("file", "path", "src", "dst") if k in keywords)]
    if name == "open":
        how = arguments[1] if len(arguments) > 1 else keywords.get("mode", keywords.get("flags"))
        writes = how & WRITE_FLAGS if isinstance(how, int) else set(how or "") & set("wax+")
        # Opening a folder for writing makes a file with no name in it.
        given = given[:1] if writes and given and not os.path.isdir(given[0]) else []
    elif name == "mkdir" and given and os.path.isdir(given[0]):
        given = []
    return [path for path in given if isinstance(path, (str, bytes, os.PathLike))]
