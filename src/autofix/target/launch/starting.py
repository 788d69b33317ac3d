"""Become the keeper of a trial that runs the script from its start."""

from __future__ import annotations

import json
import os
import traceback
from collections.abc import Callable
from typing import Any, NoReturn

from ..isolation import files
from ..system import seccomp
from . import host, worker
from .keeper import Keeper


def main(setup: dict[str, Any]) -> NoReturn:
    """A keeper with no warm parent."""
    choose_protection(setup)
    take_request(setup, can_fork=lambda spec: False)


def choose_protection(setup: dict[str, Any]) -> None:
    """Find out what the kernel can do for this user, and note it in `setup`."""
    setup["isolation_asked"], setup["isolation"] = setup["isolation"], files.choose(setup)
    setup["has_warden"] = seccomp.is_available()


def take_request(setup: dict[str, Any], can_fork: Callable[[dict[str, Any]], bool]) -> NoReturn:
    """Run the host's trial from the start of the script."""
    try:
        host.write(b"autofix ready\n")
        if request := host.receive():
            spec = {**setup, **json.loads(request)}
            keeper = Keeper(spec)
            if not can_fork(spec):
                keeper.spawn_worker()
            elif keeper.fork_worker():
                worker.work(spec, keeper.to_warden)
            keeper.keep()
    except BaseException:
        host.send({"bug": traceback.format_exc()})
    finally:
        os._exit(1)
