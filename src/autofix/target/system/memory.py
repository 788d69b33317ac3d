"""How much memory this process holds, and how much more there is. For Linux."""

from __future__ import annotations

import contextlib
import os
import re

#: A control group's limit, its use, and the line of its statistics that counts files' caches.
_GROUPS = (
    ("/sys/fs/cgroup{}", "memory.max", "memory.current", "inactive_file"),
    ("/sys/fs/cgroup/memory{}", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_cache"),
)


def own() -> int:
    """Without the files that it has mapped."""
    return 1024 * _number("/proc/self/status", "RssAnon:")


def available() -> int:
    """To this process: a container or a cluster's job may have less than the machine."""
    amounts = [1024 * _number("/proc/meminfo", "MemAvailable:")]
    for folder, limit, use, cache in _GROUPS:
        for group in _groups():
            with contextlib.suppress(OSError, ValueError):
                home = folder.format(group)
                used = _number(f"{home}/{use}") - _number(f"{home}/memory.stat", f"{cache} ")
                amounts.append(_number(f"{home}/{limit}") - used)
    return min(amounts)


def _groups() -> set[str]:
    """This process's, and those above them."""
    found = {""}
    with contextlib.suppress(OSError), open("/proc/self/cgroup") as lines:
        for line in lines:
            group = line.strip().split(":", 2)[2]
            while group.strip("/"):
                found.add(group)
                group = os.path.dirname(group)
    return found


def _number(path: str, label: str = "") -> int:
    with open(path) as file:
        found = re.search(rf"(?m)^{label}\s*(\d+)", file.read())
    if found is None:
        raise ValueError(f"{path} has no number after {label!r}")
    return int(found[1])
