"""One process's part in a trial: it starts the watcher, and delivers the trace once."""

from __future__ import annotations

import contextlib
import os
import re
import sys
import threading
import time
import traceback
from collections.abc import Callable
from typing import Any, NoReturn

from ..isolation import files, outside
from ..isolation.files.caches import download_caches
from ..isolation.outside.border import Border
from ..isolation.outside.excuses import Excuses
from ..parking.activations import Activations
from ..system import failure, stacks
from ..system.scratch import Scratch

# Ranks move in step, so this is ample for rank 0 to come to the same point.
_SECONDS_FOR_RANK_ZERO = 3.0
#: A tracker's exit handler may wait for ever for the uploads that were held back.
_SECONDS_FOR_EXIT_HANDLERS = 3.0


class Session:
    def __init__(self, spec: dict[str, Any], *, main: bool) -> None:
        self.spec = spec
        self.scratch = Scratch(spec["folder"])
        #: The index that `torch.multiprocessing.spawn` gave this process.
        self.index = 0
        self._main = main
        self._pid = os.getpid()
        self.watcher: Any = None
        self._delivered = False
        #: The script's use of CUDA, if that is mapped to the CPU.
        self._mapping: Any = None
        self.activations = Activations()
        self.when_training_begins: list[Callable[[], None]] = []
        self._border = Border(spec, self.scratch)
        self._excuses = Excuses(self._border)
        self._has_trained = False

    @property
    def maps_cuda(self) -> bool:
        return self._mapping is not None

    def guard(self) -> None:
        """Call before the files are protected, which carries out some programs in the view."""
        contained = files.contains_programs(self.spec)
        outside.guard_interpreter(self._border, files_are_contained=contained)

    def keep_downloads(self, for_the_last_time: bool = True) -> None:
        """Only from the user's own set-up: an edited one may cache something else."""
        if self.spec["as_given"] and not self._border.is_training:
            caches = download_caches(self.spec["cwd"])
            self.scratch.ask("keep downloads", {"caches": caches, "is_last": for_the_last_time})

    def begin(self) -> None:
        """Start watching. torch is loaded, and the user's code comes next."""
        import torch

        from .. import probe
        from ..isolation import devices
        from ..repairs.semantics import Repairs

        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(AttributeError, ValueError):
                stream.reconfigure(line_buffering=True)  # type: ignore[union-attr]
        self.scratch.write("torch", torch.__version__)
        self._mapping = devices.arrange(self.spec, self.scratch)
        stacks.record(self.scratch, self._time_is_up)
        self.watcher = probe.begin(self.spec["watch"], self._stop, Repairs, self._trains)

    def resume(self, spec: dict[str, Any], seconds_parked: float) -> None:
        """Carry on as another trial, in a fork of a parked copy."""
        from .. import probe
        from ..isolation import devices

        self.spec.update(spec)
        self.scratch.move_to(spec["folder"])
        self._pid = os.getpid()
        os.environ["AUTOFIX_TRIAL"] = spec["folder"]
        stacks.record(self.scratch, self._time_is_up)
        if self._mapping:
            devices.translate_if_needed(spec, self._mapping)
        probe.resume(self.watcher, spec["watch"], seconds_parked)

    def adopt(self) -> None:
        """Carry on in a process that multiprocessing started, by a fork or otherwise."""
        if self._pid != os.getpid():
            self._pid, self._main, self._delivered = os.getpid(), False, False
            if self.watcher:
                stacks.record(self.scratch, self._time_is_up)
                self.watcher.forked()

    def retire(self) -> None:
        """Stop watching and deliver nothing: this process only loads data."""
        self._delivered = True
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self.scratch.path("stack", os.getpid()))
        if self.watcher:
            self.watcher.retire()

    def end(self, error: BaseException | None) -> None:
        """The user's code has returned or raised."""
        # A bare device number and a generator fail before anything asks CUDA to start.
        if self._mapping and re.search("accelerator device|CUDA generator|ATen_cuda", str(error)):
            self.scratch.mark("wants-cuda")
        if self._delivered:
            return
        if self._main:
            self.keep_downloads()
        trace = self._last_trace(error)
        ending: dict[str, Any] = {"ended": "finished"} if error is None else failure.describe(error)
        if error is not None and not (trace and trace["fault"]):
            if cause := self._excuses.cause_of(error):
                ending.update(self._held_up(cause, ending["reason"], trace))
                ending["lines_to_excuse"] = self._excuses.lines_behind(error)
        self._deliver(trace, ending)
        if error is None and self._main and self._has_trained and self.scratch.names("held"):
            patience = threading.Timer(_SECONDS_FOR_EXIT_HANDLERS, self.scratch.mark, ["over"])
            patience.daemon = True
            patience.start()

    def refuse(self, problem: dict[str, str]) -> NoReturn:
        self.scratch.write("report", os.getpid(), problem)
        self.scratch.mark("over")
        self.exit(1)

    def exit(self, code: int) -> NoReturn:
        self.flush()
        os._exit(code)

    def _trains(self) -> None:
        """Called at each backward pass and step, and at the first forward pass."""
        self._excuses.note_training()
        if not self._has_trained:
            self._has_trained = True
            self.keep_downloads()
            self._border.close()
            for action in self.when_training_begins:
                action()

    def _stop(self, trace: dict[str, Any]) -> NoReturn:
        try:
            self.keep_downloads()
            self._deliver(trace, {"ended": "stopped"})
            if self._rank() != 0:
                time.sleep(_SECONDS_FOR_RANK_ZERO)
            if self._rank() == 0 or trace.get("fault") is not None:
                self.scratch.mark("over")
        except Exception:
            self.refuse({"bug": traceback.format_exc()})
        finally:
            os._exit(0)

    def _time_is_up(self) -> NoReturn:
        try:
            if not self._delivered:
                trace = self.watcher.end(TimeoutError("the time limit was reached"))
                ending = {"ended": "timeout"}
                if cause := self._excuses.held_since_training():
                    ending.update(
                        self._held_up(cause, "the script waited until the time limit", trace)
                    )
                self._deliver(trace, ending)
            time.sleep(60)  # To exit would make the other ranks crash before they are heard.
        finally:
            os._exit(1)

    def _held_up(self, cause: str, reason: str, trace: dict[str, Any] | None) -> dict[str, Any]:
        """An ending that is our doing. A run that has trained is judged as far as it got."""
        said = f"{reason}, after autofix had held back {cause}"
        if trace and len(trace["passes"]) > 1:
            self._border.explain(f"a trial ended early: {said}")
            return {"ended": "stopped", "held_up": said}
        return {"reason": said, "remedy": ["allow-network"]}

    def _last_trace(self, error: BaseException | None) -> dict[str, Any] | None:
        try:
            return self.watcher.end(error) if self.watcher else None
        except Exception:
            self.refuse({"bug": traceback.format_exc()})

    def _deliver(self, trace: dict[str, Any] | None, ending: dict[str, Any]) -> None:
        self._delivered = True
        self.flush()
        report = {
            **ending,
            "trace": trace,
            "main": self._main,
            "argv": [str(word) for word in sys.argv],
            "rank": self._rank(),
            "gpu": _gpu_in_use(),
            "time": time.time(),
        }
        self.scratch.write("report", os.getpid(), report)

    def _rank(self) -> int:
        distributed = sys.modules.get("torch.distributed")
        if distributed and distributed.is_available() and distributed.is_initialized():
            return int(distributed.get_rank())
        rank = "" if self._main else os.environ.get("RANK") or os.environ.get("LOCAL_RANK", "")
        return int(rank) if rank.isdigit() else self.index

    def flush(self) -> None:
        for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
            with contextlib.suppress(Exception):
                stream.flush()  # type: ignore[union-attr]


def _mps_holds_memory(mps: Any) -> bool:
    return bool(sys.modules["torch"].backends.mps.is_available() and mps.driver_allocated_memory())


def _gpu_in_use() -> str:
    cuda, mps = sys.modules.get("torch.cuda"), sys.modules.get("torch.mps")
    if cuda is None or not cuda.is_initialized():
        in_use = mps and sys.platform == "darwin" and _mps_holds_memory(mps)
        return "mps" if in_use else ""
    try:
        return str(cuda.get_device_name())
    except RuntimeError:  # After a device-side assertion, every CUDA call fails.
        return "cuda"
