"""The worker is the process that runs the user's command."""

from __future__ import annotations

import atexit
import contextlib
import gc
import os
import socket
import sys
import traceback
from typing import Any, NoReturn

from ..isolation import files, quiet
from ..isolation.outside import warden
from ..system import failure, linux
from ..system.scratch import Scratch
from . import children, cores, program
from .framework import load_torch
from .running import run_to_the_end
from .session import Session


def main(given: tuple[str, list[int]]) -> NoReturn:
    """A worker in a new interpreter. It is given its folder, and its line to a warden if any."""
    gc.disable()
    folder, fds = given
    spec = Scratch(folder).read("spec", "json")
    files.prepare(spec["isolation"])
    quiet.switch_off()
    work(spec, socket.socket(fileno=fds[0]) if fds else None)


def work(spec: dict[str, Any], to_warden: socket.socket | None) -> NoReturn:
    session = Session(spec, main=True)
    try:
        session.guard()
        files.protect(spec)
        if to_warden is not None:
            warden.submit(spec, to_warden)
        linux.die_with_parent()
        _die_cheaply()
        children.include(session)
        if spec["command"]["kind"] == "program":
            program.run(session)
        try:
            load_torch()
        except Exception as error:
            session.end(error)
            session.exit(1)
        sys.dont_write_bytecode = True
        session.begin()
        cores.use_all_in_the_set_up(spec["threads_in_set_up"], session.when_training_begins)
        if spec["parks"] and sys.platform == "linux":
            from .parker import Parker

            Parker(session)
        _drop_exit_handlers()
        gc.freeze()
        gc.enable()
    except failure.BadInput as error:
        session.refuse({"usage": str(error)})
    except BaseException:
        session.refuse({"bug": traceback.format_exc()})
    run_to_the_end(session, spec["command"])


def _drop_exit_handlers() -> None:
    """The libraries' handlers only tidy up, slowly; multiprocessing's waits for the children."""
    atexit._clear()
    if util := sys.modules.get("multiprocessing.util"):
        atexit.register(util._exit_function)


def _die_cheaply() -> None:
    """Dump no core, and have the kernel kill a greedy trial rather than the user's other work."""
    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if os.path.exists("/proc/self/oom_score_adj"):
        with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as file:
            file.write("1000")
