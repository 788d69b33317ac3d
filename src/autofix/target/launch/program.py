"""Run a shell script or another launcher. The interpreters that it starts join the trial."""

from __future__ import annotations

import contextlib
import glob
import os
import shlex
import shutil
import site
import subprocess
from typing import Any, NoReturn

from ..isolation import files
from ..isolation.files import landlock
from ..system.failure import BadInput
from .children import STARTUP
from .session import Session


def _require_protection(spec: dict[str, Any]) -> None:
    """Only the kernel can contain a shell, and the programs that it starts."""
    launcher = spec["command"]["argv"][0]
    if not files.contains_programs(spec):
        raise BadInput(
            f"this system cannot protect your files from what {launcher} writes outside Python. "
            "Name the Python script instead, or set AUTOFIX_ISOLATION=interpreter to run it "
            "regardless"
        )
    if not (spec["has_warden"] or spec["allow_network"]):
        raise BadInput(
            f"this system cannot hold back what {launcher} sends outside Python. Name the Python "
            "script instead, or give --allow-network to run it regardless"
        )


def run(session: Session) -> NoReturn:
    command = session.spec["command"]
    _require_protection(session.spec)
    if session.spec["isolation"] == "overlay":
        _hook_environments()
    else:
        _wrap_python(os.path.join(session.scratch.folder, "bin"))
        if landlock.version():
            session.scratch.mark("confined-launcher")
        # uv cannot start without a cache, and the kernel would refuse it its own.
        os.environ["UV_CACHE_DIR"] = os.path.join(session.scratch.folder, "uv")
    try:
        code = subprocess.call([command["target"], *command["argv"][1:]])
    except OSError as error:
        raise BadInput(f"cannot start {command['target']}: {error.strerror}") from None
    session.keep_downloads()
    session.exit(code if code >= 0 else 128 - code)


def _hook_environments() -> None:
    """`export PYTHONPATH=src` would set a child loose, so tell the likely environments too."""
    line = f"import sys; sys.path.insert(0, {STARTUP!a})\n"
    for folder in (*site.getsitepackages(), *glob.glob(".venv/lib/python*/site-packages")):
        path = os.path.join(folder, "autofix-trial.pth")
        with contextlib.suppress(OSError), open(path, "w", encoding="ascii") as file:
            file.write(line)


def _wrap_python(folder: str) -> None:
    """The same where a child cannot be shown a new file: `python` on PATH restores the variable."""
    os.mkdir(folder)
    for name in ("python", "python3"):
        if real := shutil.which(name):
            path = shlex.quote(STARTUP) + '"${PYTHONPATH:+:$PYTHONPATH}"'
            with open(os.path.join(folder, name), "w", encoding="utf-8") as file:
                file.write(f'#!/bin/sh\nPYTHONPATH={path} exec {shlex.quote(real)} "$@"\n')
            os.chmod(file.name, 0o700)
    os.environ["PATH"] = os.pathsep.join([folder, os.environ["PATH"]])
