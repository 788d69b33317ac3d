"""The keeper runs one trial: it starts the worker, holds it to the limits, and cleans up after it.

It runs no code of the user's, and it outlives the host, so nothing is left behind however the
trial or the host ends. A first run's keeper stays for as long as the host needs its parked copies.
"""

from __future__ import annotations

import contextlib
import json
import os
import platform
import signal
import socket
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable
from typing import Any, NoReturn

from .. import FOLDER
from ..isolation import files
from ..isolation.outside import inputs
from ..isolation.outside.warden import Warden
from ..system import linux, processes, stacks
from ..system.scratch import Scratch, remove_tree
from . import host
from .limits import Limits
from .output import Capture
from .parks import Parks

_POLL_SECONDS = 0.01
_SECONDS_FOR_LAST_WORDS = 1.5


class Keeper:
    def __init__(self, spec: dict[str, Any]) -> None:
        self._spec, self._began = spec, time.monotonic()
        self.scratch = Scratch(spec["folder"])
        self.scratch.create()
        self.scratch.write("spec", "json", spec)
        linux.adopt_orphans()
        #: Standard output and error: our end of each, and the worker's.
        self._stdout, self._stderr = os.pipe(), os.pipe()
        #: A resumed worker has the first run's warden already.
        self.to_warden: socket.socket | None = None
        if spec["has_warden"] and "resumes" not in spec:
            self._from_worker, self.to_warden = socket.socketpair()
        self._pid = 0
        self._wait: Callable[[], int] = lambda: os.waitstatus_to_exitcode(
            os.waitpid(self._pid, 0)[1]
        )
        self._hung_up, self._over = threading.Event(), threading.Event()

    def fork_worker(self) -> bool:
        """Returns True in the worker."""
        self._pid = os.fork()
        if self._pid:
            return False
        os.setsid()
        host.connect([os.open(os.devnull, os.O_RDONLY), self._stdout[1], self._stderr[1]])
        os.close(self._stdout[0])
        os.close(self._stderr[0])
        if self.to_warden:
            self._from_worker.close()
        return True

    def spawn_worker(self) -> None:
        passed = [self.to_warden.fileno()] if self.to_warden else []
        given = json.dumps([self.scratch.folder, passed])
        process = subprocess.Popen(
            [sys.executable, os.path.join(FOLDER, "boot.py"), "worker", given],
            pass_fds=passed,
            stdin=subprocess.DEVNULL,
            stdout=self._stdout[1],
            stderr=self._stderr[1],
            start_new_session=True,
        )
        self._pid, self._wait = process.pid, process.wait

    def keep(self) -> NoReturn:
        """Send the host an account of the trial, once all but its parked copies is gone."""
        try:
            try:
                account = self._run()
                if account["parks"]:
                    host.send(account)
                    self._hung_up.wait()
            finally:
                self._kill(None, spared=set())
                remove_tree(self.scratch.folder)
            if not account["parks"]:
                host.send(account)
        except BaseException:
            host.send({"bug": traceback.format_exc()})
        finally:
            os._exit(0)

    def _run(self) -> dict[str, Any]:
        spec, scratch = self._spec, self.scratch
        os.close(self._stdout[1])
        os.close(self._stderr[1])
        if self.to_warden:
            self.to_warden.close()
            Warden(spec, self._from_worker).start()
        echo = (lambda text: host.send({"output": text})) if spec["verbose"] else None
        stdout = Capture(self._stdout[0], echo, head=1 << 20)
        stderr = Capture(self._stderr[0], echo, tail=1 << 16)
        parks = Parks(spec, self._pid, stdout)
        topics = {"keep downloads": self._keep_downloads, "park": parks.make_room}
        code, limit = self._supervise(topics, Limits(spec, self._pid, (stdout, stderr)))
        parked = parks.alive() if limit is None else {}
        self._kill(self._pid, spared=set(parked))
        command = spec["command"]
        return {
            "code": code,
            "limit": limit,
            "reports": [scratch.read("report", name) for name in scratch.names("report")],
            "marks": scratch.names("mark"),
            "sent": scratch.values("sent"),
            "held_back": scratch.values("held"),
            "held_back_notes": scratch.values("note"),
            "is_resumed": "resumes" in spec,
            "parks": list(parked.values()),
            "hazard": "".join(scratch.values("hazard")),
            "unresumed": "".join(scratch.values("unresumed")),
            "inputs": self._inputs(),
            "stack": stacks.last_seen(scratch),
            "stdout": stdout.text(),
            "stderr": stderr.text(),
            "launcher": command["argv"][0] if command["kind"] == "program" else "",
            "python": next(iter(scratch.names("python")), platform.python_version()),
            "torch": next(iter(scratch.names("torch")), ""),
            "isolation": spec["isolation"],
            "seconds": time.monotonic() - self._began,
            "peak_memory": processes.peak_memory(),
        }

    def _kill(self, worker: int | None, spared: set[int]) -> None:
        processes.kill_tree(worker, spared, shares_memory=self._spec["isolation"] != "overlay")

    def _inputs(self) -> dict[str, inputs.Fingerprint] | None:
        """None if they are not known. A resumed trial's are among the first run's."""
        if not (self._spec["stays_warm"] and self._spec["has_warden"]):
            return None
        park = self._spec.get("resumes")
        return inputs.recorded(os.path.dirname(park) if park else self.scratch.shared)

    def _keep_downloads(self, request: dict[str, Any]) -> None:
        """By the time that a second rank asks, the first may be training."""
        if not self.scratch.is_marked("kept-downloads") and "resumes" not in self._spec:
            files.keep_downloads(self._spec, self._pid, request["caches"])
        if request["is_last"]:
            self.scratch.mark("kept-downloads")

    def _supervise(self, topics: dict[str, Any], limits: Limits) -> tuple[int, str | None]:
        """Wait for the worker's exit status, or for a reason not to: the limit that it met."""
        codes: list[int] = []

        def await_worker() -> None:
            with contextlib.suppress(ChildProcessError):
                codes.append(self._wait())
            self._over.set()

        def await_hang_up() -> None:
            os.read(0, 1)
            self._hang_up()

        for task in (await_worker, await_hang_up):
            threading.Thread(target=task, daemon=True).start()
        for name in ("SIGTERM", "SIGHUP", "SIGINT"):
            if hasattr(signal, name):
                signal.signal(getattr(signal, name), lambda *_: self._hang_up())
        while not self._over.wait(_POLL_SECONDS):
            self.scratch.answer(topics)
            if self.scratch.is_marked("over"):
                return 0, None
            if limit := limits.met():
                if limit == "time":
                    _ask_for_last_words(self.scratch)
                return 0, limit
        return (codes[0], None) if codes else (0, "cancelled")

    def _hang_up(self) -> None:
        self._hung_up.set()
        self._over.set()


def _ask_for_last_words(scratch: Scratch) -> None:
    """Let each watched process say where it is and deliver its trace, if it still can."""
    if stacks.TIME_IS_UP is None:
        return
    asked = set(scratch.names("stack")) & set(map(str, processes.descendants()))
    for pid in asked:
        processes.send(int(pid), stacks.TIME_IS_UP)
    patience = time.monotonic() + _SECONDS_FOR_LAST_WORDS
    while asked - set(scratch.names("report")) and time.monotonic() < patience:
        time.sleep(_POLL_SECONDS)
