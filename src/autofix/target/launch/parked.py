"""A parked copy of the first run. It runs no more of the script, and forks trials from it."""

from __future__ import annotations

import contextlib
import gc
import json
import os
import random
import signal
import socket
import sys
import time
import traceback
from typing import TYPE_CHECKING, Any

from ..isolation import files
from ..isolation.files.caches import download_caches
from ..parking.belongings import Belongings
from ..parking.comparing import CannotResume
from ..parking.threads import Threads
from ..parking.units import Units
from ..system import linux, memory, processes
from ..system.scratch import Scratch
from . import host
from .keeper import Keeper
from .planning import Plan, Planner

if TYPE_CHECKING:
    from .session import Session

#: A parked copy gives way when the machine has less memory left than this.
_LEAST_MEMORY = 256 << 20
_SECONDS_BETWEEN_LOOKS = 1.0


class Parked:
    def __init__(
        self,
        session: Session,
        units: Units,
        belongings: Belongings,
        threads: Threads,
        seconds: float,
    ) -> None:
        """Has the keeper save the view of the disk. `seconds` is how long the script has run."""
        self._session, self._units = session, units
        self._belongings, self._threads = belongings, threads
        self._root, self._keeper = Scratch(session.scratch.folder), os.getppid()
        session.flush()
        session.keep_downloads(for_the_last_time=False)
        caches, passes = download_caches(session.spec["cwd"]), session.watcher.pass_count
        answer = self._root.ask("park", {"seconds": seconds, "passes": passes, "caches": caches})
        if "hazard" in answer:
            raise CannotResume(answer["hazard"])
        self._folder: str = answer["folder"]
        self._cwd, self._random = os.getcwd(), random.getstate()
        self._was_collecting, self._parked_at = gc.isenabled(), time.monotonic()

    def fork(self) -> int:
        """Returns the copy's id in the first run, and 0 in each trial that resumes from it."""
        ready, their_end = os.pipe()
        # No handler or finalizer of the script's may run in the copy.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        gc.disable()
        try:
            pid = os.fork()
            if pid == 0:
                os.close(ready)
                self._wait_for_a_trial(their_end)
                return 0
        except OSError as error:
            raise CannotResume(f"the process could not be forked ({error.strerror})") from None
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            if self._was_collecting:
                gc.enable()
        os.close(their_end)
        with open(ready, "rb") as pipe:
            hazard = pipe.read().decode()
        if hazard != "none":
            os.waitpid(pid, 0)
            raise CannotResume(hazard or "the copy of the process died")
        return pid

    def _wait_for_a_trial(self, ready: int) -> None:
        """Returns only in a resumed trial. An error must never unwind into the script."""
        try:
            listener = self._settle(ready)
            spec, plan = self._serve(listener)
        except BaseException:
            os._exit(1)
        try:
            self._resume(spec, plan)
        except BaseException:
            Scratch(spec["folder"]).write("unresumed", "why", traceback.format_exc(limit=-1))
            os._exit(1)

    def _settle(self, ready: int) -> socket.socket:
        """The first run waits for this, as it still shares some memory with the copy."""
        with open(ready, "wb", buffering=0) as pipe:
            try:
                if sys.modules["torch"].cuda._is_in_bad_fork():
                    raise CannotResume("CUDA had started")
                os.setsid()
                self._belongings.set_aside()
                listener = socket.socket(socket.AF_UNIX)
                with host.socket_in(self._folder) as address:
                    listener.bind(address)
                listener.listen()
                Scratch(self._folder).write("pid", "json", os.getpid())
            except (CannotResume, OSError) as hazard:
                pipe.write(str(hazard).encode("utf-8", "replace"))
                raise
            pipe.write(b"none")
        return listener

    def _serve(self, listener: socket.socket) -> tuple[dict[str, Any], Plan]:
        planner = Planner(self._session, self._units)
        listener.settimeout(_SECONDS_BETWEEN_LOOKS)
        while self._keeper in processes.ancestors(os.getpid()):
            with contextlib.suppress(ChildProcessError):
                while os.waitpid(-1, os.WNOHANG)[0]:
                    pass
            try:
                connection = listener.accept()[0]
            except socket.timeout:
                if memory.available() < _LEAST_MEMORY:
                    break
                continue
            with connection:
                connection.setblocking(True)
                host.connect(socket.recv_fds(connection, 1, 2)[1])
            if accepted := self._accept(planner):
                if os.fork() == 0:
                    listener.close()
                    self._become_worker(accepted[0])
                    return accepted
            host.disconnect()
        os._exit(0)

    def _accept(self, planner: Planner) -> tuple[dict[str, Any], Plan] | None:
        if not (request := host.receive()):
            return None
        spec = {
            **self._session.spec,
            **json.loads(request),
            "resumes": self._folder,
            "parks": False,
        }
        spec["folder"] = os.path.join(self._root.shared, f"trial-{os.urandom(6).hex()}")
        try:
            return spec, planner.plan(spec)
        except CannotResume as reason:
            host.send({"refused": str(reason)})
        except (SyntaxError, ValueError, RecursionError):  # A cold run says what is wrong.
            host.send({"refused": "the edited source does not compile"})
        return None

    def _become_worker(self, spec: dict[str, Any]) -> None:
        """This process stays behind as the trial's keeper."""
        os.setsid()
        keeper = Keeper(spec)
        keeper.scratch.copy_records(Scratch(self._folder))
        # For the warden, which is the first run's.
        self._root.write("keeper", os.getpid(), {**spec, "files": {}, "watch": {}})
        if not keeper.fork_worker():
            # To see what the worker waits for, it needs all that the worker is permitted.
            linux.use_capabilities(True)
            keeper.keep()

    def _resume(self, spec: dict[str, Any], plan: Plan) -> None:
        linux.die_with_parent()
        self._units.is_recording = False
        reopen = files.move_to_own_view(self._session.spec, spec)
        os.chdir(self._cwd)
        self._belongings.take_up(reopen)
        if module := sys.modules.get("multiprocessing.resource_tracker"):
            vars(module._resource_tracker).update(_fd=None, _pid=None)
        self._session.resume(spec, time.monotonic() - self._parked_at)
        plan.apply()
        self._threads.restart()
        random.setstate(self._random)  # A fork seeds it anew.
