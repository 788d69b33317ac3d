"""Carry out a script's simple `rm`, `mkdir`, `cp`, `mv` and `touch` commands in the view."""

from __future__ import annotations

import functools
import glob
import os
import re
import shutil
import subprocess
from pathlib import Path
from typing import Any

from ...system.words import split_words
from .calls import Calls


def redirect(calls: Calls) -> None:
    system, start = os.system, subprocess.Popen.__init__

    @functools.wraps(system)
    def system_in_view(command: Any) -> int:
        status = _carry_out(command, shell=True, cwd=None)
        return system(command if status is None else f"exit {status}")

    @functools.wraps(start)
    def start_in_view(process: Any, args: Any, *arguments: Any, **keywords: Any) -> None:
        status = _carry_out(args, bool(keywords.get("shell")), keywords.get("cwd"))
        if status is not None:
            args, keywords["shell"] = f"exit {status}", True
        if keywords.get("cwd") is not None:
            keywords["cwd"] = calls.folder_to_enter(keywords["cwd"])
        start(process, args, *arguments, **keywords)

    os.system = system_in_view
    subprocess.Popen.__init__ = start_in_view  # type: ignore[assignment]


def _carry_out(command: Any, shell: bool, cwd: Any) -> int | None:
    """The exit status, or None if the command is not one of the simple ones."""
    steps = _steps(command, shell)
    if not steps or not all(step and os.path.basename(step[0]) in _COMMANDS for step in steps):
        return None
    for name, *words in steps:
        flags = "".join(
            _LONG.get(word, "") if word[:2] == "--" else word for word in words if word[:1] == "-"
        )
        paths = [os.path.join(os.fsdecode(cwd or ""), word) for word in words if word[:1] != "-"]
        if shell:
            paths = [hit for path in paths for hit in sorted(glob.glob(path)) or [path]]
        try:
            _COMMANDS[os.path.basename(name)](flags, paths)
        except (OSError, IndexError):
            return 1
    return 0


def _steps(command: Any, shell: bool) -> list[list[str]]:
    if not shell:
        return [list(map(os.fsdecode, command))] if isinstance(command, (list, tuple)) else []
    if not isinstance(command, str):
        return []
    parts = re.split(r"&&|;", os.path.expandvars(command).strip("; \n"))
    if any(re.search(r"[|&<>`$(){}\n]", part) for part in parts):
        return []
    try:
        return [list(map(os.path.expanduser, split_words(part))) for part in parts]
    except ValueError:
        return []


def _rm(flags: str, paths: list[str]) -> None:
    for path in paths:
        if "r" in flags.lower() and os.path.isdir(path) and not os.path.islink(path):
            shutil.rmtree(path)
        elif os.path.lexists(path) or "f" not in flags:
            os.unlink(path)


def _mkdir(flags: str, paths: list[str]) -> None:
    for path in paths:
        Path(path).mkdir(parents="p" in flags, exist_ok="p" in flags)


def _cp(flags: str, paths: list[str]) -> None:
    for path in paths[:-1]:
        target = paths[-1]
        if os.path.isdir(path) and set(flags) & set("rRa"):
            if os.path.isdir(target):
                target = os.path.join(target, os.path.basename(path.rstrip("/")))
            shutil.copytree(path, target, symlinks=True, dirs_exist_ok=True)
        else:
            shutil.copy(path, target)


def _mv(flags: str, paths: list[str]) -> None:
    for path in paths[:-1]:
        shutil.move(path, paths[-1])


def _touch(flags: str, paths: list[str]) -> None:
    for path in paths:
        Path(path).touch()


_COMMANDS = {"rm": _rm, "mkdir": _mkdir, "cp": _cp, "mv": _mv, "touch": _touch}
_LONG = {"--recursive": "r", "--force": "f", "--parents": "p", "--archive": "a"}
